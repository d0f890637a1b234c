//! Seeded runs in which cards, keys and inputs go wrong in every way, in loads and in proofs.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use cuzk_core::Error as Cause;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::simulation::*;
use crate::Priority::{Critical, High, Low, Normal};
use crate::Role::{Regular, Urgent};
use crate::{Config, Error};

const JOBS_PER_RUN: usize = 25;
const LONG_SILENCE: Duration = Duration::from_secs(400);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Fails,
    Miscalculates,
    IsFull,
    Hangs,
    IsLost,
}

const FAULTS: [Fault; 5] =
    [Fault::Fails, Fault::Miscalculates, Fault::IsFull, Fault::Hangs, Fault::IsLost];

#[derive(Clone, Debug, PartialEq)]
enum Condition {
    Sound,
    /// Goes wrong now and then, in any way.
    Flaky,
    /// Goes wrong all the time between two moments.
    Broken(Fault, Range<Duration>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    /// Its witness cannot be made.
    Unreadable,
    Unsatisfied,
}

#[derive(Clone, Copy, Debug)]
struct Order {
    key: &'static str,
    partitions: usize,
    /// What is wrong with its last partition.
    flaw: Option<Flaw>,
    is_cancelled: bool,
    /// The bad proofs that cards have made of it.
    miscalculations: usize,
}

impl Order {
    fn has_good_key(&self) -> bool {
        !["missing", "damaged", "wrong"].contains(&self.key)
    }

    fn flaw_in(&self, partition: usize) -> Option<Flaw> {
        self.flaw.filter(|_| partition + 1 == self.partitions)
    }
}

struct World {
    rng: ChaCha8Rng,
    cards: Vec<Condition>,
    orders: Vec<Order>,
    card_faults: usize,
}

impl World {
    /// How the card goes wrong now, if that is in one of the ways `among`.
    fn fault(&mut self, worker: usize, now: Duration, among: &[Fault]) -> Option<Fault> {
        let fault = match &self.cards[worker] {
            Condition::Sound => None,
            Condition::Flaky => {
                FAULTS[..4].choose(&mut self.rng).copied().filter(|_| self.rng.gen_bool(0.1))
            }
            Condition::Broken(Fault::IsLost, time) => (now >= time.start).then_some(Fault::IsLost),
            Condition::Broken(fault, time) => time.contains(&now).then_some(*fault),
        };
        fault.filter(|fault| among.contains(fault)).inspect(|_| self.card_faults += 1)
    }

    /// A card that miscalculates in a load or a self-test is found out by the host's own check.
    fn error(&mut self, worker: usize, now: Duration) -> Option<(Fault, Cause)> {
        let among = [Fault::Fails, Fault::Miscalculates, Fault::IsFull, Fault::IsLost];
        self.fault(worker, now, &among).map(|fault| match fault {
            Fault::IsFull => (fault, no_room()),
            Fault::IsLost => (fault, Cause::DeviceLost("it fell off the bus".to_owned())),
            _ => (fault, Cause::Device(format!("{fault:?}"))),
        })
    }
}

impl Faults for Rc<RefCell<World>> {
    fn proof(&mut self, worker: usize, (job, partition): Tag, now: Duration) -> Option<Cause> {
        let world = &mut *self.borrow_mut();
        let error = world.error(worker, now);
        let order = &mut world.orders[job as usize];
        match error {
            Some((fault, cause)) if fault != Fault::Miscalculates => Some(cause),
            _ if order.flaw_in(partition).is_some() => {
                Some(Cause::Unsatisfied { row: 1, path: None })
            }
            Some(_) => {
                order.miscalculations += 1;
                Some(Cause::InvalidProof)
            }
            None => (order.key == "wrong").then_some(Cause::InvalidProof),
        }
    }

    fn witness(&mut self, (job, partition): Tag) -> Option<Cause> {
        let flaw = self.borrow().orders[job as usize].flaw_in(partition);
        (flaw == Some(Flaw::Unreadable)).then(|| Cause::Input("unreadable".to_owned()))
    }

    fn opening(&mut self, key: &str) -> Option<Cause> {
        (key == "missing").then(|| Cause::MissingKey { path: key.into() })
    }

    fn load(&mut self, worker: usize, key: &str, now: Duration) -> Option<Cause> {
        let damage = || Cause::DamagedKey {
            origin: cuzk_core::Origin::File(key.into()),
            cause: "a point".to_owned(),
        };
        self.self_test(worker, now).or_else(|| (key == "damaged").then(damage))
    }

    fn self_test(&mut self, worker: usize, now: Duration) -> Option<Cause> {
        self.borrow_mut().error(worker, now).map(|(_, cause)| cause)
    }

    fn silence(&mut self, worker: usize, now: Duration) -> Duration {
        let hang = self.borrow_mut().fault(worker, now, &[Fault::Hangs]);
        hang.map_or(Duration::ZERO, |_| LONG_SILENCE)
    }
}

fn simulation(
    hardware: Hardware,
    roles: &[crate::Role],
    cards: Vec<Condition>,
    seed: u64,
) -> (Simulation, Rc<RefCell<World>>) {
    let rng = ChaCha8Rng::seed_from_u64(!seed);
    let world = Rc::new(RefCell::new(World { rng, cards, orders: Vec::new(), card_faults: 0 }));
    let mut sim = Simulation::new(Config::default(), hardware, roles);
    sim.faults = Box::new(world.clone());
    (sim, world)
}

fn random_condition(rng: &mut ChaCha8Rng) -> Condition {
    let start = Duration::from_secs(rng.gen_range(0..4) * 20);
    let time = start..start + Duration::from_secs(rng.gen_range(1..900));
    match rng.gen_range(0..3) {
        0 => Condition::Flaky,
        _ => Condition::Broken(FAULTS[rng.gen_range(0..FAULTS.len())], time),
    }
}

/// What some runs came to.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    jobs: usize,
    proved: usize,
    card_faults: usize,
}

fn run(seed: u64) -> Tally {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let roles = &[Regular, Regular, Urgent, Regular][..rng.gen_range(1..=4)];
    let mut cards = vec![Condition::Sound; roles.len()];
    for _ in 0..rng.gen_range(1..=2) {
        cards[rng.gen_range(0..roles.len())] = random_condition(&mut rng);
    }
    let hardware = Hardware::ALL[rng.gen_range(0..3)];
    let (mut sim, world) = simulation(hardware, roles, cards.clone(), seed);

    let names = ["a", "a", "a", "b", "b", "b", "winning", "missing", "damaged", "wrong"];
    let mut refused = 0;
    for _ in 0..JOBS_PER_RUN {
        let name = names[rng.gen_range(0..names.len())];
        let order = Order {
            key: name,
            partitions: rng.gen_range(1..5),
            flaw: [Flaw::Unreadable, Flaw::Unsatisfied].get(rng.gen_range(0..20)).copied(),
            is_cancelled: rng.gen_bool(0.05),
            miscalculations: 0,
        };
        let key = if name == "winning" { key(name).reserved() } else { key(name) };
        let priority = [Low, Normal, Normal, High, Critical][rng.gen_range(0..5)];
        world.borrow_mut().orders.push(order);
        let job = sim.submit(&key, order.partitions, priority);
        if let Err(error) = &job {
            assert!(matches!(error, Error::NoDevice), "seed {seed}: {error}");
            world.borrow_mut().orders.pop();
            refused += 1;
        }
        sim.run_for(Duration::from_millis(rng.gen_range(0..6000)));
        job.into_iter().filter(|_| order.is_cancelled).for_each(|job| sim.cancel(job));
    }
    sim.finish();

    let is_sound = |worker: usize| cards[worker] == Condition::Sound;
    assert!(!sim.ever_set_aside.iter().copied().any(is_sound), "seed {seed}: {cards:?}");
    let has_sound_card =
        (0..roles.len()).any(|worker| roles[worker] == Regular && is_sound(worker));
    assert!(refused == 0 || !has_sound_card, "seed {seed}: {cards:?}");
    let world = world.borrow();
    let mut tally = Tally { jobs: JOBS_PER_RUN, proved: 0, card_faults: world.card_faults };
    for (job, order) in (0..).zip(&world.orders) {
        let is_good = order.has_good_key() && order.flaw.is_none();
        let result = sim.result(job);
        let is_right = match &result {
            Ok(proved) => {
                tally.proved += 1;
                let own = (0..order.partitions).map(|partition| proof_of((job, partition)));
                is_good && proved.proofs.iter().cloned().eq(own)
            }
            Err(Error::Cancelled) => order.is_cancelled,
            Err(Error::Input { partition, .. }) => order.flaw_in(*partition).is_some(),
            // Cards that pass their tests, yet spoil one job again and again, look like a bad key.
            Err(Error::Key { .. }) => {
                !order.has_good_key() || !has_sound_card && order.miscalculations > 0
            }
            Err(Error::Device { device, .. }) => {
                !(is_sound(device.index) || has_sound_card && is_good)
            }
            Err(Error::NoDevice) => !has_sound_card,
            Err(_) => false,
        };
        let error = result.err();
        assert!(is_right, "seed {seed}, job {job}: {order:?} on {cards:?} gave {error:?}");
    }
    tally
}

fn run_jobs(count: usize) -> Tally {
    let add = |a: Tally, b: Tally| Tally {
        jobs: a.jobs + b.jobs,
        proved: a.proved + b.proved,
        card_faults: a.card_faults + b.card_faults,
    };
    let seeds = 0..count.div_ceil(JOBS_PER_RUN) as u64;
    let tally = seeds.into_par_iter().map(run).reduce(Tally::default, add);
    assert!(tally.proved > count / 3 && tally.card_faults > count / 5, "{tally:?}");
    tally
}

#[test]
fn every_fault_stays_with_its_cause() {
    run_jobs(20_000);
}

#[test]
#[ignore = "takes minutes; run by `cargo xtask simulate`"]
fn a_million_faulted_jobs() {
    println!("{:?}", run_jobs(1_000_000));
}

#[test]
fn a_card_that_has_recovered_comes_back_unless_it_was_lost() {
    for fault in [Fault::Fails, Fault::Miscalculates, Fault::Hangs, Fault::IsLost] {
        let broken = Condition::Broken(fault, Duration::ZERO..Duration::from_secs(500));
        let cards = vec![broken, Condition::Sound];
        let (mut sim, world) = simulation(Hardware::Cpu, &[Regular, Regular], cards, 0);
        let order =
            Order { key: "a", partitions: 20, flaw: None, is_cancelled: false, miscalculations: 0 };
        let mut devices = Vec::new();
        for _ in 0..2 {
            world.borrow_mut().orders.push(order);
            let job = sim.submit(&key("a"), order.partitions, Normal).unwrap();
            sim.run_for(Duration::from_secs(3600));
            devices.push(sim.proved(job).devices.len());
        }
        assert_eq!(sim.ever_set_aside, [0].into(), "{fault:?}");
        assert_eq!(devices, [1, if fault == Fault::IsLost { 1 } else { 2 }], "{fault:?}");
    }
}
