//! Why a job was refused or failed, and who is to blame.

use cuzk_core::{Blame, Error as Cause};

/// A result whose error is the scheduler's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job has no proof.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job's input is wrong. Trying again will not help.
    #[error("bad input in partition {partition}: {cause}")]
    Input {
        /// The first partition found wrong.
        partition: usize,
        /// What is wrong with it.
        cause: Cause,
    },
    /// The key cannot be loaded, or has never given a proof that verifies.
    #[error("{cause}")]
    Key {
        /// The key's name.
        name: String,
        /// What is wrong with it.
        cause: Cause,
    },
    /// The device failed, or miscalculated with a key that is known to be good.
    #[error("on device {}, {device}: {cause}", device.index)]
    Device {
        /// The device that tried last.
        device: Box<cuzk_core::Device>,
        /// How it failed.
        cause: Cause,
    },
    /// The operating system refused memory or a thread.
    #[error("{0}")]
    Host(Cause),
    /// The prover panicked each time that it was given the job.
    #[error("{}", Cause::Panic)]
    Panic,
    /// Every device has been set aside.
    #[error("every device has failed repeatedly and been set aside; check the hardware and driver")]
    NoDevice,
    /// The job would not fit even if it were alone.
    #[error(
        "this job needs {} MiB of host memory and the budget allows {} MiB; raise the budget",
        needed.div_ceil(1 << 20),
        budget >> 20
    )]
    TooLarge {
        /// The least that would do, in bytes.
        needed: u64,
        /// What a job of its priority may use, in bytes.
        budget: u64,
    },
    /// There are too many jobs now.
    #[error("the queue is full at {0} jobs; try again later")]
    QueueFull(usize),
    /// Other jobs hold the memory now.
    #[error("other jobs fill the memory budget; try again later")]
    MemoryFull,
    /// The key cannot be evicted.
    #[error("the key {0} is in use or reserved, so it stays loaded")]
    KeyInUse(String),
    /// The job was cancelled, or its scheduler dropped.
    #[error("the job was cancelled")]
    Cancelled,
}

impl Error {
    /// Where the fault lies.
    pub fn blame(&self) -> Blame {
        // What ran short is the cause, whatever was being done at the time.
        let unless_short = |cause: &Cause, blame| match cause.blame() {
            short @ (Blame::Room | Blame::Host) => short,
            _ => blame,
        };
        match self {
            Self::Input { cause, .. } => unless_short(cause, Blame::Input),
            Self::Key { cause, .. } => unless_short(cause, Blame::Key),
            Self::Device { cause, .. } => unless_short(cause, Blame::Device),
            Self::NoDevice => Blame::Device,
            Self::TooLarge { .. } | Self::QueueFull(_) | Self::MemoryFull => Blame::Room,
            Self::KeyInUse(_) => Blame::Input,
            Self::Cancelled => Blame::Nobody,
            Self::Host(_) => Blame::Host,
            Self::Panic => Blame::Bug,
        }
    }
}
