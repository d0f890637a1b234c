//! The reads in flight at one server or mount, of all calls.

use std::time::Duration;

use super::visit::Visit;
use super::{CallId, Limits, Read, ReadId, SCOUTS, Time};

/// Descriptors beyond a server's share, which only a WinningPoSt may take.
const URGENT_RESERVE: usize = 8;

#[derive(Default)]
pub(super) struct Server {
    flights: Vec<Flight>,
    /// When it last answered, or was last sent a read.
    stirred: Time,
}

#[derive(Clone)]
pub(super) struct Flight {
    pub read: Read,
    pub began: Time,
    /// When the server last gave an answer that this read may have been waiting behind.
    pub quiet_since: Time,
    /// A read that began much later has been answered, so this one is not waiting in a queue.
    is_overtaken: bool,
    pub is_abandoned: bool,
}

pub(super) enum Room {
    Free,
    Busy,
    /// Its whole share is held by reads that were given up, and that cannot be cancelled.
    Clogged {
        has_stopped: bool,
    },
}

impl Flight {
    /// A read that hangs by itself gives up its turn, so that it holds up no other sector.
    fn holds_turn(&self) -> bool {
        !self.is_overtaken && !self.is_abandoned
    }
}

impl Server {
    pub fn held(&self) -> usize {
        self.flights.len()
    }

    /// Whether `call` may start a read on the store of this `visit`.
    pub fn room(
        &self,
        now: Time,
        call: CallId,
        visit: &Visit,
        share: usize,
        is_urgent: bool,
        limits: Limits,
    ) -> Room {
        let count =
            |test: &dyn Fn(&Flight) -> bool| self.flights.iter().filter(|it| test(it)).count();
        if self.held() >= share + if is_urgent { URGENT_RESERVE } else { 0 } {
            if count(&|flight| !flight.is_abandoned) > 0 {
                return Room::Busy;
            }
            let unheard = count(&|it| it.read.place == visit.place && !it.is_overtaken);
            return Room::Clogged { has_stopped: 2 * unheard > self.held() };
        }
        let is_here = |flight: &Flight| flight.read.place == visit.place && !flight.is_abandoned;
        let turns = count(&Flight::holds_turn);
        let own = count(&|it| it.read.call == call && it.holds_turn() && is_here(it));
        let unanswered = count(&|it| it.began >= visit.last_heard && is_here(it));
        let has_turn = turns < limits.per_server && own < visit.window;
        let needs_scout = now.saturating_sub(self.stirred) >= limits.patience();
        let is_bounded = turns.max(unanswered) < limits.per_server.saturating_add(SCOUTS);
        if is_urgent || is_bounded && (has_turn || needs_scout) { Room::Free } else { Room::Busy }
    }

    /// Whether this visit has a read that may be expected to end soon.
    pub fn has_fresh_read(&self, now: Time, call: CallId, visit: usize, limits: Limits) -> bool {
        self.flights.iter().any(|Flight { read, began, .. }| {
            read.call == call && read.visit == visit && now < *began + limits.patience()
        })
    }

    pub fn launch(&mut self, now: Time, read: Read) {
        self.stirred = now;
        self.flights.push(Flight {
            read,
            began: now,
            quiet_since: now,
            is_overtaken: false,
            is_abandoned: false,
        });
    }

    pub fn land(&mut self, id: ReadId) -> Option<Flight> {
        let position = self.flights.iter().position(|flight| flight.read.id == id)?;
        Some(self.flights.remove(position))
    }

    /// An answer shows that the server moves, so the other reads are given the whole limit again.
    /// Later reads of other calls do not count, or steady traffic would keep a hung read for ever.
    pub fn heard(&mut self, now: Time, id: ReadId, limits: Limits) {
        let Some(answered) = self.flights.iter().find(|it| it.read.id == id) else { return };
        let call = answered.read.call;
        let began = answered.began;
        self.stirred = now;
        for flight in &mut self.flights {
            if flight.read.call == call || flight.read.id > id {
                flight.quiet_since = now;
            }
            flight.is_overtaken |= began >= flight.began + limits.patience();
        }
    }

    pub fn excuse(&mut self, call: CallId, gap: Duration) {
        for flight in self.flights.iter_mut().filter(|flight| flight.read.call == call) {
            flight.quiet_since += gap;
        }
    }

    /// Gives the reads that are abandoned by this.
    pub fn abandon(&mut self, test: impl Fn(&Flight) -> bool) -> Vec<Flight> {
        let mut abandoned = Vec::new();
        for flight in self.flights.iter_mut().filter(|it| !it.is_abandoned && test(it)) {
            flight.is_abandoned = true;
            abandoned.push(flight.clone());
        }
        abandoned
    }
}
