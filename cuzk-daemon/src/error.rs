//! Why the daemon cannot start or go on, or a client's call failed.

use std::io;

/// A result whose error is the daemon's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the daemon or of a call to it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration is malformed, or a setting does not suit this machine.
    #[error("{0}")]
    Setting(String),
    /// A device or key cannot be used.
    #[error(transparent)]
    Prover(#[from] cuzk::Error),
    /// The scheduler gave up.
    #[error(transparent)]
    Scheduler(#[from] cuzk::batch::Error),
    /// The operating system refused a thread, a signal handler or the like.
    #[error(transparent)]
    System(#[from] io::Error),
    /// No daemon answers.
    #[error(
        "cannot reach a daemon at {address}: {cause}; check the address, and that `cuzk serve` is ready"
    )]
    Unreachable {
        /// The address as it was given.
        address: String,
        /// Why not.
        cause: String,
    },
    /// The daemon is stopping or full, so the same call may succeed later.
    #[error("the daemon says: {0}")]
    Later(String),
    /// The daemon refused a call, or its job failed.
    #[error("the daemon says: {reason}")]
    Call {
        /// One of the words in the metrics, such as `bad_key`. Empty if there was no job.
        cause: String,
        /// The whole message.
        reason: String,
    },
}
