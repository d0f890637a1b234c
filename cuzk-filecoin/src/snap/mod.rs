//! SnapDeals, which Filecoin's library calls an empty sector update.

mod fixture;
mod wire;
mod witness;

use blstrs::Scalar;
use cuzk_core::{Error, Result, Shape, Witness};
use filecoin_proofs_api::update::verify_empty_sector_update_proof;
use rayon::prelude::*;
use storage_proofs_update::constants::h_default;
use storage_proofs_update::{Challenges, EmptySectorUpdateCircuit, PublicParams, circuit};

pub(crate) use self::fixture::fixture;
use self::witness::Digests;
pub(crate) use self::witness::variables;
use crate::circuit::with_tree;
use crate::gadgets::poseidon::Poseidon;
use crate::input::{self, Checked};
use crate::merkle::Opening;
use crate::shape::FirstBlock;
use crate::statement::Statement;
use crate::{CircuitId, Submission};

const REMEDY: &str = "make the vanilla proofs again for these commitments";

fn params(id: CircuitId) -> PublicParams {
    PublicParams::from_sector_size(id.sector_size())
}

pub(crate) fn shape(id: CircuitId) -> Result<Shape> {
    let params = params(id);
    let namespaces = ["get_challenge_high_bits (c_index=0)", "get_challenge_high_bits (c_index=1)"];
    let first = with_tree!(id, T => {
        FirstBlock::record(EmptySectorUpdateCircuit::<T>::blank(params.clone()), namespaces)
    })?;
    // Each block reads its own challenge's bits, among the digests that end the header.
    let digests = Digests::new(&params);
    let start = first.start.aux - digests.variables();
    let first_bits = start + digests.offset(0)..start + digests.offset(0) + digests.challenge_bits;
    first.repeat(params.challenge_count, |copy, aux| {
        if first_bits.contains(&aux) { aux + digests.offset(copy) - digests.offset(0) } else { aux }
    })
}

/// What the data is multiplied by, in each of some equal stretches of a sector's `nodes`.
pub(crate) fn factors(nodes: usize, comm_d_new: Scalar, comm_r_old: Scalar) -> Vec<Scalar> {
    let phi = Poseidon::randomness().hash(&[comm_d_new, comm_r_old]);
    let rho = |stretch: u64| Poseidon::randomness().hash(&[phi, stretch.into()]);
    (0..1 << h_default(nodes)).map(rho).collect()
}

/// What the chain knows of an update.
#[derive(Clone, Copy)]
struct Commitments {
    comm_r_old: Scalar,
    comm_d_new: Scalar,
    comm_r_new: Scalar,
}

impl Commitments {
    fn challenged_nodes(&self, params: &PublicParams, partition: usize) -> Vec<u64> {
        let challenges = Challenges::new(params.sector_nodes, self.comm_r_new.into(), partition);
        challenges.map(u64::from).collect()
    }

    fn public_inputs(&self, params: &PublicParams, partition: usize) -> Vec<Scalar> {
        let nodes = params.sector_nodes;
        let old = self.comm_r_old;
        let data = self.comm_d_new;
        let new = self.comm_r_new;
        let h = h_default(nodes);
        circuit::PublicInputs::new(nodes, partition, h, old.into(), data.into(), new.into())
            .to_vec()
    }
}

/// One node of the old replica, the new data and the new replica.
struct Challenge {
    old: Opening,
    data: Opening,
    new: Opening,
}

struct Partition {
    comm_c: Scalar,
    /// A row of the data tree within this partition's share of it. Paths stop there.
    apex: Vec<Scalar>,
    challenges: Vec<Challenge>,
}

pub(crate) struct Snap {
    id: CircuitId,
    commitments: Commitments,
    inputs: Vec<Vec<Scalar>>,
    partitions: Vec<Partition>,
}

impl Snap {
    pub fn check(id: CircuitId, fields: &Submission) -> Checked<Self> {
        let commitment = |field, bytes| {
            input::scalar_from_bytes(field, bytes)
                .map_err(|cause| format!("{cause}; send the bare digest, not a CID"))
        };
        let commitments = Commitments {
            comm_r_old: commitment("comm_r_old", &fields.comm_r_old)?,
            comm_d_new: commitment("comm_d_new", &fields.comm_d_new)?,
            comm_r_new: commitment("comm_r_new", &fields.comm_r_new)?,
        };
        let params = params(id);
        let entries = &fields.vanilla_proofs;
        let paths = entries.iter().filter_map(|entry| wire::node_bits(entry));
        crate::registry::check_size_of_paths(id, fields.registered_proof, paths)?;
        input::check_count("vanilla_proofs", entries.len(), "partitions", params.partition_count)
            .map_err(|cause| format!("{cause}; send every partition, in order"))?;
        let read = |(partition, entry): (usize, &Vec<u8>)| {
            let nodes = commitments.challenged_nodes(&params, partition);
            input::bincode::<wire::PartitionProof>(entry)?.read(id, commitments, &nodes)
        };
        let outcomes: Vec<_> = entries.par_iter().enumerate().map(read).collect();
        let partitions = input::each("vanilla_proofs", outcomes, |outcome| outcome)
            .map_err(|cause| format!("{cause}; {REMEDY}"))?;
        let inputs = (0..entries.len()).map(|k| commitments.public_inputs(&params, k)).collect();
        Ok(Self { id, commitments, inputs, partitions })
    }
}

impl Statement for Snap {
    fn circuit(&self) -> CircuitId {
        self.id
    }

    fn public_inputs(&self) -> &[Vec<Scalar>] {
        &self.inputs
    }

    fn witness(&self, k: usize) -> Result<Witness> {
        let refusal = |cause| Error::Input(format!("vanilla_proofs[{k}]: {cause}; {REMEDY}"));
        let partition = &self.partitions[k];
        let (header, phi) =
            partition.header(&params(self.id), self.commitments, k).map_err(refusal)?;
        Witness::from_blocks(&self.inputs[k], partition.challenges.len(), |index, out| {
            if index == 0 {
                out.append(&header);
            }
            let outcome =
                partition.challenges[index].synthesize(out, self.id, phi, &partition.apex);
            outcome.map_err(|cause| refusal(format!("challenge_proofs[{index}]: {cause}")))
        })
    }

    fn verify_by_reference(&self, proof: &[u8]) -> Checked<bool> {
        let Commitments { comm_r_old, comm_d_new, comm_r_new } = self.commitments;
        let [old, new, data] = [comm_r_old, comm_r_new, comm_d_new].map(|each| each.to_bytes_le());
        verify_empty_sector_update_proof(self.id.update_proof(), proof, old, new, data)
            .map_err(input::quote)
    }
}
