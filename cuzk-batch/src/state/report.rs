//! The state as callers see it.

use super::{Entry, Lane, Part, State, Step};
use crate::key::given_name;
use crate::status::{self, Stage, Status};

impl State {
    /// The devices' memory is left for the caller, who can ask the provers without the lock.
    pub fn status(&self) -> Status {
        let lanes = || 0..self.lanes.len();
        let keys = self.keys.iter().map(|(name, state)| status::Key {
            name: given_name(name).to_owned(),
            placement: self.placement(name),
            is_prepared: lanes()
                .any(|lane| self.usable(lane, name).is_some_and(|key| key.is_prepared())),
            disk_bytes: lanes().map(|lane| self.disk_bytes(lane, name)).max().unwrap_or(0),
            batch_size: lanes().map(|lane| self.batch_size(lane, name)).max().unwrap_or(1),
            host_bytes: self.host_bytes(name),
            jobs: self.users(name),
            idle: self.now - state.last_used,
            evictable: self.is_evictable(name),
        });
        Status {
            memory: self.memory(),
            jobs: self.jobs.values().filter_map(|entry| self.job_status(entry)).collect(),
            workers: self.lanes.iter().map(|lane| self.worker_status(lane)).collect(),
            keys: keys.filter(|key| key.placement.is_some() || key.host_bytes > 0).collect(),
            retries: self.retries,
        }
    }

    fn job_status(&self, entry: &Entry) -> Option<status::Job> {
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
        Some(status::Job {
            label: job.label.clone(),
            key: job.key.name.to_string(),
            priority: job.priority,
            age: self.now - entry.submitted,
            is_waiting_for_room: self.without_room_since(&entry.key).is_some(),
            partitions: entry.parts.iter().map(partition).collect(),
        })
    }

    fn worker_status(&self, lane: &Lane) -> status::Worker {
        let running = lane.calls.front().and_then(|call| {
            let &(id, partition, _) = call.members.first()?;
            Some(status::Running {
                label: self.jobs.get(&id)?.job.as_ref()?.label.clone(),
                key: given_name(&call.key).to_owned(),
                partition,
                elapsed: self.now - lane.running_since?,
            })
        });
        status::Worker {
            device: lane.device.clone(),
            role: lane.role,
            memory: None,
            running,
            proved: lane.proved,
            set_aside: lane.health.set_aside.clone(),
        }
    }
}
