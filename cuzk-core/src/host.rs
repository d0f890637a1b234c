//! What Linux says of this process's memory. `cuzk-batch` has the public types for it.

use std::fs::read_to_string;
use std::io;
use std::path::{Path, PathBuf};

pub use crate::pages::give_back;

/// The machine's bytes, and the least limit of this process's cgroups if that is lower.
pub fn limits() -> io::Result<(u64, Option<u64>)> {
    limits_under(Path::new("/"))
}

fn limits_under(root: &Path) -> io::Result<(u64, Option<u64>)> {
    let host = size(&read_to_string(root.join("proc/meminfo"))?, "MemTotal:")?;
    let groups = read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let limits = groups.lines().flat_map(|line| limit_files(root, line));
    // "max" does not parse, and version 1 writes no limit as a number near 2^63.
    let limits = limits.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok());
    Ok((host, limits.filter(|&limit| limit < host).min()))
}

/// This process's resident bytes, and those of them that no file backs.
pub fn usage() -> io::Result<(u64, u64)> {
    let status = read_to_string("/proc/self/status")?;
    let resident = size(&status, "VmRSS:")?;
    Ok((resident, size(&status, "RssAnon:").unwrap_or(resident)))
}

/// The memory that the page cache can have for this process's files.
pub(crate) fn room_for_files() -> io::Result<u64> {
    let available = size(&read_to_string("/proc/meminfo")?, "MemAvailable:")?;
    let ((host, cgroup), (_, anonymous)) = (limits()?, usage()?);
    Ok(available.min(cgroup.unwrap_or(host).saturating_sub(anonymous)))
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
        limits_under(root.path()).map(|(host, cgroup)| cgroup.unwrap_or(host)).unwrap()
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
