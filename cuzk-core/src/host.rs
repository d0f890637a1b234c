//! What Linux says of this process's memory.

mod pages;

use std::fs::read_to_string;
use std::io;
use std::path::{Path, PathBuf};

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
        Self::read_under(Path::new("/"))
    }

    fn read_under(root: &Path) -> io::Result<Self> {
        let host = size(&read_to_string(root.join("proc/meminfo"))?, "MemTotal:")?;
        let groups = read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
        let limits = groups.lines().flat_map(|line| limit_files(root, line));
        // "max" does not parse, and version 1 writes no limit as a number near 2^63.
        let limits = limits.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok());
        Ok(Self { host, cgroup_limit: limits.filter(|&limit| limit < host).min() })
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
    let available = size(&read_to_string("/proc/meminfo")?, "MemAvailable:")?;
    let unused = HostMemory::read()?.limit().saturating_sub(ProcessMemory::read()?.anonymous);
    Ok(available.min(unused))
}

/// The bytes in a line such as `MemTotal: 1024 kB`.
fn size(lines: &str, name: &str) -> io::Result<u64> {
    let value = lines.lines().find_map(|line| line.strip_prefix(name));
    let kib = value.and_then(|value| value.split_whitespace().next()?.parse::<u64>().ok());
    Ok(kib.ok_or_else(|| io::Error::other(format!("/proc has no {name} line")))? << 10)
}

/// The files that may hold a limit for one line of /proc/self/cgroup. A container is often
/// told its path on the host but has that group mounted at the top, which the last one covers.
fn limit_files(root: &Path, line: &str) -> Vec<PathBuf> {
    let fields: Vec<_> = line.splitn(3, ':').collect();
    let (mount, file, group) = match fields[..] {
        [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
        [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
            ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group)
        }
        _ => return Vec::new(),
    };
    let groups = Path::new(group.trim_start_matches('/')).ancestors();
    groups.map(|group| root.join(mount).join(group).join(file)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: u64 = 64 << 30;

    fn limit(groups: &str, files: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        let write = |path: PathBuf, text: &str| {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        write(root.path().join("proc/meminfo"), "MemTotal:       67108864 kB\nMemFree: 1 kB\n");
        write(root.path().join("proc/self/cgroup"), groups);
        for (path, text) in files {
            write(root.path().join("sys/fs/cgroup").join(path), text);
        }
        HostMemory::read_under(root.path()).unwrap().limit()
    }

    #[test]
    fn version_2_takes_the_least_of_the_ancestors() {
        let files = [
            ("a/memory.max", "3000\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/c/memory.max", "5000\n"),
            ("other/memory.max", "1\n"),
        ];
        assert_eq!(limit("0::/a/b/c\n", &files), 3000);
        assert_eq!(limit("0::/\n", &[("memory.max", "7000\n")]), 7000);
    }

    #[test]
    fn version_1_is_found_when_the_group_is_mounted_at_the_top() {
        let groups = "5:cpu,cpuacct:/x\n4:memory:/docker/abc\n0::/\n";
        assert_eq!(limit(groups, &[("memory/memory.limit_in_bytes", "4096\n")]), 4096);
        assert_eq!(limit(groups, &[("memory/docker/abc/memory.limit_in_bytes", "99\n")]), 99);
    }

    #[test]
    fn no_limit_leaves_the_host() {
        let unlimited = [("memory/memory.limit_in_bytes", "9223372036854771712\n")];
        assert_eq!(limit("4:memory:/\n", &unlimited), HOST);
        assert_eq!(limit("0::/a\n", &[("a/memory.max", "max\n")]), HOST);
        assert_eq!(limit("0::/missing\n", &[]), HOST);
        assert_eq!(limit("", &[]), HOST);
    }
}
