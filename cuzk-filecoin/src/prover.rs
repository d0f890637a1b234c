//! From a request to the bytes that the chain takes: its circuit, key, job and aggregation.

#![allow(missing_docs, reason = "what lacks them is hidden")]

mod store;
mod typed;

use std::sync::Arc;
use std::time::Duration;

use cuzk_batch::{Config, Job, Loaded, Priority, Proved, Scheduler, Ticket};
use cuzk_core::{Progress, Prover, VerifyingKey};
use futures::executor::block_on;
use parking_lot::Mutex;

pub use self::store::{Edition, KeyStore, Stamp};
use crate::sectors::{READ_LIMIT, SectorReader, Submit};
use crate::{CircuitId, KeyFolder, Kind, ProofError, Request, Srs, Submission};

/// Proves every kind of Filecoin proof, and verifies each before returning it.
///
/// Calls block, and may come from many threads at once. WinningPoSt goes first, then WindowPoSt,
/// then sealing. A key is loaded when it is first needed, and again if its file is replaced.
///
/// ```
/// use cuzk_filecoin::api::seal::{SealCommitPhase1Output, SealCommitPhase2Output};
/// use cuzk_filecoin::api::{ProverId, SectorId};
/// use cuzk_filecoin::{FilecoinProver, ProofError};
///
/// fn commit(
///     prover: &FilecoinProver,
///     phase1: SealCommitPhase1Output,
///     miner: ProverId,
///     sector: SectorId,
/// ) -> Result<SealCommitPhase2Output, ProofError> {
///     // In place of `filecoin_proofs_api::seal::seal_commit_phase2(phase1, miner, sector)`.
///     prover.seal_commit_phase2(phase1, miner, sector)
/// }
/// ```
pub struct FilecoinProver {
    scheduler: Scheduler,
    keys: Arc<KeyStore>,
    reader: SectorReader,
    /// Held while a sector's trees are built, since each sector takes its own 3 GiB.
    building_trees: Mutex<()>,
}

/// A request, with the keys that it needs.
#[doc(hidden)]
#[derive(Clone)]
pub struct Order {
    pub request: Arc<Request>,
    pub edition: Edition,
    srs: Option<Arc<Srs>>,
}

impl FilecoinProver {
    /// A prover on one device, with the keys in `folder`.
    pub fn new(prover: Arc<dyn Prover>, folder: KeyFolder) -> Result<Self, ProofError> {
        Ok(Self::with_scheduler(Scheduler::new(Config::default(), [prover])?, folder))
    }

    /// The same over a scheduler of your own, for several devices or a memory budget.
    pub fn with_scheduler(scheduler: Scheduler, folder: KeyFolder) -> Self {
        Self::with_store(scheduler, Arc::new(KeyStore::new(folder)))
    }

    /// Also proves with keys that are not Filecoin's, whose proofs the chain rejects. Without this
    /// they are refused.
    pub fn allowing_development_keys(self) -> Self {
        let keys = KeyStore::new(self.keys.folder().clone()).allowing_development(true);
        Self { keys: Arc::new(keys), ..self }
    }

    /// Sets how long a disk may give no answer before the sectors that wait for it count as faulty.
    /// The default is two minutes.
    pub fn with_read_limit(self, limit: Duration) -> Self {
        Self { reader: SectorReader::new(limit), ..self }
    }

    /// Loads a key now, so that its first proof does not wait for that.
    pub fn preload(&self, id: CircuitId) -> Result<Loaded, ProofError> {
        self.keys.refresh(id);
        Ok(block_on(self.scheduler.preload(&self.keys.get(id).key)?)?)
    }

    /// Proves a request of any kind.
    pub fn prove(&self, request: Request) -> Result<Vec<u8>, ProofError> {
        Ok(self.prove_watched(Arc::new(request), Progress::default())?.0)
    }
}

/// The steps one by one, for the daemon and the command.
#[doc(hidden)]
impl FilecoinProver {
    pub fn with_store(scheduler: Scheduler, keys: Arc<KeyStore>) -> Self {
        Self {
            scheduler,
            keys,
            reader: SectorReader::new(READ_LIMIT),
            building_trees: Mutex::default(),
        }
    }

    pub fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    pub fn order(&self, request: Arc<Request>) -> cuzk_core::Result<Order> {
        let srs = request.needs_srs().then(|| self.keys.srs()).transpose()?;
        Ok(Order { edition: self.keys.get(request.circuit()), request, srs })
    }

    /// Queues the order at the priority of its kind, unless `adjust` says otherwise.
    pub fn queue(
        &self,
        order: &Order,
        adjust: impl FnOnce(&mut Job),
    ) -> cuzk_batch::Result<Ticket<Proved>> {
        let mut job = Job::new(&order.edition.key, order.request.clone());
        job.priority = order.request.circuit().kind().priority();
        adjust(&mut job);
        self.scheduler.submit(job)
    }

    /// Also gives the key that checks the proof.
    pub fn prove_watched(
        &self,
        request: Arc<Request>,
        progress: Progress,
    ) -> Result<(Vec<u8>, Arc<VerifyingKey>), ProofError> {
        self.keys.refresh(request.circuit());
        let order = self.order(request).map_err(ProofError::Key)?;
        let proved = block_on(self.queue(&order, |job| job.progress = progress)?)?;
        Ok((order.join(&proved).map_err(ProofError::Key)?, proved.verifying_key))
    }
}

impl Submit for FilecoinProver {
    fn submit(&self, submission: &Submission) -> Result<Vec<u8>, ProofError> {
        self.prove(Request::from_submission(submission).map_err(ProofError::Input)?)
    }
}

impl Order {
    /// The partitions have verified, so an error here is the aggregation key's.
    pub fn join(&self, proved: &Proved) -> cuzk_core::Result<Vec<u8>> {
        self.request.join(&proved.proofs, &proved.verifying_key, self.srs.as_deref())
    }
}

impl Kind {
    /// A late WinningPoSt loses a block, and a late WindowPoSt is fined.
    #[doc(hidden)]
    pub fn priority(self) -> Priority {
        match self {
            Self::WinningPost => Priority::Critical,
            Self::WindowPost => Priority::High,
            Self::Porep | Self::Snap => Priority::Normal,
        }
    }
}
