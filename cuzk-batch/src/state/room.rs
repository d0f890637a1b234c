//! Sharing a card with other programs: waiting for room, and giving it back when idle.

use std::time::{Duration, Instant};

use tracing::warn;

use super::keys::Slot;
use super::{Action, JobId, State};
use crate::key::Name;
use crate::{Key, Role};

/// How often a key that found no room is tried again.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// A key's calls have found the card taken by another program.
#[derive(Clone, Copy)]
pub(crate) struct RoomWait {
    since: Instant,
    last_tried: Instant,
}

impl State {
    fn room_wait(&self, worker: usize, name: &Name) -> Option<RoomWait> {
        match self.workers[worker].slots.get(name)? {
            Slot::Loaded { room_wait, .. } => *room_wait,
            _ => None,
        }
    }

    /// Whether `name` must wait before its next call to `worker`.
    pub(super) fn is_waiting_for_room(&self, worker: usize, name: &Name) -> bool {
        self.room_wait(worker, name).is_some_and(|wait| self.now - wait.last_tried < RETRY_AFTER)
    }

    /// Since when `key` has had no room on any of its provers.
    pub(super) fn without_room_since(&self, key: &Key) -> Option<Instant> {
        let since = |worker| self.room_wait(worker, &key.name).map(|wait| wait.since);
        self.workers_for(key).map(since).collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    pub(super) fn found_room(&mut self, worker: usize, name: &Name) {
        if let Some(Slot::Loaded { room_wait, .. }) = self.workers[worker].slots.get_mut(name) {
            *room_wait = None;
        }
    }

    /// Lets job `id` wait for room, or fails it if it has waited long enough.
    pub(super) fn found_no_room(&mut self, worker: usize, id: JobId, cause: cuzk_core::Error) {
        let Some(entry) = self.jobs.get(&id) else { return };
        let state = &mut self.workers[worker];
        let mut since = self.now;
        if let Some(Slot::Loaded { room_wait, .. }) = state.slots.get_mut(&entry.key.name) {
            match room_wait {
                Some(wait) => since = wait.since,
                None => warn!(device = %state.device, %cause, "waiting for room on the card"),
            }
            *room_wait = Some(RoomWait { since, last_tried: self.now });
        }
        let since = self.without_room_since(&entry.key).unwrap_or(self.now).max(entry.submitted);
        if entry.reply.is_none() || self.now - since >= self.config.max_room_wait {
            self.fail(id, self.workers[worker].failure(cause));
        }
    }

    /// Has each prover that has been quiet for long enough give its card back.
    pub(super) fn release_quiet_cards(&mut self) {
        for worker in 0..self.workers.len() {
            let state = &self.workers[worker];
            let is_busy = !state.calls.is_empty()
                || state.is_loading()
                || self.jobs.values().any(|entry| self.wants(worker, entry));
            let state = &mut self.workers[worker];
            let quiet = state.last_busy.map(|since| self.now - since);
            if is_busy {
                state.last_busy = Some(self.now);
            } else if state.role != Role::Urgent
                && self.config.release_after.is_some_and(|limit| quiet >= Some(limit))
            {
                state.last_busy = None;
                self.actions.push(Action::Release { worker });
            }
        }
    }
}
