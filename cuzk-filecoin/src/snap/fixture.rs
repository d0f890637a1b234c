//! SnapDeals challenges depend on the new replica, so its trees must open anywhere. The
//! encoding has one factor for each of a few regions, so striped trees encode to a striped tree.

use blstrs::Scalar;
use ff::Field;
use rand_chacha::ChaCha8Rng;

use super::wire::{ChallengeProof, PartitionProof};
use super::witness::below_apex;
use super::{Commitments, factors, params};
use crate::gadgets::poseidon::commitment;
use crate::sparse::{SparseTree, random_stripes};
use crate::{CircuitId, Kind, Submission, file};

pub(crate) fn fixture(id: CircuitId, miner: u64, rng: &mut ChaCha8Rng) -> Vec<u8> {
    let params = params(id);
    let tree = id.replica_tree();
    let comm_c = Scalar::random(&mut *rng);
    let old_stripes = random_stripes(tree, rng);
    let data_stripes = random_stripes(tree, rng);
    let old = SparseTree::striped(tree, &old_stripes, rng);
    let data = SparseTree::striped(id.data_tree(), &data_stripes, rng);
    let comm_r_old = commitment(comm_c, old.root());
    let comm_d_new = data.root();

    let factors = factors(params.sector_nodes, comm_d_new, comm_r_old);
    let stripes_per_factor = old_stripes.len() / factors.len();
    let encode = |at: usize| old_stripes[at] + data_stripes[at] * factors[at / stripes_per_factor];
    let new_stripes: Vec<_> = (0..old_stripes.len()).map(encode).collect();
    let new = SparseTree::striped(tree, &new_stripes, rng);
    let public = Commitments { comm_r_old, comm_d_new, comm_r_new: commitment(comm_c, new.root()) };

    let answer = |node| ChallengeProof {
        proof_r_old: old.open(node),
        proof_d_new: data.open(node),
        proof_r_new: new.open(node),
    };
    let apex_height = below_apex(&params).levels().len();
    let apex_count = params.apex_leaf_count;
    let partition = |index: usize| {
        let apex = index * apex_count..(index + 1) * apex_count;
        let nodes = public.challenged_nodes(&params, index);
        file::to_bincode(&PartitionProof {
            comm_c: comm_c.to_bytes_le(),
            apex_leafs: apex.map(|at| data.node(apex_height, at as u64).to_bytes_le()).collect(),
            challenge_proofs: nodes.into_iter().map(answer).collect(),
        })
    };
    let submission = Submission {
        registered_proof: id.update_proof() as u64,
        miner_id: miner,
        comm_r_old: comm_r_old.to_bytes_le().to_vec(),
        comm_r_new: public.comm_r_new.to_bytes_le().to_vec(),
        comm_d_new: comm_d_new.to_bytes_le().to_vec(),
        vanilla_proofs: (0..params.partition_count).map(partition).collect(),
        ..Submission::new(Kind::Snap)
    };
    submission.to_file()
}
