//! Which prover has which key, and which keys give way when there is no room.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use cuzk_core::{Error as Cause, LoadedKey, Placement};

use super::room::Crowding;
use super::{Action, Entry, JobId, Lane, Reply, State};
use crate::{Error, Key, Loaded, Result, Role};

pub(super) struct KeyState {
    pub key: Key,
    /// Zero while the shape is not kept.
    pub shape_bytes: u64,
    /// The largest witness so far.
    pub witness_bytes: u64,
    /// Whether the key has given a good proof since its file was last written.
    pub has_proved: bool,
    written: Option<SystemTime>,
    pub last_used: Instant,
}

impl KeyState {
    pub fn new(key: &Key, now: Instant) -> Self {
        Self {
            key: key.clone(),
            shape_bytes: 0,
            witness_bytes: 0,
            has_proved: false,
            written: None,
            last_used: now,
        }
    }
}

/// A key on one prover.
pub(super) enum Slot {
    Loading {
        since: Instant,
        /// Whether any key that could be evicted has shared the prover since the load began.
        has_rivals: bool,
    },
    Loaded {
        key: Arc<dyn LoadedKey>,
        host_bytes: u64,
        is_trusted: bool,
        crowding: Option<Crowding>,
    },
    /// The last load found no room, and other keys can be evicted.
    Cramped,
    /// The prover cannot take the key. It is asked again when the jobs that know this are gone.
    Refused(Cause),
}

impl Slot {
    pub fn usable(&self) -> Option<&Arc<dyn LoadedKey>> {
        match self {
            Self::Loaded { key, is_trusted: true, .. } => Some(key),
            _ => None,
        }
    }

    fn into_key(self) -> Option<Arc<dyn LoadedKey>> {
        match self {
            Self::Loaded { key, .. } => Some(key),
            _ => None,
        }
    }
}

/// What a load brings back.
pub(crate) struct Opened {
    pub key: Arc<dyn LoadedKey>,
    /// When the key's file was written, if it is from a file.
    pub written: Option<SystemTime>,
    /// What the prover has pinned now, if it has memory of its own.
    pub pinned: Option<u64>,
}

impl Lane {
    pub(super) fn is_loading(&self) -> bool {
        self.slots.values().any(|slot| matches!(slot, Slot::Loading { .. }))
    }
}

impl State {
    /// The role of the provers that serve `key`, if any is left.
    pub(super) fn role_for(&self, key: &Key) -> Option<Role> {
        let roles = [Role::Urgent, Role::Regular, Role::Fallback];
        let is_staffed = |role: &Role| {
            self.lanes.iter().any(|lane| lane.role == *role && lane.set_aside.is_none())
        };
        roles.into_iter().skip(usize::from(!key.is_reserved)).find(is_staffed)
    }

    pub fn has_devices(&self) -> bool {
        self.lanes.iter().any(|lane| lane.role != Role::Urgent && lane.set_aside.is_none())
    }

    pub(super) fn lanes_for(&self, key: &Key) -> impl Iterator<Item = usize> {
        let role = self.role_for(key);
        (0..self.lanes.len()).filter(move |&lane| {
            let lane = &self.lanes[lane];
            Some(lane.role) == role
                && lane.set_aside.is_none()
                && !matches!(lane.slots.get(&key.name), Some(Slot::Refused(_)))
        })
    }

    pub(super) fn usable(&self, lane: usize, name: &str) -> Option<&Arc<dyn LoadedKey>> {
        self.lanes[lane].slots.get(name)?.usable()
    }

    pub(super) fn wants(&self, lane: usize, entry: &Entry) -> bool {
        entry.is_waiting() && self.lanes_for(&entry.key).any(|other| other == lane)
    }

    pub(super) fn is_streamed(&self, lane: usize, name: &str) -> bool {
        self.usable(lane, name).is_some_and(|key| key.placement().streamed_bytes > 0)
    }

    pub(super) fn is_loaded_everywhere(&self, key: &Key) -> bool {
        self.lanes_for(key).all(|lane| self.usable(lane, &key.name).is_some())
    }

    pub(super) fn placement(&self, name: &str) -> Option<Placement> {
        let placements = (0..self.lanes.len()).filter_map(|lane| self.usable(lane, name));
        placements.map(|key| key.placement()).reduce(|mut sum, placement| {
            sum += placement;
            sum
        })
    }

    pub(super) fn host_bytes(&self, name: &str) -> u64 {
        let copies = self.lanes.iter().map(|lane| match lane.slots.get(name) {
            Some(Slot::Loaded { host_bytes, .. }) => *host_bytes,
            _ => 0,
        });
        copies.sum::<u64>() + self.keys.get(name).map_or(0, |key| key.shape_bytes)
    }

    pub(super) fn touch(&mut self, name: &str) {
        if let Some(key) = self.keys.get_mut(name) {
            key.last_used = self.now;
        }
    }

    pub(super) fn distrust(&mut self, lane: usize, name: &str) {
        if let Some(Slot::Loaded { is_trusted, .. }) = self.lanes[lane].slots.get_mut(name) {
            *is_trusted = false;
        }
    }

    /// Sees to it that the key of job `id` is on `lane` or on its way. Says false if the
    /// lane's calls must end first, because keys that they use have to go.
    pub(super) fn provide_key(&mut self, lane: usize, id: JobId) -> bool {
        let key = self.keys[&self.jobs[&id].key.name].key.clone();
        let rivals = self.rivals(lane, &key.name);
        let long_idle: Vec<_> = rivals.iter().filter(|name| self.is_long_idle(name)).collect();
        let mut leaving = match self.lanes[lane].slots.get(&key.name) {
            Some(Slot::Loading { .. } | Slot::Refused(_)) => return true,
            // Loading again pays only if the room that is won takes some of the streamed part.
            Some(Slot::Loaded { is_trusted: true, .. }) => {
                if long_idle.is_empty() || !self.is_streamed(lane, &key.name) {
                    return true;
                }
                long_idle
            }
            // The room is held by a key that is still being loaded.
            Some(Slot::Cramped) if rivals.is_empty() && self.lanes[lane].is_loading() => {
                return true;
            }
            Some(Slot::Cramped) => rivals.iter().take(1).collect(),
            Some(Slot::Loaded { .. }) | None => Vec::new(),
        };
        leaving.push(&key.name);
        let state = &mut self.lanes[lane];
        if state.calls.iter().any(|call| leaving.contains(&&call.key)) {
            return false;
        }
        let evicted =
            leaving.iter().filter_map(|&name| state.slots.remove(name)?.into_key()).collect();
        let has_rivals = state.is_loading() || rivals.iter().any(|name| !leaving.contains(&name));
        for slot in state.slots.values_mut() {
            if let Slot::Loading { has_rivals, .. } = slot {
                *has_rivals = true;
            }
        }
        state.slots.insert(key.name.clone(), Slot::Loading { since: self.now, has_rivals });
        self.actions.push(Action::Load { lane, key, evicted });
        true
    }

    /// The other keys on `lane` whose eviction would make room, least recently used first.
    fn rivals(&self, lane: usize, name: &str) -> Vec<Arc<str>> {
        let slots = self.lanes[lane].slots.iter().filter(|(other, slot)| {
            &***other != name
                && matches!(slot, Slot::Loaded { key, .. } if !key.is_elastic())
                && !self.keys[*other].key.is_reserved
        });
        let mut rivals: Vec<_> = slots.map(|(other, _)| other.clone()).collect();
        rivals.sort_by_key(|other| self.keys[other].last_used);
        rivals
    }

    fn is_long_idle(&self, name: &str) -> bool {
        self.is_evictable(name)
            && self.now - self.keys[name].last_used >= self.config.eviction_min_idle
    }

    pub(super) fn users(&self, name: &str) -> usize {
        self.jobs.values().filter(|entry| &*entry.key.name == name).count()
    }

    pub(super) fn is_evictable(&self, name: &str) -> bool {
        let is_loading = |lane: &Lane| matches!(lane.slots.get(name), Some(Slot::Loading { .. }));
        self.users(name) == 0
            && !self.lanes.iter().any(is_loading)
            && !self.keys.get(name).is_some_and(|state| state.key.is_reserved)
    }

    /// Drops a key from every prover and from the host. Gives the bytes freed, if it was loaded.
    pub fn evict(&mut self, name: &str) -> Result<Option<u64>> {
        if !self.is_evictable(name) {
            return Err(Error::KeyInUse(name.to_owned()));
        }
        let Some(state) = self.keys.get_mut(name) else { return Ok(None) };
        let (key, shape_bytes) = (state.key.clone(), std::mem::take(&mut state.shape_bytes));
        let freed = self.placement(name).map(|placement| placement.resident_bytes + shape_bytes);
        let slots: Vec<_> = self.lanes.iter_mut().map(|lane| lane.slots.remove(name)).collect();
        self.later(move || {
            drop(slots);
            key.forget_shape();
        });
        Ok(freed)
    }

    /// Frees the host memory of the least recently used key that no job wants, if there is one.
    pub(super) fn evict_idle_key(&mut self, may_go: impl Fn(&str) -> bool) -> bool {
        let idle = self.keys.iter().filter(|(name, _)| {
            may_go(name) && self.is_evictable(name) && self.host_bytes(name) > 0
        });
        let oldest = idle.min_by_key(|(_, state)| state.last_used).map(|(name, _)| name.clone());
        oldest.is_some_and(|name| self.evict(&name).is_ok())
    }

    /// Counts a key's shape. A prover that works in host memory is about to decode
    /// `key_bytes` there, which is refused if the budget cannot hold it.
    pub fn opened(
        &mut self,
        lane: usize,
        name: &str,
        shape_bytes: u64,
        key_bytes: u64,
    ) -> Result<()> {
        if let Some(key) = self.keys.get_mut(name) {
            key.shape_bytes = shape_bytes;
        }
        // The load is about to join the prover's queue.
        if let Some(first) =
            self.ids(|entry| &*entry.key.name == name && entry.is_waiting()).first()
        {
            self.withdraw_calls(lane, first.priority());
        }
        let decoded = if self.lanes[lane].pinned.is_none() { key_bytes } else { 0 };
        let budget = self.config.memory_budget;
        loop {
            let memory = self.memory();
            if memory.used() + decoded <= budget {
                return Ok(());
            }
            if !self.evict_idle_key(|other| other != name) {
                let needed = self.host_bytes(name) + memory.pinned + decoded;
                return match (needed > budget, decoded) {
                    (true, _) => Err(Error::TooLarge { needed, budget }),
                    // The shape exists already, and no witness starts until there is room again.
                    (false, 0) => Ok(()),
                    (false, _) => Err(Error::MemoryFull),
                };
            }
        }
    }

    /// Ends a load that failed before it reached the prover.
    pub fn not_opened(&mut self, lane: usize, name: &str, error: &Error) {
        self.lanes[lane].slots.remove(name);
        for id in self.ids(|entry| &*entry.key.name == name && entry.is_waiting()) {
            self.fail(id, error.clone());
        }
    }

    pub fn loaded(&mut self, lane: usize, name: &Arc<str>, result: cuzk_core::Result<Opened>) {
        let Some(Slot::Loading { since, has_rivals }) = self.lanes[lane].slots.remove(name) else {
            return self.discard(result);
        };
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
                let host_bytes = if pinned.is_none() { resident_bytes } else { 0 }
                    + if written.is_some() { 0 } else { streamed_bytes };
                self.lanes[lane].pinned = pinned;
                Slot::Loaded { key, host_bytes, is_trusted: true, crowding: None }
            }
            Err(Cause::OutOfDeviceMemory { .. }) if has_rivals => Slot::Cramped,
            Err(cause @ Cause::OutOfDeviceMemory { .. }) => Slot::Refused(cause),
            Err(cause @ Cause::DeviceLost(_)) => return self.strike(lane, cause),
            // Tried again until it works or the prover is set aside.
            Err(cause @ Cause::Device(_)) if self.config.attempts > 1 => {
                return self.strike(lane, cause);
            }
            Err(cause @ Cause::Device(_)) => Slot::Refused(cause),
            Err(cause) => {
                return self.not_opened(lane, name, &Error::Key { name: name.to_string(), cause });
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
