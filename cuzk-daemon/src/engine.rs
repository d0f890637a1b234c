//! Devices and keys behind a scheduler: from a submission to the bytes that the chain takes.

pub mod devices;
pub mod failure;
pub mod keys;
pub mod shares;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bytesize::ByteSize;
use cuzk::Device;
use cuzk::batch::status::Status;
use cuzk::batch::{self, Loaded, Priority, Proved, Role, Scheduler, Ticket};
use cuzk::filecoin::parts::Order;
use cuzk::filecoin::{CircuitId, FilecoinProver, Kind, Request, Submission, fixture};
use futures::channel::oneshot;
use futures::executor::block_on;
use tracing::{error, info};

use self::failure::Failure;
use self::keys::{Keys, Verdict};
use self::shares::Shares;
use crate::Result;
use crate::config::Config;

/// The time between two looks at the key folder.
const LOOK: Duration = Duration::from_secs(1);

pub struct Engine {
    pub prover: FilecoinProver,
    pub keys: Keys,
    /// The devices that could not be opened.
    pub rejected: Vec<(Device, cuzk::Error)>,
    pub budget: u64,
    pub shares: Shares,
    /// Whether PoSt keys are loaded before any caller asks for them.
    preloads_post: bool,
}

/// A prover, and whether it is in service.
#[derive(Clone, Copy)]
pub struct Standing<'a> {
    pub device: &'a Device,
    pub role: Role,
    pub set_aside: Option<&'a cuzk::Error>,
}

impl Engine {
    /// Returns once every device is tested.
    pub fn start(config: &Config) -> Result<Arc<Self>> {
        let budget = config.memory_budget()?;
        info!("the memory budget is {}", ByteSize(budget));
        let keys = Keys::survey(config);
        keys.log();
        let pool = |name| devices::pool(name, config.synthesis.threads, &config.synthesis.cores);
        let devices = devices::open(&config.gpus, &pool("cuzk-urgent-host")?)?;

        let shares = Shares::of(budget, config.daemon.max_message_size);
        let mut limits = batch::Config::default();
        limits.memory_budget = shares.scheduler;
        limits.memory_reserve = shares.reserve;
        limits.max_batch_size = config.scheduler.max_batch_size.into();
        limits.max_batch_wait = Duration::from_millis(config.scheduler.max_batch_wait_ms);
        limits.max_jobs = config.scheduler.max_jobs.get();
        limits.max_room_wait = config.scheduler.max_room_wait;
        limits.release_after = config.gpus.release_after;
        limits.hang_timeout = config.gpus.hang_timeout();
        limits.lookahead = config.pipeline.synthesis_lookahead.into();
        limits.synthesis_pool = Some(pool("cuzk-synth")?);
        limits.high_pool = Some(pool("cuzk-high")?);
        limits.critical_pool = Some(pool("cuzk-urgent")?);
        let scheduler = Scheduler::new(limits, devices.workers)?;
        let engine = Arc::new(Self {
            prover: FilecoinProver::with_store(scheduler, keys.store.clone()),
            keys,
            rejected: devices.rejected,
            budget,
            shares,
            preloads_post: !config.is_shared(),
        });

        let watched = Arc::downgrade(&engine);
        let watch = move || {
            while let Some(engine) = watched.upgrade() {
                for id in engine.keys.look() {
                    info!("found a new {id} key");
                    if engine.is_preloaded(id) {
                        engine.ready_in_turn(vec![id]);
                    }
                }
                drop(engine);
                thread::sleep(LOOK);
            }
        };
        thread::Builder::new().name("cuzk-keys".to_owned()).spawn(watch)?;
        Ok(engine)
    }

    /// Whether no job should have to wait for this key.
    fn is_preloaded(&self, id: CircuitId) -> bool {
        let is_post = matches!(id.kind(), Kind::WinningPost | Kind::WindowPost);
        is_post && self.preloads_post || self.keys.is_wanted(id)
    }

    /// Returns once the WinningPoSt keys and those in `srs.preload` are loaded, or found bad.
    pub fn ready_keys(self: &Arc<Self>) {
        let mut ids = self.keys.usable();
        ids.retain(|&id| self.is_preloaded(id));
        // In this order, so that no other key takes WinningPoSt's room.
        ids.sort_by_key(|&id| (id.kind() != Kind::WinningPost, !self.keys.is_wanted(id)));
        for id in ids {
            match id.kind() == Kind::WinningPost || self.keys.is_wanted(id) {
                true => self.ready(id),
                false => self.ready_in_turn(vec![id]),
            }
        }
    }

    /// Has these keys loaded, the most urgent first, and keeps trying those that fail.
    pub fn want(self: &Arc<Self>, ids: &[CircuitId]) {
        let mut due: Vec<_> = ids.iter().copied().filter(|&id| self.keys.want(id)).collect();
        due.sort_by_key(|id| std::cmp::Reverse(id.kind().priority()));
        if !due.is_empty() {
            self.ready_in_turn(due);
        }
    }

    fn ready_in_turn(self: &Arc<Self>, ids: Vec<CircuitId>) {
        let engine = self.clone();
        let same_ids = ids.clone();
        let load = move || same_ids.into_iter().for_each(|id| engine.ready(id));
        if let Err(cause) = thread::Builder::new().name("cuzk-preload".to_owned()).spawn(load) {
            ids.into_iter().for_each(|id| self.keys.note_load(id, Err(cause.to_string())));
        }
    }

    /// A key that cannot be loaded costs only its own jobs.
    fn ready(&self, id: CircuitId) {
        let outcome = block_on(self.preload(id)).and_then(|key| self.rehearse(id).map(|()| key));
        match &outcome {
            Ok(Loaded { placement, .. }) => {
                let resident = ByteSize(placement.resident_bytes);
                info!("{id}: {resident} resident, {} streamed", ByteSize(placement.streamed_bytes));
            }
            Err(Failure::Cancelled(_)) => {}
            Err(failure) => error!("cannot prove {id}: {failure}"),
        }
        self.keys.note_load(id, outcome.map(drop).map_err(|failure| failure.to_string()));
    }

    pub async fn preload(&self, id: CircuitId) -> Result<Loaded, Failure> {
        Ok(self.prover.scheduler().preload(&self.keys.store.get(id).key)?.await?)
    }

    /// What a job would get from each key, given the scheduler's `status`.
    pub fn verdicts(&self, status: &Status) -> Vec<Verdict> {
        let loaded = status.keys.iter().filter(|key| key.placement.is_some());
        let loaded: Vec<CircuitId> = loaded.filter_map(|key| key.name.parse().ok()).collect();
        self.keys.verdicts(|id| loaded.contains(&id))
    }

    /// The provers in `status`, and then the rejected devices.
    pub fn provers<'a>(&'a self, status: &'a Status) -> Vec<Standing<'a>> {
        let workers = status.workers.iter().map(|it| (&it.device, it.role, it.set_aside.as_ref()));
        let rejected = self.rejected.iter().map(|(device, why)| (device, Role::Regular, Some(why)));
        let all = workers.chain(rejected);
        all.map(|(device, role, set_aside)| Standing { device, role, set_aside }).collect()
    }

    /// Proves a made-up WinningPoSt, so that the first real one finds nothing left to load or compile.
    fn rehearse(&self, id: CircuitId) -> Result<(), Failure> {
        if id.kind() != Kind::WinningPost {
            return Ok(());
        }
        let made_up = || Request::from_file(&fixture(id, 1000, 1)?, None, None);
        let pool = self.prover.scheduler().pool(Priority::Critical);
        let request = Arc::new(pool.install(made_up).map_err(Failure::Input)?);
        let order = self.prover.order(request).map_err(Failure::of_key)?;
        let ticket = self.prover.queue(&order, |job| {
            job.label = "rehearsal".to_owned();
            job.is_rehearsal = true;
        });
        block_on(self.finish(&order, ticket?)).map(drop)
    }

    /// Runs `work` in the pool for jobs of this priority.
    pub async fn compute<T: Send + 'static>(
        &self,
        priority: Priority,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let (reply, result) = oneshot::channel();
        self.prover.scheduler().pool(priority).spawn_fifo(move || {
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
            job.label = label.to_owned();
            job.priority = priority;
            job.request_bytes = request_bytes;
        });
        ticket.map_err(|error| self.explain(error))
    }

    /// Waits for a job, and takes note of what it shows of its key.
    pub async fn finish(&self, order: &Order, ticket: Ticket<Proved>) -> Result<Proved, Failure> {
        let id = order.request.circuit();
        let outcome = ticket.await.map_err(|error| self.explain(error));
        match &outcome {
            Ok(_) => self.keys.set_fault(id, &order.edition, None),
            // The system's own errors pass with no change to the file, so it is loaded again.
            Err(Failure::Key(fault @ cuzk::Error::Io { .. })) => {
                self.keys.note_load(id, Err(fault.to_string()));
            }
            Err(Failure::Key(fault)) => {
                self.keys.set_fault(id, &order.edition, Some(fault.to_string()));
            }
            Err(_) => {}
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
