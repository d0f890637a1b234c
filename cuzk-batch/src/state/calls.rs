//! Gathers witnesses into calls to the provers, and splits the results back out.

use std::sync::Arc;

use cuzk_core::{Cancel, Error as Cause, Proof, Task};

use super::{Action, Call, Entry, JobId, Member, State, Step};
use crate::key::Name;
use crate::{Error, Priority};

/// One call runs and one is queued, so that the device never waits for the host.
pub(super) const CALLS_IN_FLIGHT: usize = 2;
/// A job of at most so many partitions goes into one call whole.
const WHOLE_JOB: usize = 16;
/// A longer job goes so many at a time, so its length does not add to the memory in use.
const SLICE: usize = 10;
/// A batch gets one more job for each so many bytes that a pass reads from the disk. At 1 GB/s
/// they take a third as long as a sector's arithmetic on a fast card.
const DISK_BYTES_PER_JOB: u64 = 2 << 30;
/// Its witnesses take at most this share of the memory budget. More would push H, which each
/// partition reads, out of the page cache.
const BUDGET_SHARE: u64 = 2;
/// Even from host memory, a pass takes the bus twice as long as one sector takes a fast card.
const SMALLEST_BATCH: u64 = 2;
/// A larger batch gains little, and keeps its first job waiting.
const LARGEST_BATCH: u64 = 8;

/// A job, and the number of one of its partitions.
type Place = (JobId, usize);

impl State {
    pub(super) fn feed_devices(&mut self) {
        // Round by round, so that every device has one call before any has two.
        for depth in 1..=CALLS_IN_FLIGHT + 1 {
            for worker in 0..self.workers.len() {
                if self.workers[worker].calls.len() + 1 == depth {
                    self.feed(worker);
                }
            }
        }
    }

    fn feed(&mut self, worker: usize) {
        let queue = self.ids(|entry| {
            self.wants(worker, entry) && !self.is_slow_to_open(worker, &entry.key.name)
        });
        let Some(&first) = queue.first() else { return };
        // Only the first job's key is loaded, so that two keys cannot keep evicting each other.
        // A mere request for a key ends with its load, and holds up no job.
        let first_job = queue.iter().copied().find(|id| self.jobs[id].job.is_some());
        for id in std::iter::once(first).chain(first_job.filter(|&id| id != first)) {
            if !self.provide_key(worker, id) {
                return self.withdraw_calls(worker, id.priority());
            }
        }
        let mut seen = Vec::new();
        for (place, id) in queue.iter().enumerate() {
            let name = self.jobs[id].key.name.clone();
            if self.usable(worker, &name).is_none()
                || self.jobs[id].job.is_none()
                || self.is_waiting_for_room(worker, &name)
                || seen.contains(&name)
            {
                continue;
            }
            let members = if self.shares_passes(worker, &name) {
                seen.push(name.clone());
                self.gather(worker, &queue[place..])
            } else {
                self.ready(worker, *id).take(1).collect()
            };
            if members.is_empty() {
                continue;
            }
            self.withdraw_calls(worker, id.priority());
            if self.workers[worker].calls.len() < CALLS_IN_FLIGHT {
                self.send(worker, name, id.priority(), members);
            }
            return;
        }
    }

    /// The witnesses of a job that `worker` may take. A failed one goes elsewhere if it can.
    fn ready(&self, worker: usize, id: JobId) -> impl Iterator<Item = Place> {
        let entry = &self.jobs[&id];
        let parts = entry.parts.iter().enumerate().filter(move |(_, part)| {
            let is_suspect = |worker| part.suspects.contains(&worker);
            matches!(part.step, Step::Ready(_))
                && (!is_suspect(worker) || self.workers_for(&entry.key).all(is_suspect))
        });
        parts.map(move |(partition, _)| (id, partition))
    }

    /// How many of a job's partitions go into one call.
    pub(super) fn share(&self, entry: &Entry) -> usize {
        let share = entry.parts.len().div_ceil(self.workers_for(&entry.key).count().max(1));
        if share <= WHOLE_JOB { share } else { SLICE }
    }

    /// Whether partitions gain by going to `worker` together.
    pub(super) fn shares_passes(&self, worker: usize, name: &Name) -> bool {
        let is_on_card =
            !self.workers[worker].works_on_host() && self.usable(worker, name).is_some();
        is_on_card || self.is_streamed(worker, name)
    }

    pub(super) fn disk_bytes(&self, worker: usize, name: &Name) -> u64 {
        self.usable(worker, name).map_or(0, |key| key.disk_bytes())
    }

    /// How many ordinary jobs go to `worker` in one call.
    pub(super) fn batch_size(&self, worker: usize, name: &Name) -> usize {
        match self.config.max_batch_size {
            _ if !self.is_streamed(worker, name) => 1,
            0 => {
                let wanted = self.disk_bytes(worker, name).div_ceil(DISK_BYTES_PER_JOB);
                let witness = self.keys.get(name).map_or(0, |state| self.witness_bytes(&state.key));
                let job = witness.saturating_mul(SLICE as u64).max(1);
                let affordable = self.config.memory_budget / BUDGET_SHARE / job;
                wanted.min(affordable).clamp(SMALLEST_BATCH, LARGEST_BATCH) as usize
            }
            size => size,
        }
    }

    /// A batch that starts with the first job of `queue`, or nothing if it should wait.
    fn gather(&self, worker: usize, queue: &[JobId]) -> Vec<Place> {
        let leader = &self.jobs[&queue[0]];
        let priority = queue[0].priority();
        let name = &leader.key.name;
        // One job can fail a whole call, so each job of a failed call is tried again alone.
        let goes_alone = priority >= Priority::High || leader.has_failed_before();
        let size = if goes_alone { 1 } else { self.batch_size(worker, name) };
        // A pass over the disk costs far more than the wait for a full batch's witnesses.
        let is_patient = size > 1 && self.disk_bytes(worker, name) > 0;
        let fellows = queue.iter().filter(|id| {
            let entry = &self.jobs[id];
            let is_alike = id.priority() == priority && entry.key.name == *name;
            is_alike && entry.job.is_some() && (goes_alone || !entry.has_failed_before())
        });
        let is_idle = self.workers[worker].calls.is_empty();
        if is_patient && self.workers[worker].calls.iter().any(|call| call.priority >= priority) {
            return Vec::new();
        }
        let mut members = Vec::new();
        let mut jobs = 0;
        for &id in fellows.take(size) {
            let entry = &self.jobs[&id];
            let ready: Vec<_> = self.ready(worker, id).take(self.share(entry)).collect();
            let has_pending = entry.count(|step| matches!(step, Step::Pending)) > 0;
            // On a busy card, witnesses that have not begun may only be waiting their turn.
            let awaits_turn = !is_idle && has_pending && self.is_synthesizing(name);
            let is_growing = ready.len() < self.share(entry) && (entry.making() > 0 || awaits_turn);
            if is_growing {
                return if is_idle && !is_patient { members } else { Vec::new() };
            }
            members.extend(ready);
            jobs += 1;
        }
        let is_due = self.now - leader.submitted >= self.config.max_batch_wait;
        if is_idle || jobs == size || is_due { members } else { Vec::new() }
    }

    fn send(&mut self, worker: usize, name: Name, priority: Priority, parts: Vec<Place>) {
        let Some(key) = self.usable(worker, &name).cloned() else { return };
        let span = self.jobs[&parts[0].0].span.clone();
        let mut tasks = Vec::new();
        let mut members = Vec::new();
        for (id, partition) in parts {
            let Some(entry) = self.jobs.get_mut(&id) else { continue };
            let Step::Ready(witness) = entry.parts[partition].step.clone() else { continue };
            entry.parts[partition].step = Step::Proving(witness.clone());
            entry.verifying_key.get_or_insert_with(|| Arc::new(key.verifying_key().clone()));
            let cancel = Cancel::default();
            let mut task = Task::new(witness).with_cancel(cancel.clone());
            task.blinding = entry.job.as_ref().and_then(|job| job.blinding);
            tasks.push(task);
            members.push(Member { job: id, partition, cancel });
        }
        self.serial += 1;
        self.touch(&name);
        self.workers[worker].running_since.get_or_insert(self.now);
        self.workers[worker].calls.push_back(Call {
            serial: self.serial,
            key: name,
            priority,
            members,
        });
        self.actions.push(Action::Prove { worker, call: self.serial, key, tasks, span });
    }

    /// Takes back the calls of a lower priority, so that a job waits for one running partition
    /// at most. A running batch keeps the proofs that it has finished, and all keep their witnesses.
    pub(super) fn withdraw_calls(&mut self, worker: usize, priority: Priority) {
        for (place, call) in self.workers[worker].calls.iter().enumerate() {
            if call.priority < priority && (place > 0 || call.members.len() > 1) {
                call.members.iter().for_each(|member| member.cancel.cancel());
            }
        }
    }

    pub fn proved(&mut self, worker: usize, serial: u64, results: Vec<cuzk_core::Result<Proof>>) {
        let state = &mut self.workers[worker];
        let place = state.calls.iter().position(|call| call.serial == serial);
        let Some(call) = place.and_then(|place| state.calls.remove(place)) else { return };
        let good = results.iter().filter(|result| result.is_ok()).count();
        let took = state.running_since.map(|since| (self.now - since) / good.max(1) as u32);
        state.running_since = (!state.calls.is_empty()).then_some(self.now);
        state.last_busy = Some(self.now);
        self.touch(&call.key);
        if good > 0
            && let Some(key) = self.keys.get_mut(&call.key)
        {
            key.has_proved = true;
            self.found_room(worker, &call.key);
        }

        // A prover that panics gives no results.
        let results = results.into_iter().chain(std::iter::repeat(Err(Cause::Panic)));
        let mut failures = Vec::new();
        for (Member { job: id, partition, cancel }, result) in call.members.into_iter().zip(results)
        {
            let Some(entry) = self.jobs.get_mut(&id) else { continue };
            let part = &mut entry.parts[partition];
            let Step::Proving(witness) = part.step.clone() else { continue };
            part.step = Step::Ready(witness.clone());
            match result {
                Ok(proof) => {
                    part.step = Step::Done(Box::new(proof));
                    part.proving = took;
                    self.discard(witness);
                    self.count_proof(worker, id);
                }
                Err(Cause::Cancelled) if cancel.is_cancelled() => self.release(id),
                Err(cause @ Cause::OutOfDeviceMemory { .. }) => {
                    self.found_no_room(worker, id, cause)
                }
                Err(cause) => {
                    failures.push((id, partition, self.blame(worker, id, partition, cause)))
                }
            }
        }
        let device_faults = failures.iter().filter_map(|(_, _, error)| match error {
            Error::Device { cause, .. } => Some(cause.clone()),
            _ => None,
        });
        self.judge_call(worker, good, device_faults.collect());
        for (id, partition, error) in failures {
            self.redo_or_fail(worker, id, partition, error);
        }
    }

    fn count_proof(&mut self, worker: usize, id: JobId) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        if !entry.job.as_ref().is_some_and(|job| job.is_rehearsal) {
            self.workers[worker].proved += 1;
        }
        if !entry.workers.contains(&worker) {
            entry.workers.push(worker);
        }
        if let Some(progress) = entry.job.as_ref().map(|job| job.progress.clone()) {
            let done = entry.count(|step| matches!(step, Step::Done(_)));
            let all = entry.parts.len();
            self.later(move || progress.report(done as u64, all as u64));
        }
        self.finish_if_proved(id);
    }
}
