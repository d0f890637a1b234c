//! A snapshot of a scheduler.

use std::time::Duration;

use cuzk_core::{Device, DeviceMemory, Placement};

use crate::{Priority, Role};

/// Everything that a scheduler holds, at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The host memory that is accounted for.
    pub memory: Memory,
    /// The jobs, first in line first. A failed job stays until its running work has stopped.
    pub jobs: Vec<JobStatus>,
    /// The provers, in the order in which they were given.
    pub workers: Vec<WorkerStatus>,
    /// The keys that hold memory.
    pub keys: Vec<KeyStatus>,
    /// Partitions that were tried again after a failure.
    pub retries: u64,
}

/// Host memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// The limit on the sum of the rest.
    pub budget: u64,
    /// Shapes, and keys that are not mapped files.
    pub keys: u64,
    /// The provers' transfer buffers.
    pub pinned: u64,
    /// The jobs' inputs.
    pub requests: u64,
    /// Witnesses, made or being made.
    pub witnesses: u64,
}

impl Memory {
    /// All that is in use.
    pub fn used(&self) -> u64 {
        self.keys + self.pinned + self.requests + self.witnesses
    }
}

/// A job in the scheduler.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobStatus {
    /// What its submitter called it.
    pub label: String,
    /// The name of its key.
    pub key: String,
    /// Its priority.
    pub priority: Priority,
    /// The time since it was submitted.
    pub age: Duration,
    /// Whether other programs have left its key no room on any card.
    pub is_waiting_for_room: bool,
    /// Its partitions, in order.
    pub partitions: Vec<Partition>,
}

/// One proof of a job.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Partition {
    /// How far it has come.
    pub stage: Stage,
    /// The time that its witness took.
    pub synthesis: Option<Duration>,
    /// Its share of a device's time.
    pub proving: Option<Duration>,
}

/// How far a partition has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Not started.
    Pending,
    /// Its witness is being computed.
    Synthesizing,
    /// Its witness waits for a device.
    Ready,
    /// Given to a device.
    Proving,
    /// Proved and verified.
    Done,
    /// Failed or given up.
    Failed,
}

/// A prover.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerStatus {
    /// Its hardware.
    pub device: Device,
    /// Which jobs it is given.
    pub role: Role,
    /// Its device's memory, if that has any.
    pub memory: Option<DeviceMemory>,
    /// What it is proving.
    pub running: Option<Running>,
    /// The partitions that it has proved.
    pub proved: u64,
    /// The failure for which it is set aside. Unless the device is lost, it is tested again later.
    pub set_aside: Option<cuzk_core::Error>,
}

/// The first partition of the call that a prover is running.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Running {
    /// The job's label.
    pub label: String,
    /// The name of the job's key.
    pub key: String,
    /// The partition's number.
    pub partition: usize,
    /// The time since the call began.
    pub elapsed: Duration,
}

/// A key that is loaded, or whose shape is kept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyStatus {
    /// Its name.
    pub name: String,
    /// Where its points are, summed over the provers; `None` if no prover has it.
    pub placement: Option<Placement>,
    /// Whether its proofs use a prepared key.
    pub is_prepared: bool,
    /// Why its proofs do without the prepared key that it was given.
    pub prepared_fault: Option<cuzk_core::Error>,
    /// What each pass over it reads from the disk.
    pub disk_bytes: u64,
    /// How many ordinary jobs share a pass over it.
    pub batch_size: usize,
    /// What it takes of the budget.
    pub host_bytes: u64,
    /// The jobs that use it.
    pub jobs: usize,
    /// The time since it was last used.
    pub idle: Duration,
    /// Whether it could be evicted now.
    pub evictable: bool,
}
