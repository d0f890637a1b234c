//! The state as callers see it.

use super::{Entry, Part, State, Step, WorkerState};
use crate::status::{self, Stage, Status};

impl State {
    /// The devices' memory is left for the caller, who can ask the provers without the lock.
    pub fn status(&self) -> Status {
        let workers = || 0..self.workers.len();
        let keys = self.keys.iter().map(|(name, state)| status::KeyStatus {
            name: name.given.to_string(),
            placement: self.placement(name),
            is_prepared: self.copies(name).any(|key| key.is_prepared()),
            prepared_fault: self.copies(name).find_map(|key| key.prepared_fault()),
            disk_bytes: self.copies(name).map(|key| key.disk_bytes()).max().unwrap_or(0),
            batch_size: workers().map(|worker| self.batch_size(worker, name)).max().unwrap_or(1),
            host_bytes: self.host_bytes(name),
            jobs: self.users(name),
            idle: self.now - state.last_used,
            evictable: self.is_evictable(name),
        });
        Status {
            memory: self.memory(),
            jobs: self.jobs.values().filter_map(|entry| self.job_status(entry)).collect(),
            workers: self.workers.iter().map(|worker| self.worker_status(worker)).collect(),
            keys: keys.filter(|key| key.placement.is_some() || key.host_bytes > 0).collect(),
            retries: self.retries,
        }
    }

    fn job_status(&self, entry: &Entry) -> Option<status::JobStatus> {
        let job = entry.job.as_ref()?;
        let partition = |part: &Part| status::Partition {
            stage: match part.step {
                Step::Pending => Stage::Pending,
                Step::Synthesizing { .. } => Stage::Synthesizing,
                Step::Ready(_) => Stage::Ready,
                Step::Proving(_) => Stage::Proving,
                Step::Done(_) => Stage::Done,
                Step::Dropped => Stage::Failed,
            },
            synthesis: part.synthesis,
            proving: part.proving,
        };
        Some(status::JobStatus {
            label: job.label.clone(),
            key: job.key.name.given.to_string(),
            priority: job.priority,
            age: self.now - entry.submitted,
            is_waiting_for_room: self.without_room_since(&entry.key).is_some(),
            partitions: entry.parts.iter().map(partition).collect(),
        })
    }

    fn worker_status(&self, worker: &WorkerState) -> status::WorkerStatus {
        let running = worker.calls.front().and_then(|call| {
            let first = call.members.first()?;
            Some(status::Running {
                label: self.jobs.get(&first.job)?.job.as_ref()?.label.clone(),
                key: call.key.given.to_string(),
                partition: first.partition,
                elapsed: self.now - worker.running_since?,
            })
        });
        status::WorkerStatus {
            device: worker.device.clone(),
            role: worker.role,
            memory: None,
            running,
            proved: worker.proved,
            set_aside: worker.health.set_aside.clone(),
        }
    }
}
