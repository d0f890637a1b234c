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

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Stage {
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

fn task_in<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Line<T> {
        task: T,
    }

    Ok(serde_json::from_slice::<Line<T>>(line).context("the task is malformed")?.task)
}

impl Stage {
    pub fn kind(self) -> Kind {
        match self {
            Self::C2 => Kind::Porep,
            Self::SnapProve => Kind::Snap,
            Self::WindowPost => Kind::WindowPost,
            Self::WinningPost => Kind::WinningPost,
        }
    }

    /// The output for the task in `line`.
    pub fn prove(self, line: Vec<u8>, service: &Service, sectors: &SectorReader) -> Result<Value> {
        let mut fields = Submission::new(self.kind());
        match self {
            Self::C2 => {
                let task: CommitTask = task_in(&line)?;
                fields.vanilla_proof = task.c1out.get().into();
                fields.miner_id = task.miner_id;
                fields.sector_number = task.sector_id;
                drop(line);
                Ok(json!({ "proof": service.submit(&fields)? }))
            }
            Self::SnapProve => {
                let task: SnapTask = task_in(&line)?;
                drop(line);
                fields.registered_proof = task.registered_proof as u64;
                fields.vanilla_proofs = task.vanilla_proofs;
                fields.comm_r_old = task.comm_r_old.into();
                fields.comm_r_new = task.comm_r_new.into();
                fields.comm_d_new = task.comm_d_new.into();
                Ok(json!(service.submit(&fields)?))
            }
            Self::WindowPost | Self::WinningPost => self.post(task_in(&line)?, service, sectors),
        }
    }

    fn post(self, task: SectorsTask, service: &Service, sectors: &SectorReader) -> Result<Value> {
        let SectorsTask { miner_id: miner, proof_type: proof, replicas, seed: randomness } = task;
        let task = PostTask { proof, miner, randomness, first_partition: 0 };
        ensure!(task.submission(Vec::new()).kind == self.kind(), "{proof:?} is not this stage's");
        // The manager repeats a good sector in place of each that it skips, and the map drops those.
        let replica = |SectorFiles { sector_id, comm_r, cache_dir, sealed_file }| {
            (sector_id, Replica { comm_r, cache: cache_dir, file: sealed_file })
        };
        let vanilla_proofs = sectors.read(&task, &replicas.into_iter().map(replica).collect());
        match (vanilla_proofs.and_then(|proofs| task.prove(service, proofs)), self) {
            (Ok(proof), Self::WinningPost) => {
                Ok(json!({ "proofs": [BASE64_STANDARD.encode(proof)] }))
            }
            (Ok(proof), _) => {
                Ok(json!({ "proofs": [BASE64_STANDARD.encode(proof)], "faults": [] }))
            }
            // That is no error. The manager leaves them out and asks again.
            (Err(ProofError::FaultySectors(faults)), Self::WindowPost) => {
                let numbers: Vec<u64> = faults.keys().map(|&sector| sector.into()).collect();
                tracing::warn!("{}", ProofError::FaultySectors(faults));
                Ok(json!({ "proofs": [], "faults": numbers }))
            }
            (Err(error), _) => Err(error.into()),
        }
    }
}
