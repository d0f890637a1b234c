//! What comes of loading a key: the room that it takes, and the answers that wait for it.

use std::sync::Arc;

use cuzk_core::{Blame, Error as Cause, FileStamp, LoadedKey, Placement};

use super::keys::Slot;
use super::{Entry, JobId, Reply, State};
use crate::key::Name;
use crate::{Error, Loaded, Result};

impl State {
    /// Counts a key's shape, and says whether its load may go on. A prover that works in host
    /// memory is about to decode `key_bytes` there, for which other keys may have to leave first.
    pub fn opened(
        &mut self,
        worker: usize,
        name: &Name,
        shape_bytes: u64,
        key_bytes: u64,
    ) -> Result<bool> {
        let is_wanted = self.workers[worker].is_loading_key(name);
        let Some(key) = self.keys.get_mut(name).filter(|_| is_wanted) else { return Ok(false) };
        key.shape_bytes = shape_bytes;
        // The load is about to join the prover's queue.
        let first = self.waiting_for(name).first().copied();
        first.inspect(|first| self.withdraw_calls(worker, first.priority()));
        let decoded = if self.workers[worker].works_on_host() { key_bytes } else { 0 };
        let budget = self.config.memory_budget;
        while self.memory().used() + decoded > budget {
            if self.evict_idle_key(|other| other != name) {
                continue;
            }
            let needed = self.host_bytes(name) + self.memory().pinned + decoded;
            if needed > budget {
                return Err(Error::TooLarge { needed, budget });
            }
            // The shape exists already, and no witness starts until there is room again.
            if decoded == 0 {
                break;
            }
            let loading = self.workers[worker].slots.remove(name);
            if self.next_to_evict(worker).is_some() || self.will_have_room(worker) {
                self.workers[worker].slots.insert(name.clone(), Slot::WaitingForMemory);
                return Ok(false);
            }
            self.workers[worker].slots.extend(loading.map(|slot| (name.clone(), slot)));
            if !first.is_some_and(|first| self.drop_last_witness(first)) {
                return Err(Error::MemoryFull);
            }
        }
        if let Some(Slot::Loading { host_bytes, .. }) = self.workers[worker].slots.get_mut(name) {
            *host_bytes = Some(decoded);
        }
        Ok(true)
    }

    /// Ends a load that failed for no fault of the prover's.
    pub fn not_opened(&mut self, worker: usize, name: &Name, error: &Error) {
        if self.workers[worker].is_loading_key(name) {
            self.workers[worker].slots.remove(name);
        }
        for id in self.waiting_for(name) {
            self.fail(id, error.clone());
        }
    }

    fn waiting_for(&self, name: &Name) -> Vec<JobId> {
        self.ids(|entry| entry.key.name == *name && entry.is_waiting())
    }

    /// The key may be what makes its load panic, so the prover is judged by its test alone.
    fn load_panicked(&mut self, worker: usize, name: &Name) {
        self.start_test(worker);
        for id in self.waiting_for(name) {
            let Some(entry) = self.jobs.get_mut(&id) else { continue };
            entry.load_panics += 1;
            if entry.load_panics >= self.config.attempts {
                self.fail(id, Error::Panic);
            }
        }
    }

    /// `stamp` is of the key's file as it was opened, if it is from a file.
    pub fn loaded(
        &mut self,
        worker: usize,
        name: &Name,
        stamp: Option<FileStamp>,
        result: cuzk_core::Result<Arc<dyn LoadedKey>>,
    ) {
        // The prover may have been set aside meanwhile.
        let Some(&Slot::Loading { since, .. }) = self.workers[worker].slots.get(name) else {
            return self.free(result);
        };
        self.workers[worker].slots.remove(name);
        for entry in self.jobs.values_mut().filter(|entry| entry.key.name == *name) {
            entry.key_load = entry.key_load.max(self.now - since.max(entry.submitted));
        }
        self.touch(name);
        self.workers[worker].last_busy = Some(self.now);
        let slot = match result {
            Ok(key) => {
                if let Some(state) = self.keys.get_mut(name) {
                    state.has_proved &= std::mem::replace(&mut state.stamp, stamp) == stamp;
                }
                let Placement { resident_bytes, streamed_bytes } = key.placement();
                let decoded = if self.workers[worker].works_on_host() { resident_bytes } else { 0 };
                // A key that has no file is streamed from the host's memory.
                let host_bytes = decoded + if stamp.is_some() { 0 } else { streamed_bytes };
                Slot::Loaded { key, host_bytes, is_trusted: true, room_wait: None }
            }
            Err(Cause::OutOfHostMemory(_))
                if self.next_to_evict(worker).is_some() || self.workers[worker].is_loading() =>
            {
                Slot::WaitingForMemory
            }
            Err(cause) if cause.blame() == Blame::Host => {
                return self.not_opened(worker, name, &Error::Host(cause));
            }
            Err(Cause::Panic) => return self.load_panicked(worker, name),
            Err(cause @ Cause::OutOfDeviceMemory { .. }) => Slot::Refused(cause),
            Err(cause @ Cause::Device(_)) if self.config.attempts <= 1 => Slot::Refused(cause),
            // Tried again until it works or the prover is set aside.
            Err(cause @ (Cause::Device(_) | Cause::DeviceLost(_))) => {
                return self.judge_call(worker, 0, vec![cause]);
            }
            Err(cause) => {
                let error = Error::Key { name: name.given.to_string(), cause };
                return self.not_opened(worker, name, &error);
            }
        };
        self.workers[worker].slots.insert(name.clone(), slot);
    }

    /// Answers the requests to load a key, and fails the jobs that no prover can take.
    pub(super) fn settle_keys(&mut self) {
        for id in self.ids(Entry::is_waiting) {
            let key = self.jobs[&id].key.clone();
            if self.workers_for(&key).next().is_none() {
                self.fail(id, self.refusal(&key.name));
            } else if self.jobs[&id].job.is_none()
                && self.is_loaded_everywhere(&key)
                && let Some(Reply::Key { sender, already }) =
                    self.jobs.remove(&id).and_then(|entry| entry.reply)
            {
                self.touch(&key.name);
                let placement = self.placement(&key.name).unwrap_or_default();
                self.reply(sender, Ok(Loaded { already, placement }));
            }
        }
        for worker in &mut self.workers {
            worker.slots.retain(|name, slot| {
                !matches!(slot, Slot::Refused(_))
                    || self.jobs.values().any(|entry| entry.key.name == *name)
            });
        }
    }

    fn refusal(&self, name: &Name) -> Error {
        let refusal = self.workers.iter().find_map(|worker| match worker.slots.get(name)? {
            Slot::Refused(cause) => Some(worker.failure(cause.clone())),
            _ => None,
        });
        refusal.unwrap_or(Error::NoDevice)
    }
}
