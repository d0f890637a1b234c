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
enum Manner {
    Fails,
    Miscalculates,
    IsFull,
    Hangs,
    IsLost,
}

const MANNERS: [Manner; 5] =
    [Manner::Fails, Manner::Miscalculates, Manner::IsFull, Manner::Hangs, Manner::IsLost];

#[derive(Clone, Debug, PartialEq)]
enum Temper {
    Sound,
    /// Goes wrong now and then, in any manner.
    Flaky,
    /// Goes wrong all the time between two moments.
    Broken(Manner, Range<Duration>),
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
    cards: Vec<Temper>,
    orders: Vec<Order>,
    card_faults: usize,
}

impl World {
    /// How the card goes wrong now, if that is in one of the manners `among`.
    fn manner(&mut self, lane: usize, now: Duration, among: &[Manner]) -> Option<Manner> {
        let manner = match &self.cards[lane] {
            Temper::Sound => None,
            Temper::Flaky => {
                MANNERS[..4].choose(&mut self.rng).copied().filter(|_| self.rng.gen_bool(0.1))
            }
            Temper::Broken(Manner::IsLost, time) => (now >= time.start).then_some(Manner::IsLost),
            Temper::Broken(manner, time) => time.contains(&now).then_some(*manner),
        };
        manner.filter(|manner| among.contains(manner)).inspect(|_| self.card_faults += 1)
    }

    /// A card that miscalculates in a load or a self-test is found out by the host's own check.
    fn error(&mut self, lane: usize, now: Duration) -> Option<(Manner, Cause)> {
        let among = [Manner::Fails, Manner::Miscalculates, Manner::IsFull, Manner::IsLost];
        self.manner(lane, now, &among).map(|manner| match manner {
            Manner::IsFull => (manner, no_room()),
            Manner::IsLost => (manner, Cause::DeviceLost("it fell off the bus".to_owned())),
            _ => (manner, Cause::Device(format!("{manner:?}"))),
        })
    }
}

impl Faults for Rc<RefCell<World>> {
    fn proof(&mut self, lane: usize, (job, partition): Tag, now: Duration) -> Option<Cause> {
        let world = &mut *self.borrow_mut();
        let error = world.error(lane, now);
        let order = &mut world.orders[job as usize];
        match error {
            Some((manner, cause)) if manner != Manner::Miscalculates => Some(cause),
            _ if order.flaw_in(partition).is_some() => Some(Cause::Unsatisfied { row: 1 }),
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

    fn load(&mut self, lane: usize, key: &str, now: Duration) -> Option<Cause> {
        let damage = || Cause::DamagedKey { origin: key.to_owned(), cause: "a point".to_owned() };
        self.self_test(lane, now).or_else(|| (key == "damaged").then(damage))
    }

    fn self_test(&mut self, lane: usize, now: Duration) -> Option<Cause> {
        self.borrow_mut().error(lane, now).map(|(_, cause)| cause)
    }

    fn silence(&mut self, lane: usize, now: Duration) -> Duration {
        let hang = self.borrow_mut().manner(lane, now, &[Manner::Hangs]);
        hang.map_or(Duration::ZERO, |_| LONG_SILENCE)
    }
}

fn simulation(
    roles: &[crate::Role],
    cards: Vec<Temper>,
    seed: u64,
) -> (Simulation, Rc<RefCell<World>>) {
    let rng = ChaCha8Rng::seed_from_u64(!seed);
    let world = Rc::new(RefCell::new(World { rng, cards, orders: Vec::new(), card_faults: 0 }));
    let mut sim = Simulation::new(Config::default(), roles);
    sim.faults = Box::new(world.clone());
    (sim, world)
}

fn random_temper(rng: &mut ChaCha8Rng) -> Temper {
    let start = Duration::from_secs(rng.gen_range(0..4) * 20);
    let time = start..start + Duration::from_secs(rng.gen_range(1..900));
    match rng.gen_range(0..3) {
        0 => Temper::Flaky,
        _ => Temper::Broken(MANNERS[rng.gen_range(0..MANNERS.len())], time),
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
    let mut cards = vec![Temper::Sound; roles.len()];
    for _ in 0..rng.gen_range(1..=2) {
        cards[rng.gen_range(0..roles.len())] = random_temper(&mut rng);
    }
    let (mut sim, world) = simulation(roles, cards.clone(), seed);
    (sim.is_streamed, sim.is_elastic) = (rng.r#gen(), rng.gen_bool(0.8));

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

    let is_sound = |lane: usize| cards[lane] == Temper::Sound;
    assert!(!sim.disgraced.iter().copied().any(is_sound), "seed {seed}: {cards:?}");
    let has_sound_card = (0..roles.len()).any(|lane| roles[lane] == Regular && is_sound(lane));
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

/// In this run the urgent prover spoils one partition three times, with good proofs in between.
#[test]
fn a_partition_that_the_urgent_prover_fails_goes_to_another() {
    run(33_801);
}

#[test]
fn a_card_that_has_recovered_comes_back_unless_it_was_lost() {
    for manner in [Manner::Fails, Manner::Miscalculates, Manner::Hangs, Manner::IsLost] {
        let broken = Temper::Broken(manner, Duration::ZERO..Duration::from_secs(500));
        let (mut sim, world) = simulation(&[Regular, Regular], vec![broken, Temper::Sound], 0);
        let order =
            Order { key: "a", partitions: 20, flaw: None, is_cancelled: false, miscalculations: 0 };
        let (key, mut devices) = (key("a"), Vec::new());
        for _ in 0..2 {
            world.borrow_mut().orders.push(order);
            let job = sim.submit(&key, order.partitions, Normal).unwrap();
            sim.run_for(Duration::from_secs(3600));
            devices.push(sim.proved(job).devices.len());
        }
        assert_eq!(sim.disgraced, [0].into(), "{manner:?}");
        assert_eq!(devices, [1, if manner == Manner::IsLost { 1 } else { 2 }], "{manner:?}");
    }
}
