//! What a scheduler is built from.

use std::sync::Arc;
use std::time::Duration;

use cuzk_core::{Error, Prover};
use rayon::ThreadPool;

/// A scheduler's limits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Bytes of host memory for keys, shapes, pinned buffers, requests and witnesses.
    /// The page cache is left out, since the kernel takes it back as it needs.
    pub memory_budget: u64,
    /// The part of the budget that is kept from ordinary jobs. High-priority jobs may use
    /// half of it, and critical ones all.
    pub memory_reserve: u64,
    /// The most jobs that share one call, where the key is streamed. With zero, it is two, or up
    /// to eight if the key is read from the disk.
    pub max_batch_size: usize,
    /// How long a job may wait for others to join it. It never waits while a device is idle.
    pub max_batch_wait: Duration,
    /// The most unfinished jobs. Those of a lower priority do not count against a job.
    pub max_jobs: usize,
    /// How many witnesses of a resident key may be in the making, beyond two for each device.
    pub lookahead: usize,
    /// How often a partition is tried when the input is not to blame.
    pub attempts: u32,
    /// How long a job waits while other programs leave it no room on the card.
    pub max_room_wait: Duration,
    /// How long a prover may have no work before it gives all of its card's memory back, the
    /// key's points included. An urgent prover never does.
    pub release_after: Option<Duration>,
    /// How long a card may make no progress before it is set aside and its work taken back.
    pub hang_timeout: Duration,
    /// Where witnesses are computed; by default a new pool of rayon's default size. It must
    /// not be a prover's pool, or witnesses would hold up the feeding of the device.
    pub synthesis_pool: Option<Arc<ThreadPool>>,
    /// The same for jobs of high priority, which must not queue behind ordinary witnesses.
    pub high_pool: Option<Arc<ThreadPool>>,
    /// The same for critical jobs.
    pub critical_pool: Option<Arc<ThreadPool>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            memory_budget: u64::MAX,
            memory_reserve: 0,
            max_batch_size: 0,
            max_batch_wait: Duration::from_secs(10),
            max_jobs: 256,
            lookahead: 2,
            attempts: 3,
            max_room_wait: Duration::from_secs(600),
            release_after: None,
            hang_timeout: Duration::from_secs(300),
            synthesis_pool: None,
            high_pool: None,
            critical_pool: None,
        }
    }
}

/// Which jobs a prover is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Any job, unless an urgent prover takes it.
    Regular,
    /// Only jobs whose key is [reserved](crate::Key::reserved), so it is always free for them.
    Urgent,
    /// Any job, but only once every regular prover has been set aside.
    Fallback,
}

/// A prover and its role.
#[derive(Clone)]
pub struct Worker {
    pub(crate) prover: Arc<dyn Prover>,
    pub(crate) role: Role,
    pub(crate) fault: Option<Error>,
}

impl Worker {
    /// Gives `prover` a role.
    pub fn new(prover: Arc<dyn Prover>, role: Role) -> Self {
        Self { prover, role, fault: None }
    }

    /// Starts it set aside for `fault`, until it passes a [self-test](Prover::self_test).
    pub fn set_aside(self, fault: Error) -> Self {
        Self { fault: Some(fault), ..self }
    }
}

impl From<Arc<dyn Prover>> for Worker {
    fn from(prover: Arc<dyn Prover>) -> Self {
        Self::new(prover, Role::Regular)
    }
}
