//! Which read starts when, and when a copy is given up. It has no threads and no clock: it takes
//! the time and the answers, and gives reads to start, so a simulation can drive it.
//!
//! `server` counts the reads in flight at one server or mount, across all calls. `visit` follows
//! one call's sectors on one store. A copy of a sector is always in exactly one state: queued,
//! being read, awaiting a control read, or lost.

mod server;
#[cfg(test)]
mod tests;
mod visit;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use self::server::{Room, Server};
use self::visit::Visit;
use super::{Evidence, Failure, Outage, Place, Symptom, Trouble};

/// Time since any fixed moment.
pub(super) type Time = Duration;
pub(super) type CallId = u64;
pub(super) type ReadId = u64;

/// How long one copy has before the next is asked too, in a WinningPoSt and in a WindowPoSt.
const URGENT_HEAD_START: Duration = Duration::from_secs(1);
const HEAD_START: Duration = Duration::from_secs(10);
/// A silent server is sent up to so many more reads within the limit, one at a time. They tell a
/// server that has stopped from one whose turns are all taken by a few sectors that hang.
const SCOUTS: usize = 24;

#[derive(Clone, Copy, Default)]
pub(super) struct Limits {
    /// How long a store may be silent or failing.
    pub silence: Duration,
    pub per_server: usize,
}

impl Limits {
    /// How long a server may be silent before a scout is sent.
    fn patience(self) -> Duration {
        (self.silence / SCOUTS as u32).clamp(Duration::from_millis(250), Duration::from_secs(5))
    }
}

pub(super) struct Policy {
    pub limits: Limits,
    descriptors: usize,
    calls: BTreeMap<CallId, Call>,
    servers: HashMap<String, Server>,
    last_id: u64,
}

/// One read of one copy.
#[derive(Clone, Debug)]
pub(super) struct Read {
    pub id: ReadId,
    pub call: CallId,
    pub sector: usize,
    pub place: Place,
    visit: usize,
    /// It reads a sector again that is known to be sound, to see whether the store works.
    is_control: bool,
}

/// What a call must do now.
#[derive(Default)]
pub(super) struct Step {
    pub start: Vec<Read>,
    /// These may be cancelled. Each holds its descriptor until it is answered.
    pub abandon: Vec<ReadId>,
    pub outcome: Option<Result<Vec<Fate>, Trouble>>,
}

pub(super) enum Fate {
    Proved(Vec<u8>),
    /// What became of each copy.
    Lost(Vec<Loss>),
}

#[derive(Clone, Debug)]
pub(super) enum Loss {
    Evidence(Evidence),
    Outage(Outage),
    Trouble(Trouble),
}

struct Call {
    sectors: Vec<Sector>,
    /// The sectors before this one are settled.
    settled: usize,
    visits: Vec<Visit>,
    is_urgent: bool,
    began: Time,
    deadline: Time,
    last_step: Time,
}

#[derive(Default)]
struct Sector {
    copies: usize,
    proof: Option<Vec<u8>>,
    losses: Vec<Loss>,
    /// The read that has the head start, and when that ends.
    turn: Option<(ReadId, Time)>,
}

impl Fate {
    pub fn losses(&self) -> &[Loss] {
        match self {
            Self::Proved(_) => &[],
            Self::Lost(losses) => losses,
        }
    }
}

impl Loss {
    pub fn cause(&self) -> &str {
        let (Self::Evidence(Evidence(cause))
        | Self::Outage(Outage { cause, .. })
        | Self::Trouble(Trouble(cause))) = self;
        cause
    }
}

impl Sector {
    fn is_settled(&self) -> bool {
        self.proof.is_some() || self.losses.len() >= self.copies
    }
}

impl Policy {
    pub fn new(limits: Limits) -> Self {
        Self { limits, descriptors: 0, calls: BTreeMap::new(), servers: HashMap::new(), last_id: 0 }
    }

    /// Takes a call that has `time`, with the places of each of its sectors.
    pub fn begin(
        &mut self,
        now: Time,
        places: &[&[Place]],
        time: Duration,
        is_urgent: bool,
        descriptors: usize,
    ) -> CallId {
        let mut sectors: Vec<_> = places.iter().map(|_| Sector::default()).collect();
        let mut visits = Vec::new();
        let mut visit_at = HashMap::new();
        // Neighbours tend to share a disk, so any run of reads is spread over the whole call.
        let mut order = Vec::from_iter(0..places.len());
        order.sort_by_key(|&sector| (sector as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        for sector in order {
            for place in places[sector] {
                let visit = *visit_at.entry(place).or_insert_with(|| {
                    self.servers.entry(place.server.clone()).or_default();
                    visits.push(Visit::new(place.clone(), self.limits));
                    visits.len() - 1
                });
                visits[visit].enqueue(sector);
                sectors[sector].copies += 1;
            }
        }
        let deadline = now.saturating_add(time);
        let call =
            Call { sectors, settled: 0, visits, is_urgent, began: now, deadline, last_step: now };
        self.descriptors = descriptors;
        self.last_id += 1;
        self.calls.insert(self.last_id, call);
        self.last_id
    }

    /// Forgets a call. Its reads count against the descriptors until they are answered.
    pub fn end(&mut self, id: CallId) {
        self.calls.remove(&id);
        let visits = || self.calls.values().flat_map(|call| &call.visits);
        self.servers.retain(|name, server| {
            server.abandon(|flight| flight.read.call == id);
            server.held() > 0 || visits().any(|visit| visit.place.server == *name)
        });
    }

    /// To be called after each answer, and several times a second.
    pub fn step(&mut self, now: Time, id: CallId) -> Step {
        self.excuse_stall(now, id);
        let abandon = self.give_up_silent_reads(now, id);
        let outcome = self.calls.get_mut(&id).and_then(|call| call.outcome(now));
        let start = if outcome.is_some() { Vec::new() } else { self.start_reads(now, id) };
        Step { start, abandon, outcome }
    }

    /// The store has given a part of this read, or all of it.
    pub fn progress(&mut self, now: Time, read: &Read) {
        if let Some(server) = self.servers.get_mut(&read.place.server) {
            server.heard(now, read.id, self.limits);
        }
        let visits = self.calls.values_mut().flat_map(|call| &mut call.visits);
        visits.filter(|visit| visit.place == read.place).for_each(|visit| visit.heard(now));
    }

    pub fn answer(&mut self, now: Time, read: &Read, answer: Result<Vec<u8>, Failure>) {
        if !matches!(answer, Err(Failure::NoContact(_) | Failure::Trouble(_))) {
            self.progress(now, read);
        }
        let server = self.servers.get_mut(&read.place.server);
        let Some(flight) = server.and_then(|server| server.land(read.id)) else { return };
        let Some(Call { sectors, visits, .. }) = self.calls.get_mut(&read.call) else { return };
        let sector = &mut sectors[read.sector];
        sector.turn.take_if(|(holder, _)| *holder == read.id);
        // A proof clears a sector even after its read was given up.
        let answer = answer.map(|proof| sector.proof = Some(proof));
        if !flight.is_abandoned {
            visits[read.visit].resume(flight.began);
            visits[read.visit].answer(now, read, answer, sectors);
        }
    }

    /// Time in which this process did not run is no store's silence.
    fn excuse_stall(&mut self, now: Time, id: CallId) {
        let Some(call) = self.calls.get_mut(&id) else { return };
        let gap = now.saturating_sub(std::mem::replace(&mut call.last_step, now));
        if gap > 2 * self.limits.patience() {
            call.visits.iter_mut().for_each(|visit| visit.excuse(gap));
            self.servers.values_mut().for_each(|server| server.excuse(id, gap));
        }
    }

    fn give_up_silent_reads(&mut self, now: Time, id: CallId) -> Vec<ReadId> {
        let silence = self.limits.silence;
        let mut silent = Vec::new();
        for server in self.servers.values_mut() {
            silent.extend(server.abandon(|flight| {
                flight.read.call == id && now.saturating_sub(flight.quiet_since) >= silence
            }));
        }
        let share = self.share();
        for flight in &silent {
            let read = &flight.read;
            for (&owner, Call { sectors, visits, .. }) in &mut self.calls {
                for visit in visits.iter_mut().filter(|visit| visit.place == read.place) {
                    if owner == id {
                        visit.give_up(now, read, sectors);
                    }
                    visit.count_silence(flight.began, share, sectors);
                }
            }
        }
        silent.iter().map(|flight| flight.read.id).collect()
    }

    /// The descriptors that one server may hold, so that dead ones leave some for the others.
    fn share(&self) -> usize {
        (self.descriptors / self.servers.len().max(2)).max(1)
    }

    fn start_reads(&mut self, now: Time, id: CallId) -> Vec<Read> {
        let share = self.share();
        let mut held: usize = self.servers.values().map(Server::held).sum();
        let mut started = Vec::new();
        let Some(Call { sectors, visits, is_urgent, .. }) = self.calls.get_mut(&id) else {
            return started;
        };
        let head_start = if *is_urgent { URGENT_HEAD_START } else { HEAD_START };
        // The stores take turns, and one drops out when it can start nothing.
        let mut turns = Vec::from_iter(0..visits.len());
        turns.sort_by_key(|&visit| visits[visit].last_read);
        while !turns.is_empty() {
            turns.retain(|&index| {
                let visit = &mut visits[index];
                let Some(server) = self.servers.get_mut(&visit.place.server) else { return false };
                match server.room(now, id, visit, share, *is_urgent, self.limits) {
                    Room::Free if *is_urgent || held < self.descriptors => {}
                    Room::Free | Room::Busy => return false,
                    Room::Clogged { has_stopped } => {
                        visit.clogged(now, has_stopped, sectors);
                        return false;
                    }
                }
                let is_reading = server.has_fresh_read(now, id, index, self.limits);
                let Some((sector, is_control)) = visit.next(now, is_reading, sectors) else {
                    return false;
                };
                self.last_id += 1;
                let place = visit.place.clone();
                let read =
                    Read { id: self.last_id, call: id, sector, place, visit: index, is_control };
                sectors[sector].turn = Some((read.id, now + head_start));
                visit.last_read = read.id;
                server.launch(now, read.clone());
                held += 1;
                started.push(read);
                true
            });
        }
        started
    }
}

impl Call {
    fn outcome(&mut self, now: Time) -> Option<Result<Vec<Fate>, Trouble>> {
        self.settled +=
            self.sectors[self.settled..].iter().take_while(|it| it.is_settled()).count();
        if self.settled == self.sectors.len() {
            let fate = |sector: &mut Sector| match sector.proof.take() {
                Some(proof) => Fate::Proved(proof),
                None => Fate::Lost(std::mem::take(&mut sector.losses)),
            };
            return Some(Ok(self.sectors.iter_mut().map(fate).collect()));
        }
        (now >= self.deadline).then(|| Err(self.lateness()))
    }

    fn lateness(&self) -> Trouble {
        let unread = self.sectors.iter().filter(|sector| !sector.is_settled()).count();
        let seconds = (self.deadline - self.began).as_secs_f32().round();
        let failure = self.visits.iter().find_map(Visit::last_failure);
        let cause = failure.unwrap_or("the storage is too slow, or hangs");
        let all = self.sectors.len();
        Trouble(format!("{unread} of {all} sectors were still unread after {seconds} s: {cause}"))
    }
}

fn outage(place: &Place, symptom: Symptom, cause: String) -> Loss {
    Loss::Outage(Outage { place: place.clone(), symptom, cause })
}
