//! When a prover gives up card memory that it has: while it is idle, and when another asks.

use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use cuzk_core::{Error, Result};

use super::Card;
use crate::background::Background;
use crate::driver::Driver;

/// A prover is idle after so long with no work. One that waits for room tries more often.
const IDLE_AFTER: Duration = Duration::from_secs(3);
/// How often an idle prover looks at what others need.
const LOOK: Duration = Duration::from_millis(250);

/// Starts the thread that gives a card's memory back while no call comes.
pub(crate) fn watch_while_idle<D: Driver>(card: Arc<Card<D>>) -> Result<Background<()>> {
    Background::spawn("cuzk-idle", move |stop| {
        while stop.recv_timeout(LOOK) == Err(RecvTimeoutError::Timeout) {
            card.give_back_if_idle(Instant::now());
        }
    })
}

impl<D: Driver> Card<D> {
    fn may_give_back(&self) -> bool {
        let is_in_use = self.memory.workspace().is_some_and(|workspace| workspace.used() > 0);
        !(self.options.urgent || self.memory.is_small() || is_in_use)
    }

    /// The workspace goes at once, since it comes back in milliseconds. Points take seconds to
    /// load again, so they stay until another program needs their room.
    pub fn give_back_if_idle(&self, now: Instant) {
        let last_work = self.last_work.try_lock();
        if last_work.as_ref().is_none_or(|last| now - **last < IDLE_AFTER) {
            return;
        }
        let _busy = self.pulse.start();
        let mut turns = self.turns.lock();
        turns.leave();
        if !self.may_give_back() {
            return;
        }
        if turns.is_wanted() {
            self.memory.release();
        } else {
            self.memory.drop_workspace();
            self.memory.restore_reserve();
        }
    }

    /// Between two proofs, frees the card and fails for want of room if it is another prover's turn.
    pub fn yield_if_due(&self) -> Result<()> {
        if self.may_give_back() && self.turns.lock().must_yield(Instant::now()) {
            self.memory.release();
            return Err(self.memory.shortage(self.memory.demand().least(), 0));
        }
        Ok(())
    }

    /// Has `take` get what the work needs of the card. If there is no room, asks other provers for it.
    pub fn take_turn<T>(&self, take: impl FnOnce() -> Result<T>) -> Result<T> {
        self.yield_if_due()?;
        let outcome = take();
        let mut turns = self.turns.lock();
        match outcome {
            Ok(_) => turns.found_room(Instant::now()),
            Err(Error::OutOfDeviceMemory { .. }) => {
                turns.found_no_room();
                // Two that wait must not each hold what the other lacks.
                if turns.is_wanted() && self.may_give_back() {
                    self.memory.release();
                }
            }
            Err(_) => {}
        }
        outcome
    }
}
