//! Runs the tests in which the miners' own code calls the real binary, as Lotus, Curio and Damocles do.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{cargo, output, root, run, target, tests};

const CIRCUITS: [&str; 4] = ["porep-2k", "snap-2k", "wpost-2k", "winning-2k"];

/// Development keys that `keys` lacks are made there.
pub fn test(keys: Option<&str>) -> Result<()> {
    let unformatted = output(Command::new("gofmt").args(["-l", "tests"]).current_dir(root()))?;
    ensure!(unformatted.is_empty(), "run gofmt on {}", String::from_utf8_lossy(&unformatted));
    run(go().args(["vet", "./..."]))?;
    // The devnet vets its own build of Lotus, which needs filecoin-ffi.
    run(go().current_dir(root().join("tests/devnet")).args(["vet", "."]))?;

    let keys = keys.map(std::path::absolute).transpose()?;
    let programs = target().join("release");
    let keys = keys.unwrap_or(target().join("callers-keys"));
    run(cargo().args(["build", "--release", "--workspace"]))?;
    make_missing_keys(&programs.join("cuzk"), &keys)?;
    let typed_calls = ["--test", "filecoin_prover", "--", "--ignored"];
    run(tests().args(typed_calls).env("FIL_PROOFS_PARAMETER_CACHE", &keys))?;
    let mut damocles = cargo();
    damocles.args(["test", "--locked", "--release", "--manifest-path=tests/damocles/Cargo.toml"]);
    damocles.env("CARGO_TARGET_DIR", target().join("damocles"));
    run(damocles.env("CUZK_PROGRAMS", &programs).env("FIL_PROOFS_PARAMETER_CACHE", &keys))?;
    let mut go = go();
    go.env("CUZK_PROGRAMS", programs).env("FIL_PROOFS_PARAMETER_CACHE", keys);
    run(go.args(["test", "-v", "-count=1", "-vet=off", "-timeout=40m", "./..."]))
}

fn module() -> PathBuf {
    root().join("tests/callers")
}

/// Without cgo, Lotus's API needs no filecoin-ffi.
fn go() -> Command {
    let mut go = Command::new("go");
    go.current_dir(module()).env("CGO_ENABLED", "0");
    go
}

pub fn make_missing_keys(cuzk: &Path, keys: &Path) -> Result<()> {
    std::fs::create_dir_all(keys).with_context(|| format!("cannot make {keys:?}"))?;
    let listed = output(Command::new(cuzk).args(["params", "list", "--params"]).arg(keys))?;
    let listed = String::from_utf8_lossy(&listed);
    let is_there = |id: &&str| {
        listed.lines().any(|line| line.trim_start().starts_with(id) && line.contains("development"))
    };
    for id in CIRCUITS.iter().filter(|id| !is_there(id)) {
        run(Command::new(cuzk).args(["params", "generate", id, "--dir"]).arg(keys))?;
    }
    Ok(())
}
