//! Proves partitions of a PoRep request with cuzk, and prints what that took as JSON. The
//! program in `peers/` takes the same arguments and prints the same fields for bellperson.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Parser;
use cuzk_core::{Blinding, Parameters, Relation, Synthesis, Task};
use cuzk_filecoin::Request;
use cuzk_tests::backends::BACKENDS;
use futures::executor::block_on;

/// Times cuzk on a PoRep request. The blinding is fixed, so that proofs can be compared.
#[derive(Parser)]
#[command(name = "cuzk-measure")]
struct Options {
    /// A commit-phase-1 file, in lotus-bench's wrapper
    request: PathBuf,
    /// The .params file
    key: PathBuf,
    /// Where to prove
    #[arg(long, value_parser = clap::builder::PossibleValuesParser::new(BACKENDS.iter().map(|(name, _)| name)))]
    backend: String,
    /// The miner that the request is for
    #[arg(long, default_value_t = 1000)]
    miner: u64,
    /// How many partitions to prove together
    #[arg(long, default_value_t = 1)]
    partitions: usize,
    /// How many times to prove them
    #[arg(long, default_value_t = 1)]
    runs: usize,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let file = fs::read(&options.request).with_context(|| format!("{:?}", options.request))?;
    let request = Request::from_file(&file, Some(options.miner), None)?;
    ensure!(options.partitions <= request.partitions(), "the request has too few partitions");

    let started = Instant::now();
    let (_, open) =
        BACKENDS.iter().find(|(name, _)| *name == options.backend).context("backend")?;
    let subject = open(false)?.remove(0).subject;
    let prover = subject.prover();
    let shape = Arc::new(request.circuit().shape()?);
    let key = block_on(prover.load(shape, Parameters::open(&options.key)?))?;
    let load_seconds = started.elapsed().as_secs_f64();

    let blinding = Blinding { r: 3.into(), s: 5.into() };
    let mut prove_seconds = Vec::new();
    let mut bytes = Vec::new();
    for _ in 0..options.runs {
        let started = Instant::now();
        let task = |partition| Ok(Task::new(request.witness(partition)?).with_blinding(blinding));
        let tasks = (0..options.partitions).map(task).collect::<Result<_>>()?;
        bytes.clear();
        for proof in block_on(prover.prove(&key, tasks)) {
            proof?.write(&mut bytes)?;
        }
        prove_seconds.push(started.elapsed().as_secs_f64());
    }

    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let report = serde_json::json!({
        "prover": format!("cuzk on {}", prover.device()),
        "load_seconds": load_seconds,
        "prove_seconds": prove_seconds,
        "peak_rss_kib": peak.and_then(|kib| kib.trim().parse::<u64>().ok()),
        "proofs": BASE64_STANDARD.encode(bytes),
    });
    println!("{report}");
    Ok(())
}
