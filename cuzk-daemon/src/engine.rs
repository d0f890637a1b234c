//! Devices and keys behind a scheduler: from a submission to the bytes that the chain takes.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bytesize::ByteSize;
use cuzk::Placement;
use cuzk::batch::{self, Loaded, Priority, Proved, Scheduler, Ticket};
use cuzk::filecoin::parts::{Edition, Order};
use cuzk::filecoin::{CircuitId, FilecoinProver, Kind, Request, Submission, fixture};
use futures::channel::oneshot;
use futures::executor::block_on;
use rayon::ThreadPool;
use tracing::{error, info};

use crate::config::Config;
use crate::failure::Failure;
use crate::keys::Keys;
use crate::shares::Shares;
use crate::{Result, devices};

/// The time between two looks at the key folder.
const LOOK: Duration = Duration::from_secs(1);

pub struct Engine {
    pub prover: FilecoinProver,
    pub keys: Keys,
    /// The devices that could not be opened.
    pub rejected: Vec<(cuzk::Device, cuzk::Error)>,
    pub budget: u64,
    pub shares: Shares,
    pub pool: Arc<ThreadPool>,
    high_pool: Arc<ThreadPool>,
    urgent_pool: Arc<ThreadPool>,
}

impl Engine {
    /// Returns once every device is tested.
    pub fn start(config: &Config) -> Result<Arc<Self>> {
        let budget = config.memory_budget()?;
        info!("the memory budget is {}", ByteSize(budget));
        let keys = Keys::survey(config);
        keys.log();
        let pool = |name| devices::pool(name, config.synthesis.threads, &config.synthesis.cores);
        let (pool, high_pool, urgent_pool, urgent_host) = (
            pool("cuzk-synth")?,
            pool("cuzk-high")?,
            pool("cuzk-urgent")?,
            pool("cuzk-urgent-host")?,
        );
        let devices = devices::open(&config.gpus, &urgent_host)?;

        let shares = Shares::of(budget, config.daemon.max_message_size.0.0);
        let mut limits = batch::Config::default();
        limits.memory_budget = shares.scheduler;
        limits.memory_reserve = shares.reserve;
        limits.max_batch_size = config.scheduler.max_batch_size.into();
        limits.max_batch_wait = Duration::from_millis(config.scheduler.max_batch_wait_ms);
        limits.max_jobs = config.scheduler.max_jobs.get();
        limits.max_room_wait = config.scheduler.max_room_wait.0.0;
        limits.release_after = config.gpus.release_after.map(|time| time.0.0);
        limits.hang_timeout = config.gpus.hang_timeout();
        limits.lookahead = config.pipeline.synthesis_lookahead.into();
        limits.eviction_min_idle = config.memory.eviction_min_idle.0.0;
        limits.synthesis_pool = Some(pool.clone());
        limits.high_pool = Some(high_pool.clone());
        limits.critical_pool = Some(urgent_pool.clone());
        let (scheduler, rejected) = (Scheduler::new(limits, devices.workers)?, devices.rejected);
        let engine = Arc::new(Self {
            prover: FilecoinProver::with_store(scheduler, keys.store.clone()),
            keys,
            rejected,
            budget,
            shares,
            pool,
            high_pool,
            urgent_pool,
        });

        let watched = Arc::downgrade(&engine);
        let watch = move || {
            while let Some(engine) = watched.upgrade() {
                for id in engine.keys.look() {
                    info!("found a new {id} key");
                    engine.ready_soon(id);
                }
                drop(engine);
                thread::sleep(LOOK);
            }
        };
        thread::Builder::new().name("cuzk-keys".to_owned()).spawn(watch)?;
        Ok(engine)
    }

    /// Returns once the WinningPoSt keys and those in `srs.preload` are loaded, or found bad.
    pub fn ready_keys(self: &Arc<Self>) {
        let (winning, others): (Vec<_>, Vec<_>) =
            self.keys.usable().into_iter().partition(|id| id.kind() == Kind::WinningPost);
        let (named, others): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|id| self.keys.named.contains(id));
        // In this order, so that no other key takes WinningPoSt's room.
        winning.into_iter().chain(named).for_each(|id| self.ready(id));
        others.into_iter().for_each(|id| self.ready_soon(id));
    }

    /// Starts to load a key that no job should have to wait for.
    fn ready_soon(self: &Arc<Self>, id: CircuitId) {
        if matches!(id.kind(), Kind::WinningPost | Kind::WindowPost)
            || self.keys.named.contains(&id)
        {
            let engine = self.clone();
            let started = thread::Builder::new()
                .name("cuzk-preload".to_owned())
                .spawn(move || engine.ready(id));
            let _ = started.inspect_err(|cause| error!("cannot load {id}: {cause}"));
        }
    }

    /// A key that cannot be loaded costs only its own jobs.
    fn ready(&self, id: CircuitId) {
        match block_on(self.preload(id)).and_then(|loaded| self.rehearse(id).map(|()| loaded)) {
            Ok(Loaded { placement: Placement { resident_bytes, streamed_bytes }, .. }) => {
                info!(
                    "{id}: {} resident, {} streamed",
                    ByteSize(resident_bytes),
                    ByteSize(streamed_bytes)
                );
            }
            Err(Failure::Cancelled(_)) => {}
            Err(failure) => error!("cannot prove {id}: {failure}"),
        }
    }

    pub async fn preload(&self, id: CircuitId) -> Result<Loaded, Failure> {
        let edition = self.keys.store.get(id);
        let loaded = async { Ok(self.prover.scheduler().preload(&edition.key)?.await?) }.await;
        loaded.inspect_err(|failure| self.note_failure(id, &edition, failure))
    }

    /// Proves a made-up WinningPoSt, so that the first real one finds nothing left to load or compile.
    fn rehearse(&self, id: CircuitId) -> Result<(), Failure> {
        if id.kind() != Kind::WinningPost {
            return Ok(());
        }
        let made_up = || Request::from_file(&fixture(id, 1000, 1)?, None, None);
        let request = Arc::new(self.urgent_pool.install(made_up).map_err(Failure::Input)?);
        let order = self.prover.order(request).map_err(Failure::of_key)?;
        block_on(self.finish(&order, self.submit(&order, "rehearsal", Priority::Critical, 0)?))
            .map(drop)
    }

    fn note_failure(&self, id: CircuitId, edition: &Edition, failure: &Failure) {
        if let Failure::Key(fault) = failure {
            self.keys.set_fault(id, edition, Some(fault.to_string()));
        }
    }

    /// Runs `work` in the pool for jobs of this priority.
    pub async fn compute<T: Send + 'static>(
        &self,
        priority: Priority,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let pool = match priority {
            Priority::Critical => &self.urgent_pool,
            Priority::High => &self.high_pool,
            _ => &self.pool,
        };
        let (reply, result) = oneshot::channel();
        pool.spawn_fifo(move || {
            if !reply.is_canceled() {
                drop(reply.send(work()));
            }
        });
        result.await.map_err(|_| Failure::Internal("a thread panicked".to_owned()))
    }

    pub fn parse(&self, submission: &Submission) -> Result<Order, Failure> {
        let request = Request::from_submission(submission).map_err(Failure::Input)?;
        self.keys.check_present(request.circuit()).map_err(Failure::Key)?;
        self.prover.order(Arc::new(request)).map_err(Failure::of_key)
    }

    pub fn submit(
        &self,
        order: &Order,
        label: &str,
        priority: Priority,
        request_bytes: u64,
    ) -> Result<Ticket<Proved>, Failure> {
        let ticket = self.prover.queue(order, |job| {
            (job.label, job.priority) = (label.to_owned(), priority);
            job.request_bytes = request_bytes;
        });
        ticket.map_err(|error| self.explain(error))
    }

    /// Waits for a job, and takes note of what it shows of its key.
    pub async fn finish(&self, order: &Order, ticket: Ticket<Proved>) -> Result<Proved, Failure> {
        let (id, edition) = (order.request.circuit(), &order.edition);
        let outcome = ticket.await.map_err(|error| self.explain(error));
        match &outcome {
            Ok(_) => self.keys.set_fault(id, edition, None),
            Err(failure) => self.note_failure(id, edition, failure),
        }
        outcome
    }

    fn explain(&self, error: batch::Error) -> Failure {
        let first_fault = || {
            self.prover.scheduler().status().workers.into_iter().find_map(|worker| worker.set_aside)
        };
        match matches!(error, batch::Error::NoDevice).then(first_fault).flatten() {
            Some(fault) => Failure::Device(format!("every device has been set aside; {fault}")),
            None => error.into(),
        }
    }
}
