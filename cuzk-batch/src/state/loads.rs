//! What comes of loading a key: the room that it takes, and the answers that wait for it.

use std::sync::Arc;
use std::time::SystemTime;

use cuzk_core::{Error as Cause, LoadedKey, Placement};

use super::keys::Slot;
use super::{Action, Entry, Reply, State};
use crate::key::given_name;
use crate::{Error, Loaded, Result};

/// What a load brings back.
pub(crate) struct Opened {
    pub key: Arc<dyn LoadedKey>,
    /// When the key's file was written, if it is from a file.
    pub written: Option<SystemTime>,
    /// What the prover has pinned now, if it has memory of its own.
    pub pinned: Option<u64>,
}

impl State {
    /// Counts a key's shape, and says whether its load may go on. A prover that works in host
    /// memory is about to decode `key_bytes` there, for which other keys may have to leave first.
    pub fn opened(
        &mut self,
        lane: usize,
        name: &Arc<str>,
        shape_bytes: u64,
        key_bytes: u64,
    ) -> Result<bool> {
        let (Some(key), true) = (self.keys.get_mut(name), self.lanes[lane].is_loading_key(name))
        else {
            return Ok(false);
        };
        key.shape_bytes = shape_bytes;
        // The load is about to join the prover's queue.
        let first =
            self.ids(|entry| entry.key.name == *name && entry.is_waiting()).first().copied();
        first.inspect(|first| self.withdraw_calls(lane, first.priority()));
        let decoded = if self.lanes[lane].works_on_host() { key_bytes } else { 0 };
        let budget = self.config.memory_budget;
        while self.memory().used() + decoded > budget {
            if self.evict_idle_key(|other| other != &**name) {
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
            let loading = self.lanes[lane].slots.remove(name);
            if !self.rivals(lane, name).is_empty() || self.will_have_room(lane) {
                self.lanes[lane].slots.insert(name.clone(), Slot::Cramped);
                return Ok(false);
            }
            self.lanes[lane].slots.extend(loading.map(|slot| (name.clone(), slot)));
            if !first.is_some_and(|first| self.drop_last_witness(first)) {
                return Err(Error::MemoryFull);
            }
        }
        if let Some(Slot::Loading { host_bytes, .. }) = self.lanes[lane].slots.get_mut(name) {
            *host_bytes = Some(decoded);
        }
        Ok(true)
    }

    /// Ends a load that failed for no fault of the prover's.
    pub fn not_opened(&mut self, lane: usize, name: &str, error: &Error) {
        if self.lanes[lane].is_loading_key(name) {
            self.lanes[lane].slots.remove(name);
        }
        for id in self.ids(|entry| &*entry.key.name == name && entry.is_waiting()) {
            self.fail(id, error.clone());
        }
    }

    pub fn loaded(&mut self, lane: usize, name: &Arc<str>, result: cuzk_core::Result<Opened>) {
        // The prover may have been set aside meanwhile.
        let Some(&Slot::Loading { since, has_rivals, .. }) = self.lanes[lane].slots.get(name)
        else {
            return self.actions.push(Action::Free(Box::new(result)));
        };
        self.lanes[lane].slots.remove(name);
        for entry in self.jobs.values_mut().filter(|entry| entry.key.name == *name) {
            entry.key_load = entry.key_load.max(self.now - since.max(entry.submitted));
        }
        self.touch(name);
        self.lanes[lane].last_busy = Some(self.now);
        let slot = match result {
            Ok(Opened { key, written, pinned }) => {
                if let Some(state) = self.keys.get_mut(name) {
                    state.has_proved &= std::mem::replace(&mut state.written, written) == written;
                }
                let Placement { resident_bytes, streamed_bytes } = key.placement();
                self.lanes[lane].pinned = pinned;
                let decoded = if self.lanes[lane].works_on_host() { resident_bytes } else { 0 };
                // A key that has no file is streamed from the host's memory.
                let host_bytes = decoded + if written.is_some() { 0 } else { streamed_bytes };
                Slot::Loaded { key, host_bytes, is_trusted: true, crowding: None }
            }
            Err(Cause::OutOfDeviceMemory { .. }) if has_rivals => Slot::Cramped,
            Err(cause @ Cause::OutOfDeviceMemory { .. }) => Slot::Refused(cause),
            Err(cause @ Cause::Device(_)) if self.config.attempts <= 1 => Slot::Refused(cause),
            // Tried again until it works or the prover is set aside.
            Err(cause @ (Cause::Device(_) | Cause::DeviceLost(_))) => {
                return self.strike(lane, cause);
            }
            Err(cause) => {
                let error = Error::Key { name: given_name(name).to_owned(), cause };
                return self.not_opened(lane, name, &error);
            }
        };
        self.lanes[lane].slots.insert(name.clone(), slot);
    }

    /// Answers the requests to load a key, and fails the jobs that no prover can take.
    pub(super) fn settle_keys(&mut self) {
        for id in self.ids(Entry::is_waiting) {
            let key = self.jobs[&id].key.clone();
            if self.lanes_for(&key).next().is_none() {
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
        for lane in &mut self.lanes {
            lane.slots.retain(|name, slot| {
                !matches!(slot, Slot::Refused(_))
                    || self.jobs.values().any(|entry| entry.key.name == *name)
            });
        }
    }

    fn refusal(&self, name: &str) -> Error {
        let refusal = self.lanes.iter().find_map(|lane| match lane.slots.get(name)? {
            Slot::Refused(cause) => {
                Some(Error::Device { device: Box::new(lane.device.clone()), cause: cause.clone() })
            }
            _ => None,
        });
        refusal.unwrap_or(Error::NoDevice)
    }
}
