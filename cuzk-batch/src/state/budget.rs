//! The memory budget. Use is summed from what the state holds, so no count can drift.

use super::{Entry, JobId, State, Step, WorkerState};
use crate::status::Memory;
use crate::{Error, Key, Priority, Result};

impl Entry {
    fn request_bytes(&self) -> u64 {
        self.job.as_ref().map_or(0, |job| job.request_bytes)
    }
}

impl State {
    pub(super) fn memory(&self) -> Memory {
        let steps = self.jobs.values().flat_map(|entry| &entry.parts).map(|part| &part.step);
        let witness = |step: &Step| match step {
            Step::Synthesizing { reserved } => *reserved,
            Step::Ready(witness) | Step::Proving(witness) => witness.bytes() as u64,
            _ => 0,
        };
        Memory {
            budget: self.config.memory_budget,
            keys: self.keys.keys().map(|name| self.host_bytes(name)).sum(),
            pinned: self.workers.iter().filter_map(|worker| worker.pinned).sum(),
            requests: self.jobs.values().map(Entry::request_bytes).sum(),
            witnesses: steps.map(witness).sum(),
        }
    }

    pub(super) fn limit(&self, priority: Priority) -> u64 {
        let withheld = match priority {
            Priority::Critical => 0,
            Priority::High => self.config.memory_reserve / 2,
            Priority::Normal | Priority::Low => self.config.memory_reserve,
        };
        self.config.memory_budget.saturating_sub(withheld)
    }

    pub(super) fn witness_bytes(&self, key: &Key) -> u64 {
        let measured = self.keys.get(&key.name).map_or(0, |state| state.witness_bytes);
        measured.max(key.witness_bytes)
    }

    /// What making a witness takes: its parts, and the whole that they are joined into.
    pub(super) fn synthesis_bytes(&self, key: &Key) -> u64 {
        self.witness_bytes(key).saturating_mul(2)
    }

    /// What a job needs when it is alone.
    fn least_bytes(&self, key: &Key, request_bytes: u64) -> u64 {
        let kept = self.keys.values().filter(|state| state.is_kept() || state.key.name == key.name);
        let kept: u64 = kept.map(|state| self.host_bytes(&state.key.name)).sum();
        (kept + self.memory().pinned)
            .saturating_add(request_bytes)
            .saturating_add(self.synthesis_bytes(key))
    }

    fn check_fits_alone(&self, key: &Key, priority: Priority, request_bytes: u64) -> Result<()> {
        let needed = self.least_bytes(key, request_bytes);
        let budget = self.limit(priority);
        if needed > budget { Err(Error::TooLarge { needed, budget }) } else { Ok(()) }
    }

    pub(super) fn admit(&mut self, key: &Key, priority: Priority, bytes: u64) -> Result<()> {
        if self.role_for(key).is_none() {
            return Err(Error::NoDevice);
        }
        self.check_fits_alone(key, priority, bytes)?;
        let peers = self.jobs.iter().filter(|(id, _)| id.priority() >= priority);
        if peers.filter(|(_, entry)| entry.reply.is_some()).count() >= self.config.max_jobs {
            return Err(Error::QueueFull(self.config.max_jobs));
        }
        // Requests must leave room for a witness, or nothing could ever leave the queue.
        let keys = self.jobs.values().map(|entry| &entry.key).chain([key]);
        let working = keys.map(|key| self.synthesis_bytes(key)).max().unwrap_or(0);
        loop {
            let memory = self.memory();
            let used = memory.used().saturating_add(bytes);
            let spare = working.saturating_sub(memory.witnesses);
            let spare = if priority >= Priority::High { 0 } else { spare };
            if used.saturating_add(spare) <= self.limit(priority) {
                return Ok(());
            }
            if !self.evict_idle_key(|name| *name != key.name) {
                return Err(Error::MemoryFull);
            }
        }
    }

    /// When jobs wait and nothing runs, memory is what they wait for. Sizes that were not
    /// known at admission can bring that about. Says whether it freed any.
    pub(super) fn make_room_if_stuck(&mut self) -> bool {
        if self.jobs.values().any(Entry::has_work_out)
            || self.workers.iter().any(WorkerState::is_loading)
        {
            return false;
        }
        let waiting = self.ids(Entry::is_waiting);
        let awaits_card = |id: &JobId| {
            let key = &self.jobs[id].key;
            self.workers_for(key).any(|worker| self.is_waiting_for_room(worker, &key.name))
        };
        if waiting.iter().any(awaits_card) {
            return false;
        }
        let Some((&first, &last)) = waiting.first().zip(waiting.last()) else { return false };
        let entry = &self.jobs[&first];
        let name = entry.key.name.clone();
        let alone = self.check_fits_alone(&entry.key, first.priority(), entry.request_bytes());
        match alone {
            Err(error) => self.fail(first, error),
            Ok(()) if self.evict_idle_key(|other| *other != name) => {}
            Ok(()) if self.drop_last_witness(first) => {}
            Ok(()) => self.fail(last, Error::MemoryFull),
        }
        true
    }

    /// Gives up the witness that is furthest behind job `first`. It is made again in its turn.
    pub(super) fn drop_last_witness(&mut self, first: JobId) -> bool {
        let behind = self.jobs.iter_mut().rev().take_while(|(id, _)| **id != first);
        let mut steps = behind.flat_map(|(_, entry)| &mut entry.parts).map(|part| &mut part.step);
        let witness = steps.find(|step| matches!(step, Step::Ready(_))).map(std::mem::take);
        witness.map(|witness| self.discard(witness)).is_some()
    }
}
