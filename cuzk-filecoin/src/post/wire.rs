//! The bincode of `filecoin_proofs::FallbackPoStSectorProof`, for every sector size.

use serde::{Deserialize, Serialize};

use super::Sector;
use crate::gadgets::poseidon::commitment;
use crate::input::{self, Checked, Node};
use crate::merkle::{MerkleProof, Tree};

#[derive(Serialize, Deserialize)]
pub(crate) struct SectorProof {
    pub sector_id: u64,
    pub comm_r: Node,
    /// A list of one.
    pub vanilla_proof: Vec<Openings>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Openings {
    pub inclusion_proofs: Vec<MerkleProof>,
    pub comm_c: Node,
    pub comm_r_last: Node,
}

/// The sector's number, which can be read even when the rest cannot.
pub(crate) fn sector_number(proof: &[u8]) -> Option<u64> {
    proof.first_chunk().copied().map(u64::from_le_bytes)
}

/// The size of the sector's tree, by the proof's first path.
pub(super) fn node_bits(proof: &[u8]) -> Option<u32> {
    let proof: SectorProof = input::bincode(proof).ok()?;
    Some(proof.vanilla_proof.first()?.inclusion_proofs.first()?.node_bits())
}

impl SectorProof {
    /// Whether its paths lead to these `leaves`, whatever they hash to.
    pub fn opens(&self, tree: Tree, leaves: &[u64]) -> bool {
        let paths = self.vanilla_proof.iter().flat_map(|sector| &sector.inclusion_proofs);
        paths.map(|path| path.node(tree)).eq(leaves.iter().copied().map(Some))
    }

    /// Checks that this claims to open `leaves` of the sector with its commitment.
    pub fn read(&self, tree: Tree, leaves: &[u64]) -> Checked<Sector> {
        input::check_count("vanilla_proof", self.vanilla_proof.len(), "sector proofs", 1)?;
        let Openings { inclusion_proofs, comm_c, comm_r_last } = &self.vanilla_proof[0];
        input::check_count("inclusion_proofs", inclusion_proofs.len(), "challenges", leaves.len())?;
        let comm_r = input::scalar("comm_r", &self.comm_r)?;
        let comm_c = input::scalar("comm_c", comm_c)?;
        let comm_r_last = input::scalar("comm_r_last", comm_r_last)?;
        if commitment(comm_c, comm_r_last) != comm_r {
            return Err("comm_r is not the hash of comm_c and comm_r_last, so the vanilla proof \
                        was made for other commitments"
                .to_owned());
        }
        let proofs = inclusion_proofs.iter().zip(leaves);
        let openings = input::each("inclusion_proofs", proofs, |(proof, &leaf)| {
            proof.read("the path", tree, leaf, comm_r_last)
        })?;
        Ok(Sector { number: self.sector_id, comm_r, comm_c, comm_r_last, openings })
    }
}
