//! PoSt challenges do not depend on the replica, so each sector is a sparse tree.

use blstrs::Scalar;
use ff::Field;
use filecoin_proofs_api::RegisteredPoStProof;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::Challenger;
use super::wire::{Openings, SectorProof};
use crate::gadgets::poseidon::commitment;
use crate::input::Checked;
use crate::sparse::{SparseTree, random_node};
use crate::{CircuitId, Submission, file};

pub(crate) fn fixture(
    id: CircuitId,
    proof: RegisteredPoStProof,
    partition_index: u32,
    miner: u64,
    first_sector: u64,
    rng: &mut ChaCha8Rng,
) -> Checked<Vec<u8>> {
    let count = proof.sector_count();
    if first_sector.checked_add(count as u64 - 1).is_none() {
        return Err(format!("{count} sector numbers do not fit from {first_sector}; start lower"));
    }
    let randomness = random_node(rng);
    let challenger = Challenger::new(proof, randomness, partition_index);
    let sector = |position: usize| {
        let rng = &mut rng.clone();
        rng.set_stream(position as u64 + 1);
        let sector_id = first_sector + position as u64;
        let leaves = challenger.leaves(position, sector_id);
        let values = leaves.iter().map(|&leaf| (leaf, Scalar::random(&mut *rng))).collect();
        let tree = SparseTree::new(id.replica_tree(), values, rng);
        let comm_c = Scalar::random(rng);
        file::to_bincode(&SectorProof {
            sector_id,
            comm_r: commitment(comm_c, tree.root()).to_bytes_le(),
            vanilla_proof: vec![Openings {
                inclusion_proofs: leaves.iter().map(|&leaf| tree.open(leaf)).collect(),
                comm_c: comm_c.to_bytes_le(),
                comm_r_last: tree.root().to_bytes_le(),
            }],
        })
    };
    let submission = Submission {
        registered_proof: proof as u64,
        miner_id: miner,
        partition_index,
        randomness: randomness.to_bytes_le().to_vec(),
        vanilla_proofs: (0..count).into_par_iter().map(sector).collect(),
        ..Submission::new(id.kind())
    };
    Ok(submission.to_file())
}
