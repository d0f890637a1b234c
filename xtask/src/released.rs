//! Holds the library's API to that of the last release, with cargo-semver-checks.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{cargo, root, run, target};

const RELEASE: &str = "af3cce4";
/// `cuzk`, and the crates whose items it hands on.
const CRATES: [&str; 4] = ["cuzk", "cuzk-core", "cuzk-batch", "cuzk-filecoin"];

pub fn check() -> Result<()> {
    let folder = target().join("released");
    let (source, archive) = (folder.join(RELEASE), folder.join("source.tar"));
    fs::create_dir_all(&source)?;
    run(Command::new("git").args(["archive", RELEASE, "-o"]).arg(&archive).current_dir(root()))?;
    run(Command::new("tar").arg("-xf").arg(&archive).current_dir(&source))?;

    let before = describe(&source, &folder, "before")?;
    let now = describe(root(), &folder, "now")?;
    for (name, (before, now)) in CRATES.iter().zip(before.iter().zip(&now)) {
        println!("{name}, against {RELEASE}:");
        let mut compare = cargo();
        compare.args(["semver-checks", "--release-type", "minor"]);
        run(compare.arg("--baseline-rustdoc").arg(before).arg("--current-rustdoc").arg(now))?;
    }
    Ok(())
}

/// rustdoc's JSON for each crate. cargo-semver-checks could make it, but would check Filecoin's
/// crates afresh for each one, and without the lock file.
fn describe(workspace: &Path, folder: &Path, label: &str) -> Result<Vec<PathBuf>> {
    let flags = "-Zunstable-options --output-format=json --document-private-items \
                 --document-hidden-items --cap-lints=allow";
    let mut doc = cargo();
    doc.current_dir(workspace).env("RUSTC_BOOTSTRAP", "1").env("RUSTDOCFLAGS", flags);
    doc.args(["doc", "--locked", "--no-deps", "--lib", "--features", "cuzk/filecoin"]);
    run(doc.args(CRATES.map(|name| format!("--package={name}"))).arg("--target-dir").arg(folder))?;
    let keep = |name: &str| {
        let kept = folder.join(format!("{name}-{label}.json"));
        // Moved, so that cargo cannot take one version's output for the other's.
        fs::rename(folder.join(format!("doc/{}.json", name.replace('-', "_"))), &kept)?;
        Ok(kept)
    };
    CRATES.into_iter().map(keep).collect()
}
