//! Names the commit that is built, from `CUZK_COMMIT` or else from git.

use std::env;
use std::process::Command;

fn git(arguments: &str) -> Option<String> {
    let output = Command::new("git").args(arguments.split(' ')).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn from_git() -> Option<String> {
    // A packaged crate may be unpacked inside some other repository.
    git("ls-files --error-unmatch build.rs")?;
    println!("cargo::rerun-if-changed={}", git("rev-parse --git-path logs/HEAD")?);
    git("rev-parse --short HEAD")
}

fn main() {
    println!("cargo::rerun-if-env-changed=CUZK_COMMIT");
    let commit = env::var("CUZK_COMMIT").ok().or_else(from_git);
    let commit = commit.map(|commit| format!(" ({commit})")).unwrap_or_default();
    println!("cargo::rustc-env=CUZK_VERSION={}{commit}", env!("CARGO_PKG_VERSION"));
}
