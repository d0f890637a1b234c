//! A PoSt of any number of partitions, with every faulty sector found in one call.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use filecoin_proofs_api::{ChallengeSeed, PoStType, RegisteredPoStProof};

use crate::{Kind, ProofError, Submission, post};

/// Enough to keep a device busy. Each holds its vanilla proofs twice over while it waits.
const PARTITIONS_AT_ONCE: usize = 4;

/// Whatever proves one submission: this process, or a daemon.
pub trait Submit: Send + Sync {
    fn submit(&self, submission: &Submission) -> Result<Vec<u8>, ProofError>;
}

#[derive(Clone, Copy)]
pub struct PostTask {
    pub proof: RegisteredPoStProof,
    pub miner: u64,
    pub randomness: ChallengeSeed,
    pub first_partition: u32,
}

impl PostTask {
    /// After this the proof is of no use: a block's epoch is over, or a deadline has closed.
    pub fn time_to_read(&self) -> Duration {
        match self.proof.typ() {
            PoStType::Winning => Duration::from_secs(30),
            PoStType::Window => Duration::from_secs(30 * 60),
        }
    }

    /// The partitions' proofs, one after another, from vanilla proofs in ascending order.
    ///
    /// Whatever error `prover` gives, a sector is named only if its own proof fails a check here.
    pub fn prove(&self, prover: &dyn Submit, sectors: Vec<Vec<u8>>) -> Result<Vec<u8>, ProofError> {
        let partitions = self.partitions(sectors)?;
        prove_all(prover, &partitions).map_err(|error| {
            let faults: BTreeMap<_, _> = partitions.iter().flat_map(post::faulty_sectors).collect();
            match error {
                _ if !faults.is_empty() => ProofError::FaultySectors(faults),
                ProofError::FaultySectors(_) => {
                    ProofError::Service(format!("the prover blames sound sectors: {error}"))
                }
                error => error,
            }
        })
    }

    pub(super) fn kind(&self) -> Kind {
        match self.proof.typ() {
            PoStType::Winning => Kind::WinningPost,
            PoStType::Window => Kind::WindowPost,
        }
    }

    /// The fields of one partition.
    pub fn submission(&self, vanilla_proofs: Vec<Vec<u8>>) -> Submission {
        Submission {
            registered_proof: self.proof as u64,
            miner_id: self.miner,
            randomness: self.randomness.into(),
            partition_index: self.first_partition,
            vanilla_proofs,
            ..Submission::new(self.kind())
        }
    }

    pub(super) fn check_sectors(
        &self,
        count: usize,
        numbers: impl Iterator<Item = u64>,
    ) -> Result<(), ProofError> {
        let cause = match count {
            _ if !numbers.is_sorted_by(|first, second| first < second) => {
                "the sectors are out of order; give each once, in ascending order"
            }
            0 => "the PoSt has no sectors",
            2.. if self.kind() == Kind::WinningPost => {
                "a WinningPoSt takes only the challenged sector"
            }
            _ => return Ok(()),
        };
        Err(ProofError::input(cause))
    }

    fn partitions(&self, sectors: Vec<Vec<u8>>) -> Result<Vec<Submission>, ProofError> {
        let numbers = sectors.iter().filter_map(|sector| post::sector_number(sector));
        self.check_sectors(sectors.len(), numbers)?;
        let size = self.proof.sector_count();
        let count = sectors.len().div_ceil(size);
        let mut sectors = sectors.into_iter();
        let partition = |index| Submission {
            partition_index: self.first_partition.saturating_add(index as u32),
            ..self.submission(sectors.by_ref().take(size).collect())
        };
        Ok((0..count).map(partition).collect())
    }
}

fn prove_all(prover: &dyn Submit, partitions: &[Submission]) -> Result<Vec<u8>, ProofError> {
    let in_turn = |run: &[Submission]| -> Result<Vec<_>, ProofError> {
        run.iter().map(|partition| prover.submit(partition)).collect()
    };
    thread::scope(|scope| {
        let runs = partitions.chunks(partitions.len().div_ceil(PARTITIONS_AT_ONCE));
        let start = |run| thread::Builder::new().spawn_scoped(scope, move || in_turn(run));
        let mut proof = Vec::new();
        for run in runs.map(start).collect::<Vec<_>>() {
            let run =
                run.map_err(|cause| cuzk_batch::Error::Host(cuzk_core::Error::no_thread(cause)))?;
            let proofs = run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            proof.extend(proofs.concat());
        }
        Ok(proof)
    })
}
