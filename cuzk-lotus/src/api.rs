//! The methods of Lotus's worker API that a miner calls.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use cuzk_filecoin::{Kind, Submission};
use jsonrpsee::RpcModule;
use jsonrpsee::core::RpcResult;
use jsonrpsee::types::{ErrorObjectOwned, Params};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::task::block_in_place;
use uuid::Uuid;

use crate::journal::Method;
use crate::post::{Call, skipped};
use crate::wire::{Bytes, CallId, Cid, SectorRef, WindowPostResult, brief, commitment};
use crate::{Role, Session, Worker};

/// 1.7.0. The miner wants the first two numbers to be its own.
const API_VERSION: u32 = 1 << 16 | 7 << 8;
/// Each family of proof numbers runs through the five sector sizes.
const SECTOR_SIZES: u64 = 5;
const SEAL_PROOFS: u64 = 4 * SECTOR_SIZES;
/// One is proved while the next is read.
const WINDOW_POSTS_AT_ONCE: usize = 2;

/// One role of the worker.
pub struct Api {
    worker: Arc<Worker>,
    session: usize,
}

pub fn module(worker: Arc<Worker>, session: usize) -> Result<RpcModule<Api>> {
    let role = worker.sessions[session].role;
    let mut module = RpcModule::new(Api { worker, session });
    module.register_method("Filecoin.Version", |_, _, _| API_VERSION)?;
    module.register_method("Filecoin.Session", |_, api, _| api.heartbeat())?;
    module.register_method("Filecoin.Info", |_, api, _| api.info())?;
    module.register_method("Filecoin.TaskTypes", |_, api, _| api.task_types())?;
    module.register_method("Filecoin.Paths", |_, _, _| json!([]))?;
    match role {
        Role::Sealing => {
            module.register_method("Filecoin.SealCommit2", |params, api, _| {
                block_in_place(|| api.commit(&params)).map_err(failure)
            })?;
            module.register_method("Filecoin.ProveReplicaUpdate2", |params, api, _| {
                block_in_place(|| api.update(&params)).map_err(failure)
            })?;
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
    fn session(&self) -> &Session {
        &self.worker.sessions[self.session]
    }

    fn kinds(&self) -> impl Iterator<Item = Kind> {
        let kinds = self.worker.settings.kinds.iter().copied();
        kinds.filter(|&kind| Role::of(kind) == self.session().role)
    }

    /// The miner gives no work to a worker while this fails, and drops one whose id is nil.
    fn heartbeat(&self) -> RpcResult<Uuid> {
        if self.worker.is_closing.load(Ordering::Relaxed) {
            self.session().has_left.store(true, Ordering::Relaxed);
            return Ok(Uuid::nil());
        }
        self.worker.trouble.lock().as_ref().map_or(Ok(self.session().id), |why| Err(failure(why)))
    }

    fn task_types(&self) -> Value {
        let is_open = !self.worker.is_closing.load(Ordering::Relaxed);
        self.kinds().filter(|_| is_open).map(|kind| (task_name(kind), json!({}))).collect()
    }

    /// Lotus's own table would reserve 150 GiB and the whole card for each commit. Here only the
    /// number of calls is limited, and each counts as a core so that the miner can compare workers.
    fn info(&self) -> Value {
        let at_once = match self.session().role {
            Role::Sealing => self.worker.settings.sectors,
            Role::WindowPost => WINDOW_POSTS_AT_ONCE,
            // The miner fails a WinningPoSt that has to wait, so it has no limit.
            Role::WinningPost => 0,
        };
        let needs = json!({ "MaxParallelism": 1, "MaxConcurrent": at_once });
        let by_proof: BTreeMap<_, _> = (0..SEAL_PROOFS).map(|proof| (proof, &needs)).collect();
        let table: Value = self.kinds().map(|kind| (task_name(kind), json!(by_proof))).collect();
        let host = rustix::system::sysinfo();
        json!({
            "Hostname": rustix::system::uname().nodename().to_string_lossy(),
            "IgnoreResources": true,
            "Resources": {
                "MemPhysical": host.totalram * u64::from(host.mem_unit),
                "CPUs": std::thread::available_parallelism().map_or(1, usize::from),
                "GPUs": [],
                "Resources": table,
            },
        })
    }

    fn submission(&self, kind: Kind, sector: &SectorRef) -> Result<Submission> {
        ensure!(self.kinds().any(|own| own == kind), "this worker does not prove {kind}");
        let (mut fields, number) = (Submission::new(kind), sector.seal_proof);
        ensure!(number < SEAL_PROOFS, "{number} is not a seal proof's number");
        fields.registered_proof = if kind == Kind::Snap { number % SECTOR_SIZES } else { number };
        (fields.miner_id, fields.sector_number) = (sector.id.miner, sector.id.number);
        Ok(fields)
    }

    fn commit(&self, params: &Params) -> Result<CallId> {
        let (sector, Bytes(phase1_output)) = parse(params)?;
        let mut fields = self.submission(Kind::Porep, &sector)?;
        fields.vanilla_proof = phase1_output;
        self.worker.clone().seal(Method::SealCommit2, sector.id, fields)
    }

    fn update(&self, params: &Params) -> Result<CallId> {
        let (sector, old, new, data, proofs): (_, Cid, Cid, Cid, Vec<Bytes>) = parse(params)?;
        let mut fields = self.submission(Kind::Snap, &sector)?;
        fields.comm_r_old = commitment(&old.text)?.into();
        fields.comm_r_new = commitment(&new.text)?.into();
        fields.comm_d_new = commitment(&data.text)?.into();
        fields.vanilla_proofs = proofs.into_iter().map(|proof| proof.0).collect();
        self.worker.clone().seal(Method::ProveReplicaUpdate2, sector.id, fields)
    }

    /// Faulty sectors are no error. The miner leaves them out and calls again.
    async fn window_post(&self, params: &Params<'_>) -> Result<WindowPostResult> {
        let (proof_number, miner, sectors, partition, randomness) = parse(params)?;
        let kind = Kind::WindowPost;
        let call = Call { kind, proof_number, miner, sectors, partition, randomness };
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
