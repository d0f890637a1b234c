//! The device itself: its name, its memory and its health.

use std::time::Duration;

use crate::error::Result;

/// What a backend has to do with its device, apart from arithmetic.
pub trait Hardware: Send + Sync + 'static {
    /// What the work runs on.
    fn device(&self) -> Device;

    /// The state of the device's own memory, if it has any. Any thread may ask at any time.
    fn memory(&self) -> Option<DeviceMemory>;

    /// Gives back all the memory that it can take again later.
    fn release(&self) -> Result<()>;

    /// Waits for all enqueued work.
    fn wait(&self) -> Result<()>;

    /// Fails if the work in progress has not moved on for `patience`. Any thread may ask at any time.
    fn check_alive(&self, patience: Duration) -> Result<()>;

    /// Checks that the device computes correctly. [`SelfTest`](crate::SelfTest) does that for
    /// any backend; one with special paths for large circuits makes sure that it covers them.
    fn self_test(&self) -> Result<()>;
}

/// The hardware behind a prover.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// `cpu`, `cuda` or `opencl`.
    pub backend: &'static str,
    /// The name that the driver gives.
    pub name: String,
    /// The position among the backend's devices.
    pub index: usize,
    /// Identifies a card across APIs and restarts, where the driver tells it.
    pub uuid: Option<[u8; 16]>,
    /// Whether it is a GPU that shares the host's memory. Beside a card with its own, it is
    /// used only when named.
    pub integrated: bool,
}

impl Device {
    /// A device with no UUID.
    pub fn new(backend: &'static str, name: impl Into<String>, index: usize) -> Self {
        Self { backend, name: name.into(), index, uuid: None, integrated: false }
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.backend, self.name)
    }
}

/// A device's memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceMemory {
    /// The size of the device.
    pub total: u64,
    /// What no process is using, by the driver's count where it has one.
    pub free: u64,
    /// What this prover has allocated.
    pub allocated: u64,
    /// Host memory that this prover has pinned for transfers.
    pub pinned_host: u64,
}
