//! Times cuzk beside other provers, and prints the table that docs/performance.md holds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::{build_cuzk, cargo, has_gpu, has_nvcc, output, program, root, run};

/// A circuit's id, and its name in the table.
type Circuit = (&'static str, &'static str);

const SMALL: Circuit = ("porep-2k", "2 KiB PoRep");
const MEDIUM: Circuit = ("porep-512m", "512 MiB PoRep");
const CIRCUITS: [Circuit; 4] =
    [SMALL, ("porep-8m", "8 MiB PoRep"), MEDIUM, ("porep-32g", "32 GiB PoRep")];

/// One of bellperson's provers.
struct Peer {
    name: &'static str,
    /// The feature of `peers/` that builds it.
    feature: &'static str,
    /// Our backend for the same hardware, and its name in the table.
    backend: (&'static str, &'static str),
    default_circuit: Circuit,
}

const PROVERS: [Peer; 3] = [
    Peer {
        name: "supraseal",
        feature: "supraseal",
        backend: ("cuda", "CUDA"),
        default_circuit: MEDIUM,
    },
    Peer {
        name: "opencl",
        feature: "opencl",
        backend: ("opencl", "OpenCL"),
        default_circuit: MEDIUM,
    },
    Peer { name: "cpu", feature: "", backend: ("cpu", "CPU"), default_circuit: SMALL },
];

const HEADER: &str = "| Work | Peer | Peer (s) | cuzk (s) |";
const BLST: &str = "blst";
const TREES: &str = "trees";
const MSM_LOG_SIZES: [u32; 2] = [20, 22];

pub fn compare(choices: &[&str]) -> Result<()> {
    let mut circuit = None;
    let mut names = Vec::new();
    for &choice in choices {
        match CIRCUITS.iter().find(|(id, _)| *id == choice) {
            Some(&chosen) => circuit = Some(chosen),
            None if [BLST, TREES].contains(&choice)
                || PROVERS.iter().any(|peer| peer.name == choice) =>
            {
                names.push(choice)
            }
            None => bail!("{choice:?} is no circuit and no peer; `cargo xtask help` lists them"),
        }
    }
    if names.is_empty() {
        names.extend(["cpu", BLST, TREES]);
        names.extend(has_gpu().then_some("opencl"));
        names.extend((has_gpu() && has_nvcc()).then_some("supraseal"));
    }
    let mut rows = Vec::new();
    for peer in PROVERS.iter().filter(|peer| names.contains(&peer.name)) {
        rows.push(proof_row(peer, circuit.unwrap_or(peer.default_circuit))?);
    }
    if names.contains(&BLST) {
        rows.extend(msm_rows()?);
    }
    if names.contains(&TREES) {
        rows.push(trees_row()?);
    }
    println!("\nEach pair gave the same result, on {} cores.\n", thread::available_parallelism()?);
    println!("{HEADER} Key load (s), peer and cuzk | Peak RSS (GiB), peer and cuzk |");
    println!("|---|---|---|---|---|---|\n{}", rows.join("\n"));
    Ok(())
}

fn proof_row(peer: &Peer, (circuit, title): Circuit) -> Result<String> {
    let (request, key) = inputs(circuit)?;
    // The first run warms the caches. At 32 GiB it would only add minutes.
    let runs = if circuit == "porep-32g" { "1" } else { "2" };
    let measure = |command: &mut Command| -> Result<Value> {
        let report = output(command.args([&request, &key]).args(["--runs", runs]))?;
        serde_json::from_slice(&report).context("a prover's report")
    };
    let ours = measure(program("cuzk-measure").args(["--backend", peer.backend.0]))?;
    let mut command = cargo();
    command.args(["run", "--release", "--manifest-path", "peers/Cargo.toml"]);
    let theirs = measure(command.args(["--features", peer.feature, "--"]))?;
    row(&format!("{title}, {}", peer.backend.1), &theirs, &ours)
}

/// From the criterion benchmarks, which check every sum.
fn msm_rows() -> Result<Vec<String>> {
    let folder = root().join("target/peers/criterion");
    let row = |log_size| {
        let group = format!("msm-g1-{log_size}");
        let mut bench = cargo();
        bench.args(["bench", "--workspace", "--bench", "backends", "--"]);
        run(bench.arg(format!("^{group}/(cpu|blst)$")).env("CRITERION_HOME", &folder))?;
        let median = |name: &str| {
            let path = folder.join(&group).join(name).join("new/estimates.json");
            let read = || -> Result<f64> {
                let estimates: Value = serde_json::from_slice(&fs::read(&path)?)?;
                estimates["median"]["point_estimate"].as_f64().context("it has no median")
            };
            read().map(|nanos| seconds(nanos / 1e9)).with_context(|| format!("{path:?}"))
        };
        let theirs = median(BLST)?;
        let ours = median("cpu")?;
        Ok(format!("| G1 MSM of 2^{log_size}, CPU | blst's Pippenger | {theirs} | {ours} | | |"))
    };
    MSM_LOG_SIZES.into_iter().map(row).collect()
}

fn trees_row() -> Result<String> {
    build_cuzk()?;
    let report: Value = serde_json::from_slice(&output(&mut program("cuzk-measure-trees"))?)?;
    let time = |name: &str| report[name].as_f64().map(seconds).context("a report lacks a time");
    let theirs = time("library_seconds")?;
    let ours = time("cuzk_seconds")?;
    Ok(format!("| Trees of 512 MiB, CPU | Filecoin's library | {theirs} | {ours} | | |"))
}

/// A request and a development key, made once and kept under `target`.
fn inputs(circuit: &str) -> Result<(PathBuf, PathBuf)> {
    let folder = root().join("target/peers").join(circuit);
    fs::create_dir_all(&folder)?;
    let request = folder.join("request.json");
    if !request.exists() {
        run(program("cuzk").args(["fixture", circuit, "--miner", "1000", "--out"]).arg(&request))?;
    }
    if key_in(&folder)?.is_none() {
        run(program("cuzk").args(["params", "generate", circuit, "--dir"]).arg(&folder))?;
    }
    Ok((request, key_in(&folder)?.context("no key was made")?))
}

fn key_in(folder: &Path) -> Result<Option<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    Ok(paths.find(|path| path.extension().is_some_and(|extension| extension == "params")))
}

fn row(work: &str, theirs: &Value, ours: &Value) -> Result<String> {
    let cells = |report: &Value| {
        let prove = report["prove_seconds"].as_array()?.last()?.as_f64()?;
        let peak = report["peak_rss_kib"].as_f64()? / f64::from(1 << 20);
        Some((seconds(prove), report["load_seconds"].as_f64()?, peak))
    };
    let both = || Some((theirs["prover"].as_str()?, cells(theirs)?, cells(ours)?));
    let (peer, (their_time, their_load, their_peak), (time, load, peak)) =
        both().with_context(|| format!("a report lacks a figure: {theirs} {ours}"))?;
    ensure!(
        ours["proofs"].is_string() && ours["proofs"] == theirs["proofs"],
        "{peer} gave another proof"
    );
    Ok(format!(
        "| {work} | {peer} | {their_time} | {time} | {their_load:.1}, {load:.1} | {their_peak:.1}, {peak:.1} |"
    ))
}

/// To three significant figures.
fn seconds(time: f64) -> String {
    format!("{time:.*}", (2.0 - time.log10().floor()).clamp(0.0, 9.0) as usize)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::row;

    fn report(times: [f64; 2], proofs: &str) -> Value {
        json!({
            "prover": "peer", "load_seconds": 0.24, "prove_seconds": times,
            "peak_rss_kib": 3 << 19, "proofs": proofs,
        })
    }

    #[test]
    fn a_row_has_the_last_run_of_each() {
        let found = row("work", &report([200.0, 19.64], "a"), &report([1.0, 0.10949], "a"));
        assert_eq!(found.unwrap(), "| work | peer | 19.6 | 0.109 | 0.2, 0.2 | 1.5, 1.5 |");
    }

    #[test]
    fn different_proofs_give_no_row() {
        let refusal = row("work", &report([1.0; 2], "a"), &report([1.0; 2], "b")).unwrap_err();
        assert_eq!(refusal.to_string(), "peer gave another proof");
    }
}
