//! Synthesis, which runs ahead of the devices by a bounded number of witnesses.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cuzk_core::Witness;

use super::calls::CALLS_IN_FLIGHT;
use super::{Action, Entry, JobId, State, Step};
use crate::Error;
use crate::key::Name;

impl State {
    /// Starts witnesses in the jobs' order. Only the witnesses of jobs ahead count against a
    /// job's window, and no job takes memory that one ahead of it is waiting for.
    pub(super) fn start_witnesses(&mut self) {
        let mut used = self.memory().used();
        let mut held = BTreeMap::<Name, (usize, usize)>::new();
        // A job that has ended counts too, for as long as its witnesses are in the making.
        for id in self.ids(|_| true) {
            let entry = &self.jobs[&id];
            let reserved = self.synthesis_bytes(&entry.key);
            let limit = self.limit(id.priority());
            let window = if reserved == 0 { 1 } else { self.window(entry) };
            let most_at_once = self.most_at_once(entry);
            let (held, making) = held.entry(entry.key.name.clone()).or_default();
            *making += entry.making();
            *held += entry.count(|step| {
                matches!(step, Step::Synthesizing { .. } | Step::Ready(_) | Step::Proving(_))
            });
            let Some(entry) = self.jobs.get_mut(&id) else { continue };
            let Some(job) = &entry.job else { continue };
            let parts = entry.parts.iter_mut().enumerate();
            let pending = parts.filter(|(_, part)| matches!(part.step, Step::Pending));
            let more = window.saturating_sub(*held).min(most_at_once.saturating_sub(*making));
            for (partition, part) in pending.take(more) {
                used = used.saturating_add(reserved);
                if used > limit {
                    return;
                }
                *held += 1;
                *making += 1;
                part.step = Step::Synthesizing { reserved };
                entry.started.get_or_insert(self.now);
                self.actions.push(Action::Synthesize {
                    id,
                    partition,
                    job: job.clone(),
                    cancel: entry.cancel.clone(),
                    span: entry.span.clone(),
                });
            }
        }
    }

    /// How many witnesses of this job's key may exist at once.
    fn window(&self, entry: &Entry) -> usize {
        let name = &entry.key.name;
        let for_worker = |worker| {
            let share = self.share(entry);
            let batch = self.batch_size(worker, name);
            match self.shares_passes(worker, name) {
                // Witnesses for a second batch would take their memory from the key's cache.
                true if batch > 1 && self.disk_bytes(worker, name) > 0 => share * batch,
                true => CALLS_IN_FLIGHT * share * batch,
                false => CALLS_IN_FLIGHT,
            }
        };
        self.workers_for(&entry.key).map(for_worker).sum::<usize>().max(self.lead(entry))
    }

    /// How many of them may be in the making, when each takes twice its size.
    fn most_at_once(&self, entry: &Entry) -> usize {
        let is_idle = |worker: usize| self.workers[worker].calls.is_empty();
        // An idle device starts on the first job that is ready, so that job gets all the cores.
        let first_job = self.window(entry).div_ceil(CALLS_IN_FLIGHT).min(entry.parts.len());
        let hurry = if self.workers_for(&entry.key).any(is_idle) { first_job } else { 0 };
        self.lead(entry).max(hurry)
    }

    pub(super) fn is_synthesizing(&self, name: &Name) -> bool {
        self.jobs.values().any(|entry| entry.key.name == *name && entry.making() > 0)
    }

    fn lead(&self, entry: &Entry) -> usize {
        CALLS_IN_FLIGHT * self.workers_for(&entry.key).count() + self.config.lookahead
    }

    pub fn synthesized(
        &mut self,
        id: JobId,
        partition: usize,
        witness: cuzk_core::Result<Witness>,
        took: Duration,
    ) {
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let part = &mut entry.parts[partition];
        part.synthesis = Some(took);
        match witness {
            Ok(witness) => {
                if let Some(key) = self.keys.get_mut(&entry.key.name) {
                    key.witness_bytes = key.witness_bytes.max(witness.bytes() as u64);
                }
                part.step = Step::Ready(Arc::new(witness));
                self.release(id);
            }
            Err(cause) => {
                part.step = Step::Dropped;
                self.fail(id, Error::Input { partition, cause });
            }
        }
    }
}
