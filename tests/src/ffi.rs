//! Does for the Go tests what filecoin-ffi does for Lotus, with Filecoin's own library.
//!
//! It reads one call as JSON, and writes the result as JSON.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk_filecoin::api::{
    PoStType, PrivateReplicaInfo, PublicReplicaInfo, RegisteredPoStProof, SectorId, post,
};
use cuzk_filecoin::parts::post_proof;
use cuzk_filecoin::reference::{self, Sample};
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
    Challenges { proof: u64, randomness: [u8; 32], sectors: Vec<Sector> },
    Vanilla { proof: u64, sector: Sector, leaves: Vec<u64> },
    VerifyPost { proof: u64, randomness: [u8; 32], sectors: Vec<Sector>, bytes: String },
    VerifyFile { file: String, bytes: String },
}

fn registered(number: u64) -> Result<RegisteredPoStProof> {
    let found = post_proof(Kind::WindowPost, number).or(post_proof(Kind::WinningPost, number));
    found.ok().context("no PoSt has that number")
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
