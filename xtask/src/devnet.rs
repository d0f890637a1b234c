//! Builds Lotus's own miner, and runs the scenarios of `tests/devnet` under it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::callers::make_missing_keys;
use crate::{cargo, output, root, run, target};

/// Lotus's bridge to Filecoin's Rust libraries. Its Go module has their source, but no build of them.
const FFI: &str = "github.com/filecoin-project/filecoin-ffi";
/// Unoptimised, filecoin-ffi builds several times sooner. These crates would then be too slow.
const OPTIMISED: [&str; 6] =
    ["cranelift-codegen", "regalloc2", "blst", "blstrs", "sha2raw", "blake2b_simd"];
/// What a static library of Rust needs on Linux.
const SYSTEM_LIBRARIES: &str = "-lfilcrypto -lgcc_s -lutil -lrt -lpthread -lm -ldl";
/// The 2 KiB network. Without inlining and debug information, Lotus compiles sooner.
const GO_FLAGS: [&str; 3] = ["-tags=2k", "-gcflags=all=-l -dwarf=false", "-ldflags=-s -w"];

#[derive(Default)]
struct Options<'a> {
    programs: Option<PathBuf>,
    keys: Option<PathBuf>,
    scenarios: Vec<&'a str>,
}

impl<'a> Options<'a> {
    fn parse(arguments: &[&'a str]) -> Result<Self> {
        let mut options = Self::default();
        let mut arguments = arguments.iter().copied();
        while let Some(argument) = arguments.next() {
            let folder = match argument {
                "--programs" => &mut options.programs,
                "--keys" => &mut options.keys,
                _ if argument.starts_with('-') => bail!("devnet has no option {argument}"),
                scenario => {
                    options.scenarios.push(scenario);
                    continue;
                }
            };
            let path = arguments.next().with_context(|| format!("{argument} needs a folder"))?;
            *folder = Some(std::path::absolute(path)?);
        }
        Ok(options)
    }
}

pub fn test(arguments: &[&str]) -> Result<()> {
    let options = Options::parse(arguments)?;
    let cache = cache_folder()?;
    let module_file = module_with_built_ffi(&cache)?;
    let lotus = cache.join("lotus");
    run(go_with("build", &module_file).arg("-o").arg(&lotus).arg("./lotus"))?;
    run(go_with("vet", &module_file).arg("./lotus"))?;

    if options.programs.is_none() {
        run(cargo().args(["build", "--release", "--workspace"]))?;
    }
    let programs = options.programs.unwrap_or(target().join("release"));
    let keys = options.keys.unwrap_or(target().join("callers-keys"));
    make_missing_keys(&programs.join("cuzk"), &keys)?;

    let mut test = go_with("test", &module_file);
    test.args(["-v", "-count=1", "-vet=off", "-timeout=3h", ".", "-args"]).args(options.scenarios);
    test.env("DEVNET_LOTUS", lotus).env("CUZK_PROGRAMS", programs);
    run(test.env("FIL_PROOFS_PARAMETER_CACHE", keys))
}

fn cache_folder() -> Result<PathBuf> {
    let in_home = || env::home_dir().map(|home| home.join(".cache"));
    let caches = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(in_home);
    let folder = caches.context("set XDG_CACHE_HOME or HOME")?.join("cuzk/devnet");
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {folder:?}"))?;
    Ok(folder)
}

fn module() -> PathBuf {
    root().join("tests/devnet")
}

fn go() -> Command {
    let mut go = Command::new("go");
    go.current_dir(module()).env("CGO_ENABLED", "1");
    go
}

fn go_with(verb: &str, module_file: &Path) -> Command {
    let mut go = go();
    go.arg(verb).arg("-modfile").arg(module_file).args(GO_FLAGS);
    go
}

/// A copy of the tests' `go.mod` that takes filecoin-ffi from the cache, where it has been built.
fn module_with_built_ffi(cache: &Path) -> Result<PathBuf> {
    let download: Value =
        serde_json::from_slice(&output(go().args(["mod", "download", "-json", FFI]))?)?;
    let field = |name| download[name].as_str().with_context(|| format!("go gave no {name}"));
    let version = field("Version")?;
    let ffi = cache.join(format!("filecoin-ffi-{version}"));
    // The build writes this file last.
    if !ffi.join("filcrypto.pc").exists() {
        let mut copy = Command::new("cp");
        copy.args(["--recursive", "--update", "--no-preserve=mode", "--no-target-directory"]);
        run(copy.arg(field("Dir")?).arg(&ffi))?;
        build_ffi(&ffi, version)?;
    }

    for name in ["go.mod", "go.sum"] {
        fs::copy(module().join(name), cache.join(name))?;
    }
    let module_file = cache.join("go.mod");
    let replacement = format!("-replace={FFI}={}", ffi.display());
    run(go().args(["mod", "edit", &replacement]).arg(&module_file))?;
    Ok(module_file)
}

/// Makes the library, its header and its pkg-config file, as filecoin-ffi's own scripts do.
fn build_ffi(ffi: &Path, version: &str) -> Result<()> {
    let source = ffi.join("rust");
    let built = source.join("target");
    // That file would have rustup download an older compiler.
    fs::remove_file(source.join("rust-toolchain.toml"))?;
    let ffi_cargo = |verb: &str| {
        let mut command = cargo();
        command.current_dir(&source).env("CARGO_TARGET_DIR", &built).arg(verb);
        command.args(["--release", "--locked", "--no-default-features", "--features=c-headers"]);
        let everywhere = ["opt-level=0", "debug=false", "lto='off'"].map(String::from);
        let optimised = OPTIMISED.map(|name| format!("package.{name}.opt-level=1"));
        for setting in everywhere.iter().chain(&optimised) {
            command.arg("--config").arg(format!("profile.release.{setting}"));
        }
        command
    };
    // With the tests, so that the next step finds the same features and builds nothing again.
    run(ffi_cargo("build").args(["--lib", "--tests"]))?;
    run(ffi_cargo("test").args(["--lib", "build_headers"]).env("HEADER_DIR", ffi))?;
    ensure!(ffi.join("filcrypto.h").exists(), "filecoin-ffi's test made no header");
    fs::rename(built.join("release/libfilcrypto.a"), ffi.join("libfilcrypto.a"))?;
    fs::remove_dir_all(&built)?;

    let template = fs::read_to_string(source.join("filcrypto.pc.template"))?;
    let filled = template.replace("@VERSION@", version).replace("@PRIVATE_LIBS@", SYSTEM_LIBRARIES);
    Ok(fs::write(ffi.join("filcrypto.pc"), filled)?)
}
