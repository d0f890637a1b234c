//! Simulated stores and a simulated clock, around the real policy.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::sectors::policy::{CallId, Fate, Limits, Policy, Read, Time};
use crate::sectors::{Evidence, Failure, Place, Trouble};

pub const LIMIT: Duration = Duration::from_secs(120);
pub const PER_SERVER: usize = 32;
pub const DESCRIPTORS: usize = 512;
const TICK: Duration = Duration::from_millis(100);

/// How a read goes wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ill {
    Corrupt,
    /// An error that does not say whose fault it is.
    Opaque,
    Hangs,
    Refused,
    Denied,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    Fast,
    /// Answers in order, one read in this time.
    InOrder(Duration),
    /// Answers in any order, each read within this time.
    Erratic(Duration),
    /// Fails reads beyond so many at once, and does not say why.
    Overloaded(usize),
    /// Fails this part of its reads at random, and does not say why.
    Flaky(f64),
    /// Is ill for the first time, well for the second, and so on. A hang ends when it is well.
    Flapping(Ill, Duration, Duration),
    Broken(Ill),
}

/// A copy of a sector: its store, and what is wrong with the copy itself.
pub type Copy = (usize, Option<Ill>);

pub struct Call {
    pub begins: Time,
    pub is_urgent: bool,
    pub sectors: Vec<Vec<Copy>>,
}

pub struct Ended {
    pub took: Duration,
    pub outcome: Result<Vec<Fate>, Trouble>,
}

struct Flight {
    read: Read,
    store: usize,
    due: Time,
    ill: Option<Ill>,
}

pub struct World {
    /// Each store, and the number of its server.
    stores: Vec<(Store, usize)>,
    /// Requests can be cancelled, and reads of files cannot.
    pub can_cancel: bool,
    /// The process does not run during this time.
    pub stall: std::ops::Range<Time>,
    /// The most reads that WindowPoSts had in flight on each server, and in all.
    pub peaks: BTreeMap<usize, usize>,
    pub peak: usize,
    rng: ChaCha8Rng,
    now: Time,
    flights: Vec<Flight>,
}

impl Call {
    pub fn window(sectors: impl IntoIterator<Item = Vec<Copy>>) -> Self {
        Self { begins: Time::ZERO, is_urgent: false, sectors: Vec::from_iter(sectors) }
    }

    pub fn winning(begins: Time, copies: Vec<Copy>) -> Self {
        Self { begins, is_urgent: true, sectors: vec![copies] }
    }
}

impl World {
    pub fn new(seed: u64, stores: &[(Store, usize)]) -> Self {
        Self {
            stores: stores.to_vec(),
            can_cancel: true,
            stall: Time::ZERO..Time::ZERO,
            peaks: BTreeMap::new(),
            peak: 0,
            rng: ChaCha8Rng::seed_from_u64(seed),
            now: Time::ZERO,
            flights: Vec::new(),
        }
    }

    pub fn run(&mut self, calls: &[Call]) -> Vec<Ended> {
        let mut policy = Policy::new(Limits { silence: LIMIT, per_server: PER_SERVER });
        let mut ids = BTreeMap::new();
        let mut ended = BTreeMap::new();
        while ended.len() < calls.len() {
            let now = self.now;
            let is_stalled = self.stall.contains(&self.now);
            for (index, call) in calls.iter().enumerate() {
                if now < call.begins || is_stalled || ended.contains_key(&index) {
                    continue;
                }
                let id = *ids.entry(index).or_insert_with(|| self.begin(&mut policy, call));
                let step = policy.step(now, id);
                self.cancel(&mut policy, |read| step.abandon.contains(&read.id));
                step.start.into_iter().for_each(|read| self.start(call, read));
                if let Some(outcome) = step.outcome {
                    policy.end(id);
                    self.cancel(&mut policy, |read| read.call == id);
                    ended.insert(index, Ended { took: now - call.begins, outcome });
                }
            }
            for flight in self.flights.extract_if(.., |it| it.due <= now && !is_stalled) {
                policy.answer(now, &flight.read, answer(flight.ill));
            }
            self.now += TICK;
        }
        ended.into_values().collect()
    }

    fn begin(&self, policy: &mut Policy, call: &Call) -> CallId {
        let place = |&(store, _): &Copy| Place {
            server: self.stores[store].1.to_string(),
            disk: store.to_string(),
        };
        let places: Vec<Vec<_>> =
            call.sectors.iter().map(|copies| copies.iter().map(place).collect()).collect();
        let places: Vec<_> = places.iter().map(Vec::as_slice).collect();
        let time = Duration::from_secs(if call.is_urgent { 30 } else { 1800 });
        policy.begin(self.now, &places, time, call.is_urgent, DESCRIPTORS)
    }

    fn cancel(&mut self, policy: &mut Policy, test: impl Fn(&Read) -> bool) {
        for flight in self.flights.extract_if(.., |it| self.can_cancel && test(&it.read)) {
            policy.answer(self.now, &flight.read, answer(Some(Ill::Denied)));
        }
    }

    fn start(&mut self, call: &Call, read: Read) {
        let store: usize = read.place.disk.parse().unwrap();
        let (kind, server) = self.stores[store];
        let own = call.sectors[read.sector].iter().find(|copy| copy.0 == store).unwrap().1;
        let moving = || self.flights.iter().filter(|it| it.store == store && it.due < Time::MAX);
        let soon = self.now + TICK;
        let (due, ill) = match kind {
            Store::InOrder(each) => (moving().map(|it| it.due).fold(soon, Time::max) + each, own),
            Store::Erratic(most) => (soon + most.mul_f64(self.rng.r#gen()), own),
            Store::Overloaded(most) if moving().count() >= most => (soon, Some(Ill::Opaque)),
            Store::Flaky(part) if self.rng.gen_bool(part) => (soon, Some(Ill::Opaque)),
            Store::Flapping(ill, down, up) => {
                let phase = self.now.as_millis() % (down + up).as_millis();
                match down.checked_sub(Duration::from_millis(phase as u64)) {
                    Some(rest) if ill == Ill::Hangs => (soon + rest, own),
                    Some(_) => (soon, Some(ill)),
                    None => (soon, own),
                }
            }
            Store::Broken(ill) => (soon, Some(ill)),
            Store::Fast | Store::Overloaded(_) | Store::Flaky(_) => (soon, own),
        };
        let due = if ill == Some(Ill::Hangs) { Time::MAX } else { due };
        self.flights.push(Flight { read, store, due, ill });
        if !call.is_urgent {
            let here = self.flights.iter().filter(|it| self.stores[it.store].1 == server).count();
            let peak = self.peaks.entry(server).or_default();
            *peak = here.max(*peak);
            self.peak = self.peak.max(self.flights.len());
        }
    }
}

fn answer(ill: Option<Ill>) -> Result<Vec<u8>, Failure> {
    let cause = format!("{ill:?}");
    match ill {
        None => Ok(Vec::new()),
        Some(Ill::Corrupt) => Err(Failure::Evidence(Evidence(cause))),
        Some(Ill::Opaque) => Err(Failure::Suspect(cause)),
        Some(Ill::Refused) => Err(Failure::NoContact(cause)),
        Some(Ill::Denied | Ill::Hangs) => Err(Failure::Trouble(Trouble(cause))),
    }
}
