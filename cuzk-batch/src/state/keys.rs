//! Which prover has which key, and which keys give way when there is no room.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_core::{Error as Cause, FileStamp, LoadedKey, Placement};

use super::room::RoomWait;
use super::{Action, Entry, JobId, State, WorkerState};
use crate::key::Name;
use crate::{Error, Key, Result, Role};

/// A key that takes longer to open, as from a dead disk, holds up other keys' loads no more.
const SLOW_OPENING: Duration = Duration::from_secs(60);

pub(super) struct KeyState {
    pub key: Key,
    /// Zero while the shape is not kept.
    pub shape_bytes: u64,
    /// The largest witness so far.
    pub witness_bytes: u64,
    /// Whether the key has given a good proof since its file was last written.
    pub has_proved: bool,
    pub stamp: Option<FileStamp>,
    /// Whether a later key has taken its name.
    is_replaced: bool,
    pub last_used: Instant,
}

impl KeyState {
    pub fn new(key: &Key, now: Instant) -> Self {
        Self {
            key: key.clone(),
            shape_bytes: 0,
            witness_bytes: 0,
            has_proved: false,
            stamp: None,
            is_replaced: false,
            last_used: now,
        }
    }

    /// Whether it stays loaded whatever else needs the memory.
    pub fn is_kept(&self) -> bool {
        self.key.is_reserved && !self.is_replaced
    }
}

/// A key on one prover.
pub(crate) enum Slot {
    Loading {
        since: Instant,
        /// What the prover is decoding into host memory. `None` until the key has been opened.
        host_bytes: Option<u64>,
    },
    Loaded {
        key: Arc<dyn LoadedKey>,
        host_bytes: u64,
        is_trusted: bool,
        room_wait: Option<RoomWait>,
    },
    /// The host has no room to decode the key until another key or a witness has gone.
    WaitingForMemory,
    /// The prover cannot take the key. It is asked again when the jobs that know this are gone.
    Refused(Cause),
}

impl WorkerState {
    pub(super) fn works_on_host(&self) -> bool {
        self.pinned.is_none()
    }

    pub(super) fn is_loading(&self) -> bool {
        self.slots.values().any(|slot| matches!(slot, Slot::Loading { .. }))
    }

    pub(super) fn is_loading_key(&self, name: &Name) -> bool {
        matches!(self.slots.get(name), Some(Slot::Loading { .. }))
    }

    pub(super) fn is_in_service(&self) -> bool {
        self.health.set_aside.is_none()
    }
}

impl State {
    /// Lets `key` take the place of any other that was given its name.
    pub(super) fn replace_namesakes(&mut self, key: &Key) {
        for (name, state) in self.keys.iter_mut().filter(|(name, _)| name.given == key.name.given) {
            state.is_replaced = *name != key.name;
        }
    }

    pub(super) fn drop_replaced_keys(&mut self) {
        let replaced =
            self.keys.iter().filter(|(name, state)| state.is_replaced && self.is_idle(name));
        for name in replaced.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.unload(&name);
            self.keys.remove(&name);
        }
    }

    pub(super) fn is_slow_to_open(&self, worker: usize, name: &Name) -> bool {
        let slot = self.workers[worker].slots.get(name);
        matches!(slot, Some(Slot::Loading { since, host_bytes: None, .. }) if self.now - *since > SLOW_OPENING)
    }

    /// Whether room is held by a load or a witness that can give way only once it is done.
    pub(super) fn will_have_room(&self, worker: usize) -> bool {
        self.workers[worker].is_loading() || self.jobs.values().any(|entry| entry.making() > 0)
    }

    /// The role of the provers that serve `key`, if any is left.
    pub(super) fn role_for(&self, key: &Key) -> Option<Role> {
        let urgent = Some(Role::Urgent).filter(|&role| key.is_reserved && self.is_staffed(role));
        urgent.or_else(|| self.ordinary_role())
    }

    fn ordinary_role(&self) -> Option<Role> {
        [Role::Regular, Role::Fallback].into_iter().find(|&role| self.is_staffed(role))
    }

    fn is_staffed(&self, role: Role) -> bool {
        self.workers.iter().any(|worker| worker.role == role && worker.is_in_service())
    }

    /// The first prover that ordinary jobs may go to.
    pub fn ordinary_worker(&self) -> Option<usize> {
        let role = self.ordinary_role()?;
        self.workers.iter().position(|worker| worker.role == role && worker.is_in_service())
    }

    /// The provers that serve `key` now. The others help an urgent one that has no room, or has
    /// failed a partition of a job that is still waiting.
    pub(super) fn workers_for(&self, key: &Key) -> impl Iterator<Item = usize> {
        let of_role = move |role: Option<Role>| {
            (0..self.workers.len()).filter(move |&worker| {
                let worker = &self.workers[worker];
                Some(worker.role) == role
                    && worker.is_in_service()
                    && !matches!(worker.slots.get(&key.name), Some(Slot::Refused(_)))
            })
        };
        let role = self.role_for(key);
        let has_failed = |entry: &Entry| entry.key.name == key.name && entry.has_failed_before();
        let needs_help = role == Some(Role::Urgent)
            && (of_role(role).all(|worker| self.is_waiting_for_room(worker, &key.name))
                || self.jobs.values().any(has_failed));
        of_role(role).chain(of_role(self.ordinary_role().filter(|_| needs_help)))
    }

    pub(super) fn usable(&self, worker: usize, name: &Name) -> Option<&Arc<dyn LoadedKey>> {
        match self.workers[worker].slots.get(name)? {
            Slot::Loaded { key, is_trusted: true, .. } => Some(key),
            _ => None,
        }
    }

    /// The key as each prover has it that can use it.
    pub(super) fn copies(&self, name: &Name) -> impl Iterator<Item = &Arc<dyn LoadedKey>> {
        (0..self.workers.len()).filter_map(move |worker| self.usable(worker, name))
    }

    pub(super) fn wants(&self, worker: usize, entry: &Entry) -> bool {
        entry.is_waiting() && self.workers_for(&entry.key).any(|other| other == worker)
    }

    pub(super) fn is_streamed(&self, worker: usize, name: &Name) -> bool {
        self.usable(worker, name).is_some_and(|key| key.placement().streamed_bytes > 0)
    }

    pub(super) fn is_loaded_everywhere(&self, key: &Key) -> bool {
        self.workers_for(key).all(|worker| self.usable(worker, &key.name).is_some())
    }

    pub(super) fn placement(&self, name: &Name) -> Option<Placement> {
        self.copies(name).map(|key| key.placement()).reduce(|mut sum, placement| {
            sum += placement;
            sum
        })
    }

    pub(super) fn host_bytes(&self, name: &Name) -> u64 {
        let copies = self.workers.iter().map(|worker| match worker.slots.get(name) {
            Some(
                Slot::Loaded { host_bytes, .. }
                | Slot::Loading { host_bytes: Some(host_bytes), .. },
            ) => *host_bytes,
            _ => 0,
        });
        copies.sum::<u64>() + self.keys.get(name).map_or(0, |key| key.shape_bytes)
    }

    pub(super) fn touch(&mut self, name: &Name) {
        if let Some(key) = self.keys.get_mut(name) {
            key.last_used = self.now;
        }
    }

    pub(super) fn distrust(&mut self, worker: usize, name: &Name) {
        if let Some(Slot::Loaded { is_trusted, .. }) = self.workers[worker].slots.get_mut(name) {
            *is_trusted = false;
        }
    }

    /// Sees to it that the key of job `id` is on `worker` or on its way. Says false if the
    /// worker's calls must end first, because keys that they use have to go.
    pub(super) fn provide_key(&mut self, worker: usize, id: JobId) -> bool {
        let key = self.keys[&self.jobs[&id].key.name].key.clone();
        let mut leaving = vec![key.name.clone()];
        match self.workers[worker].slots.get(&key.name) {
            Some(
                Slot::Loading { .. } | Slot::Refused(_) | Slot::Loaded { is_trusted: true, .. },
            ) => {
                return true;
            }
            Some(Slot::WaitingForMemory) => match self.next_to_evict(worker) {
                None if self.will_have_room(worker) => return true,
                other => leaving.extend(other),
            },
            Some(Slot::Loaded { .. }) | None => {}
        }
        let state = &mut self.workers[worker];
        if state.calls.iter().any(|call| leaving.contains(&call.key)) {
            return false;
        }
        let evicted = leaving.iter().filter_map(|name| state.slots.remove(name)).collect();
        state.slots.insert(key.name.clone(), Slot::Loading { since: self.now, host_bytes: None });
        self.actions.push(Action::Load { worker, key, evicted });
        true
    }

    /// The least recently used key that `worker` has decoded in host memory and may drop, even if
    /// jobs still want it. On a card, keys give way to one another without being dropped.
    pub(super) fn next_to_evict(&self, worker: usize) -> Option<Name> {
        let worker = Some(&self.workers[worker]).filter(|worker| worker.works_on_host())?;
        let loaded = worker.slots.iter().filter(|(_, slot)| matches!(slot, Slot::Loaded { .. }));
        let keys = loaded.map(|(name, _)| &self.keys[name]).filter(|state| !state.is_kept());
        keys.min_by_key(|state| state.last_used).map(|state| state.key.name.clone())
    }

    pub(super) fn users(&self, name: &Name) -> usize {
        self.jobs.values().filter(|entry| entry.key.name == *name).count()
    }

    fn is_idle(&self, name: &Name) -> bool {
        self.users(name) == 0 && !self.workers.iter().any(|worker| worker.is_loading_key(name))
    }

    pub(super) fn is_evictable(&self, name: &Name) -> bool {
        self.is_idle(name) && !self.keys.get(name).is_some_and(KeyState::is_kept)
    }

    /// Drops the key that was last given this name. Gives the bytes freed, if it was loaded.
    pub fn evict(&mut self, given: &str) -> Result<Option<u64>> {
        let mut keys = self.keys.iter().filter(|(_, state)| !state.is_replaced);
        match keys.find(|(name, _)| &*name.given == given).map(|(name, _)| name.clone()) {
            Some(name) if self.is_evictable(&name) => Ok(self.unload(&name)),
            Some(_) => Err(Error::KeyInUse(given.to_owned())),
            None => Ok(None),
        }
    }

    /// Drops a key from every prover and from the host.
    fn unload(&mut self, name: &Name) -> Option<u64> {
        let state = self.keys.get_mut(name)?;
        let key = state.key.clone();
        let shape_bytes = std::mem::take(&mut state.shape_bytes);
        let freed = self.placement(name).map(|placement| placement.resident_bytes + shape_bytes);
        let slots: Vec<_> =
            self.workers.iter_mut().map(|worker| worker.slots.remove(name)).collect();
        self.actions.push(Action::Free(Box::new(move || {
            key.forget_shape();
            drop(slots);
        })));
        freed
    }

    /// Frees the host memory of the least recently used key that no job wants, if there is one.
    pub(super) fn evict_idle_key(&mut self, may_go: impl Fn(&Name) -> bool) -> bool {
        let idle = self.keys.iter().filter(|(name, _)| {
            may_go(name) && self.is_evictable(name) && self.host_bytes(name) > 0
        });
        let oldest = idle.min_by_key(|(_, state)| state.last_used).map(|(name, _)| name.clone());
        oldest.map(|name| self.unload(&name)).is_some()
    }
}
