//! The methods of Lotus's worker API that a miner calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use cuzk_filecoin::Kind;
use jsonrpsee::types::{ErrorCode, ErrorObject, Request};
use serde_json::{Value, from_str, json};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use crate::journal::Method;
use crate::offers::{Offers, Role};
use crate::post::{Call, skipped};
use crate::sealing::{SEAL_PROOFS, Sealing};
use crate::wire::{PostProof, brief};
use crate::worker::Worker;

/// 1.7.0. The miner wants the first two numbers to be its own.
const API_VERSION: u32 = 1 << 16 | 7 << 8;
/// One is proved while the next is read. The miner counts all of a worker's PoSts as one, so the
/// others are made to wait here.
const WINDOW_POSTS_AT_ONCE: usize = 2;

pub struct Api {
    pub worker: Arc<Worker>,
    pub offers: Arc<Offers>,
    sealing: Arc<Sealing>,
    window_turns: Semaphore,
}

fn task_name(kind: Kind) -> &'static str {
    match kind {
        Kind::WindowPost => "post/v0/windowproof",
        Kind::WinningPost => "post/v0/winningproof",
        Kind::Snap => "seal/v0/provereplicaupdate/2",
        _ => "seal/v0/commit/2",
    }
}

impl Api {
    pub fn new(worker: Arc<Worker>, offers: Arc<Offers>, sealing: Arc<Sealing>) -> Self {
        Self { worker, offers, sealing, window_turns: Semaphore::new(WINDOW_POSTS_AT_ONCE) }
    }

    /// The JSON-RPC reply to a call of one of the worker's roles.
    pub async fn reply(&self, role: Role, call: &Request<'_>) -> Value {
        let params = call.params.as_ref().map_or("[]", |params| params.get());
        let error = match self.result(role, &call.method, params).await {
            Ok(Some(result)) => return json!({ "jsonrpc": "2.0", "id": call.id, "result": result }),
            Ok(None) => ErrorCode::MethodNotFound.into(),
            Err(cause) => ErrorObject::owned(1, brief(cause), None::<()>),
        };
        json!({ "jsonrpc": "2.0", "id": call.id, "error": error })
    }

    /// Gives `None` if the role has no such method.
    async fn result(&self, role: Role, method: &str, params: &str) -> Result<Option<Value>> {
        let accept = |method| block_in_place(|| self.sealing.accept(method, params.as_bytes()));
        Ok(Some(match (role, method.strip_prefix("Filecoin.").unwrap_or_default()) {
            (_, "Version") => json!(API_VERSION),
            (_, "Session") => json!(self.offers.session(role)?),
            (_, "Info") => self.info(role),
            (_, "TaskTypes") => self.task_types(role),
            (_, "Paths") => json!([]),
            (Role::Sealing, "SealCommit2") => json!(accept(Method::SealCommit2)?),
            (Role::Sealing, "ProveReplicaUpdate2") => json!(accept(Method::ProveReplicaUpdate2)?),
            (Role::WindowPost, "GenerateWindowPoSt") => self.window_post(params).await?,
            (Role::WinningPost, "GenerateWinningPoSt") => self.winning_post(params).await?,
            _ => return Ok(None),
        }))
    }

    fn task_types(&self, role: Role) -> Value {
        let kinds = self.offers.offered(role).into_iter();
        kinds.map(|kind| (task_name(kind), json!({}))).collect()
    }

    /// Lotus's own table would reserve 150 GiB and the whole card for each commit. Here only the
    /// number of calls is limited, and each counts as a core so that the miner can compare workers.
    fn info(&self, role: Role) -> Value {
        let at_once = match role {
            Role::Sealing => self.worker.settings.sectors,
            Role::WindowPost => WINDOW_POSTS_AT_ONCE,
            // The miner fails a WinningPoSt that has to wait, so it has no limit.
            Role::WinningPost => 0,
        };
        let needs = json!({ "MaxParallelism": 1, "MaxConcurrent": at_once });
        let by_proof: BTreeMap<_, _> = (0..SEAL_PROOFS).map(|proof| (proof, &needs)).collect();
        let kinds = self.worker.settings.kinds.iter().copied();
        let kinds = kinds.filter(|&kind| Role::of(kind) == role);
        let table: Value = kinds.map(|kind| (task_name(kind), json!(by_proof))).collect();
        let host = rustix::system::sysinfo();
        let host_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        json!({
            "Hostname": self.worker.settings.name.clone().unwrap_or_else(host_name),
            "IgnoreResources": true,
            "Resources": {
                "MemPhysical": host.totalram * u64::from(host.mem_unit),
                "CPUs": std::thread::available_parallelism().map_or(1, usize::from),
                "GPUs": self.worker.prover.devices().unwrap_or_default(),
                "Resources": table,
            },
        })
    }

    /// Faulty sectors are no error. The miner leaves them out and calls again.
    async fn window_post(&self, params: &str) -> Result<Value> {
        let (proof_number, miner, sectors, partition, randomness) = from_str(params)?;
        let kind = Kind::WindowPost;
        let call = Call { kind, proof_number, miner, sectors, partition, randomness };
        let _turn = self.window_turns.acquire().await;
        let (proof, skipped) = match self.worker.post(call).await {
            Ok(proof) => (proof, Vec::new()),
            Err(error) => (PostProof::default(), skipped(miner, &error).ok_or(error)?),
        };
        Ok(json!({ "PoStProofs": proof, "Skipped": skipped }))
    }

    async fn winning_post(&self, params: &str) -> Result<Value> {
        let (proof_number, miner, sectors, randomness) = from_str(params)?;
        let kind = Kind::WinningPost;
        let call = Call { kind, proof_number, miner, sectors, partition: 0, randomness };
        Ok(json!([self.worker.post(call).await?]))
    }
}
