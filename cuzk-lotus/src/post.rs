//! Both PoSts. The miner sends only challenges, so the vanilla proofs come from its storage servers.

use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use cuzk_filecoin::parts::{PostTask, post_proof};
use cuzk_filecoin::{Kind, ProofError};
use tracing::{info, warn};

use crate::blocking::blocking;
use crate::wire::{Bytes, Challenge, PostProof, SectorId, brief};
use crate::worker::Worker;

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
        let _proving = self.proving.enter();
        let began = Instant::now();
        let outcome = self.read_and_prove(&call).await;
        let Call { kind, miner, partition, .. } = call;
        let sectors = call.sectors.len();
        let total_ms = began.elapsed().as_millis() as u64;
        match &outcome {
            Ok(_) => info!(%kind, miner, partition, sectors, total_ms, "proved"),
            Err(error) => warn!(%kind, miner, partition, sectors, reason = brief(error), "failed"),
        }
        Ok(PostProof { number: call.proof_number, bytes: Some(Bytes(outcome?)) })
    }

    async fn read_and_prove(&self, call: &Call) -> Result<Vec<u8>> {
        let proof = post_proof(call.kind, call.proof_number).map_err(|cause| anyhow!(cause))?;
        let count = call.sectors.len();
        let most = proof.sector_count();
        ensure!(count <= most, "the call has {count} sectors, and a partition at most {most}");
        let randomness = call.randomness.0[..].try_into();
        let randomness = randomness.map_err(|_| anyhow!("the randomness is not 32 bytes"))?;
        let task =
            PostTask { proof, miner: call.miner, randomness, first_partition: call.partition };

        let vanilla_proofs = self.stores.read(&self.miner, task, &call.sectors).await?;
        let prover = self.prover.clone();
        Ok(blocking(move || task.prove(&*prover, vanilla_proofs)).await?)
    }
}

/// The sectors that a failed call blames, if it blames any.
pub fn skipped(miner: u64, error: &anyhow::Error) -> Option<Vec<SectorId>> {
    let ProofError::FaultySectors(faults) = error.downcast_ref()? else { return None };
    Some(faults.keys().map(|&sector| SectorId { miner, number: sector.into() }).collect())
}
