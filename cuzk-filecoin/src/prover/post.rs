//! A PoSt of any number of partitions, with every faulty sector found in one call.

use std::collections::BTreeMap;
use std::thread;

use cuzk_core::Error;
use filecoin_proofs_api::{ChallengeSeed, PoStType, RegisteredPoStProof, SectorId};

use super::ProofError;
use crate::{Kind, Submission, post};

/// Enough to keep a device busy. Each holds its vanilla proofs twice over while it waits.
const PARTITIONS_AT_ONCE: usize = 4;

/// Whatever proves one submission: this process, or a daemon.
pub trait Submit: Send + Sync {
    fn submit(&self, submission: &Submission) -> Result<Vec<u8>, ProofError>;
}

/// A sector's vanilla proof, or why it could not be had.
pub type Vanilla = Result<Vec<u8>, (SectorId, String)>;

#[derive(Clone, Copy)]
pub struct PostTask {
    pub proof: RegisteredPoStProof,
    pub miner: u64,
    pub randomness: ChallengeSeed,
    pub first_partition: u32,
}

impl PostTask {
    /// The partitions' proofs, one after another. `sectors` must be in ascending order.
    pub fn prove(&self, prover: &dyn Submit, sectors: Vec<Vanilla>) -> Result<Vec<u8>, ProofError> {
        let unread: BTreeMap<_, _> =
            sectors.iter().filter_map(|sector| sector.as_ref().err().cloned()).collect();
        let partitions = self.partitions(sectors)?;
        let outcome = match unread.is_empty() {
            true => prove_all(prover, &partitions),
            false => Err(ProofError::FaultySectors(BTreeMap::new())),
        };
        outcome.map_err(|error| {
            let corrupt = partitions.iter().flat_map(post::faulty_sectors);
            let faults: BTreeMap<_, _> = corrupt.chain(unread).collect();
            if faults.is_empty() { error } else { ProofError::FaultySectors(faults) }
        })
    }

    /// The fields of one partition.
    pub fn submission(&self, vanilla_proofs: Vec<Vec<u8>>) -> Submission {
        let kind = match self.proof.typ() {
            PoStType::Winning => Kind::WinningPost,
            PoStType::Window => Kind::WindowPost,
        };
        Submission {
            registered_proof: self.proof as u64,
            miner_id: self.miner,
            randomness: self.randomness.into(),
            partition_index: self.first_partition,
            vanilla_proofs,
            ..Submission::new(kind)
        }
    }

    fn partitions(&self, sectors: Vec<Vanilla>) -> Result<Vec<Submission>, ProofError> {
        let wrong = |cause: &str| Err(ProofError::Input(Error::Input(cause.to_owned())));
        // A sector's challenges may depend on its place, so one that is unread keeps its place.
        let stand_in = |(sector, _)| u64::from(sector).to_le_bytes().into();
        let entries: Vec<_> =
            sectors.into_iter().map(|sector| sector.unwrap_or_else(stand_in)).collect();
        let numbers = entries.iter().filter_map(|entry| post::sector_number(entry));
        if !numbers.is_sorted_by(|first, second| first < second) {
            return wrong("the sectors are out of order; give each once, in ascending order");
        }
        let size = self.proof.sector_count();
        match (entries.len().div_ceil(size), self.proof.typ()) {
            (0, _) => wrong("the PoSt has no sectors"),
            (2.., PoStType::Winning) => wrong("a WinningPoSt takes only the challenged sector"),
            (count, _) => {
                let mut entries = entries.into_iter();
                let partition = |index| Submission {
                    partition_index: self.first_partition.saturating_add(index as u32),
                    ..self.submission(entries.by_ref().take(size).collect())
                };
                Ok((0..count).map(partition).collect())
            }
        }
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
            let run = run.map_err(|cause| cuzk_batch::Error::Thread(cause.to_string()))?;
            let proofs = run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            proof.extend(proofs.concat());
        }
        Ok(proof)
    })
}
