//! Simulated devices and a virtual clock around the scheduler's state.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use cuzk_core::{Device, Error as Cause, Proof, Task};
use futures::channel::oneshot::{self, Receiver};

use super::stand_ins::{FakeKey, Tagged, tag_of};
pub use super::stand_ins::{Tag, key, proof_of, witness_bytes};
use crate::state::{Action, JobId, Lane, Opened, State};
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
    fn proof(&mut self, lane: usize, tag: Tag, now: Duration) -> Option<Cause>;

    fn witness(&mut self, _: Tag) -> Option<Cause> {
        None
    }

    fn opening(&mut self, _key: &str) -> Option<Cause> {
        None
    }

    fn load(&mut self, _lane: usize, _key: &str, _now: Duration) -> Option<Cause> {
        None
    }

    fn self_test(&mut self, _lane: usize, _now: Duration) -> Option<Cause> {
        None
    }

    /// How long the card is silent before it does its next piece of work.
    fn silence(&mut self, _lane: usize, _now: Duration) -> Duration {
        Duration::ZERO
    }
}

impl<F: FnMut(usize, Tag) -> Option<Cause>> Faults for F {
    fn proof(&mut self, lane: usize, tag: Tag, _: Duration) -> Option<Cause> {
        self(lane, tag)
    }
}

pub fn no_room() -> Cause {
    Cause::OutOfDeviceMemory { needed: 2 << 20, free: 1 << 20 }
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
    pub is_streamed: bool,
    pub is_elastic: bool,
    pub disk_bytes: u64,
    /// Until then another program holds every card.
    pub crowded_until: Duration,
    /// The lane and time of each release of a card's memory.
    pub releases: Vec<(usize, Duration)>,
    pub keys_per_card: usize,
    pub faults: Box<dyn Faults>,
    /// The lanes that have ever been set aside.
    pub disgraced: BTreeSet<usize>,
    /// The lane and tasks of each call that ran, in order.
    pub calls: Vec<(usize, Vec<Tag>)>,
    pub loads: Vec<(usize, String)>,
    pub peak_memory: u64,
    pub peak_witnesses: usize,
    origin: Instant,
    hang_timeout: Duration,
    events: BTreeMap<(Duration, u64), Event>,
    serial: u64,
    cards: Vec<Card>,
    jobs: Vec<(JobId, Receiver<Result<Proved>>)>,
}

impl Simulation {
    pub fn new(config: Config, roles: &[Role]) -> Self {
        let lane = |(index, &role)| Lane::new(Device::new("fake", "card", index), role, Some(0));
        let origin = Instant::now();
        Self {
            hang_timeout: config.hang_timeout,
            state: State::new(config, roles.iter().enumerate().map(lane).collect(), origin),
            now: Duration::ZERO,
            is_streamed: false,
            is_elastic: false,
            disk_bytes: 0,
            crowded_until: Duration::ZERO,
            releases: Vec::new(),
            keys_per_card: usize::MAX,
            faults: Box::new(|_, _| None),
            disgraced: BTreeSet::new(),
            calls: Vec::new(),
            loads: Vec::new(),
            peak_memory: 0,
            peak_witnesses: 0,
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
        (job.priority, job.request_bytes) = (priority, REQUEST_BYTES);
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
                Action::Run(chore) => chore(),
                Action::Release { lane } => self.releases.push((lane, self.now)),
                Action::Free(held) => drop(held),
                Action::Synthesize { id, partition, job, .. } => self.after(WITNESS, move |this| {
                    let witness = job.synthesis.witness(partition).unwrap();
                    let tag = tag_of(&witness);
                    let witness = this.faults.witness(tag).map_or(Ok(witness), Err);
                    this.state.synthesized(id, partition, witness, WITNESS)
                }),
                Action::Prove { lane, .. } | Action::Test { lane } => {
                    self.cards[lane].queue.push_back(action)
                }
                Action::Load { lane, ref key, .. } => {
                    let name = key.name.clone();
                    self.after(Duration::ZERO, move |this| {
                        let opened = match this.faults.opening(&name) {
                            Some(cause) => Err(Error::Key { name: name.to_string(), cause }),
                            None => this.state.opened(lane, &name, SHAPE_BYTES, 0),
                        };
                        match opened {
                            Ok(true) => this.cards[lane].queue.push_back(action),
                            Ok(false) => {}
                            Err(error) => this.state.not_opened(lane, &name, &error),
                        }
                    });
                }
            }
        }
        (0..self.cards.len()).for_each(|lane| self.start_next(lane));
        let status = self.state.status();
        let workers = status.workers.iter().enumerate();
        self.disgraced.extend(workers.filter_map(|(lane, it)| it.set_aside.as_ref().map(|_| lane)));
        let held = status.jobs.iter().flat_map(|job| &job.partitions).filter(|partition| {
            matches!(partition.stage, Stage::Synthesizing | Stage::Ready | Stage::Proving)
        });
        self.peak_witnesses = self.peak_witnesses.max(held.count());
        self.peak_memory = self.peak_memory.max(status.memory.used());
    }

    fn start_next(&mut self, lane: usize) {
        if self.cards[lane].is_busy {
            return;
        }
        match self.cards[lane].queue.pop_front() {
            Some(Action::Prove { call, tasks, .. }) => {
                let live = tasks.iter().filter(|task| !task.cancel.is_cancelled());
                let live: Vec<_> = live.map(|task| tag_of(&task.witness)).collect();
                self.calls.extend((!live.is_empty()).then_some((lane, live)));
                self.cards[lane].is_busy = true;
                self.prove(lane, call, tasks.into(), Vec::new());
            }
            Some(Action::Load { key, evicted, .. }) => {
                drop(evicted);
                let result = self.load(lane, &key);
                self.work(lane, LOAD, move |this| {
                    this.cards[lane].is_busy = false;
                    this.state.loaded(lane, &key.name, result);
                });
            }
            Some(Action::Test { .. }) => {
                let result = self.faults.self_test(lane, self.now).map_or(Ok(()), Err);
                self.work(lane, SELF_TEST, move |this| {
                    this.cards[lane].is_busy = false;
                    this.state.tested(lane, result);
                });
            }
            _ => {}
        }
    }

    /// Keeps the card busy for `time`, and for any silence, which the clock's thread would notice.
    fn work(&mut self, lane: usize, time: Duration, done: impl FnOnce(&mut Self) + 'static) {
        self.cards[lane].is_busy = true;
        let silence = if time.is_zero() { time } else { self.faults.silence(lane, self.now) };
        for second in (self.hang_timeout.as_secs()..silence.as_secs()).step_by(20) {
            let cause = Cause::Device("it has hung".to_owned());
            self.after(Duration::from_secs(second), move |this| this.state.hung(lane, cause));
        }
        self.after(silence + time, done);
    }

    /// Proves a call's tasks one by one, and looks at each one's flag as it comes to it.
    fn prove(
        &mut self,
        lane: usize,
        call: u64,
        mut tasks: VecDeque<Task>,
        mut results: Vec<cuzk_core::Result<Proof>>,
    ) {
        let Some(task) = tasks.pop_front() else {
            self.cards[lane].is_busy = false;
            return self.state.proved(lane, call, results);
        };
        let (time, result) = if task.cancel.is_cancelled() {
            (Duration::ZERO, Err(Cause::Cancelled))
        } else if self.now < self.crowded_until {
            (Duration::ZERO, Err(no_room()))
        } else {
            let tag = tag_of(&task.witness);
            (
                PARTITION,
                self.faults.proof(lane, tag, self.now).map_or_else(|| Ok(proof_of(tag)), Err),
            )
        };
        results.push(result);
        self.work(lane, time, move |this| this.prove(lane, call, tasks, results));
    }

    fn load(&mut self, lane: usize, key: &Key) -> cuzk_core::Result<Opened> {
        let keys = &mut self.cards[lane].keys;
        keys.retain(|key| key.strong_count() > 0);
        if keys.len() >= self.keys_per_card {
            return Err(no_room());
        }
        self.faults.load(lane, &key.name, self.now).map_or(Ok(()), Err)?;
        let loaded = Arc::new(FakeKey::new(self.is_streamed, self.is_elastic, self.disk_bytes));
        let keys = &mut self.cards[lane].keys;
        keys.push(Arc::downgrade(&loaded));
        self.loads.push((lane, key.name.to_string()));
        Ok(Opened { key: loaded, written: Some(UNIX_EPOCH), pinned: Some(0) })
    }
}
