//! Makes a tarball and a Debian package, so that a provider needs neither Rust nor nvcc.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{cargo, output, root, run, target};

/// That of Ubuntu 22.04.
const NEWEST_GLIBC: [u32; 2] = [2, 35];
/// The libraries of the packages that `deploy/debian/control` depends on.
const LIBRARIES: [&str; 4] = ["libc.so.6", "libm.so.6", "libgcc_s.so.1", "ld-linux-x86-64.so.2"];

/// Files of the repository, and their folders under the prefix.
const FILES: [(&str, &str); 10] = [
    ("deploy/cuzk.service", "lib/systemd/system"),
    ("deploy/cuzk-lotus-worker.service", "lib/systemd/system"),
    ("deploy/cuzk.toml", "share/cuzk"),
    ("deploy/lotus-worker.env", "share/cuzk"),
    ("deploy/alerts.yml", "share/cuzk"),
    ("deploy/grafana.json", "share/cuzk"),
    ("cuzk-daemon/cuzk.example.toml", "share/cuzk"),
    ("README.md", "share/doc/cuzk"),
    ("LICENSE-MIT", "share/doc/cuzk"),
    ("LICENSE-APACHE", "share/doc/cuzk"),
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/cuzk"),
    ("zsh", "share/zsh/vendor-completions/_cuzk"),
    ("fish", "share/fish/vendor_completions.d/cuzk.fish"),
];

/// Packs `program`, or else a new build with CUDA.
pub fn make(program: Option<&str>) -> Result<()> {
    if program.is_none() {
        run(cargo().args(["build", "--locked", "--release", "--workspace", "--features=cuda"]))?;
    }
    let program = program.map_or(Ok(target().join("release/cuzk")), std::path::absolute)?;
    let headers = text(Command::new("objdump").arg("--private-headers").arg(&program))?;
    let glibc = glibc_needed(&headers)?;

    let version = version()?;
    let folder = target().join("dist");
    fs::create_dir_all(&folder)?;
    let staged = tempfile::tempdir_in(&folder)?;
    let prefix = staged.path().join("usr");
    fill_prefix(&prefix, &program)?;

    let tarball = folder.join(format!("cuzk-{version}-x86_64-linux.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--create", "--gzip", "--owner=0", "--group=0", "--sort=name", "--file"]);
    tar.arg(&tarball).arg(format!("--transform=s/^usr/cuzk-{version}/"));
    run(tar.arg("--directory").arg(staged.path()).arg("usr"))?;

    let package = folder.join(format!("cuzk_{version}_amd64.deb"));
    add_debian_files(staged.path(), &version, glibc)?;
    let mut dpkg = Command::new("dpkg-deb");
    output(dpkg.args(["--root-owner-group", "-Zxz", "--build"]).arg(staged.path()).arg(&package))?;
    println!("{}\n{}", tarball.display(), package.display());
    Ok(())
}

fn text(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8(output(command.env("LC_ALL", "C"))?)?.trim().to_owned())
}

/// The commit's time comes before its hash, so that dpkg takes a later commit for an upgrade.
fn version() -> Result<String> {
    let mut git = Command::new("git");
    git.current_dir(root()).env("TZ", "UTC");
    git.args(["log", "-1", "--format=%cd.%h", "--date=format-local:%Y%m%d%H%M%S"]);
    Ok(format!("{}+{}", env!("CARGO_PKG_VERSION"), text(&mut git)?))
}

/// Reads `objdump --private-headers`, and refuses a program that Ubuntu 22.04 could not start.
fn glibc_needed(headers: &str) -> Result<[u32; 2]> {
    for library in headers.lines().filter_map(|line| line.trim().strip_prefix("NEEDED")) {
        let library = library.trim();
        ensure!(LIBRARIES.contains(&library), "the program needs {library}, which a host may lack");
    }
    let parse = |word: &str| {
        let mut numbers = word.strip_prefix("GLIBC_")?.split('.').map(str::parse);
        Some([numbers.next()?.ok()?, numbers.next()?.ok()?])
    };
    let newest = headers.split_whitespace().filter_map(parse).max();
    let [major, minor] = newest.context("the program does not use glibc")?;
    ensure!(
        [major, minor] <= NEWEST_GLIBC,
        "the program needs glibc {major}.{minor}, which Ubuntu 22.04 lacks; build it on Ubuntu \
         22.04 or Debian 12"
    );
    Ok([major, minor])
}

/// Lays the files out as they stand under /usr or /usr/local.
fn fill_prefix(prefix: &Path, program: &Path) -> Result<()> {
    let installed = prefix.join("bin/cuzk");
    install(&fs::read(program)?, &installed, 0o755)?;
    // The symbols stay, for a backtrace.
    run(Command::new("strip").arg("--strip-debug").arg(&installed))?;
    for (file, folder) in FILES {
        copy(&root().join(file), &prefix.join(folder), 0o644)?;
    }
    for page in fs::read_dir(root().join("docs"))? {
        copy(&page?.path(), &prefix.join("share/doc/cuzk/docs"), 0o644)?;
    }
    for (shell, path) in COMPLETIONS {
        let script = output(Command::new(&installed).args(["completions", shell]))?;
        install(&script, &prefix.join(path), 0o644)?;
    }
    open_folders(prefix)
}

fn add_debian_files(staged: &Path, version: &str, [major, minor]: [u32; 2]) -> Result<()> {
    let deploy = root().join("deploy");
    copy(&deploy.join("cuzk.toml"), &staged.join("etc/cuzk"), 0o644)?;
    copy(&deploy.join("lotus-worker.env"), &staged.join("etc/cuzk"), 0o600)?;

    let usage = text(Command::new("du").args(["-sk", "--apparent-size"]).arg(staged))?;
    let control = fs::read_to_string(deploy.join("debian/control"))?
        .replace("@VERSION@", version)
        .replace("@GLIBC@", &format!("{major}.{minor}"))
        .replace("@KIB@", usage.split_whitespace().next().context("du gave no size")?);
    install(control.as_bytes(), &staged.join("DEBIAN/control"), 0o644)?;
    for (name, mode) in [("conffiles", 0o644), ("postinst", 0o755), ("prerm", 0o755)] {
        copy(&deploy.join("debian").join(name), &staged.join("DEBIAN"), mode)?;
    }
    open_folders(staged)
}

/// Folders keep their modes when they are unpacked, so these must not depend on the umask.
fn open_folders(top: &Path) -> Result<()> {
    run(Command::new("find").arg(top).args(["-type", "d", "-exec", "chmod", "755", "{}", "+"]))
}

fn copy(file: &Path, folder: &Path, mode: u32) -> Result<()> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {file:?}"))?;
    install(&bytes, &folder.join(file.file_name().context("a file has no name")?), mode)
}

fn install(bytes: &[u8], path: &Path, mode: u32) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file has no folder")?)?;
    fs::write(path, bytes)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADERS: &str = "
Dynamic Section:
  NEEDED               libgcc_s.so.1
  NEEDED               libc.so.6
Version References:
  required from libc.so.6:
    0x09691a75 0x00 02 GLIBC_2.2.5
    0x069691b4 0x00 04 GLIBC_2.34
    0x0d696919 0x00 03 GLIBC_2.9
";

    #[test]
    fn a_program_that_ubuntu_22_04_cannot_start_is_refused() {
        assert_eq!(glibc_needed(HEADERS).unwrap(), [2, 34]);
        for (old, new, cause) in [("2.9", "2.36", "glibc 2.36"), ("libgcc_s", "libcuda", "libcuda")]
        {
            let refusal = glibc_needed(&HEADERS.replace(old, new)).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
