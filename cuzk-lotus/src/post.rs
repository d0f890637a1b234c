//! Both PoSts. The miner sends only challenges, so the vanilla proofs come from its storage servers.

use std::pin::pin;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use cuzk_filecoin::parts::{PATIENCE, PostTask, Vanilla, post_proof};
use cuzk_filecoin::{Kind, ProofError};
use futures::future::join_all;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::wire::{Bytes, Challenge, PostProof, SectorId, Storage, brief, commitment};
use crate::{Worker, blocking};

/// As `lotus-worker --post-parallel-reads` has it by default.
const READS_AT_ONCE: usize = 32;
/// Lotus's masks for a replica and its cache, and for those of a sector that has been updated.
const SEALED_FILES: u32 = 0b110;
const UPDATED_FILES: u32 = 0b11000;

pub struct Call {
    pub kind: Kind,
    pub proof_number: u64,
    pub miner: u64,
    pub sectors: Vec<Challenge>,
    pub partition: u32,
    pub randomness: Bytes,
}

impl Worker {
    /// An error that is the fault of some sectors is a [`ProofError::FaultySectors`].
    pub(crate) async fn post(&self, call: Call) -> Result<PostProof> {
        let (_proving, began) = (self.proving.subscribe(), Instant::now());
        let outcome = self.read_and_prove(&call).await;
        let Call { kind, miner, partition, .. } = call;
        let (sectors, total_ms) = (call.sectors.len(), began.elapsed().as_millis() as u64);
        match &outcome {
            Ok(_) => info!(%kind, miner, partition, sectors, total_ms, "proved"),
            Err(error) => warn!(%kind, miner, partition, sectors, reason = brief(error), "failed"),
        }
        Ok(PostProof { number: call.proof_number, bytes: Some(Bytes(outcome?)) })
    }

    async fn read_and_prove(&self, call: &Call) -> Result<Vec<u8>> {
        let proof = post_proof(call.kind, call.proof_number).map_err(|cause| anyhow!(cause))?;
        let (count, most) = (call.sectors.len(), proof.sector_count());
        ensure!(count <= most, "the call has {count} sectors, and a partition at most {most}");
        let randomness = call.randomness.0[..].try_into();
        let randomness = randomness.map_err(|_| anyhow!("the randomness is not 32 bytes"))?;
        let task =
            PostTask { proof, miner: call.miner, randomness, first_partition: call.partition };

        let turns = Semaphore::new(READS_AT_ONCE);
        let sectors = call.sectors.iter().map(|sector| self.read_in_turn(&turns, call, sector));
        let (sectors, prover) = (join_all(sectors).await, self.prover.clone());
        Ok(blocking(move || task.prove(&*prover, sectors)).await?)
    }

    /// A slow read gives up its turn, so that a dead disk does not hold up the others.
    async fn read_in_turn(&self, turns: &Semaphore, call: &Call, sector: &Challenge) -> Vanilla {
        let (turn, mut read) = (turns.acquire().await, pin!(self.read(call, sector)));
        let early = timeout(PATIENCE, &mut read).await;
        drop(turn);
        let outcome = match early {
            Ok(outcome) => outcome,
            Err(_) => read.await,
        };
        outcome.map_err(|cause| (sector.sector_number.into(), brief(cause)))
    }

    /// Asks each server that has the sector, until one answers.
    async fn read(&self, call: &Call, sector: &Challenge) -> Result<Vec<u8>> {
        let id = SectorId { miner: call.miner, number: sector.sector_number };
        let files = if sector.update { UPDATED_FILES } else { SEALED_FILES };
        let places: Option<Vec<Storage>> =
            self.miner.call("StorageFindSector", (id, files, 0, false)).await?;
        let request =
            json!({ "Miner": id.miner, "Sector": sector, "ProofType": call.proof_number });
        // A vanilla proof starts with what it is about, and is checked against nothing else.
        let head = [&id.number.to_le_bytes()[..], &commitment(&sector.sealed.text)?].concat();
        let mut outcome = Err(anyhow!("the miner knows of no storage that has it"));
        for url in places.into_iter().flatten().flat_map(|place| place.base_urls).flatten() {
            outcome = self.miner.vanilla_proof(&url, &request, self.settings.read_limit).await;
            match &outcome {
                Ok(proof) if proof.starts_with(&head) => break,
                Ok(_) => outcome = Err(anyhow!("{url} sent a proof of another sector")),
                Err(_) => {}
            }
        }
        outcome
    }
}

/// The sectors that a failed call blames, if it blames any.
pub fn skipped(miner: u64, error: &anyhow::Error) -> Option<Vec<SectorId>> {
    let ProofError::FaultySectors(faults) = error.downcast_ref()? else { return None };
    Some(faults.keys().map(|&sector| SectorId { miner, number: sector.into() }).collect())
}
