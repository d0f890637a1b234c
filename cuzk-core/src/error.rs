//! Every way in which loading, setup or proving can fail.

use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bellperson::SynthesisError;

/// A result whose error is cuzk's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

const MIB: u64 = 1 << 20;

/// Why an operation failed. Each message names the cause and, where there is one, the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The key file does not exist.
    #[error(
        "there is no key file at {path:?}; download or generate it, or name the folder that holds it"
    )]
    MissingKey {
        /// Where the key was looked for.
        path: PathBuf,
    },
    /// The bytes are not a whole, well-formed key.
    #[error("the key {origin} is damaged: {cause}; put a good copy in its place")]
    DamagedKey {
        /// Where the key is.
        origin: Origin,
        /// What is wrong with it.
        cause: String,
    },
    /// The file is a key, but in another program's format.
    #[error(
        "the key {origin} is {format}, a format that cuzk does not read; it needs the .params file \
         of bellperson or bellman"
    )]
    KeyFormat {
        /// Where the key is.
        origin: Origin,
        /// What it is.
        format: &'static str,
    },
    /// The key is well formed, but was made for another circuit.
    #[error("the key {origin} is for another circuit: {cause}; use the key made for this circuit")]
    WrongKey {
        /// Where the key is.
        origin: Origin,
        /// The first difference found.
        cause: String,
    },
    /// A prepared key is unreadable, damaged or not this key's. A prover does without it.
    #[error("the prepared key {origin} cannot be used: {cause}")]
    PreparedKey {
        /// Where the prepared key is.
        origin: Origin,
        /// What is wrong with it.
        cause: String,
    },
    /// Keys are never overwritten.
    #[error(
        "{path:?} already exists, and keys are never overwritten; choose another name or folder"
    )]
    KeyExists {
        /// The file in the way.
        path: PathBuf,
    },
    /// A file could not be read or written.
    #[error("cannot use {path:?}: {cause}")]
    Io {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        cause: Arc<io::Error>,
    },
    /// The circuit's own code failed.
    #[error("the circuit could not be synthesised: {0}")]
    Synthesis(Arc<SynthesisError>),
    /// An argument or request is wrong.
    #[error("{0}")]
    Input(String),
    /// The witness does not satisfy the circuit.
    #[error("the witness fails {}, so no valid proof exists; make the input again", constraint(*row, path))]
    Unsatisfied {
        /// The first failing constraint, counted from zero.
        row: usize,
        /// Its namespaces and its own name, as in `round 200/cube`, if the prover can tell.
        path: Option<String>,
    },
    /// The witness is good, its proof is not, and the key has never given a good one.
    #[error(
        "the circuit may have changed since the key was made: the witness is good, but its proof \
         does not verify, and none has with this key; otherwise the key is damaged"
    )]
    KeyNeverWorked,
    /// The witness is good, yet the proof computed from it is not.
    #[error(
        "the witness is good but its proof does not verify, so the key is damaged or the device \
         miscalculated; check the key file, then try another device"
    )]
    InvalidProof,
    /// The backend cannot run on this machine or in this build.
    #[error("the {backend} backend is not available: {cause}")]
    Unavailable {
        /// The backend's name.
        backend: &'static str,
        /// Why not, and what to do.
        cause: String,
    },
    /// The work does not fit on the device.
    #[error(
        "this needs {} MiB of device memory and {} MiB are free; free some, raise the limit or use a larger card",
        needed.div_ceil(MIB),
        free / MIB
    )]
    OutOfDeviceMemory {
        /// The least that would do, in bytes.
        needed: u64,
        /// What there is, in bytes.
        free: u64,
    },
    /// The host has no memory, or will pin no more, for what is named.
    #[error("the host ran out of memory while {0}; free some, or raise the process's limit")]
    OutOfHostMemory(String),
    /// cuzk's own code panicked. The panic's message has gone to standard error.
    #[error("the prover panicked, which is a bug in cuzk; its log has the place")]
    Panic,
    /// The driver or the device reported a failure.
    #[error("the device failed: {0}")]
    Device(String),
    /// The device's context is dead, and only a new process can use the device again.
    #[error("the device was lost: {0}; start the program again")]
    DeviceLost(String),
    /// The operating system refused something else, such as a thread.
    #[error("{0}")]
    Host(String),
    /// The caller gave the task up.
    #[error("the proof was cancelled")]
    Cancelled,
}

/// What has to change before an operation that failed can succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The request or the witness. Sending the same one again will not help.
    Input,
    /// A Filecoin sector's files.
    Sector,
    /// The key's files.
    Key,
    /// The device or its driver.
    Device,
    /// A card's memory, the memory budget or the queue is full, or too small.
    Room,
    /// The machine, its network or a limit of its operating system.
    Host,
    /// cuzk itself.
    Bug,
    /// Nothing: the work was cancelled.
    Nobody,
}

/// Where a key is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// In this file.
    File(PathBuf),
    /// In memory.
    Memory,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{path:?}"),
            Self::Memory => f.write_str("in memory"),
        }
    }
}

impl Error {
    /// Where the fault lies.
    ///
    /// One proof that does not verify is put down to the key. A scheduler, which knows whether
    /// the key has given good proofs, may put it down to the device.
    pub fn blame(&self) -> Blame {
        match self {
            Self::Input(_)
            | Self::Synthesis(_)
            | Self::Unsatisfied { .. }
            | Self::KeyExists { .. } => Blame::Input,
            Self::Io { cause, .. } if is_exhaustion(cause) => Blame::Host,
            Self::Io { .. }
            | Self::MissingKey { .. }
            | Self::DamagedKey { .. }
            | Self::KeyFormat { .. }
            | Self::WrongKey { .. }
            | Self::PreparedKey { .. }
            | Self::KeyNeverWorked
            | Self::InvalidProof => Blame::Key,
            Self::Unavailable { .. } | Self::Device(_) | Self::DeviceLost(_) => Blame::Device,
            Self::OutOfDeviceMemory { .. } => Blame::Room,
            Self::OutOfHostMemory(_) | Self::Host(_) => Blame::Host,
            Self::Panic => Blame::Bug,
            Self::Cancelled => Blame::Nobody,
        }
    }

    /// The [`Error::Host`] for a thread that could not be started.
    pub fn no_thread(cause: impl fmt::Display) -> Self {
        Self::Host(format!("cannot start a thread: {cause}"))
    }

    /// An [`Error::Io`].
    pub fn io(path: &Path, cause: io::Error) -> Self {
        Self::Io { path: path.to_owned(), cause: Arc::new(cause) }
    }
}

fn constraint(row: usize, path: &Option<String>) -> String {
    match path {
        Some(path) => format!("the constraint `{path}`, which is number {row}"),
        None => format!("constraint {row}"),
    }
}

/// Whether the host is out of memory, disk or descriptors, which says nothing of the file.
fn is_exhaustion(cause: &io::Error) -> bool {
    /// `ENFILE` and `EMFILE` on every Unix. They have no `ErrorKind`.
    const TOO_MANY_FILES: [i32; 2] = [23, 24];
    matches!(cause.kind(), ErrorKind::OutOfMemory | ErrorKind::StorageFull)
        || cause.raw_os_error().is_some_and(|code| TOO_MANY_FILES.contains(&code))
}

impl From<SynthesisError> for Error {
    fn from(cause: SynthesisError) -> Self {
        Self::Synthesis(Arc::new(cause))
    }
}
