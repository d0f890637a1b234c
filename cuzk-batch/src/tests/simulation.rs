//! Simulated devices and a virtual clock around the scheduler's state.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use blstrs::{G1Affine, G2Affine};
use cuzk_core::{
    Device, Error as Cause, LoadedKey, Placement, Proof, Scalar, Synthesis, Task, VerifyingKey,
    Witness, WitnessPart,
};
use futures::channel::oneshot::{self, Receiver};
use group::prime::PrimeCurveAffine;

use crate::state::{Action, JobId, Lane, Opened, State};
use crate::status::Stage;
use crate::{Config, Job, Key, Loaded, Priority, Proved, Result, Role};

pub const PARTITION: Duration = Duration::from_secs(1);
pub const WITNESS: Duration = Duration::from_millis(300);
pub const LOAD: Duration = Duration::from_secs(5);
pub const SHAPE_BYTES: u64 = 1000;
pub const REQUEST_BYTES: u64 = 2000;

/// A job's number and a partition's.
pub type Tag = (u64, usize);

struct Tagged {
    job: u64,
    partitions: usize,
}

impl Synthesis for Tagged {
    fn partitions(&self) -> usize {
        self.partitions
    }

    fn witness(&self, partition: usize) -> cuzk_core::Result<Witness> {
        let mut part = WitnessPart::default();
        part.push_input(Scalar::from(self.job + 2));
        part.push_input(Scalar::from(partition as u64 + 2));
        (0..100).for_each(|_| part.push(Scalar::from(7)));
        Ok(Witness::from_parts(vec![part]))
    }
}

pub fn witness_bytes() -> u64 {
    Tagged { job: 0, partitions: 1 }.witness(0).unwrap().bytes() as u64
}

fn tag_of(task: &Task) -> Tag {
    let number = |index: usize| {
        let bytes = task.witness.public_inputs()[index].to_bytes_le();
        u64::from_le_bytes(*bytes.first_chunk().unwrap()) - 2
    };
    (number(0), number(1) as usize)
}

/// A proof that says which partition of which job it is for. Its points are on no curve.
pub fn proof_of((job, partition): Tag) -> Proof {
    let mut a = G1Affine::generator();
    (a.as_mut().x.l[0], a.as_mut().x.l[1]) = (job, partition as u64);
    Proof { a, b: G2Affine::generator(), c: G1Affine::generator() }
}

pub fn key(name: &str) -> Key {
    Key::new(name, || unreachable!(), || unreachable!()).with_witness_bytes(witness_bytes())
}

struct FakeKey {
    verifying_key: VerifyingKey,
    placement: Placement,
    is_elastic: bool,
    disk_bytes: u64,
}

impl LoadedKey for FakeKey {
    fn verifying_key(&self) -> &VerifyingKey {
        &self.verifying_key
    }

    fn placement(&self) -> Placement {
        self.placement
    }

    fn is_elastic(&self) -> bool {
        self.is_elastic
    }

    fn disk_bytes(&self) -> u64 {
        self.disk_bytes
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
    pub is_streamed: bool,
    pub is_elastic: bool,
    pub disk_bytes: u64,
    /// Until then another program holds every card.
    pub crowded_until: Duration,
    /// The lane and time of each release of a card's memory.
    pub releases: Vec<(usize, Duration)>,
    pub keys_per_card: usize,
    pub fault: Box<dyn FnMut(usize, Tag) -> Option<Cause>>,
    /// The lane and tasks of each call that ran, in order.
    pub calls: Vec<(usize, Vec<Tag>)>,
    pub loads: Vec<(usize, String)>,
    pub peak_memory: u64,
    pub peak_witnesses: usize,
    origin: Instant,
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
            state: State::new(config, roles.iter().enumerate().map(lane).collect(), origin),
            now: Duration::ZERO,
            is_streamed: false,
            is_elastic: false,
            disk_bytes: 0,
            crowded_until: Duration::ZERO,
            releases: Vec::new(),
            keys_per_card: usize::MAX,
            fault: Box::new(|_, _| None),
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
        self.state.fail(self.jobs[job as usize].0, crate::Error::Cancelled);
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
        while !self.events.is_empty() {
            self.step();
            if self.events.is_empty() && self.now < self.crowded_until + PARTITION {
                self.after(PARTITION, |_| ());
            }
        }
        let status = self.state.status();
        assert!(status.jobs.is_empty(), "{:?}", status.jobs);
        assert_eq!((status.memory.requests, status.memory.witnesses), (0, 0));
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
                Action::Synthesize { id, partition, job, .. } => self.after(WITNESS, move |this| {
                    this.state.synthesized(id, partition, job.synthesis.witness(partition), WITNESS)
                }),
                Action::Prove { lane, .. } => self.cards[lane].queue.push_back(action),
                Action::Load { lane, ref key, .. } => {
                    let name = key.name.clone();
                    self.after(Duration::ZERO, move |this| {
                        match this.state.opened(lane, &name, SHAPE_BYTES, 0) {
                            Ok(()) => this.cards[lane].queue.push_back(action),
                            Err(error) => this.state.not_opened(lane, &name, &error),
                        }
                    });
                }
            }
        }
        (0..self.cards.len()).for_each(|lane| self.start_next(lane));
        let status = self.state.status();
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
                let live: Vec<_> = live.map(tag_of).collect();
                self.calls.extend((!live.is_empty()).then_some((lane, live)));
                self.cards[lane].is_busy = true;
                self.prove(lane, call, tasks.into(), Vec::new());
            }
            Some(Action::Load { key, evicted, .. }) => {
                drop(evicted);
                let result = self.load(lane, &key);
                self.cards[lane].is_busy = true;
                self.after(LOAD, move |this| {
                    this.cards[lane].is_busy = false;
                    this.state.loaded(lane, &key.name, result);
                });
            }
            _ => {}
        }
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
            (Duration::ZERO, Err(Cause::OutOfDeviceMemory { needed: 2 << 20, free: 1 << 20 }))
        } else {
            let tag = tag_of(&task);
            (PARTITION, (self.fault)(lane, tag).map_or_else(|| Ok(proof_of(tag)), Err))
        };
        results.push(result);
        self.after(time, move |this| this.prove(lane, call, tasks, results));
    }

    fn load(&mut self, lane: usize, key: &Key) -> cuzk_core::Result<Opened> {
        let keys = &mut self.cards[lane].keys;
        keys.retain(|key| key.strong_count() > 0);
        if keys.len() >= self.keys_per_card {
            return Err(Cause::OutOfDeviceMemory { needed: 2 << 20, free: 1 << 20 });
        }
        let (g1, g2) = (G1Affine::generator(), G2Affine::generator());
        let verifying_key = VerifyingKey {
            alpha_g1: g1,
            beta_g1: g1,
            beta_g2: g2,
            gamma_g2: g2,
            delta_g1: g1,
            delta_g2: g2,
            ic: Vec::new(),
        };
        let placement = Placement { resident_bytes: 1, streamed_bytes: self.is_streamed.into() };
        let Self { is_elastic, disk_bytes, .. } = *self;
        let loaded = Arc::new(FakeKey { verifying_key, placement, is_elastic, disk_bytes });
        let keys = &mut self.cards[lane].keys;
        keys.push(Arc::downgrade(&loaded));
        self.loads.push((lane, key.name.to_string()));
        Ok(Opened { key: loaded, written: Some(UNIX_EPOCH), pinned: Some(0) })
    }
}
