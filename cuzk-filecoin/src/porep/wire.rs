//! The JSON of `filecoin_proofs_api::seal::SealCommitPhase1Output`, for every sector size.

use std::collections::BTreeMap;

use blstrs::Scalar;
use filecoin_proofs::{DRG_DEGREE, EXP_DEGREE};
use filecoin_proofs_api::RegisteredSealProof;
use serde::{Deserialize, Serialize};

use super::{PARENTS, Roots};
use crate::CircuitId;
use crate::file::Outline;
use crate::input::{self, Checked, Filled, Node};
use crate::merkle::MerkleProof;

#[derive(Serialize, Deserialize)]
pub(crate) struct CommitOutput {
    pub(super) registered_proof: RegisteredSealProof,
    /// One key, which names the sector size.
    pub(super) vanilla_proofs: BTreeMap<String, Filled<Filled<Challenge>>>,
    pub(super) comm_r: Node,
    pub(super) comm_d: Node,
    pub(super) replica_id: Node,
    pub(super) seed: [u8; 32],
    pub(super) ticket: [u8; 32],
}

#[derive(Serialize, Deserialize)]
pub(super) struct Challenge {
    pub comm_d_proofs: MerkleProof,
    pub comm_r_last_proof: MerkleProof,
    pub replica_column_proofs: ReplicaColumns,
    /// These two only repeat the parents' columns, so they are written but never read.
    #[serde(skip_deserializing)]
    pub labeling_proofs: Vec<Labeling>,
    #[serde(skip_deserializing)]
    pub encoding_proof: Labeling,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ReplicaColumns {
    pub c_x: ColumnProof,
    pub drg_parents: Vec<ColumnProof>,
    pub exp_parents: Vec<ColumnProof>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ColumnProof {
    pub column: Column,
    pub inclusion_proof: MerkleProof,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Column {
    pub index: u64,
    pub rows: Vec<Node>,
    #[serde(skip_deserializing)]
    pub _h: (),
}

#[derive(Clone, Default, Serialize)]
pub(super) struct Labeling {
    pub parents: Vec<Node>,
    pub layer_index: u32,
    pub node: u64,
}

impl CommitOutput {
    pub fn read(outline: &Outline) -> Checked<Self> {
        input::json("the output of commit phase 1", &outline.commit_output()?)
    }

    pub(super) fn partitions(&self) -> Checked<&[Filled<Challenge>]> {
        input::check_count("vanilla_proofs", self.vanilla_proofs.len(), "sector sizes", 1)?;
        Ok(self.vanilla_proofs.values().next().map_or(&[], |partitions| partitions))
    }
}

impl Challenge {
    /// The roots that this challenge claims, which all others must share.
    pub fn roots(&self, comm_d: Scalar) -> Checked<Roots> {
        let comm_c = self.replica_column_proofs.c_x.inclusion_proof.root("c_x")?;
        Ok(Roots { comm_d, comm_c, comm_r_last: self.comm_r_last_proof.root("comm_r_last_proof")? })
    }

    pub fn read(
        &self,
        id: CircuitId,
        layers: usize,
        roots: Roots,
        node: u64,
        parents: [u64; PARENTS],
    ) -> Checked<super::Challenge> {
        let tree = id.replica_tree();
        let read_column = |(proof, &node): (&ColumnProof, &u64)| {
            input::check_count("column", proof.column.rows.len(), "rows", layers)?;
            Ok(super::Column {
                labels: input::scalars("column", &proof.column.rows)?,
                opening: proof.inclusion_proof.read("inclusion_proof", tree, node, roots.comm_c)?,
            })
        };
        let data = self.comm_d_proofs.read("comm_d_proofs", id.data_tree(), node, roots.comm_d)?;
        let replica =
            self.comm_r_last_proof.read("comm_r_last_proof", tree, node, roots.comm_r_last)?;

        let ReplicaColumns { c_x, drg_parents, exp_parents } = &self.replica_column_proofs;
        let column = read_column((c_x, &node)).map_err(|cause| format!("c_x: {cause}"))?.opening;
        input::check_count("drg_parents", drg_parents.len(), "columns", DRG_DEGREE)?;
        input::check_count("exp_parents", exp_parents.len(), "columns", EXP_DEGREE)?;
        let (drg, exp) = parents.split_at(DRG_DEGREE);
        let mut parents = input::each("drg_parents", drg_parents.iter().zip(drg), read_column)?;
        parents.extend(input::each("exp_parents", exp_parents.iter().zip(exp), read_column)?);
        Ok(super::Challenge { data, replica, column, parents })
    }
}
