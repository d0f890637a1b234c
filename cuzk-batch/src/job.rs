//! What goes into a scheduler and what comes out.

use std::sync::Arc;
use std::time::Duration;

use cuzk_core::{Blinding, Device, Progress, Proof, Synthesis, VerifyingKey};

use crate::Key;

/// Which job goes first. Jobs of one priority go in the order in which they came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// After everything else.
    Low,
    /// Sealing.
    #[default]
    Normal,
    /// Never waits for a batch.
    High,
    /// Also has threads of its own for its witnesses.
    Critical,
}

/// The proofs of one statement, one for each partition.
#[derive(Clone)]
#[non_exhaustive]
pub struct Job {
    /// The key to prove with.
    pub key: Key,
    /// The source of the witnesses.
    pub synthesis: Arc<dyn Synthesis>,
    /// Names the job in status and traces. It need not be unique.
    pub label: String,
    /// The job's place in the queue.
    pub priority: Priority,
    /// The memory that `synthesis` holds, which counts against the budget.
    pub request_bytes: u64,
    /// Fixes the blinding, for tests. Every partition gets the same `r` and `s`, so they cancel
    /// when one proof is subtracted from another. Even if they stay secret, anyone can then tell
    /// whether two partitions have the same witness, and test a guess at how they differ.
    /// Whoever knows them can test a guess at a witness itself.
    pub blinding: Option<Blinding>,
    /// Hears of each finished partition.
    pub progress: Progress,
    /// Whether it only warms a prover up, and so is left out of that prover's count of proofs.
    pub is_rehearsal: bool,
}

impl Job {
    /// A job of normal priority.
    pub fn new(key: &Key, synthesis: Arc<dyn Synthesis>) -> Self {
        Self {
            key: key.clone(),
            synthesis,
            label: String::new(),
            priority: Priority::default(),
            request_bytes: 0,
            blinding: None,
            progress: Progress::default(),
            is_rehearsal: false,
        }
    }
}

/// A finished job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Proved {
    /// The verified proofs, in the order of their partitions.
    pub proofs: Vec<Proof>,
    /// The key that they were verified with.
    pub verifying_key: Arc<VerifyingKey>,
    /// The devices that made them.
    pub devices: Vec<Device>,
    /// Where the time went.
    pub timings: Timings,
}

/// The times of one job. Its stages overlap, so they do not add up to the total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timings {
    /// Until its first witness was started.
    pub queued: Duration,
    /// Waiting for its key to be loaded.
    pub key_load: Duration,
    /// Computing witnesses, summed over the partitions.
    pub synthesis: Duration,
    /// From its first witness on, the time that was not its share of the devices'.
    pub device_wait: Duration,
    /// Its share of the devices' time.
    pub proving: Duration,
    /// From submission to the last proof.
    pub total: Duration,
}
