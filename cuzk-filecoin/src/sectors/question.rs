//! What a PoSt asks of one sector, and the check of an answer.

use blstrs::Scalar;

use super::{Evidence, Failure, PostTask};
use crate::input::{self, Node};
use crate::merkle::{MerkleProof, Tree};
use crate::post::wire::{Openings, SectorProof};
use crate::post::{self, Challenger};
use crate::{CircuitId, Kind, ProofError, file};

#[derive(Clone)]
pub struct Question {
    circuit: CircuitId,
    sector: u64,
    comm_r: Node,
    leaves: Vec<u64>,
}

impl PostTask {
    /// What is asked of the `sectors` with these numbers and commitments, in ascending order.
    pub fn questions(&self, sectors: &[(u64, Node)]) -> Result<Vec<Question>, ProofError> {
        self.check_sectors(sectors.len(), sectors.iter().map(|sector| sector.0))?;
        let randomness = post::randomness(&self.randomness).map_err(ProofError::input)?;
        let first = if self.kind() == Kind::WindowPost { self.first_partition } else { 0 };
        let challenger = Challenger::new(self.proof, randomness, first);
        let question = |(position, &(sector, comm_r))| Question {
            circuit: CircuitId::numbered(self.kind(), self.proof as usize),
            sector,
            comm_r,
            leaves: challenger.leaves(position, sector),
        };
        Ok(sectors.iter().enumerate().map(question).collect())
    }
}

impl Question {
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
