//! How much memory this process uses, and how much it may, on a host or in a container.

use std::io;

use cuzk_core::host;

/// The limits on this process's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostMemory {
    /// The machine's memory.
    pub host: u64,
    /// The least limit of this process's cgroup and its ancestors, if that is below `host`.
    pub cgroup_limit: Option<u64>,
}

impl HostMemory {
    /// Asks Linux.
    pub fn read() -> io::Result<Self> {
        host::limits().map(|(host, cgroup_limit)| Self { host, cgroup_limit })
    }

    /// The lesser of the two limits.
    pub fn limit(&self) -> u64 {
        self.cgroup_limit.unwrap_or(self.host)
    }
}

/// What this process holds, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcessMemory {
    /// All resident pages, those of mapped key files included.
    pub resident: u64,
    /// The resident pages that no file backs; all of them, where the kernel does not say.
    pub anonymous: u64,
}

impl ProcessMemory {
    /// Asks Linux.
    pub fn read() -> io::Result<Self> {
        host::usage().map(|(resident, anonymous)| Self { resident, anonymous })
    }

    /// Has the allocator give back what the process has freed.
    #[doc(hidden)]
    pub fn trim() {
        host::give_back();
    }
}
