//! Proof of replication: interactive, synthetic and non-interactive. They share one circuit,
//! and differ in how challenges are drawn.

mod fixture;
mod stand_in;
mod wire;
mod witness;

use blstrs::Scalar;
use cuzk_core::{Error, Result, Shape, Witness};
use filecoin_hashers::poseidon::PoseidonHasher;
use filecoin_proofs::parameters::{public_params, setup_params};
use filecoin_proofs::{DRG_DEGREE, DefaultPieceHasher, EXP_DEGREE};
use filecoin_proofs_api::{ApiFeature, RegisteredSealProof, seal};
use rayon::prelude::*;
use sha2::{Digest, Sha256};
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_porep::stacked::{SetupParams, StackedCompound, generate_replica_id};

pub(crate) use self::fixture::fixture;
pub use self::stand_in::{non_interactive_stand_in, stand_in_sectors};
pub(crate) use self::wire::CommitOutput;
pub(crate) use self::witness::variables;
use crate::circuit::with_tree;
use crate::gadgets::poseidon::commitment;
use crate::input::{self, Checked, Filled, Node};
use crate::merkle::Opening;
use crate::registry::prover_id;
use crate::shape::FirstBlock;
use crate::statement::Statement;
use crate::{CircuitId, Kind};

const PARENTS: usize = DRG_DEGREE + EXP_DEGREE;
const REMEDY: &str = "run commit phase 1 again";

pub(crate) fn shape(id: CircuitId) -> Result<Shape> {
    let config = id.seal_proof().as_v1_config();
    let first = with_tree!(id, T => {
        let params = public_params::<T>(&config).expect("Filecoin's library knows its own proofs");
        let circuit = StackedCompound::<T, DefaultPieceHasher>::blank_circuit(&params);
        FirstBlock::record(circuit, ["challenge_0", "challenge_1"])
    });
    first?.repeat(setup(id).challenges.num_challenges_per_partition(), |_, aux| aux)
}

fn setup(id: CircuitId) -> SetupParams {
    setup_params(&id.seal_proof().as_v1_config()).expect("Filecoin's library knows its own proofs")
}

/// What the chain knows of a sealed sector.
struct Seal {
    proof: RegisteredSealProof,
    miner: u64,
    sector: u64,
    comm_r: Node,
    comm_d: Node,
    ticket: [u8; 32],
    seed: [u8; 32],
}

impl Seal {
    fn replica_id(&self) -> Node {
        let prover = prover_id(self.miner);
        let porep_id = self.proof.as_v1_config().porep_id;
        let Self { sector, ticket, comm_d, .. } = self;
        generate_replica_id::<PoseidonHasher, _>(&prover, *sector, ticket, comm_d, &porep_id).into()
    }

    /// The commitments must be in the field.
    fn public_inputs(&self) -> Checked<Vec<Vec<Scalar>>> {
        let Self { proof, miner, sector, comm_r, comm_d, ticket, seed } = *self;
        seal::get_seal_inputs(proof, comm_r, comm_d, prover_id(miner), sector.into(), ticket, seed)
            .map_err(input::quote)
    }
}

/// The challenged nodes of a partition, each with its parents, read from its public `inputs`.
/// After the replica id and two commitments, those list a node, its parents, and the node
/// three more times.
fn challenged_nodes(inputs: &[Scalar]) -> impl Iterator<Item = (u64, [u64; PARENTS])> {
    let number = |input: &Scalar| u64::from_le_bytes(input.to_bytes_le().as_chunks().0[0]);
    let nodes =
        move |block: &[Scalar]| (number(&block[0]), std::array::from_fn(|i| number(&block[i + 1])));
    inputs[3..].chunks(PARENTS + 4).map(nodes)
}

/// The labels that the label of a node in `layer` is hashed from, before they are repeated:
/// its DRG parents' in that layer, and its expander parents' in the layer before, if any.
fn parent_labels<'a>(
    columns: impl IntoIterator<Item = &'a [Scalar]>,
    layer: usize,
) -> impl Iterator<Item = &'a Scalar> {
    let label = move |(parent, column): (usize, &'a [Scalar])| {
        Some(&column[layer.checked_sub(usize::from(parent >= DRG_DEGREE))?])
    };
    columns.into_iter().enumerate().map_while(label)
}

/// The roots of a sector's three trees.
#[derive(Clone, Copy)]
struct Roots {
    comm_d: Scalar,
    comm_c: Scalar,
    comm_r_last: Scalar,
}

/// A node's label in every layer, and the path from their hash to `comm_c`.
struct Column {
    labels: Vec<Scalar>,
    opening: Opening,
}

/// The answer to one challenge. The circuit computes the node's own labels and replica.
struct Challenge {
    data: Opening,
    replica: Opening,
    column: Opening,
    parents: Vec<Column>,
}

pub(crate) struct Porep {
    id: CircuitId,
    seal: Seal,
    roots: Roots,
    inputs: Vec<Vec<Scalar>>,
    partitions: Vec<Vec<Challenge>>,
}

impl Porep {
    /// `sent_as` is the proof type that came beside the payload, if any.
    pub fn check(
        output: CommitOutput,
        miner: u64,
        sector: u64,
        sent_as: Option<RegisteredSealProof>,
    ) -> Checked<Self> {
        let CommitOutput { comm_r, comm_d, ticket, seed, .. } = output;
        // Curio labels every SupraSeal sector as 32 GiB V1_1. The replica id shows the true type.
        let seal = [Some(output.registered_proof), sent_as]
            .into_iter()
            .flatten()
            .map(|proof| Seal { proof, miner, sector, comm_r, comm_d, ticket, seed })
            .find(|seal| seal.replica_id() == output.replica_id)
            .ok_or_else(|| {
                format!(
                    "the replica id is not that of miner {miner}, sector {sector}, with this ticket \
                     and comm_d; give the miner and sector number that the sector was sealed for \
                     (--miner, --sector)"
                )
            })?;
        Self::check_proofs(seal, &output).map_err(|cause| format!("{cause}; {REMEDY}"))
    }

    fn check_proofs(seal: Seal, output: &CommitOutput) -> Checked<Self> {
        let id = CircuitId::numbered(Kind::Porep, seal.proof as usize);
        let comm_r = input::scalar("comm_r", &seal.comm_r)?;
        let comm_d = input::scalar("comm_d", &seal.comm_d)?;
        let inputs = seal.public_inputs()?;
        let SetupParams { num_layers, challenges, .. } = setup(id);

        let partitions = output.partitions()?;
        input::check_count("vanilla_proofs", partitions.len(), "partitions", inputs.len())?;
        for (index, partition) in partitions.iter().enumerate() {
            let field = place(index);
            let needed = challenges.num_challenges_per_partition();
            input::check_count(&field, partition.len(), "challenges", needed)?;
        }
        let roots = partitions[0][0].roots(comm_d)?;
        if commitment(roots.comm_c, roots.comm_r_last) != comm_r {
            return Err("comm_r is not the hash of the roots in vanilla_proofs[0][0], so the \
                        vanilla proof was made for other commitments"
                .to_owned());
        }
        let read = |(index, (partition, inputs)): (usize, (&Filled<wire::Challenge>, &Vec<_>))| {
            let challenges = partition.iter().zip(challenged_nodes(inputs));
            input::each(&place(index), challenges, |(challenge, (node, parents))| {
                challenge.read(id, num_layers, roots, node, parents)
            })
        };
        let partitions: Vec<_> = partitions.par_iter().zip(&inputs).enumerate().map(read).collect();
        let partitions = partitions.into_iter().collect::<Checked<_>>()?;
        Ok(Self { id, seal, roots, inputs, partitions })
    }
}

fn place(partition: usize) -> String {
    format!("vanilla_proofs[{partition}]")
}

impl Statement for Porep {
    fn circuit(&self) -> CircuitId {
        self.id
    }

    fn public_inputs(&self) -> &[Vec<Scalar>] {
        &self.inputs
    }

    fn witness(&self, partition: usize) -> Result<Witness> {
        let inputs = &self.inputs[partition];
        let challenges = &self.partitions[partition];
        let (header, replica_id) = witness::header(inputs[0], self.roots);
        Witness::from_blocks(inputs, challenges.len(), |index, out| {
            if index == 0 {
                out.append(&header);
            }
            challenges[index].synthesize(out, self.id, &replica_id).map_err(|cause| {
                Error::Input(format!("{}[{index}]: {cause}; {REMEDY}", place(partition)))
            })
        })
    }

    fn transcript(&self) -> Option<[u8; 32]> {
        let aggregated = self.seal.proof.feature_enabled(ApiFeature::NonInteractivePoRep);
        aggregated.then(|| Sha256::digest(self.seal.comm_r).into())
    }

    fn verify_by_reference(&self, bytes: &[u8]) -> Checked<bool> {
        let Seal { proof, miner, sector, comm_r, comm_d, ticket, seed } = self.seal;
        let prover = prover_id(miner);
        let sector = sector.into();
        seal::verify_seal(proof, comm_r, comm_d, prover, sector, ticket, seed, bytes)
            .map_err(input::quote)
    }
}
