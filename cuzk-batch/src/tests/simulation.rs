//! Simulated devices and a virtual clock around the scheduler's state.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_core::{Device, Error as Cause, LoadedKey, Placement, Proof, Task};
use futures::channel::oneshot::{self, Receiver};

use super::stand_ins::{FakeKey, Tagged, tag_of};
pub use super::stand_ins::{Tag, key, new_key, proof_of, witness_bytes};
use crate::state::{Action, JobId, State, WorkerState};
use crate::status::Stage;
use crate::{Config, Error, Job, Key, Loaded, Priority, Proved, Result, Role};

pub const PARTITION: Duration = Duration::from_secs(1);
pub const WITNESS: Duration = Duration::from_millis(300);
pub const LOAD: Duration = Duration::from_secs(5);
const SELF_TEST: Duration = Duration::from_millis(100);
/// No run needs so long to answer its jobs.
const PATIENCE: Duration = Duration::from_secs(6 * 3600);
pub const SHAPE_BYTES: u64 = 1000;
pub const REQUEST_BYTES: u64 = 2000;

/// What goes wrong in a run. Each method is asked as its work begins.
pub trait Faults {
    fn proof(&mut self, worker: usize, tag: Tag, now: Duration) -> Option<Cause>;

    fn witness(&mut self, _: Tag) -> Option<Cause> {
        None
    }

    fn opening(&mut self, _key: &str) -> Option<Cause> {
        None
    }

    fn load(&mut self, _worker: usize, _key: &str, _now: Duration) -> Option<Cause> {
        None
    }

    fn self_test(&mut self, _worker: usize, _now: Duration) -> Option<Cause> {
        None
    }

    /// How long the card is silent before it does its next piece of work.
    fn silence(&mut self, _worker: usize, _now: Duration) -> Duration {
        Duration::ZERO
    }
}

impl<F: FnMut(usize, Tag) -> Option<Cause>> Faults for F {
    fn proof(&mut self, worker: usize, tag: Tag, _: Duration) -> Option<Cause> {
        self(worker, tag)
    }
}

pub fn no_room() -> Cause {
    Cause::OutOfDeviceMemory { needed: 2 << 20, free: 1 << 20 }
}

/// What the provers of a run work on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hardware {
    /// Keys are decoded in host memory.
    Cpu,
    /// Keys are resident.
    LargeCard,
    /// Keys are streamed.
    SmallCard,
}

impl Hardware {
    pub const ALL: [Self; 3] = [Self::Cpu, Self::LargeCard, Self::SmallCard];

    fn pinned(self) -> Option<u64> {
        (self != Self::Cpu).then_some(0)
    }
}

type Event = Box<dyn FnOnce(&mut Simulation)>;

#[derive(Default)]
struct Card {
    queue: VecDeque<Action>,
    is_busy: bool,
    keys: Vec<std::sync::Weak<FakeKey>>,
}

pub struct Simulation {
    pub state: State,
    pub now: Duration,
    pub key_bytes: u64,
    pub disk_bytes: u64,
    /// Until then another program holds every card.
    pub full_until: Duration,
    /// The worker and time of each release of a card's memory.
    pub releases: Vec<(usize, Duration)>,
    pub faults: Box<dyn Faults>,
    /// The workers that have ever been set aside.
    pub ever_set_aside: BTreeSet<usize>,
    /// The worker and tasks of each call that ran, in order.
    pub calls: Vec<(usize, Vec<Tag>)>,
    pub loads: Vec<(usize, String)>,
    pub peak_memory: u64,
    pub peak_witnesses: usize,
    hardware: Hardware,
    origin: Instant,
    hang_timeout: Duration,
    events: BTreeMap<(Duration, u64), Event>,
    serial: u64,
    cards: Vec<Card>,
    jobs: Vec<(JobId, Receiver<Result<Proved>>)>,
}

impl Simulation {
    pub fn new(config: Config, hardware: Hardware, roles: &[Role]) -> Self {
        let worker = |(index, &role)| {
            WorkerState::new(Device::new("fake", "card", index), role, hardware.pinned())
        };
        let origin = Instant::now();
        Self {
            hang_timeout: config.hang_timeout,
            state: State::new(config, roles.iter().enumerate().map(worker).collect(), origin),
            now: Duration::ZERO,
            key_bytes: 0,
            disk_bytes: 0,
            full_until: Duration::ZERO,
            releases: Vec::new(),
            faults: Box::new(|_, _| None),
            ever_set_aside: BTreeSet::new(),
            calls: Vec::new(),
            loads: Vec::new(),
            peak_memory: 0,
            peak_witnesses: 0,
            hardware,
            origin,
            events: BTreeMap::new(),
            serial: 0,
            cards: roles.iter().map(|_| Card::default()).collect(),
            jobs: Vec::new(),
        }
    }

    pub fn fail_proofs(&mut self, fault: impl FnMut(usize, Tag) -> Option<Cause> + 'static) {
        self.faults = Box::new(fault);
    }

    pub fn submit(&mut self, key: &Key, partitions: usize, priority: Priority) -> Result<u64> {
        let number = self.jobs.len() as u64;
        let mut job = Job::new(key, Arc::new(Tagged { job: number, partitions }));
        job.priority = priority;
        job.request_bytes = REQUEST_BYTES;
        let (reply, result) = oneshot::channel();
        let id = self.state.submit(job, reply);
        self.act();
        self.jobs.push((id?, result));
        Ok(number)
    }

    pub fn preload(&mut self, key: &Key) -> Receiver<Result<Loaded>> {
        let (reply, result) = oneshot::channel();
        self.state.preload(key, reply).unwrap();
        self.act();
        result
    }

    pub fn cancel(&mut self, job: u64) {
        self.state.fail(self.jobs[job as usize].0, Error::Cancelled);
        self.act();
    }

    pub fn result(&mut self, job: u64) -> Result<Proved> {
        self.jobs[job as usize].1.try_recv().unwrap().expect("the job has not ended")
    }

    /// The job's result, which must be its own proofs in order.
    pub fn proved(&mut self, job: u64) -> Proved {
        let proved = self.result(job).unwrap();
        let expected: Vec<_> = (0..proved.proofs.len()).map(|part| proof_of((job, part))).collect();
        assert_eq!(proved.proofs, expected);
        proved
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        for tick in 1..=time.as_secs() {
            self.after(Duration::from_secs(tick), |_| ());
        }
        while self.events.first_key_value().is_some_and(|(at, _)| at.0 <= end) {
            self.step();
        }
        self.now = end;
        self.state.set_time(self.origin + end);
    }

    /// Runs until nothing is left to do, and checks that nothing is left behind.
    pub fn finish(&mut self) {
        let limit = self.now + PATIENCE;
        while !self.events.is_empty() || !self.state.status().jobs.is_empty() {
            assert!(self.now < limit, "{:?}", self.state.status().jobs);
            if self.events.is_empty() {
                self.after(PARTITION, |_| ());
            }
            self.step();
        }
        let memory = self.state.status().memory;
        assert_eq!((memory.requests, memory.witnesses), (0, 0));
        let status = self.state.status();
        for card in &self.cards {
            let alive = card.keys.iter().filter(|key| key.strong_count() > 0).count();
            assert!(alive <= status.keys.len(), "a card holds a key that the state has forgotten");
        }
    }

    fn step(&mut self) {
        let ((at, _), event) = self.events.pop_first().unwrap();
        self.now = at;
        self.state.set_time(self.origin + at);
        event(self);
        self.act();
    }

    fn after(&mut self, delay: Duration, event: impl FnOnce(&mut Self) + 'static) {
        self.serial += 1;
        self.events.insert((self.now + delay, self.serial), Box::new(event));
    }

    fn act(&mut self) {
        for action in self.state.plan() {
            match action {
                Action::Run(chore) | Action::Free(chore) => chore(),
                Action::Release { worker } => self.releases.push((worker, self.now)),
                Action::Synthesize { id, partition, job, .. } => self.after(WITNESS, move |this| {
                    let witness = job.synthesis.witness(partition).unwrap();
                    let tag = tag_of(&witness);
                    let witness = this.faults.witness(tag).map_or(Ok(witness), Err);
                    this.state.synthesized(id, partition, witness, WITNESS)
                }),
                Action::Prove { worker, .. } | Action::Test { worker } => {
                    self.cards[worker].queue.push_back(action)
                }
                Action::Load { worker, ref key, .. } => {
                    let name = key.name.clone();
                    self.after(Duration::ZERO, move |this| {
                        let opened = match this.faults.opening(&name.given) {
                            Some(cause) => Err(Error::Key { name: name.given.to_string(), cause }),
                            None => this.state.opened(worker, &name, SHAPE_BYTES, this.key_bytes),
                        };
                        match opened {
                            Ok(true) => this.cards[worker].queue.push_back(action),
                            Ok(false) => {}
                            Err(error) => this.state.not_opened(worker, &name, &error),
                        }
                    });
                }
            }
        }
        (0..self.cards.len()).for_each(|worker| self.start_next(worker));
        let status = self.state.status();
        let workers = status.workers.iter().enumerate();
        self.ever_set_aside
            .extend(workers.filter_map(|(worker, it)| it.set_aside.as_ref().map(|_| worker)));
        let held = status.jobs.iter().flat_map(|job| &job.partitions).filter(|partition| {
            matches!(partition.stage, Stage::Synthesizing | Stage::Ready | Stage::Proving)
        });
        self.peak_witnesses = self.peak_witnesses.max(held.count());
        self.peak_memory = self.peak_memory.max(status.memory.used());
    }

    fn start_next(&mut self, worker: usize) {
        if self.cards[worker].is_busy {
            return;
        }
        match self.cards[worker].queue.pop_front() {
            Some(Action::Prove { call, tasks, .. }) => {
                let live = tasks.iter().filter(|task| !task.cancel.is_cancelled());
                let live: Vec<_> = live.map(|task| tag_of(&task.witness)).collect();
                self.calls.extend((!live.is_empty()).then_some((worker, live)));
                self.cards[worker].is_busy = true;
                self.prove(worker, call, tasks.into(), Vec::new());
            }
            Some(Action::Load { key, evicted, .. }) => {
                drop(evicted);
                let result = self.load(worker, &key);
                self.work(worker, LOAD, move |this| {
                    this.cards[worker].is_busy = false;
                    this.state.loaded(worker, &key.name, Some(Default::default()), result);
                });
            }
            Some(Action::Test { .. }) => {
                let result = self.faults.self_test(worker, self.now).map_or(Ok(()), Err);
                self.work(worker, SELF_TEST, move |this| {
                    this.cards[worker].is_busy = false;
                    this.state.tested(worker, result);
                });
            }
            _ => {}
        }
    }

    /// Keeps the card busy for `time`, and for any silence, which the clock's thread would notice.
    fn work(&mut self, worker: usize, time: Duration, done: impl FnOnce(&mut Self) + 'static) {
        self.cards[worker].is_busy = true;
        let silence = if time.is_zero() { time } else { self.faults.silence(worker, self.now) };
        for second in (self.hang_timeout.as_secs()..silence.as_secs()).step_by(20) {
            let cause = Cause::Device("it has hung".to_owned());
            self.after(Duration::from_secs(second), move |this| this.state.hung(worker, cause));
        }
        self.after(silence + time, done);
    }

    /// Proves a call's tasks one by one, and looks at each one's flag as it comes to it.
    fn prove(
        &mut self,
        worker: usize,
        call: u64,
        mut tasks: VecDeque<Task>,
        mut results: Vec<cuzk_core::Result<Proof>>,
    ) {
        let Some(task) = tasks.pop_front() else {
            self.cards[worker].is_busy = false;
            return self.state.proved(worker, call, results);
        };
        let (time, result) = if task.cancel.is_cancelled() {
            (Duration::ZERO, Err(Cause::Cancelled))
        } else if self.now < self.full_until {
            (Duration::ZERO, Err(no_room()))
        } else {
            let tag = tag_of(&task.witness);
            (
                PARTITION,
                self.faults.proof(worker, tag, self.now).map_or_else(|| Ok(proof_of(tag)), Err),
            )
        };
        if matches!(result, Err(Cause::Panic)) {
            // A panic loses all the results of its call.
            return self
                .work(worker, time, move |this| this.prove(worker, call, [].into(), Vec::new()));
        }
        results.push(result);
        self.work(worker, time, move |this| this.prove(worker, call, tasks, results));
    }

    fn load(&mut self, worker: usize, key: &Key) -> cuzk_core::Result<Arc<dyn LoadedKey>> {
        self.faults.load(worker, &key.name.given, self.now).map_or(Ok(()), Err)?;
        let streamed_bytes = (self.hardware == Hardware::SmallCard).into();
        let placement = Placement { resident_bytes: self.key_bytes, streamed_bytes };
        let loaded = Arc::new(FakeKey::new(placement, self.disk_bytes));
        self.cards[worker].keys.push(Arc::downgrade(&loaded));
        self.loads.push((worker, key.name.given.to_string()));
        Ok(loaded)
    }
}

pub fn one_prover(config: Config, hardware: Hardware) -> Simulation {
    Simulation::new(config, hardware, &[Role::Regular])
}

pub fn submit_sectors(sim: &mut Simulation, count: usize) -> Vec<u64> {
    (0..count).map(|_| sim.submit(&key("porep"), 10, Priority::Normal).unwrap()).collect()
}

pub fn call_sizes(sim: &Simulation) -> Vec<usize> {
    sim.calls.iter().map(|(_, tags)| tags.len()).collect()
}

pub fn loaded_names(sim: &Simulation) -> Vec<&str> {
    sim.loads.iter().map(|(_, name)| &**name).collect()
}
