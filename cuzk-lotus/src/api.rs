//! The methods of Lotus's worker API that a miner calls.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use anyhow::Result;
use cuzk_filecoin::Kind;
use jsonrpsee::RpcModule;
use jsonrpsee::types::{ErrorObjectOwned, Params};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;

use crate::journal::Method;
use crate::offers::{Offers, Role};
use crate::post::{Call, skipped};
use crate::sealing::{SEAL_PROOFS, Sealing};
use crate::wire::{WindowPostResult, brief};
use crate::worker::Worker;

/// 1.7.0. The miner wants the first two numbers to be its own.
const API_VERSION: u32 = 1 << 16 | 7 << 8;
/// One is proved while the next is read. The miner counts all of a worker's PoSts as one, so the
/// others are made to wait here.
const WINDOW_POSTS_AT_ONCE: usize = 2;

/// One role of the worker.
pub struct Api {
    role: Role,
    worker: Arc<Worker>,
    offers: Arc<Offers>,
    window_turns: Semaphore,
}

pub fn module(
    role: Role,
    worker: &Arc<Worker>,
    offers: &Arc<Offers>,
    sealing: &Arc<Sealing>,
) -> Result<RpcModule<Api>> {
    let window_turns = Semaphore::new(WINDOW_POSTS_AT_ONCE);
    let mut module =
        RpcModule::new(Api { role, worker: worker.clone(), offers: offers.clone(), window_turns });
    module.register_method("Filecoin.Version", |_, _, _| API_VERSION)?;
    module.register_method("Filecoin.Session", |_, api, _| {
        api.offers.session(api.role).map_err(failure)
    })?;
    module.register_method("Filecoin.Info", |_, api, _| api.info())?;
    module.register_method("Filecoin.TaskTypes", |_, api, _| api.task_types())?;
    module.register_method("Filecoin.Paths", |_, _, _| json!([]))?;
    match role {
        Role::Sealing => {
            for (name, method) in [
                ("Filecoin.SealCommit2", Method::SealCommit2),
                ("Filecoin.ProveReplicaUpdate2", Method::ProveReplicaUpdate2),
            ] {
                let sealing = sealing.clone();
                module.register_method(name, move |params, _, _| {
                    let params = params.as_str().unwrap_or_default().as_bytes();
                    block_in_place(|| sealing.accept(method, params)).map_err(failure)
                })?;
            }
        }
        Role::WindowPost => {
            module.register_async_method(
                "Filecoin.GenerateWindowPoSt",
                |params, api, _| async move { api.window_post(&params).await.map_err(failure) },
            )?;
        }
        Role::WinningPost => {
            module.register_async_method(
                "Filecoin.GenerateWinningPoSt",
                |params, api, _| async move { api.winning_post(&params).await.map_err(failure) },
            )?;
        }
    }
    Ok(module)
}

fn failure(cause: impl Display) -> ErrorObjectOwned {
    ErrorObjectOwned::owned(1, brief(cause), None::<()>)
}

fn parse<T: DeserializeOwned>(params: &Params) -> Result<T> {
    Ok(serde_json::from_str(params.as_str().unwrap_or("[]"))?)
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
    fn task_types(&self) -> Value {
        let kinds = self.offers.offered(self.role).into_iter();
        kinds.map(|kind| (task_name(kind), json!({}))).collect()
    }

    /// Lotus's own table would reserve 150 GiB and the whole card for each commit. Here only the
    /// number of calls is limited, and each counts as a core so that the miner can compare workers.
    fn info(&self) -> Value {
        let at_once = match self.role {
            Role::Sealing => self.worker.settings.sectors,
            Role::WindowPost => WINDOW_POSTS_AT_ONCE,
            // The miner fails a WinningPoSt that has to wait, so it has no limit.
            Role::WinningPost => 0,
        };
        let needs = json!({ "MaxParallelism": 1, "MaxConcurrent": at_once });
        let by_proof: BTreeMap<_, _> = (0..SEAL_PROOFS).map(|proof| (proof, &needs)).collect();
        let kinds = self.worker.settings.kinds.iter().copied();
        let kinds = kinds.filter(|&kind| Role::of(kind) == self.role);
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
    async fn window_post(&self, params: &Params<'_>) -> Result<WindowPostResult> {
        let (proof_number, miner, sectors, partition, randomness) = parse(params)?;
        let kind = Kind::WindowPost;
        let call = Call { kind, proof_number, miner, sectors, partition, randomness };
        let _turn = self.window_turns.acquire().await;
        Ok(match self.worker.post(call).await {
            Ok(proof) => WindowPostResult { proof, skipped: Vec::new() },
            Err(error) => {
                let skipped = skipped(miner, &error).ok_or(error)?;
                WindowPostResult { skipped, ..Default::default() }
            }
        })
    }

    async fn winning_post(&self, params: &Params<'_>) -> Result<Value> {
        let (proof_number, miner, sectors, randomness) = parse(params)?;
        let kind = Kind::WinningPost;
        let call = Call { kind, proof_number, miner, sectors, partition: 0, randomness };
        Ok(json!([self.worker.post(call).await?]))
    }
}
