//! The threads that carry out the state's decisions.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cuzk_core::{Error as Cause, Prover};
use futures::channel::{mpsc, oneshot};
use futures::executor::block_on;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tracing::{Instrument, info_span};

use crate::state::{Action, JobId, Slot, State, WorkerState};
use crate::status::Status;
use crate::{Config, Error, Job, Key, Loaded, Priority, Proved, Result, Worker};

/// How often the state hears that time has passed.
const TICK: Duration = Duration::from_millis(200);

/// Runs jobs on a set of provers. Dropping it cancels the jobs and waits for their work to
/// stop, unless a device has hung.
pub struct Scheduler {
    shared: Arc<Shared>,
    poller: Option<JoinHandle<()>>,
    /// The clock's thread, which stops when the sender is dropped.
    clock: Option<(Sender<()>, JoinHandle<()>)>,
}

struct Shared {
    state: Mutex<State>,
    provers: Vec<Arc<dyn Prover>>,
    hang_timeout: Duration,
    synthesis_pool: Arc<ThreadPool>,
    high_pool: Arc<ThreadPool>,
    critical_pool: Arc<ThreadPool>,
    /// All work in progress, for the one thread that polls it.
    work: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
}

impl Scheduler {
    /// A scheduler over `workers`, each a [`Worker`] or just an `Arc<dyn Prover>`.
    pub fn new(
        config: Config,
        workers: impl IntoIterator<Item = impl Into<Worker>>,
    ) -> Result<Self> {
        let workers: Vec<Worker> = workers.into_iter().map(Into::into).collect();
        let pool = |given: &Option<_>, name: &'static str| {
            let builder = ThreadPoolBuilder::new().thread_name(move |at| format!("{name}-{at}"));
            given.clone().map_or_else(|| builder.build().map(Arc::new).map_err(no_thread), Ok)
        };
        let synthesis_pool = pool(&config.synthesis_pool, "cuzk-synth")?;
        // A caller who has given only the ordinary pool has chosen where these witnesses run too.
        let high_pool =
            pool(&config.high_pool.clone().or(config.synthesis_pool.clone()), "cuzk-high")?;
        let critical_pool = pool(&config.critical_pool, "cuzk-urgent")?;
        let state_of = |Worker { prover, role, .. }: &Worker| {
            WorkerState::new(prover.device(), *role, pinned_by(&**prover))
        };
        let hang_timeout = config.hang_timeout;
        let mut state = State::new(config, workers.iter().map(state_of).collect(), Instant::now());
        for (index, worker) in workers.iter().enumerate() {
            if let Some(fault) = &worker.fault {
                state.set_aside(index, fault.clone());
            }
        }
        let (work, queue) = mpsc::unbounded();
        let poll = move || block_on(queue.for_each_concurrent(None, |work| work));
        let poller = spawn("cuzk-scheduler", poll)?;
        let provers = workers.into_iter().map(|worker| worker.prover).collect();
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            provers,
            hang_timeout,
            synthesis_pool,
            high_pool,
            critical_pool,
            work,
        });
        let mut scheduler = Self { shared: shared.clone(), poller: Some(poller), clock: None };
        let (running, stopped) = channel();
        let tick = move || {
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let hung = shared.hung_provers();
                shared.update(|state| {
                    hung.into_iter().for_each(|(worker, cause)| state.hung(worker, cause))
                });
            }
        };
        scheduler.clock = Some((running, spawn("cuzk-clock", tick)?));
        Ok(scheduler)
    }

    /// Queues a job, or refuses it at once if the queue or the budget has no room for it. It
    /// waits for no key, not even for one that it evicts.
    pub fn submit(&self, job: Job) -> Result<Ticket<Proved>> {
        self.ticket(|state, reply| state.submit(job, reply))
    }

    /// Loads a key on every prover that serves it.
    pub fn preload(&self, key: &Key) -> Result<Ticket<Loaded>> {
        self.ticket(|state, reply| state.preload(key, reply))
    }

    /// Drops a key that no job uses. Gives the bytes freed, or `None` if it was not loaded.
    pub fn evict(&self, name: &str) -> Result<Option<u64>> {
        self.shared.update(|state| state.evict(name))
    }

    /// A prover for work that is no job, unless none is left for ordinary jobs.
    pub fn ordinary_prover(&self) -> Option<Arc<dyn Prover>> {
        let worker = self.shared.look(|state| state.ordinary_worker())?;
        Some(self.shared.provers[worker].clone())
    }

    /// The threads that compute the witnesses of jobs of this priority.
    pub fn pool(&self, priority: Priority) -> &ThreadPool {
        self.shared.pool(priority)
    }

    /// What the scheduler is doing now.
    pub fn status(&self) -> Status {
        let mut status = self.shared.look(|state| state.status());
        for (worker, prover) in status.workers.iter_mut().zip(&self.shared.provers) {
            worker.memory = prover.memory();
        }
        status
    }

    fn ticket<T>(
        &self,
        enter: impl FnOnce(&mut State, oneshot::Sender<Result<T>>) -> Result<JobId>,
    ) -> Result<Ticket<T>> {
        let (reply, result) = oneshot::channel();
        let id = self.shared.update(|state| enter(state, reply))?;
        Ok(Ticket { id, result, shared: Arc::downgrade(&self.shared) })
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.shared.update(|state| state.fail_all(&Error::Cancelled));
        self.shared.work.close_channel();
        let clock = self.clock.take().map(|(_, clock)| clock);
        let others = self.poller.take().into_iter().chain(clock);
        for other in others.filter(|other| other.thread().id() != thread::current().id()) {
            // A thread that is left waiting keeps the provers, so that nobody else waits to drop them.
            while !other.is_finished() && self.shared.hung_provers().is_empty() {
                thread::sleep(Duration::from_millis(1));
            }
            if other.is_finished() {
                let _ = other.join();
            }
        }
    }
}

impl Shared {
    fn pool(&self, priority: Priority) -> &ThreadPool {
        match priority {
            Priority::Critical => &self.critical_pool,
            Priority::High => &self.high_pool,
            Priority::Normal | Priority::Low => &self.synthesis_pool,
        }
    }

    fn hung_provers(&self) -> Vec<(usize, Cause)> {
        let silences = self.provers.iter().map(|prover| prover.check_alive(self.hang_timeout));
        silences
            .enumerate()
            .filter_map(|(worker, silence)| Some((worker, silence.err()?)))
            .collect()
    }

    fn look<T>(&self, look: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        state.set_time(Instant::now());
        look(&mut state)
    }

    fn update<T>(self: &Arc<Self>, event: impl FnOnce(&mut State) -> T) -> T {
        let (value, chores) = self.look(|state| {
            let value = event(state);
            // Queued under the lock, so that calls reach a prover in the order of their planning.
            let chores = state.plan().into_iter().filter_map(|action| self.start(action));
            (value, chores.collect::<Vec<_>>())
        });
        chores.into_iter().for_each(|chore| drop(catch_unwind(AssertUnwindSafe(chore))));
        value
    }

    /// Any call to a prover may change how much memory it has pinned.
    fn update_after_call(self: &Arc<Self>, worker: usize, event: impl FnOnce(&mut State)) {
        let pinned = pinned_by(&*self.provers[worker]);
        self.update(|state| {
            state.set_pinned(worker, pinned);
            event(state);
        });
    }

    /// Hands work to the polling thread, or gives back a chore for this one.
    fn start(self: &Arc<Self>, action: Action) -> Option<Box<dyn FnOnce() + Send>> {
        let shared = self.clone();
        let work = match action {
            Action::Run(chore) => return Some(chore),
            Action::Free(free) => {
                self.free(free);
                return None;
            }
            Action::Test { worker } => async move {
                let result = caught(shared.provers[worker].self_test()).await;
                shared.update(|state| state.tested(worker, result));
            }
            .boxed(),
            Action::Load { worker, key, evicted } => shared.load(worker, key, evicted).boxed(),
            Action::Release { worker } => async move {
                // A card that cannot do this will fail its next call, and is judged by that.
                let _ = caught(shared.provers[worker].release_memory()).await;
                shared.update_after_call(worker, |_| ());
            }
            .boxed(),
            Action::Prove { worker, call, key, tasks, span } => async move {
                let proofs = shared.provers[worker].prove(&key, tasks).instrument(span);
                let results = AssertUnwindSafe(proofs).catch_unwind().await.unwrap_or_default();
                if Arc::strong_count(&key) == 1 {
                    shared.free(|| drop(key));
                } else {
                    drop(key);
                }
                shared.update_after_call(worker, |state| state.proved(worker, call, results));
            }
            .boxed(),
            Action::Synthesize { id, partition, job, cancel, span } => async move {
                let (reply, result) = oneshot::channel();
                shared.pool(job.priority).spawn_fifo(move || {
                    let began = Instant::now();
                    let witness = match cancel.is_cancelled() {
                        true => Err(Cause::Cancelled),
                        false => info_span!(parent: &span, "witness", partition)
                            .in_scope(|| guarded(|| job.synthesis.witness(partition))),
                    };
                    let _ = reply.send((witness, began.elapsed()));
                });
                if let Ok((witness, took)) = result.await {
                    shared.update(|state| state.synthesized(id, partition, witness, took));
                }
            }
            .boxed(),
        };
        // Closed only once every job has been cancelled.
        let _ = self.work.unbounded_send(work);
        None
    }

    /// Runs `free` on a thread of its own, which only the dropping of the scheduler waits for.
    fn free(&self, free: impl FnOnce() + Send + 'static) {
        let (done, waiting) = oneshot::channel();
        let _ = spawn("cuzk-free", move || {
            free();
            let _ = done.send(());
        });
        let _ = self.work.unbounded_send(waiting.map(drop).boxed());
    }

    async fn load(self: Arc<Self>, worker: usize, key: Key, evicted: Vec<Slot>) {
        let name = key.name.clone();
        let (reply, result) = oneshot::channel();
        // Not in a pool: a thread that steals work there could come back for the key's lock.
        let spawned = spawn("cuzk-key", move || {
            drop(evicted);
            let _ = reply.send(guarded(|| key.open()));
        });
        let opened = match result.await {
            Ok(opened) => {
                opened.map_err(|cause| Error::Key { name: name.given.to_string(), cause })
            }
            Err(lost) => Err(spawned.err().unwrap_or_else(|| no_thread(lost))),
        };
        let admitted = opened.and_then(|(shape, parameters)| {
            let shape_bytes = shape.bytes() as u64;
            let key_bytes = parameters.size();
            let may_go_on =
                self.update(|state| state.opened(worker, &name, shape_bytes, key_bytes))?;
            Ok(may_go_on.then_some((shape, parameters)))
        });
        let (shape, parameters) = match admitted {
            Ok(Some(opened)) => opened,
            Ok(None) => return,
            Err(error) => return self.update(|state| state.not_opened(worker, &name, &error)),
        };
        let stamp = parameters.stamp();
        let loaded = caught(self.provers[worker].load(shape, parameters)).await;
        self.update_after_call(worker, |state| state.loaded(worker, &name, stamp, loaded));
    }
}

/// The host memory that a prover has pinned, if it has memory of its own.
fn pinned_by(prover: &dyn Prover) -> Option<u64> {
    prover.memory().map(|memory| memory.pinned_host)
}

/// Awaits a prover's call. A panic in it is the call's error.
async fn caught<T>(call: impl Future<Output = cuzk_core::Result<T>>) -> cuzk_core::Result<T> {
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or(Err(Cause::Panic))
}

/// A panic in a circuit's code fails its job alone.
fn guarded<T>(work: impl FnOnce() -> cuzk_core::Result<T>) -> cuzk_core::Result<T> {
    let panicked = |_| Err(Cause::Input("the circuit's code panicked".to_owned()));
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked)
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    thread::Builder::new().name(name.to_owned()).spawn(work).map_err(no_thread)
}

fn no_thread(cause: impl std::fmt::Display) -> Error {
    Error::Host(Cause::no_thread(cause))
}

/// The future result of a job. The job runs whether or not this is polled, and dropping
/// this cancels it.
#[must_use = "dropping a ticket cancels its job"]
pub struct Ticket<T> {
    id: JobId,
    result: oneshot::Receiver<Result<T>>,
    shared: Weak<Shared>,
}

impl<T> Future for Ticket<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.result.poll_unpin(context).map(|result| result.unwrap_or(Err(Error::Cancelled)))
    }
}

impl<T> Drop for Ticket<T> {
    fn drop(&mut self) {
        if let Some(shared) = self.shared.upgrade() {
            shared.update(|state| state.fail(self.id, Error::Cancelled));
        }
    }
}
