//! What a PoSt asks of one sector, and the check of an answer.

use blstrs::Scalar;
use filecoin_proofs_api::RegisteredPoStProof;

use super::{Evidence, Failure};
use crate::input::{self, Checked, Node};
use crate::merkle::{MerkleProof, Tree};
use crate::post::wire::{Openings, SectorProof};
use crate::post::{self, Challenger};
use crate::{CircuitId, Kind, file};

#[derive(Clone)]
pub struct Question {
    circuit: CircuitId,
    sector: u64,
    comm_r: Node,
    leaves: Vec<u64>,
}

impl Question {
    /// For `sectors` with these numbers and commitments, which fill partitions from `first` on.
    pub(crate) fn all(
        kind: Kind,
        proof: RegisteredPoStProof,
        randomness: &Node,
        first: u32,
        sectors: &[(u64, Node)],
    ) -> Checked<Vec<Self>> {
        let first = if kind == Kind::WindowPost { first } else { 0 };
        let challenger = Challenger::new(proof, post::randomness(randomness)?, first);
        let question = |(position, &(sector, comm_r))| Self {
            circuit: CircuitId::numbered(kind, proof as usize),
            sector,
            comm_r,
            leaves: challenger.leaves(position, sector),
        };
        Ok(sectors.iter().enumerate().map(question).collect())
    }

    pub fn sector(&self) -> u64 {
        self.sector
    }

    pub fn leaves(&self) -> &[u64] {
        &self.leaves
    }

    pub(crate) fn is_urgent(&self) -> bool {
        self.circuit.kind() == Kind::WinningPost
    }

    pub(crate) fn tree(&self) -> Tree {
        self.circuit.replica_tree()
    }

    /// The vanilla proof that has these commitments, and the path that `open` gives for each leaf.
    pub(crate) fn answer(
        &self,
        comm_c: Scalar,
        comm_r_last: Scalar,
        open: impl Fn(u64) -> MerkleProof,
    ) -> Vec<u8> {
        file::to_bincode(&SectorProof {
            sector_id: self.sector,
            comm_r: self.comm_r,
            vanilla_proof: vec![Openings {
                inclusion_proofs: self.leaves.iter().copied().map(open).collect(),
                comm_c: comm_c.to_bytes_le(),
                comm_r_last: comm_r_last.to_bytes_le(),
            }],
        })
    }

    /// Hashes an answer up to the sector's commitment. One that is not about these leaves of this
    /// sector shows nothing of its bytes, and so is no evidence.
    pub(crate) fn check(&self, answer: &[u8]) -> Result<(), Failure> {
        let unrelated = |cause| Failure::Suspect(format!("the answer is not its proof: {cause}"));
        let proof: SectorProof = input::bincode(answer).map_err(unrelated)?;
        if proof.sector_id != self.sector || !proof.opens(self.tree(), &self.leaves) {
            return Err(unrelated("it is for another sector, or other challenges".to_owned()));
        }
        let hashes = proof.comm_r == self.comm_r
            && proof
                .read(self.tree(), &self.leaves)
                .and_then(|it| it.check_paths(self.tree()))
                .is_ok();
        let corrupt = || Evidence("its bytes do not hash to its commitment".to_owned());
        if hashes { Ok(()) } else { Err(Failure::Evidence(corrupt())) }
    }
}
