//! Which mount a path is on, found without touching the path, since that could hang.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{self, Path, PathBuf};

/// Each mount's number and folder, in the order in which they were mounted.
pub(super) struct Mounts(Vec<(String, PathBuf)>);

impl Mounts {
    /// With no table, all paths count as one mount.
    pub fn current() -> Self {
        Self::parse(&std::fs::read("/proc/self/mountinfo").unwrap_or_default())
    }

    fn parse(table: &[u8]) -> Self {
        let mount = |line: &[u8]| {
            let mut fields = line.split(|&byte| byte == b' ');
            Some((String::from_utf8_lossy(fields.next()?).into_owned(), unescape(fields.nth(3)?)))
        };
        Self(table.split(|&byte| byte == b'\n').filter_map(mount).collect())
    }

    /// The name has the mount's number, so reads that hang on an old mount spare its successor.
    pub fn name(&self, path: &Path) -> String {
        let path = path::absolute(path).unwrap_or_default();
        let above = self.0.iter().filter(|(_, folder)| path.starts_with(folder));
        match above.max_by_key(|(_, folder)| folder.as_os_str().len()) {
            Some((number, folder)) => format!("mount {number} ({})", folder.display()),
            None => "an unknown mount".to_owned(),
        }
    }
}

/// The kernel writes white space and backslashes as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_on_the_deepest_and_latest_mount_above_it() {
        let mounts = Mounts::parse(
            b"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
              20 1 0:40 / /mnt/a rw - nfs a:/ rw\n\
              21 1 0:41 / /mnt/a\\040b rw - nfs b:/ rw\n\
              22 20 0:42 / /mnt/a rw - nfs c:/ rw\n",
        );
        for (path, name) in [
            ("/mnt/a/sealed/s", "mount 22 (/mnt/a)"),
            ("/mnt/a b/sealed/s", "mount 21 (/mnt/a b)"),
            ("/mnt/ab/sealed/s", "mount 1 (/)"),
        ] {
            assert_eq!(mounts.name(Path::new(path)), name);
        }
    }
}
