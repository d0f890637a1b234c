//! Does for the Go tests what filecoin-ffi does for Lotus, with Filecoin's own library.
//!
//! It reads one call as JSON, and writes the result as JSON.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk_filecoin::api::{
    PoStType, PrivateReplicaInfo, PublicReplicaInfo, RegisteredPoStProof, RegisteredSealProof,
    SectorId, post,
};
use cuzk_filecoin::parts::post_proof;
use cuzk_filecoin::reference::{self, Labelled, Sample, Staged};
use cuzk_filecoin::{Kind, Request};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const MINER: u64 = 1000;
/// No PoSt depends on it.
const PROVER: [u8; 32] = [0; 32];

#[derive(Serialize, Deserialize)]
struct Sector {
    number: u64,
    comm_r: [u8; 32],
    folder: PathBuf,
}

/// Byte strings are in base64, as Go has them.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Call {
    Seal { number: u64 },
    Commit { number: u64 },
    Update { number: u64 },
    TreeTasks {},
    Challenges { proof: u64, randomness: [u8; 32], sectors: Vec<Sector> },
    Vanilla { proof: u64, sector: Sector, leaves: Vec<u64> },
    VerifyPost { proof: u64, randomness: [u8; 32], sectors: Vec<Sector>, bytes: String },
    VerifyFile { file: String, bytes: String },
}

fn registered(number: u64) -> Result<RegisteredPoStProof> {
    let found = post_proof(Kind::WindowPost, number).or(post_proof(Kind::WinningPost, number));
    found.ok().context("no PoSt has that number")
}

/// Damocles's tasks for sealing a sector and then updating it, with the library's own outputs.
fn tree_tasks() -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
    let data = &mut cuzk_tests::inputs::seeded(1);
    let Labelled { sector: old, phase1, comm_r, .. } =
        Labelled::new(RegisteredSealProof::StackedDrg2KiBV1_1, data)?;
    old.pre_commit(phase1.clone())?;
    let Staged { sector: new, encoded, .. } = Staged::new(&old, data)?;
    old.undo_trees()?;
    let tasks = json!({
        "pc2": { "pc1out": phase1, "cache_dir": old.cache(), "sealed_file": old.replica() },
        "pc2_output": {
            "registered_proof": phase1.registered_proof, "comm_r": comm_r, "comm_d": phase1.comm_d,
        },
        "snap_encode": {
            "registered_proof": "StackedDrg2KiBV1", "piece_infos": new.pieces,
            "new_replica_path": new.replica(), "new_cache_path": new.cache(),
            "sector_path": old.replica(), "sector_cache_path": old.cache(),
            "staged_data_path": new.data(),
        },
        "snap_encode_output": {
            "comm_r_new": encoded.comm_r_new, "comm_r_last_new": encoded.comm_r_last_new,
            "comm_d_new": encoded.comm_d_new,
        },
    });
    let _ = [old.folder.keep(), new.folder.keep()];
    Ok(tasks)
}

fn answer(call: Call) -> Result<Value> {
    let sealed = |sample, number| reference::seal(sample, MINER, number);
    Ok(match call {
        Call::Seal { number } => {
            let (folder, comm_r) = reference::seal_sector(MINER, number)?;
            json!(Sector { number, comm_r, folder: folder.keep() })
        }
        Call::Commit { number } => BASE64_STANDARD.encode(sealed(Sample::Porep, number)?).into(),
        Call::Update { number } => BASE64_STANDARD.encode(sealed(Sample::Snap, number)?).into(),
        Call::TreeTasks {} => tree_tasks().map_err(|cause| anyhow!(cause))?,
        Call::Challenges { proof, randomness, sectors } => {
            let numbers: Vec<SectorId> = sectors.iter().map(|it| it.number.into()).collect();
            let proof = registered(proof)?;
            json!(post::generate_fallback_sector_challenges(proof, &randomness, &numbers, PROVER)?)
        }
        Call::Vanilla { proof, sector: Sector { number, comm_r, folder }, leaves } => {
            let proof = registered(proof)?;
            let [cache, file] = ["cache", "replica"].map(|name| folder.join(name));
            let replica = PrivateReplicaInfo::new(proof, comm_r, cache, file);
            let vanilla =
                post::generate_single_vanilla_proof(proof, number.into(), &replica, &leaves);
            BASE64_STANDARD.encode(vanilla?).into()
        }
        Call::VerifyPost { proof, randomness, sectors, bytes } => {
            let proof = registered(proof)?;
            let bytes = BASE64_STANDARD.decode(bytes)?;
            let public = |it: &Sector| (it.number.into(), PublicReplicaInfo::new(proof, it.comm_r));
            let replicas: BTreeMap<_, _> = sectors.iter().map(public).collect();
            json!(match proof.typ() {
                PoStType::Winning =>
                    post::verify_winning_post(&randomness, &bytes, &replicas, PROVER),
                PoStType::Window => {
                    post::verify_window_post(&randomness, &[(proof, &bytes)], &replicas, PROVER)
                }
            }?)
        }
        Call::VerifyFile { file, bytes } => {
            let request = Request::from_file(&BASE64_STANDARD.decode(file)?, Some(MINER), None)?;
            reference::verify(&request, &BASE64_STANDARD.decode(bytes)?)?.into()
        }
    })
}

fn main() -> Result<()> {
    println!("{}", answer(serde_json::from_reader(io::stdin().lock())?)?);
    Ok(())
}
