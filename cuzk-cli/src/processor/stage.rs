//! Damocles's tasks and outputs.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ValueEnum;
use cuzk::filecoin::api::{RegisteredPoStProof, RegisteredUpdateProof};
use cuzk::filecoin::parts::{PostTask, Replica, SectorReader, Submit};
use cuzk::filecoin::{Kind, ProofError, Submission};
use cuzk_daemon::Service;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Stage {
    Pc2,
    SnapEncode,
    C2,
    SnapProve,
    WindowPost,
    WinningPost,
}

#[derive(Deserialize)]
struct CommitTask<'a> {
    #[serde(borrow)]
    c1out: &'a RawValue,
    sector_id: u64,
    miner_id: u64,
}

#[derive(Deserialize)]
struct SnapTask {
    registered_proof: RegisteredUpdateProof,
    #[serde(rename = "vannilla_proofs")]
    vanilla_proofs: Vec<Vec<u8>>,
    comm_r_old: [u8; 32],
    comm_r_new: [u8; 32],
    comm_d_new: [u8; 32],
}

#[derive(Deserialize)]
struct SectorsTask {
    miner_id: u64,
    proof_type: RegisteredPoStProof,
    replicas: Vec<SectorFiles>,
    seed: [u8; 32],
}

#[derive(Deserialize)]
struct SectorFiles {
    sector_id: u64,
    comm_r: [u8; 32],
    cache_dir: std::path::PathBuf,
    sealed_file: std::path::PathBuf,
}

pub fn task_in<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Line<T> {
        task: T,
    }

    Ok(serde_json::from_slice::<Line<T>>(line).context("the task is malformed")?.task)
}

impl Stage {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// What it proves, unless it builds trees.
    pub fn kind(self) -> Option<Kind> {
        match self {
            Self::Pc2 | Self::SnapEncode => None,
            Self::C2 => Some(Kind::Porep),
            Self::SnapProve => Some(Kind::Snap),
            Self::WindowPost => Some(Kind::WindowPost),
            Self::WinningPost => Some(Kind::WinningPost),
        }
    }
}

/// The output for the task in `line`.
pub fn prove(
    kind: Kind,
    line: Vec<u8>,
    service: &Service,
    sectors: &SectorReader,
) -> Result<Value> {
    let mut fields = Submission::new(kind);
    match kind {
        Kind::Porep => {
            let task: CommitTask = task_in(&line)?;
            fields.vanilla_proof = task.c1out.get().into();
            fields.miner_id = task.miner_id;
            fields.sector_number = task.sector_id;
            drop(line);
            Ok(json!({ "proof": service.submit(&fields)? }))
        }
        Kind::Snap => {
            let task: SnapTask = task_in(&line)?;
            drop(line);
            fields.registered_proof = task.registered_proof as u64;
            fields.vanilla_proofs = task.vanilla_proofs;
            fields.comm_r_old = task.comm_r_old.into();
            fields.comm_r_new = task.comm_r_new.into();
            fields.comm_d_new = task.comm_d_new.into();
            Ok(json!(service.submit(&fields)?))
        }
        _ => post(kind, task_in(&line)?, service, sectors),
    }
}

fn post(kind: Kind, task: SectorsTask, service: &Service, sectors: &SectorReader) -> Result<Value> {
    let SectorsTask { miner_id: miner, proof_type: proof, replicas, seed: randomness } = task;
    let task = PostTask { proof, miner, randomness, first_partition: 0 };
    ensure!(task.submission(Vec::new()).kind == kind, "{proof:?} is not this stage's");
    // The manager repeats a good sector in place of each that it skips, and the map drops those.
    let replica = |SectorFiles { sector_id, comm_r, cache_dir, sealed_file }| {
        (sector_id, Replica { comm_r, cache: cache_dir, file: sealed_file })
    };
    let vanilla_proofs = sectors.read(&task, &replicas.into_iter().map(replica).collect());
    match (vanilla_proofs.and_then(|proofs| task.prove(service, proofs)), kind) {
        (Ok(proof), Kind::WinningPost) => Ok(json!({ "proofs": [BASE64_STANDARD.encode(proof)] })),
        (Ok(proof), _) => Ok(json!({ "proofs": [BASE64_STANDARD.encode(proof)], "faults": [] })),
        // That is no error. The manager leaves them out and asks again.
        (Err(ProofError::FaultySectors(faults)), Kind::WindowPost) => {
            let numbers: Vec<u64> = faults.keys().map(|&sector| sector.into()).collect();
            tracing::warn!("{}", ProofError::FaultySectors(faults));
            Ok(json!({ "proofs": [], "faults": numbers }))
        }
        (Err(error), _) => Err(error.into()),
    }
}
