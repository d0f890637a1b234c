//! The scheduler's decisions, with no threads, devices or clock.
//!
//! An event changes the state, and [`State::plan`] then lists the [`Action`]s that follow.
//! Each action that starts work ends in exactly one event. Time passing is an event too.

mod budget;
mod calls;
mod health;
mod keys;
mod loads;
mod report;
mod room;
mod witnesses;

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_core::{Cancel, Device, LoadedKey, Proof, Task, VerifyingKey, Witness};
use futures::channel::oneshot::Sender;
use tracing::{Span, info_span};

use self::health::Health;
use self::keys::KeyState;
pub(crate) use self::keys::Slot;
use crate::key::Name;
use crate::{Config, Error, Job, Key, Loaded, Priority, Proved, Result, Role, Timings};

/// Sorts jobs in the order in which they are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JobId(Reverse<Priority>, u64);

impl JobId {
    fn priority(self) -> Priority {
        self.0.0
    }
}

/// Work for the scheduler to start, once it has let go of the state.
pub(crate) enum Action {
    /// Ends in [`State::proved`].
    Prove { worker: usize, call: u64, key: Arc<dyn LoadedKey>, tasks: Vec<Task>, span: Span },
    /// Ends in [`State::loaded`]. The `evicted` keys are dropped first.
    Load { worker: usize, key: Key, evicted: Vec<Slot> },
    /// Ends in [`State::synthesized`].
    Synthesize { id: JobId, partition: usize, job: Arc<Job>, cancel: Cancel, span: Span },
    /// Gives a prover's device memory back. Ends in [`State::set_pinned`].
    Release { worker: usize },
    /// Ends in [`State::tested`].
    Test { worker: usize },
    /// Drops a key, which may take seconds or wait for a device that has hung. No caller waits for it.
    Free(Box<dyn FnOnce() + Send>),
    /// Frees a job's memory or calls the submitter's code, so it must not hold the lock.
    Run(Box<dyn FnOnce() + Send>),
}

pub(crate) struct State {
    config: Config,
    now: Instant,
    workers: Vec<WorkerState>,
    keys: BTreeMap<Name, KeyState>,
    jobs: BTreeMap<JobId, Entry>,
    serial: u64,
    retries: u64,
    actions: Vec<Action>,
}

/// A prover and what it has been given.
pub(crate) struct WorkerState {
    device: Device,
    role: Role,
    /// `None` if the prover works in host memory.
    pinned: Option<u64>,
    slots: BTreeMap<Name, Slot>,
    /// The running call, then the queued one.
    calls: VecDeque<Call>,
    running_since: Option<Instant>,
    /// `None` while the prover holds no memory that it could give back.
    last_busy: Option<Instant>,
    proved: u64,
    health: Health,
}

impl WorkerState {
    pub fn new(device: Device, role: Role, pinned: Option<u64>) -> Self {
        Self {
            device,
            role,
            pinned,
            slots: BTreeMap::new(),
            calls: VecDeque::new(),
            running_since: None,
            last_busy: None,
            proved: 0,
            health: Health::default(),
        }
    }

    fn failure(&self, cause: cuzk_core::Error) -> Error {
        Error::Device { device: Box::new(self.device.clone()), cause }
    }
}

struct Call {
    serial: u64,
    key: Name,
    priority: Priority,
    members: Vec<Member>,
}

/// A partition in a call.
struct Member {
    job: JobId,
    partition: usize,
    cancel: Cancel,
}

/// A job, or a request to load a key, which is a job with no partitions.
struct Entry {
    key: Key,
    job: Option<Arc<Job>>,
    /// Taken when the job ends. The entry stays until the work that it started comes back.
    reply: Option<Reply>,
    /// Set when the job ends, for the witnesses that wait for a thread.
    cancel: Cancel,
    parts: Vec<Part>,
    workers: Vec<usize>,
    verifying_key: Option<Arc<VerifyingKey>>,
    submitted: Instant,
    started: Option<Instant>,
    key_load: Duration,
    /// How often the loading of its key has panicked.
    load_panics: u32,
    span: Span,
}

enum Reply {
    Proofs(Sender<Result<Proved>>),
    Key { sender: Sender<Result<Loaded>>, already: bool },
}

#[derive(Clone, Default)]
struct Part {
    step: Step,
    failures: u32,
    /// The workers on which it has failed, and which it avoids.
    suspects: Vec<usize>,
    /// The worker that last gave a proof of it that did not verify.
    invalid_on: Option<usize>,
    synthesis: Option<Duration>,
    proving: Option<Duration>,
}

#[derive(Clone, Default)]
enum Step {
    #[default]
    Pending,
    Synthesizing {
        reserved: u64,
    },
    Ready(Arc<Witness>),
    Proving(Arc<Witness>),
    Done(Box<Proof>),
    Dropped,
}

impl Entry {
    fn count(&self, matches: impl Fn(&Step) -> bool) -> usize {
        self.parts.iter().filter(|part| matches(&part.step)).count()
    }

    /// How many of its witnesses are in the making.
    fn making(&self) -> usize {
        self.count(|step| matches!(step, Step::Synthesizing { .. }))
    }

    /// Whether it has anything left to give a device.
    fn is_waiting(&self) -> bool {
        let unsent = |step: &Step| {
            matches!(step, Step::Pending | Step::Synthesizing { .. } | Step::Ready(_))
        };
        self.reply.is_some() && (self.job.is_none() || self.count(unsent) > 0)
    }

    fn timings(&self, now: Instant) -> Timings {
        let total = now - self.submitted;
        let queued = self.started.unwrap_or(now) - self.submitted;
        let witnesses = self.parts.iter().filter_map(|part| part.synthesis);
        let ready = self.key_load.max(queued + witnesses.clone().min().unwrap_or_default());
        let proving = self.parts.iter().filter_map(|part| part.proving).sum();
        Timings {
            queued,
            key_load: self.key_load,
            synthesis: witnesses.sum(),
            device_wait: total.saturating_sub(ready + proving),
            proving,
            total,
        }
    }

    fn has_failed_before(&self) -> bool {
        self.parts.iter().any(|part| part.failures > 0)
    }

    fn has_work_out(&self) -> bool {
        self.count(|step| matches!(step, Step::Synthesizing { .. } | Step::Proving(_))) > 0
    }
}

impl State {
    pub fn new(config: Config, workers: Vec<WorkerState>, now: Instant) -> Self {
        Self {
            config,
            now,
            workers,
            keys: BTreeMap::new(),
            jobs: BTreeMap::new(),
            serial: 0,
            retries: 0,
            actions: Vec::new(),
        }
    }

    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    pub fn set_pinned(&mut self, worker: usize, pinned: Option<u64>) {
        self.workers[worker].pinned = pinned;
    }

    pub fn submit(&mut self, job: Job, reply: Sender<Result<Proved>>) -> Result<JobId> {
        // Closes any batch whose time has run out, before this job could join it.
        self.feed_devices();
        let partitions = job.synthesis.partitions();
        if partitions == 0 {
            let cause = cuzk_core::Error::Input("the job has no partitions".to_owned());
            return Err(Error::Input { partition: 0, cause });
        }
        self.replace_namesakes(&job.key);
        self.admit(&job.key, job.priority, job.request_bytes)?;
        let (id, entry) = self.insert(&job.key, job.priority, Reply::Proofs(reply));
        entry.span = info_span!("job", label = job.label.as_str(), key = &*job.key.name.given);
        entry.job = Some(Arc::new(job));
        entry.parts = vec![Part::default(); partitions];
        Ok(id)
    }

    pub fn preload(&mut self, key: &Key, sender: Sender<Result<Loaded>>) -> Result<JobId> {
        let priority = if key.is_reserved { Priority::Critical } else { Priority::Normal };
        self.replace_namesakes(key);
        self.admit(key, priority, 0)?;
        let reply = Reply::Key { sender, already: self.is_loaded_everywhere(key) };
        Ok(self.insert(key, priority, reply).0)
    }

    fn insert(&mut self, key: &Key, priority: Priority, reply: Reply) -> (JobId, &mut Entry) {
        self.keys.entry(key.name.clone()).or_insert_with(|| KeyState::new(key, self.now));
        let entry = Entry {
            key: key.clone(),
            job: None,
            reply: Some(reply),
            cancel: Cancel::default(),
            parts: Vec::new(),
            workers: Vec::new(),
            verifying_key: None,
            submitted: self.now,
            started: None,
            key_load: Duration::ZERO,
            load_panics: 0,
            span: Span::none(),
        };
        self.serial += 1;
        let id = JobId(Reverse(priority), self.serial);
        (id, self.jobs.entry(id).or_insert(entry))
    }

    /// Ends a job with `error`, unless it has ended already, and stops its work.
    pub fn fail(&mut self, id: JobId, error: Error) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        entry.cancel.cancel();
        match entry.reply.take() {
            Some(Reply::Proofs(sender)) => self.reply(sender, Err(error)),
            Some(Reply::Key { sender, .. }) => self.reply(sender, Err(error)),
            None => {}
        }
        let members =
            self.workers.iter().flat_map(|worker| &worker.calls).flat_map(|call| &call.members);
        members.filter(|member| member.job == id).for_each(|member| member.cancel.cancel());
        self.release(id);
    }

    pub fn fail_all(&mut self, error: &Error) {
        self.ids(|_| true).into_iter().for_each(|id| self.fail(id, error.clone()));
    }

    /// Frees what an ended job holds, and forgets the job once none of its work is out.
    fn release(&mut self, id: JobId) {
        let Some(entry) = self.jobs.get_mut(&id).filter(|entry| entry.reply.is_none()) else {
            return;
        };
        let idle = entry.parts.iter_mut().map(|part| &mut part.step);
        let idle = idle.filter(|step| matches!(step, Step::Pending | Step::Ready(_)));
        let steps: Vec<_> = idle.map(|step| std::mem::replace(step, Step::Dropped)).collect();
        let entry = if entry.has_work_out() { None } else { self.jobs.remove(&id) };
        self.discard((steps, entry));
    }

    fn finish_if_proved(&mut self, id: JobId) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let proof = |part: &Part| match &part.step {
            Step::Done(proof) => Some((**proof).clone()),
            _ => None,
        };
        if let Some(proofs) = entry.parts.iter().map(proof).collect()
            && let Some(verifying_key) = entry.verifying_key.clone()
            && let Some(Reply::Proofs(sender)) = entry.reply.take()
        {
            let timings = entry.timings(self.now);
            let devices =
                entry.workers.iter().map(|&worker| self.workers[worker].device.clone()).collect();
            self.reply(sender, Ok(Proved { proofs, verifying_key, devices, timings }));
        }
        self.release(id);
    }

    /// The actions that the events since the last plan call for, in the order to take them.
    pub fn plan(&mut self) -> Vec<Action> {
        self.drop_replaced_keys();
        self.start_due_tests();
        loop {
            self.settle_keys();
            self.start_witnesses();
            self.feed_devices();
            if !self.make_room_if_stuck() {
                break;
            }
        }
        self.release_quiet_cards();
        // Devices come first, and memory is freed before more is taken.
        self.actions.sort_by_key(|action| match action {
            Action::Prove { .. } | Action::Release { .. } | Action::Test { .. } => 0,
            Action::Run(_) | Action::Free(_) => 1,
            Action::Load { .. } | Action::Synthesize { .. } => 2,
        });
        std::mem::take(&mut self.actions)
    }

    fn ids(&self, matches: impl Fn(&Entry) -> bool) -> Vec<JobId> {
        self.jobs.iter().filter(|(_, entry)| matches(entry)).map(|(&id, _)| id).collect()
    }

    fn later(&mut self, work: impl FnOnce() + Send + 'static) {
        self.actions.push(Action::Run(Box::new(work)));
    }

    fn reply<T: Send + 'static>(&mut self, sender: Sender<T>, value: T) {
        self.later(move || drop(sender.send(value)));
    }

    fn free(&mut self, keys: impl Send + 'static) {
        self.actions.push(Action::Free(Box::new(move || drop(keys))));
    }

    fn discard(&mut self, value: impl Send + 'static) {
        self.later(move || drop(value));
    }
}
