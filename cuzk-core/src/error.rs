//! Every way in which loading, setup or proving can fail.

use std::io;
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
        /// The file's quoted path, or "in memory".
        origin: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The file is a key, but in another program's format.
    #[error(
        "the key {origin} is {format}, a format that cuzk does not read; it needs the .params file \
         of bellperson or bellman"
    )]
    KeyFormat {
        /// The file's quoted path, or "in memory".
        origin: String,
        /// What it is.
        format: &'static str,
    },
    /// The key is well formed, but was made for another circuit.
    #[error("the key {origin} is for another circuit: {cause}; use the key made for this circuit")]
    WrongKey {
        /// The file's quoted path, or "in memory".
        origin: String,
        /// The first difference found.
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
    #[error("the witness fails constraint {row}, so no valid proof exists; make the input again")]
    Unsatisfied {
        /// The first failing constraint, counted from zero.
        row: usize,
    },
    /// The same, from a prover that can tell the constraint's name.
    #[error(
        "the witness fails the constraint `{path}`, which is number {row}, so no valid proof exists"
    )]
    UnsatisfiedAt {
        /// The first failing constraint, counted from zero.
        row: usize,
        /// Its namespaces and its own name, as in `round 200/cube`.
        path: String,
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
    /// The driver or the device reported a failure.
    #[error("the device failed: {0}")]
    Device(String),
    /// The device's context is dead, and only a new process can use the device again.
    #[error("the device was lost: {0}; start the program again")]
    DeviceLost(String),
    /// The caller gave the task up.
    #[error("the proof was cancelled")]
    Cancelled,
}

impl Error {
    pub(crate) fn io(path: &Path, cause: io::Error) -> Self {
        Self::Io { path: path.to_owned(), cause: Arc::new(cause) }
    }
}

impl From<SynthesisError> for Error {
    fn from(cause: SynthesisError) -> Self {
        Self::Synthesis(Arc::new(cause))
    }
}
