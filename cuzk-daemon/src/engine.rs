//! Devices and keys behind a scheduler: from a submission to the bytes that the chain takes.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use cuzk::Placement;
use cuzk::batch::{self, Job, Loaded, Priority, Proved, Scheduler, Ticket};
use cuzk::filecoin::{CircuitId, Kind, Request, Srs, Submission, fixture};
use futures::channel::oneshot;
use futures::executor::block_on;
use rayon::ThreadPool;
use tracing::{error, info};

use crate::config::Config;
use crate::keys::Keys;
use crate::{Result, devices, intake};

/// Kept from sealing for PoSt: a few WindowPoSt requests, and many WinningPoSt witnesses.
const RESERVE_BYTES: u64 = 512 << 20;

pub struct Engine {
    pub scheduler: Scheduler,
    pub keys: Keys,
    pub rejected: Vec<(cuzk::Device, cuzk::Error)>,
    /// The part of the budget for messages that are being received and parsed.
    pub intake_bytes: u64,
    pub pool: Arc<ThreadPool>,
    urgent_pool: Arc<ThreadPool>,
}

/// A request that has been checked.
#[derive(Clone)]
pub struct Parsed {
    pub request: Arc<Request>,
    srs: Option<Arc<Srs>>,
}

/// Why a job has no proof. The first words tell an operator where to look.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("bad input: {0}")]
    Input(cuzk::Error),
    #[error("bad key: {0}")]
    Key(cuzk::Error),
    #[error("bad device: {0}")]
    Device(String),
    #[error("no room: {0}")]
    Room(batch::Error),
    #[error("{0}")]
    Cancelled(&'static str),
    #[error("internal error: {0}")]
    Internal(String),
}

impl From<batch::Error> for Failure {
    fn from(error: batch::Error) -> Self {
        use batch::Error as E;
        match error {
            E::Input { cause, .. } => Self::Input(cause),
            E::Key { cause, .. } => Self::Key(cause),
            E::TooLarge { .. }
            | E::QueueFull(_)
            | E::MemoryFull
            | E::Device { cause: cuzk::Error::OutOfDeviceMemory { .. }, .. } => Self::Room(error),
            E::Device { .. } | E::NoDevice => Self::Device(error.to_string()),
            other => Self::Internal(other.to_string()),
        }
    }
}

impl Engine {
    /// Returns once every device is tested, and the WinningPoSt and preloaded keys are loaded.
    pub fn start(config: &Config) -> Result<Self> {
        let budget = config.memory_budget()?;
        info!("the memory budget is {}", ByteSize(budget));
        let keys = Keys::survey(config.key_folder(), config.allow_dev_params);
        let pool = |name| devices::pool(name, config.synthesis.threads, &config.synthesis.cores);
        let (pool, urgent_pool, urgent_host) =
            (pool("cuzk-synth")?, pool("cuzk-urgent")?, pool("cuzk-urgent-host")?);
        let devices = devices::open(&config.gpus, &urgent_host)?;

        let intake_bytes = intake::cost(config.daemon.max_message_size.0.0).min(budget / 4);
        let mut limits = batch::Config::default();
        limits.memory_budget = budget - intake_bytes;
        limits.memory_reserve = RESERVE_BYTES.min(budget / 8);
        limits.max_batch_size = config.scheduler.max_batch_size.into();
        limits.max_batch_wait = Duration::from_millis(config.scheduler.max_batch_wait_ms);
        limits.max_jobs = config.scheduler.max_jobs.get();
        limits.max_room_wait = config.scheduler.max_room_wait.0.0;
        limits.release_after = config.gpus.release_after.map(|time| time.0.0);
        limits.lookahead = config.pipeline.synthesis_lookahead.into();
        limits.eviction_min_idle = config.memory.eviction_min_idle.0.0;
        limits.synthesis_pool = Some(pool.clone());
        limits.critical_pool = Some(urgent_pool.clone());
        let scheduler = Scheduler::new(limits, devices.workers)?;
        let rejected = devices.rejected;
        let engine = Self { scheduler, keys, rejected, intake_bytes, pool, urgent_pool };

        // These first, so that no other key takes their room.
        let of_kind = |kind| engine.keys.usable.keys().copied().filter(move |id| id.kind() == kind);
        for id in of_kind(Kind::WinningPost) {
            if let Err(error) = engine.rehearse(id) {
                error!("cannot prove {id}: {error}");
            }
        }
        for id in config.srs.preload.iter().map(|id| id.0) {
            log_load(id, engine.scheduler.preload(engine.keys.get(id)).and_then(block_on));
        }
        // These can take a minute on a cold disk, for which no WinningPoSt should wait.
        for id in of_kind(Kind::WindowPost) {
            let ticket = engine.scheduler.preload(engine.keys.get(id));
            let wait = move || log_load(id, ticket.and_then(block_on));
            std::thread::Builder::new().name("cuzk-preload".to_owned()).spawn(wait)?;
        }
        Ok(engine)
    }

    /// Proves a made-up request, so that the first real one finds nothing left to load or compile.
    fn rehearse(&self, id: CircuitId) -> Result<()> {
        let made_up = || Request::from_file(&fixture(id, 1000, 1)?, None, None);
        let parsed = Parsed { request: Arc::new(self.urgent_pool.install(made_up)?), srs: None };
        block_on(self.submit(&parsed, "rehearsal", Priority::Critical, 0)?)?;
        Ok(())
    }

    /// Runs `work` in the pool for jobs of this priority.
    pub async fn compute<T: Send + 'static>(
        &self,
        priority: Priority,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let pool = if priority == Priority::Critical { &self.urgent_pool } else { &self.pool };
        let (reply, result) = oneshot::channel();
        pool.spawn_fifo(move || drop(reply.send(work())));
        result.await.map_err(|_| Failure::Internal("a thread panicked".to_owned()))
    }

    pub fn parse(&self, submission: &Submission) -> Result<Parsed, Failure> {
        let request = Request::from_submission(submission).map_err(Failure::Input)?;
        self.keys.check_present(request.circuit()).map_err(Failure::Key)?;
        let srs = request.needs_srs().then(|| self.keys.srs()).transpose().map_err(Failure::Key)?;
        Ok(Parsed { request: Arc::new(request), srs })
    }

    pub fn submit(
        &self,
        parsed: &Parsed,
        label: &str,
        priority: Priority,
        request_bytes: u64,
    ) -> batch::Result<Ticket<Proved>> {
        let mut job = Job::new(self.keys.get(parsed.request.circuit()), parsed.request.clone());
        (job.label, job.priority, job.request_bytes) = (label.to_owned(), priority, request_bytes);
        self.scheduler.submit(job)
    }
}

/// A key that cannot be loaded costs only its own jobs.
fn log_load(id: CircuitId, outcome: batch::Result<Loaded>) {
    match outcome {
        Ok(Loaded { placement: Placement { resident_bytes, streamed_bytes }, .. }) => {
            info!(
                "{id}: {} resident, {} streamed",
                ByteSize(resident_bytes),
                ByteSize(streamed_bytes)
            );
        }
        Err(batch::Error::Cancelled) => {}
        Err(error) => error!("cannot load {id}: {error}"),
    }
}

impl Parsed {
    pub fn join(&self, proved: &Proved) -> Result<Vec<u8>, Failure> {
        let proof = self.request.join(&proved.proofs, &proved.verifying_key, self.srs.as_deref());
        // The partitions have verified, which leaves the aggregation key.
        proof.map_err(Failure::Key)
    }
}
