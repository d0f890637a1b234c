//! Proves partitions of a PoRep request with bellperson, and prints what that took as JSON.
//! `cuzk-measure` takes the same arguments and prints the same fields.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use bellperson::groth16;
use blstrs::Scalar;
use clap::Parser;
use cuzk_peer::{Log, name, open_key};
use filecoin_proofs::parameters::public_params;
use filecoin_proofs::{
    DefaultPieceHasher, DefaultTreeDomain, PoRepConfig, SECTOR_SIZE_32_GIB, SECTOR_SIZE_64_GIB,
    SectorShape32GiB, SectorShapeBase, VanillaSealProof,
};
use serde::Deserialize;
use storage_proofs_core::api_version::ApiVersion;
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_core::merkle::MerkleTreeTrait;
use storage_proofs_porep::stacked::{PublicInputs, StackedCompound, Tau};

/// Times bellperson on a PoRep request. The blinding is fixed, so that proofs can be compared.
#[derive(Parser)]
struct Options {
    /// A commit-phase-1 file, in lotus-bench's wrapper
    request: PathBuf,
    /// The .params file
    key: PathBuf,
    /// How many partitions to prove together
    #[arg(long, default_value_t = 1)]
    partitions: usize,
    /// How many times to prove them
    #[arg(long, default_value_t = 1)]
    runs: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Wrapper {
    phase1_out: String,
    sector_size: u64,
}

#[derive(Deserialize)]
#[serde(bound = "")]
struct Phase1Out<Tree: MerkleTreeTrait> {
    /// One entry, named after the sector size.
    vanilla_proofs: HashMap<String, Vec<Vec<VanillaSealProof<Tree>>>>,
    comm_r: [u8; 32],
    comm_d: [u8; 32],
    replica_id: DefaultTreeDomain,
    seed: [u8; 32],
}

fn main() -> Result<()> {
    let options = Options::parse();
    let request = fs::read(&options.request).with_context(|| format!("{:?}", options.request))?;
    let wrapper: Wrapper = serde_json::from_slice(&request).context("the request's wrapper")?;
    match wrapper.sector_size {
        SECTOR_SIZE_32_GIB => measure::<SectorShape32GiB>(&options, &wrapper),
        SECTOR_SIZE_64_GIB => bail!("the largest sector that this takes is 32 GiB"),
        _ => measure::<SectorShapeBase>(&options, &wrapper),
    }
}

fn measure<Tree>(options: &Options, wrapper: &Wrapper) -> Result<()>
where
    Tree: MerkleTreeTrait<Hasher = filecoin_proofs::DefaultTreeHasher> + 'static,
{
    let log = Log::start()?;
    let request: Phase1Out<Tree> =
        serde_json::from_slice(&BASE64_STANDARD.decode(&wrapper.phase1_out)?)?;
    let partitions = request.vanilla_proofs.values().next();
    let partitions = partitions.and_then(|all| all.get(..options.partitions));
    let partitions = partitions.context("the request has too few partitions")?;
    // The PoRep id only picks the challenged nodes, which the vanilla proofs name themselves.
    let config = PoRepConfig::new_groth16(wrapper.sector_size, [0; 32], ApiVersion::V1_2_0);
    let layers = public_params::<Tree>(&config)?;
    let public = PublicInputs {
        replica_id: request.replica_id,
        tau: Some(Tau { comm_d: request.comm_d.into(), comm_r: request.comm_r.into() }),
        k: None,
        seed: Some(request.seed),
    };

    let started = Instant::now();
    let key = open_key(&options.key)?;
    let load_seconds = started.elapsed().as_secs_f64();

    let mut prove_seconds = Vec::new();
    let mut bytes = Vec::new();
    for _ in 0..options.runs {
        let started = Instant::now();
        let circuit = |(k, vanilla)| {
            StackedCompound::<Tree, DefaultPieceHasher>::circuit(
                &public,
                (),
                vanilla,
                &layers,
                Some(k),
            )
        };
        let circuits = partitions.iter().enumerate().map(circuit).collect::<Result<_>>()?;
        let [r, s] = [3, 5].map(|value| vec![Scalar::from(value); partitions.len()]);
        let proofs = groth16::create_proof_batch(circuits, &key, r, s)?;
        prove_seconds.push(started.elapsed().as_secs_f64());
        bytes.clear();
        proofs.iter().try_for_each(|proof| proof.write(&mut bytes))?;
    }
    log.check_no_warning()?;

    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let report = serde_json::json!({
        "prover": name(),
        "load_seconds": load_seconds,
        "prove_seconds": prove_seconds,
        "peak_rss_kib": peak.and_then(|kib| kib.trim().parse::<u64>().ok()),
        "proofs": BASE64_STANDARD.encode(bytes),
    });
    println!("{report}");
    Ok(())
}
