//! The bincode of `storage_proofs_update::PartitionProof`, for every sector size.

use serde::{Deserialize, Serialize};

use super::{Challenge, Commitments, Partition, params};
use crate::CircuitId;
use crate::gadgets::poseidon::commitment;
use crate::input::{self, Checked, Node};
use crate::merkle::MerkleProof;

#[derive(Serialize, Deserialize)]
pub(super) struct PartitionProof {
    pub comm_c: Node,
    pub apex_leafs: Vec<Node>,
    pub challenge_proofs: Vec<ChallengeProof>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ChallengeProof {
    pub proof_r_old: MerkleProof,
    pub proof_d_new: MerkleProof,
    pub proof_r_new: MerkleProof,
}

/// The size of the sector's tree, by the proof's first path.
pub(super) fn node_bits(proof: &[u8]) -> Option<u32> {
    let proof: PartitionProof = input::bincode(proof).ok()?;
    Some(proof.challenge_proofs.first()?.proof_r_old.node_bits())
}

impl PartitionProof {
    /// Checks that this claims to open `nodes` of the trees behind `public`.
    pub fn read(&self, id: CircuitId, public: Commitments, nodes: &[u64]) -> Checked<Partition> {
        let Self { comm_c, apex_leafs, challenge_proofs } = self;
        input::check_count("apex_leafs", apex_leafs.len(), "nodes", params(id).apex_leaf_count)?;
        input::check_count("challenge_proofs", challenge_proofs.len(), "challenges", nodes.len())?;
        let comm_c = input::scalar("comm_c", comm_c)?;
        let root_behind = |name, comm_r, field, proof: &MerkleProof| {
            let root = proof.root(field)?;
            if commitment(comm_c, root) == comm_r {
                return Ok(root);
            }
            Err(format!(
                "{name} is not the hash of comm_c and the root of {field}, so the vanilla proof \
                 was made for other commitments"
            ))
        };
        let ChallengeProof { proof_r_old, proof_r_new, .. } = &challenge_proofs[0];
        let old_root = root_behind("comm_r_old", public.comm_r_old, "proof_r_old", proof_r_old)?;
        let new_root = root_behind("comm_r_new", public.comm_r_new, "proof_r_new", proof_r_new)?;

        let replica = id.replica_tree();
        let data = id.data_tree();
        let read = |(proof, &node): (&ChallengeProof, &u64)| {
            Ok(Challenge {
                old: proof.proof_r_old.read("proof_r_old", replica, node, old_root)?,
                data: proof.proof_d_new.read("proof_d_new", data, node, public.comm_d_new)?,
                new: proof.proof_r_new.read("proof_r_new", replica, node, new_root)?,
            })
        };
        let challenges = input::each("challenge_proofs", challenge_proofs.iter().zip(nodes), read)?;
        Ok(Partition { comm_c, apex: input::scalars("apex_leafs", apex_leafs)?, challenges })
    }
}
