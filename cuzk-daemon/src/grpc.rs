//! The methods of `cuzk.v1.ProvingEngine`.

use std::time::{Duration, Instant};

use cuzk::filecoin::CircuitId;
use tonic::{Request, Response, Status};

use crate::engine::failure::{Failure, shorten};
use crate::observe::Daemon;
use crate::wire::proving_engine_server::ProvingEngine;
use crate::wire::*;

type Reply<T> = Result<Response<T>, Status>;

fn circuit(id: &str) -> Result<CircuitId, Status> {
    // Cut short, since the error quotes it.
    let id = &id[..id.floor_char_boundary(32)];
    id.parse().map_err(|why: cuzk::Error| Status::invalid_argument(why.to_string()))
}

#[tonic::async_trait]
impl ProvingEngine for Daemon {
    async fn submit_proof(&self, call: Request<SubmitProofRequest>) -> Reply<SubmitProofResponse> {
        let (_, mut extensions, message) = call.into_parts();
        let job_id =
            self.jobs.enter(message, extensions.remove().unwrap_or_default()).await?.detach();
        let queue = self.jobs.engine.prover.scheduler().status().jobs;
        let ahead = queue.iter().position(|job| job.label == job_id).unwrap_or(0);
        let assigned_gpu = String::new();
        Ok(Response::new(SubmitProofResponse {
            job_id,
            queue_position: ahead as u32,
            assigned_gpu,
        }))
    }

    async fn await_proof(&self, call: Request<AwaitProofRequest>) -> Reply<AwaitProofResponse> {
        let AwaitProofRequest { job_id, timeout_ms } = call.into_inner();
        let mut claim = self.jobs.watch(&job_id)?;
        let limit = if timeout_ms == 0 { Duration::MAX } else { Duration::from_millis(timeout_ms) };
        let timed_out = |_| {
            let error_message = format!("no result within {timeout_ms} ms; the job goes on");
            let status = await_proof_response::Status::Timeout.into();
            Ok(AwaitProofResponse { job_id, status, error_message, ..Default::default() })
        };
        tokio::time::timeout(limit, claim.result())
            .await
            .unwrap_or_else(timed_out)
            .map(Response::new)
    }

    async fn prove(&self, call: Request<ProveRequest>) -> Reply<ProveResponse> {
        let (_, mut extensions, ProveRequest { submit }) = call.into_parts();
        let message = submit.ok_or_else(|| Status::invalid_argument("submit is missing"))?;
        let mut claim = self.jobs.enter(message, extensions.remove().unwrap_or_default()).await?;
        Ok(Response::new(ProveResponse { result: Some(claim.result().await?) }))
    }

    async fn cancel_proof(&self, call: Request<CancelProofRequest>) -> Reply<CancelProofResponse> {
        Ok(Response::new(CancelProofResponse {
            was_running: self.jobs.cancel(&call.get_ref().job_id),
        }))
    }

    async fn get_status(&self, _: Request<GetStatusRequest>) -> Reply<GetStatusResponse> {
        Ok(Response::new(self.snapshot().to_message()))
    }

    async fn get_metrics(&self, _: Request<GetMetricsRequest>) -> Reply<GetMetricsResponse> {
        Ok(Response::new(GetMetricsResponse { prometheus_text: self.snapshot().to_metrics() }))
    }

    async fn preload_srs(&self, call: Request<PreloadSrsRequest>) -> Reply<PreloadSrsResponse> {
        let began = Instant::now();
        let loaded = self.jobs.engine.preload(circuit(&call.get_ref().circuit_id)?).await;
        let loaded = loaded.map_err(|failure| match failure {
            Failure::Room(why) | Failure::Full(why) => Status::resource_exhausted(why),
            other => Status::failed_precondition(other.to_string()),
        })?;
        let load_time_ms = began.elapsed().as_millis() as u64;
        Ok(Response::new(PreloadSrsResponse { already_loaded: loaded.already, load_time_ms }))
    }

    async fn heartbeat(&self, call: Request<HeartbeatRequest>) -> Reply<HeartbeatResponse> {
        let HeartbeatRequest { circuit_ids, trouble } = call.into_inner();
        let ids = circuit_ids.iter().map(|id| circuit(id)).collect::<Result<Vec<_>, _>>()?;
        self.jobs.engine.want(&ids);
        if !trouble.is_empty() {
            self.troubles.report(shorten(trouble.replace(char::is_control, " ")));
        }
        Ok(Response::new(self.snapshot().to_heartbeat(&ids)))
    }

    async fn evict_srs(&self, call: Request<EvictSrsRequest>) -> Reply<EvictSrsResponse> {
        let name = circuit(&call.get_ref().circuit_id)?.to_string();
        // Freeing a card's memory waits for the card.
        let freed =
            tokio::task::block_in_place(|| self.jobs.engine.prover.scheduler().evict(&name));
        let freed = freed.map_err(|why| Status::failed_precondition(why.to_string()))?;
        let was_loaded = freed.is_some();
        let freed_bytes = freed.unwrap_or(0);
        Ok(Response::new(EvictSrsResponse { was_loaded, freed_bytes }))
    }
}
