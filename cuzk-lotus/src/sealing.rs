//! Commit phase 2 and SnapDeals. A call is answered at once with an id, and its result is sent later.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cuzk_filecoin::{ProofError, Submission};
use serde::de::IgnoredAny;
use tokio::task::block_in_place;
use tokio::time::sleep;
use tracing::{info, warn};
use uuid::Uuid;

use crate::journal::{Entry, Method};
use crate::miner::Refusal;
use crate::wire::{Bytes, CallError, CallId, SectorId, brief};
use crate::{Worker, blocking};

const PAUSE: Duration = Duration::from_secs(2);
/// How long a sector waits for a daemon that is restarting or full. The miner seals a sector
/// again from the start after a few failures, so waiting costs less.
const DAEMON_PATIENCE: Duration = Duration::from_secs(600);
/// A miner that restarts forgets what it has sent, and sends as much again.
const SLACK: usize = 8;

impl Worker {
    pub(crate) fn seal(
        self: Arc<Self>,
        method: Method,
        sector: SectorId,
        submission: Submission,
    ) -> Result<CallId> {
        let (proving, owed) = (self.proving.subscribe(), self.owed.subscribe());
        let most = SLACK * self.settings.sectors;
        ensure!(self.owed.receiver_count() <= most, "the worker has {most} sectors already");
        let mut entry = Entry::new(method, CallId { sector, id: Uuid::new_v4() });
        let (call, kind) = (entry.call, submission.kind.to_string());
        block_in_place(|| self.journal.keep(&entry));
        info!(job = %call.id, kind, miner = sector.miner, sector = sector.number, "queued");
        tokio::spawn(async move {
            let began = Instant::now();
            (entry.proof, entry.error) = match self.prove_patiently(submission).await {
                Ok(proof) => (Some(Bytes(proof)), None),
                Err(error) => (None, Some(call_error(&error))),
            };
            let (job, total_ms) = (call.id, began.elapsed().as_millis() as u64);
            match &entry.error {
                None => info!(%job, sector = sector.number, total_ms, "proved"),
                Some(error) => {
                    warn!(%job, sector = sector.number, reason = error.message, "failed")
                }
            }
            block_in_place(|| self.journal.keep(&entry));
            drop(proving);
            self.deliver(entry).await;
            drop(owed);
        });
        Ok(call)
    }

    async fn prove_patiently(&self, submission: Submission) -> Result<Vec<u8>, ProofError> {
        let (submission, mut first_failure) = (Arc::new(submission), None);
        loop {
            let (prover, submission) = (self.prover.clone(), submission.clone());
            match blocking(move || prover.submit(&submission)).await {
                Err(ProofError::Service { may_pass: true, .. })
                    if first_failure.get_or_insert_with(Instant::now).elapsed()
                        < DAEMON_PATIENCE =>
                {
                    sleep(PAUSE).await
                }
                outcome => return outcome,
            }
        }
    }

    /// Offers a result until the miner takes it.
    pub(crate) async fn deliver(&self, entry: Entry) {
        let method = match entry.method {
            Method::SealCommit2 => "ReturnSealCommit2",
            Method::ProveReplicaUpdate2 => "ReturnProveReplicaUpdate2",
        };
        let (params, mut has_warned) = ((entry.call, &entry.proof, &entry.error), false);
        while let Err(cause) = self.miner.call::<IgnoredAny>(method, params).await {
            // The miner took it before, and its answer was lost.
            if matches!(cause.downcast_ref(), Some(Refusal::Call(text)) if text.contains("already"))
            {
                break;
            }
            if !std::mem::replace(&mut has_warned, true) {
                warn!(job = %entry.call.id, "the result is kept until the miner takes it: {cause:#}");
            }
            sleep(PAUSE).await;
        }
        block_in_place(|| self.journal.forget(&entry));
    }
}

fn call_error(error: &ProofError) -> CallError {
    let code = match error {
        ProofError::Prover(_) | ProofError::Service { may_pass: true, .. } => CallError::TEMPORARY,
        _ => CallError::UNKNOWN,
    };
    CallError { code, message: brief(error) }
}
