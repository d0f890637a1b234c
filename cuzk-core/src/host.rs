//! What Linux says of this process's memory.

mod pages;

use std::fs::read_to_string;
use std::io;

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

pub(crate) use self::pages::extend_in_parallel;
pub use self::pages::{give_back, reserve_huge};

/// The limits on this process's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostMemory {
    /// The machine's memory.
    pub host: u64,
    /// The least limit of this process's cgroup and its ancestors, if that is below `host`.
    pub cgroup_limit: Option<u64>,
}

impl HostMemory {
    /// Asks Linux.
    pub fn read() -> io::Result<Self> {
        Self::of(&mut System::new().map_err(io::Error::other)?)
    }

    fn of(system: &mut System) -> io::Result<Self> {
        system.refresh_memory();
        let host = system.total_memory();
        if host == 0 {
            return Err(io::Error::other("the system does not tell its memory"));
        }
        let this = Pid::from_u32(std::process::id());
        let nothing = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[this]), false, nothing);
        // A container may be told its group's path on the host, but have that group at the top.
        let limits = system.process(this).and_then(Process::cgroup_limits);
        let limit = limits.or_else(|| system.cgroup_limits()).map(|limits| limits.total_memory);
        Ok(Self { host, cgroup_limit: limit.filter(|&limit| limit < host) })
    }

    /// The lesser of the two limits.
    pub fn limit(&self) -> u64 {
        self.cgroup_limit.unwrap_or(self.host)
    }
}

/// What this process holds, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProcessMemory {
    /// All resident pages.
    pub resident: u64,
    /// The resident pages that no file backs; all of them, where the kernel does not say.
    pub anonymous: u64,
}

impl ProcessMemory {
    /// Asks Linux.
    pub fn read() -> io::Result<Self> {
        let status = read_to_string("/proc/self/status")?;
        let resident = size(&status, "VmRSS:")?;
        Ok(Self { resident, anonymous: size(&status, "RssAnon:").unwrap_or(resident) })
    }
}

/// The memory that the page cache can have for this process's files.
pub(crate) fn room_for_files() -> io::Result<u64> {
    let mut system = System::new().map_err(io::Error::other)?;
    let limit = HostMemory::of(&mut system)?.limit();
    Ok(system.available_memory().min(limit.saturating_sub(ProcessMemory::read()?.anonymous)))
}

/// The bytes in a line such as `VmRSS: 1024 kB`.
fn size(lines: &str, name: &str) -> io::Result<u64> {
    let value = lines.lines().find_map(|line| line.strip_prefix(name));
    let kib = value.and_then(|value| value.split_whitespace().next()?.parse::<u64>().ok());
    Ok(kib.ok_or_else(|| io::Error::other(format!("/proc has no {name} line")))? << 10)
}
