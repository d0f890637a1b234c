//! Commit phase 2 and SnapDeals. A call is answered at once with an id, and its result is sent later.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cuzk_daemon::{SEALING_PATIENCE, Tally};
use cuzk_filecoin::parts::Submit;
use cuzk_filecoin::{Kind, ProofError, Submission};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use tokio::time::sleep;
use tracing::{info, warn};
use uuid::Uuid;

use crate::blocking::blocking;
use crate::journal::{Entry, Journal, Method, Part};
use crate::miner::Refusal;
use crate::wire::{Bytes, CallError, CallId, Cid, SectorId, SectorRef, brief, commitment};
use crate::worker::Worker;

const PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Far more than a miner sends, even one that has forgotten what it sent before.
const MAX_OWED: usize = 1024;
/// Each family of proof numbers runs through the five sector sizes.
const SECTOR_SIZES: u64 = 5;
pub const SEAL_PROOFS: u64 = 4 * SECTOR_SIZES;

pub struct Sealing {
    worker: Arc<Worker>,
    journal: Journal,
    /// Requests in memory. The others wait on disk.
    turns: Semaphore,
    /// Calls that have no result yet.
    proving: Tally,
    /// Calls whose results the miner has not taken.
    owed: Tally,
    last_delivery: Mutex<Option<Instant>>,
}

/// The request in a call's JSON-RPC parameters.
fn parse(method: Method, params: &[u8]) -> Result<(SectorId, Submission)> {
    let (sector, mut fields) = match method {
        Method::SealCommit2 => {
            let (sector, Bytes(phase1_output)): (SectorRef, _) = serde_json::from_slice(params)?;
            let mut fields = Submission::new(Kind::Porep);
            fields.registered_proof = sector.seal_proof;
            fields.vanilla_proof = phase1_output;
            (sector, fields)
        }
        Method::ProveReplicaUpdate2 => {
            let (sector, old, new, data, proofs): (SectorRef, Cid, Cid, Cid, Vec<Bytes>) =
                serde_json::from_slice(params)?;
            let mut fields = Submission::new(Kind::Snap);
            fields.registered_proof = sector.seal_proof % SECTOR_SIZES;
            fields.comm_r_old = commitment(&old.text)?.into();
            fields.comm_r_new = commitment(&new.text)?.into();
            fields.comm_d_new = commitment(&data.text)?.into();
            fields.vanilla_proofs = proofs.into_iter().map(|proof| proof.0).collect();
            (sector, fields)
        }
    };
    ensure!(sector.seal_proof < SEAL_PROOFS, "{} is not a seal proof's number", sector.seal_proof);
    fields.miner_id = sector.id.miner;
    fields.sector_number = sector.id.number;
    Ok((sector.id, fields))
}

impl Sealing {
    pub fn new(worker: Arc<Worker>, journal: Journal) -> Self {
        Self {
            turns: Semaphore::new(2 * worker.settings.sectors),
            worker,
            journal,
            proving: Tally::default(),
            owed: Tally::default(),
            last_delivery: Mutex::default(),
        }
    }

    pub fn owed(&self) -> usize {
        self.owed.count()
    }

    pub fn is_idle_for(&self, time: Duration) -> bool {
        self.owed() == 0 && self.last_delivery.lock().is_none_or(|at| at.elapsed() > time)
    }

    /// Whether all that is left is to hand results to the miner.
    pub fn only_delivers(&self) -> bool {
        self.proving.count() == 0
    }

    /// Takes a call whether or not its task is on offer now. The miner may have assigned it
    /// earlier, and would count a refusal against the sector.
    pub fn accept(self: &Arc<Self>, method: Method, params: &[u8]) -> Result<CallId> {
        ensure!(self.owed() < MAX_OWED, "the worker has {MAX_OWED} sectors already");
        let (sector, submission) = parse(method, params)?;
        let entry = Entry { method, call: CallId { sector, id: Uuid::new_v4() } };
        // A full disk must not cost the proof, which can still be made from memory.
        let is_kept = self.keep(entry, Part::Request, params);
        info!(call = %entry.call.id, kind = %submission.kind, sector = sector.number, "took a sector");
        self.start(entry, (!is_kept).then_some(submission));
        Ok(entry.call)
    }

    /// Goes on with the calls that an earlier process left.
    pub fn resume(self: &Arc<Self>) -> Result<()> {
        for entry in self.journal.entries()? {
            info!(call = %entry.call.id, sector = entry.call.sector.number, "resumed a sector");
            self.start(entry, None);
        }
        Ok(())
    }

    fn keep(&self, entry: Entry, part: Part, content: &[u8]) -> bool {
        let written = self.journal.write(entry, part, content);
        written.inspect_err(|cause| warn!("cannot write in the journal: {cause}")).is_ok()
    }

    fn start(self: &Arc<Self>, entry: Entry, submission: Option<Submission>) {
        let sealing = self.clone();
        let proving = self.proving.enter();
        let owed = self.owed.enter();
        tokio::spawn(async move {
            let result = sealing.result(entry, submission).await;
            drop(proving);
            sealing.deliver(entry, result).await;
            drop(owed);
        });
    }

    async fn result(&self, entry: Entry, held: Option<Submission>) -> Result<Vec<u8>, CallError> {
        if let Ok(proof) = block_in_place(|| self.journal.read(entry, Part::Proof)) {
            return Ok(proof);
        }
        let _turn = self.turns.acquire().await;
        let from_journal = || {
            let params = self.journal.read(entry, Part::Request).map_err(Entry::lost)?;
            Ok(parse(entry.method, &params).map_err(failure)?.1)
        };
        let submission = held.map_or_else(|| block_in_place(from_journal), Ok)?;
        let proof = self.prove(submission).await.map_err(failure)?;
        block_in_place(|| self.keep(entry, Part::Proof, &proof));
        Ok(proof)
    }

    /// A bad key is no fault of the sector, so the sector waits until someone has mended it.
    async fn prove(&self, submission: Submission) -> Result<Vec<u8>, ProofError> {
        let submission = Arc::new(submission);
        let began = Instant::now();
        loop {
            let prover = self.worker.prover.clone();
            let same = submission.clone();
            match blocking(move || prover.submit(&same)).await {
                Err(fault @ ProofError::Key(_)) if began.elapsed() < SEALING_PATIENCE => {
                    warn!(sector = submission.sector_number, "a sector waits for its key: {fault}");
                    sleep(began.elapsed().clamp(PAUSE, LONGEST_PAUSE)).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Offers a result until the miner takes it.
    async fn deliver(&self, entry: Entry, result: Result<Vec<u8>, CallError>) {
        let CallId { id: call, sector: SectorId { number: sector, .. } } = entry.call;
        let error = result.as_ref().err().cloned();
        let params = (entry.call, result.ok().map(Bytes), &error);
        let method = format!("Return{:?}", entry.method);
        let mut has_warned = false;
        while let Err(cause) = self.worker.miner.call::<IgnoredAny>(&method, &params).await {
            // The miner took it before, and its answer was lost. Lotus has no code for that.
            if matches!(cause.downcast_ref(), Some(Refusal::Call(text)) if text.contains("already"))
            {
                break;
            }
            if !std::mem::replace(&mut has_warned, true) {
                warn!(%call, sector, "the result is kept until the miner takes it: {cause:#}");
            }
            sleep(PAUSE).await;
        }
        *self.last_delivery.lock() = Some(Instant::now());
        block_in_place(|| self.journal.forget(entry));
        match error {
            None => info!(%call, sector, "gave the miner a proof"),
            Some(error) => warn!(%call, sector, reason = error.message, "gave the miner an error"),
        }
    }
}

fn failure(error: impl Into<anyhow::Error>) -> CallError {
    let error = error.into();
    let code = match error.downcast_ref() {
        None | Some(ProofError::Input(_)) => CallError::UNKNOWN,
        Some(_) => CallError::TEMPORARY,
    };
    CallError { code, message: brief(error) }
}
