//! A remote worker for `lotus-miner`, which takes commit phase 2, SnapDeals and both PoSts.
//!
//! A call passes through `server` (HTTP and tokens) to `api` (JSON-RPC), and on to `sealing` or
//! `post`. `miner` makes the calls in the other direction, and `life` joins, rejoins and leaves.
//!
//! This crate is a part of the `cuzk` command, and offers no Rust API of its own.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod api;
mod journal;
mod life;
mod miner;
mod post;
mod sealing;
mod server;
mod wire;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use cuzk_filecoin::parts::Submit;
use cuzk_filecoin::{CircuitId, Kind, ProofError};
use parking_lot::Mutex;
use tokio::sync::watch;
use uuid::Uuid;

use self::journal::Journal;
pub use self::life::run;
pub use self::miner::Miner;
pub use self::wire::commitment;

/// What does the proving. Its calls block.
pub trait Prover: Submit {
    fn preload(&self, id: CircuitId) -> Result<(), ProofError>;

    /// Fails if no job could be proved now. An error that cannot pass ends the worker.
    fn check(&self) -> Result<(), ProofError>;
}

pub struct Settings {
    pub listen: SocketAddr,
    pub kinds: Vec<Kind>,
    /// How many sectors the miner may send at once, of each kind.
    pub sectors: usize,
    /// How long one storage server may take over one sector's vanilla proof.
    pub read_limit: Duration,
    pub state_folder: PathBuf,
}

/// The miner gives a worker one of these, so each is a worker of its own, under its own path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Sealing,
    WindowPost,
    WinningPost,
}

impl Role {
    const ALL: [Self; 3] = [Self::Sealing, Self::WindowPost, Self::WinningPost];

    fn of(kind: Kind) -> Self {
        match kind {
            Kind::WindowPost => Self::WindowPost,
            Kind::WinningPost => Self::WinningPost,
            _ => Self::Sealing,
        }
    }

    fn path(self) -> &'static str {
        match self {
            Self::Sealing => "/sealing/rpc/v0",
            Self::WindowPost => "/window-post/rpc/v0",
            Self::WinningPost => "/winning-post/rpc/v0",
        }
    }
}

/// One role, as the miner knows it.
struct Session {
    role: Role,
    id: Uuid,
    /// Whether the miner has been told that the worker is closing.
    has_left: AtomicBool,
}

struct Worker {
    settings: Settings,
    miner: Miner,
    prover: Arc<dyn Prover>,
    journal: Journal,
    sessions: Vec<Session>,
    /// Why nothing can be proved now.
    trouble: Mutex<Option<String>>,
    is_closing: AtomicBool,
    /// Proofs in the making.
    proving: Tally,
    /// Sealing calls whose results the miner has not taken.
    owed: Tally,
}

/// A count of things in progress. Each holds a receiver.
type Tally = watch::Sender<()>;

/// Runs blocking work off the runtime's threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ProofError> + Send + 'static,
) -> Result<T, ProofError> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|panic| {
        Err(ProofError::Service { cause: format!("internal error: {panic}"), may_pass: false })
    })
}
