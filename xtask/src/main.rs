//! Repository tasks. Each runs cargo on the whole workspace, so that all share one build.

mod callers;
mod chart;
mod check;
mod devnet;
mod dist;
mod package;
mod peers;

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

const USAGE: &str = "\
Usage: cargo xtask TASK

  conformance [OPTIONS]   Run the suite on every backend present; --help lists the options
  slow                    Run the tests that take minutes and, given nvcc, those of a CUDA build
  soak                    Put 1,000 jobs through the daemon while things go wrong around it
  simulate                Put a million jobs through the scheduler, on simulated faulty cards
  faults                  Make an OpenCL driver go wrong at each call of a load and proof
  callers [KEYS]          Call the binary as Lotus, Curio and Damocles do
  devnet [SCENARIO...]    Run the worker under Lotus's own miner, on a 2 KiB chain on loopback
                          --programs DIR and --keys DIR name a built cuzk and development keys
  full-sector DIR [--small] [--replica-in DIR] [-- OPTIONS]
                          Build the trees of a made-up 32 GiB sector in DIR, and have neptune check them
  chart                   Draw docs/sector.svg from its table in docs/performance.md
  check                   Check the dependency rules, source files and links in the docs
  dist [PROGRAM]          Make a tarball and a .deb in target/dist, of a CUDA build or of PROGRAM
  package                 Install from the packages and from git, and use cuzk from another crate
  peers [ID] [PEER...]    Time cuzk beside other provers on the same input, and print a table
                          ID is porep-2k, porep-8m, porep-512m or porep-32g
                          PEER is cpu, blst, trees, opencl or supraseal; by default, all that suit this host";

/// The tests that have a task of their own.
const SOAK: &str = "soak_answers_every_job";
const SIMULATE: &str = "a_million_faulted_jobs";
const FAULTS: &str = "every_fault_costs_no_job";
const CALLERS: &str = "accepts_each_typed_call";

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["conformance", options @ ..] => run(program("cuzk-conformance").args(options)),
        ["slow"] => {
            // The last two are ignored only where the processor cannot run them.
            let skipped = [SOAK, SIMULATE, FAULTS, CALLERS, "lanes::", "avx2::"].into_iter();
            run(tests().args(["--", "--ignored"]).args(skipped.flat_map(|name| ["--skip", name])))?;
            run(program("cuzk-conformance").arg("--slow"))?;
            full_sector(&["--small", &target().to_string_lossy(), "--", "--backend=cpu"])?;
            if has_nvcc() {
                run(tests().args(["--features=cuda", "--test=cuda_driver"]))?;
                dist::make(None)?;
            }
            Ok(())
        }
        ["soak"] => one_test(SOAK),
        ["simulate"] => one_test(SIMULATE),
        ["faults"] => one_test(FAULTS),
        ["callers"] => callers::test(None),
        ["callers", keys] => callers::test(Some(keys)),
        ["devnet", arguments @ ..] => devnet::test(arguments),
        ["full-sector", options @ ..] => full_sector(options),
        ["chart"] => chart::write(),
        ["check"] => check::repository(),
        ["dist"] => dist::make(None),
        ["dist", program] => dist::make(Some(program)),
        ["package"] => package::check(),
        ["peers", choices @ ..] => peers::compare(choices),
        [] | ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("there is no task {:?}\n\n{USAGE}", arguments.join(" ")),
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(root());
    // Build scripts that watch these would take xtask's for a change, and run again.
    for (name, _) in env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&*name);
        }
    }
    command
}

fn tests() -> Command {
    let mut command = cargo();
    command.args(["test", "--release", "--workspace"]);
    command
}

fn one_test(name: &str) -> Result<()> {
    run(tests().args(["--tests", "--", "--ignored", "--nocapture", name]))
}

fn full_sector(options: &[&str]) -> Result<()> {
    build_cuzk()?;
    run(program("cuzk-full-sector").args(options))
}

/// For the programs that run it.
fn build_cuzk() -> Result<()> {
    output(program("cuzk").arg("--version")).map(drop)
}

/// One of the workspace's programs, with CUDA if there is a compiler and a card for it.
fn program(name: &str) -> Command {
    let mut command = cargo();
    command.args(["run", "--release", "--bin", name]);
    if has_nvcc() && has_gpu() {
        command.args(["--features", "cuda"]);
    }
    command.arg("--");
    command
}

fn has_nvcc() -> bool {
    works("nvcc", "--version")
}

fn has_gpu() -> bool {
    works("nvidia-smi", "--list-gpus")
}

fn works(tool: &str, flag: &str) -> bool {
    Command::new(tool).arg(flag).output().is_ok_and(|output| output.status.success())
}

fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output();
    let arguments: Vec<_> = command.get_args().map(|argument| argument.to_string_lossy()).collect();
    let line = format!("`{} {}`", command.get_program().display(), arguments.join(" "));
    let output = output.with_context(|| format!("cannot start {line}"))?;
    ensure!(output.status.success(), "{line} failed: {}", output.status);
    Ok(output.stdout)
}
