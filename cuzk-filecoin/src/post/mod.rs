//! WinningPoSt and WindowPoSt. Both repeat one block, which opens some leaves of one sector.
//! WindowPoSt has a block of ten leaves for each sector, and WinningPoSt 66 blocks of one leaf.

mod fixture;
#[allow(missing_docs, reason = "what lacks them is hidden")]
pub(crate) mod wire;

use std::collections::BTreeMap;
use std::ops::Range;

use blstrs::Scalar;
use cuzk_core::{Error, Result, Shape, Witness, WitnessPart};
use filecoin_hashers::poseidon::PoseidonDomain;
use filecoin_proofs::parameters::{window_post_setup_params, winning_post_setup_params};
use filecoin_proofs_api::{ApiVersion, PoStType, PublicReplicaInfo, RegisteredPoStProof, SectorId};
use rayon::prelude::*;
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_post::fallback::{
    FallbackPoStCompound, PublicParams, SetupParams, generate_leaf_challenge, get_challenge_index,
};

pub(crate) use self::fixture::fixture;
pub(crate) use self::wire::sector_number;
use crate::circuit::with_tree;
use crate::gadgets::poseidon::Poseidon;
use crate::gadgets::{Variables, allocate, merkle, public};
use crate::input::{self, Checked};
use crate::merkle::{Opening, Tree};
use crate::registry::{self, prover_id};
use crate::shape::FirstBlock;
use crate::statement::Statement;
use crate::{CircuitId, Kind, Submission};

/// The circuit's view of `proof`: `sector_count` blocks of `challenge_count` leaves.
pub(crate) fn params(proof: RegisteredPoStProof) -> PublicParams {
    let config = proof.as_v1_config();
    let SetupParams { sector_size, challenge_count, sector_count, api_version } = match config.typ {
        PoStType::Window => window_post_setup_params(&config),
        PoStType::Winning => {
            winning_post_setup_params(&config).expect("Filecoin's library knows its own proofs")
        }
    };
    PublicParams { sector_size, challenge_count, sector_count, api_version }
}

pub(crate) fn shape(id: CircuitId) -> Result<Shape> {
    let params = params(id.post_proof());
    let first = with_tree!(id, T => {
        let circuit = FallbackPoStCompound::<T>::blank_circuit(&params);
        FirstBlock::record(circuit, ["sector_0", "sector_1"])
    });
    first?.repeat(params.sector_count, |_, aux| aux)
}

pub(crate) fn variables(id: CircuitId) -> Variables {
    let params = params(id.post_proof());
    let leaf = Variables::wide(1) + merkle::variables(id.replica_tree());
    let commitments = Variables::wide(4 + Poseidon::of_arity(2).variables());
    (commitments + leaf * params.challenge_count) * params.sector_count
}

pub(crate) fn randomness(bytes: &[u8]) -> Checked<Scalar> {
    input::scalar_from_bytes("randomness", bytes)
        .map_err(|cause| format!("{cause}; send 32 bytes, the last with its top two bits clear"))
}

/// Draws the challenged leaves with Filecoin's functions.
pub(crate) struct Challenger {
    params: PublicParams,
    randomness: PoseidonDomain,
    leaves_per_sector: usize,
    sectors_before: usize,
}

impl Challenger {
    pub fn new(proof: RegisteredPoStProof, randomness: Scalar, partition_index: u32) -> Self {
        let config = proof.as_v1_config();
        Self {
            params: params(proof),
            randomness: randomness.into(),
            leaves_per_sector: config.challenge_count,
            sectors_before: partition_index as usize * config.sector_count,
        }
    }

    /// The leaves of the sector with this `number`, which stands at `position` in its partition.
    pub fn leaves(&self, position: usize, number: u64) -> Vec<u64> {
        let version = self.params.api_version;
        let count = self.leaves_per_sector;
        let index =
            |leaf| get_challenge_index(version, self.sectors_before + position, count, leaf);
        let leaf = |index| generate_leaf_challenge(&self.params, self.randomness, number, index);
        (0..count).map(index).map(leaf).collect()
    }
}

pub(crate) struct Sector {
    number: u64,
    comm_r: Scalar,
    comm_c: Scalar,
    comm_r_last: Scalar,
    openings: Vec<Opening>,
}

impl Sector {
    /// The block that opens this range of the sector's challenged leaves.
    fn synthesize(&self, out: &mut WitnessPart, tree: Tree, leaves: Range<usize>) -> Checked<()> {
        allocate(out, &[self.comm_r_last, self.comm_c]);
        public(out, self.comm_r);
        Poseidon::of_arity(2).synthesize(out, &[self.comm_c, self.comm_r_last]);
        let mut paths = merkle::Paths::new(tree);
        for (index, opening) in leaves.clone().zip(&self.openings[leaves]) {
            out.push(opening.leaf);
            paths
                .include(out, "the path", opening.leaf, opening)
                .map_err(|cause| format!("inclusion_proofs[{index}]: {cause}"))?;
        }
        Ok(())
    }

    pub fn check_paths(&self, tree: Tree) -> Checked<()> {
        self.synthesize(&mut WitnessPart::default(), tree, 0..self.openings.len())
    }
}

/// The values of `outcomes`, or an error that names the sectors that failed.
fn name_bad_sectors<T>(
    outcomes: Vec<Checked<T>>,
    number: impl Fn(usize) -> Option<u64>,
) -> Checked<Vec<T>> {
    const NAMED: usize = 32;
    let name = |index| match number(index) {
        Some(number) => format!("sector {number}"),
        None => format!("vanilla_proofs[{index}]"),
    };
    let failure = |(index, outcome): (usize, &Checked<T>)| {
        outcome.as_ref().err().map(|cause| (index, cause.clone()))
    };
    let bad: Vec<_> = outcomes.iter().enumerate().filter_map(failure).collect();
    let Some(((first, cause), others)) = bad.split_first() else {
        return outcomes.into_iter().collect();
    };
    let mut message = format!("{}: {cause}; make its vanilla proof again or skip it", name(*first));
    if !others.is_empty() {
        let names: Vec<_> = others.iter().take(NAMED).map(|(index, _)| name(*index)).collect();
        message += &format!(" (also bad: {}", names.join(", "));
        if others.len() > NAMED {
            message += &format!(" and {} more", others.len() - NAMED);
        }
        message += ")";
    }
    Err(message)
}

pub(crate) struct Post {
    id: CircuitId,
    proof: RegisteredPoStProof,
    miner: u64,
    randomness: Scalar,
    partition_index: u32,
    sectors: Vec<Sector>,
    inputs: [Vec<Scalar>; 1],
}

/// A partition's sectors, each read as far as it can be without hashing.
struct Entries {
    randomness: Scalar,
    partition_index: u32,
    outcomes: Vec<Checked<Sector>>,
}

impl Entries {
    /// An error here is the fault of no sector.
    fn read(id: CircuitId, proof: RegisteredPoStProof, fields: &Submission) -> Checked<Self> {
        let randomness = randomness(&fields.randomness)?;
        let entries = &fields.vanilla_proofs;
        let paths = entries.iter().filter_map(|entry| wire::node_bits(entry));
        registry::check_size_of_paths(id, fields.registered_proof, paths)?;
        let count = entries.len();
        let most = proof.sector_count();
        if count == 0 {
            return Err("vanilla_proofs is empty; send a vanilla proof for each sector".to_owned());
        }
        if count > most {
            return Err(format!(
                "vanilla_proofs has {count} sectors, and {id} takes at most {most}; send one \
                 partition at a time"
            ));
        }

        let partition_index =
            if id.kind() == Kind::WindowPost { fields.partition_index } else { 0 };
        let challenger = Challenger::new(proof, randomness, partition_index);
        let read = |(position, entry): (usize, &Vec<u8>)| {
            let proof: wire::SectorProof = input::bincode(entry)?;
            proof.read(id.replica_tree(), &challenger.leaves(position, proof.sector_id))
        };
        let outcomes = entries.par_iter().enumerate().map(read).collect();
        Ok(Self { randomness, partition_index, outcomes })
    }
}

fn hashed(id: CircuitId, outcomes: Vec<Checked<Sector>>) -> Vec<Checked<Sector>> {
    let hashed = |sector: Sector| sector.check_paths(id.replica_tree()).map(|()| sector);
    outcomes.into_par_iter().map(|outcome| outcome.and_then(hashed)).collect()
}

/// The sectors of a partition whose vanilla proofs are bad, and why.
///
/// A whole proof of other leaves was made for other randomness or another place in the partition.
/// That is the caller's mistake, and not the sector's.
pub(crate) fn faulty_sectors(fields: &Submission) -> Vec<(SectorId, String)> {
    let id = CircuitId::numbered(fields.kind, fields.registered_proof as usize);
    let Ok(proof) = registry::post_proof(fields.kind, fields.registered_proof) else {
        return Vec::new();
    };
    let Ok(entries) = Entries::read(id, proof, fields) else { return Vec::new() };
    let challenger = Challenger::new(proof, entries.randomness, entries.partition_index);
    let fault = |(position, (entry, outcome)): (usize, (&Vec<u8>, Checked<_>))| {
        let cause = outcome.err()?;
        let number = sector_number(entry)?;
        let is_misplaced = input::bincode::<wire::SectorProof>(entry)
            .is_ok_and(|it| !it.opens(id.replica_tree(), &challenger.leaves(position, number)));
        (!is_misplaced).then_some((number.into(), cause))
    };
    let outcomes = hashed(id, entries.outcomes);
    fields.vanilla_proofs.iter().zip(outcomes).enumerate().filter_map(fault).collect()
}

impl Post {
    pub fn check(id: CircuitId, proof: RegisteredPoStProof, fields: &Submission) -> Checked<Self> {
        let Entries { randomness, partition_index, mut outcomes } =
            Entries::read(id, proof, fields)?;
        let entries = &fields.vanilla_proofs;
        // An operator needs all the bad sectors to try again, and some show only when hashed.
        if outcomes.iter().any(Result::is_err) {
            outcomes = hashed(id, outcomes);
        }
        let sectors = name_bad_sectors(outcomes, |index| sector_number(&entries[index]))?;
        // The chain's verifier sorts the sectors, so it rejects a proof of any other order.
        if let Some(pair) = sectors.windows(2).find(|pair| pair[0].number >= pair[1].number) {
            return Err(format!(
                "vanilla_proofs has sector {} after sector {}; send each sector once, in \
                 ascending order",
                pair[1].number, pair[0].number
            ));
        }

        let inputs = [public_inputs(&params(proof), &sectors)];
        Ok(Self { id, proof, miner: fields.miner_id, randomness, partition_index, sectors, inputs })
    }

    fn join_blocks(&self) -> Result<Witness> {
        let PublicParams { challenge_count: leaves, sector_count: blocks, .. } = params(self.proof);
        let per_sector = self.sectors[0].openings.len() / leaves;
        let write = |block: usize, out: &mut WitnessPart| {
            let sector = &self.sectors[block / per_sector];
            let first = block % per_sector * leaves;
            sector
                .synthesize(out, self.id.replica_tree(), first..first + leaves)
                .map_err(Error::Input)
        };
        let filled = self.sectors.len() * per_sector;
        let mut padding = WitnessPart::default();
        if filled < blocks {
            write(filled - 1, &mut padding)?;
        }
        Witness::from_blocks(&self.inputs[0], blocks, |block, out| {
            if block < filled {
                return write(block, out);
            }
            out.append(&padding);
            Ok(())
        })
    }
}

/// Each block's commitment and leaves. A short partition is padded with its last block.
fn public_inputs(params: &PublicParams, sectors: &[Sector]) -> Vec<Scalar> {
    let mut inputs = Vec::new();
    for sector in sectors {
        for block in sector.openings.chunks(params.challenge_count) {
            inputs.push(sector.comm_r);
            inputs.extend(block.iter().map(|opening| Scalar::from(opening.node)));
        }
    }
    let block = params.challenge_count + 1;
    while inputs.len() < block * params.sector_count {
        inputs.extend_from_within(inputs.len() - block..);
    }
    inputs
}

impl Statement for Post {
    fn circuit(&self) -> CircuitId {
        self.id
    }

    fn public_inputs(&self) -> &[Vec<Scalar>] {
        &self.inputs
    }

    fn witness(&self, _partition: usize) -> Result<Witness> {
        self.join_blocks().map_err(|error| {
            // That stopped at the first bad sector, and an operator needs them all to try again.
            let check = |sector: &Sector| sector.check_paths(self.id.replica_tree());
            let outcomes = self.sectors.par_iter().map(check).collect();
            let named = name_bad_sectors(outcomes, |index| Some(self.sectors[index].number));
            named.err().map_or(error, Error::Input)
        })
    }

    fn verify_by_reference(&self, bytes: &[u8]) -> Checked<bool> {
        use filecoin_proofs_api::post::{verify_window_post, verify_winning_post};

        if self.partition_index > 0 && self.proof.version() != ApiVersion::V1_2_0 {
            return Err("it takes a later partition of WindowPoSt V1 only with those before".into());
        }
        let replica = |sector: &Sector| {
            (sector.number.into(), PublicReplicaInfo::new(self.proof, sector.comm_r.to_bytes_le()))
        };
        let replicas: BTreeMap<_, _> = self.sectors.iter().map(replica).collect();
        let randomness = self.randomness.to_bytes_le();
        let prover = prover_id(self.miner);
        match self.proof.typ() {
            PoStType::Winning => verify_winning_post(&randomness, bytes, &replicas, prover),
            PoStType::Window => {
                verify_window_post(&randomness, &[(self.proof, bytes)], &replicas, prover)
            }
        }
        .map_err(input::quote)
    }
}
