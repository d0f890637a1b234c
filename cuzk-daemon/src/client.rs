//! Blocking calls to a daemon.

mod launcher;
mod service;
mod watch;

use std::fmt::Write;
use std::io;
use std::time::Duration;

use bytesize::ByteSize;
use cuzk::filecoin::{CircuitId, Provenance, Submission};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tokio::runtime::Runtime;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status};

pub use self::launcher::Launcher;
pub use self::service::{SEALING_PATIENCE, Service};
use crate::net::listen::{abstract_path, is_trusted};
use crate::observe::metrics;
use crate::wire::await_proof_response::Status as Verdict;
use crate::wire::proving_engine_client::ProvingEngineClient;
use crate::wire::srs_status::Tier;
use crate::wire::{
    GetMetricsRequest, GetStatusRequest, GetStatusResponse, HeartbeatRequest, HeartbeatResponse,
    PreloadSrsRequest, ProveRequest, is_for_now,
};
use crate::{Address, Error, Result};

/// For connecting, and for calls that do no proving.
const PATIENCE: Duration = Duration::from_secs(10);
/// While a call is open, the daemon is pinged this often, and has twice as long to answer.
const PING: Duration = Duration::from_secs(10);

/// A proof from a daemon, which has verified it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Answer {
    /// The bytes that the chain takes.
    pub proof: Vec<u8>,
    /// Whose key it was made with.
    pub provenance: Provenance,
    /// The name of each stage of the job, and its time in seconds.
    pub times: [(&'static str, f64); 4],
}

/// A connection to a daemon, which several threads can call at once.
pub struct Client {
    stub: ProvingEngineClient<Channel>,
    runtime: Runtime,
    pub(crate) address: String,
}

/// The memory that a prover's process holds at one moment, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct MemorySample {
    /// All resident pages.
    pub resident: u64,
    /// Those that no file backs.
    pub anonymous: u64,
    /// Host memory pinned for transfers.
    pub pinned: u64,
    /// Allocated on the cards.
    pub vram: u64,
}

fn unreachable(address: &str, error: &dyn std::error::Error) -> Error {
    let causes = std::iter::successors(Some(error), |error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    Error::Unreachable { address: address.to_owned(), cause }
}

fn uri_of(address: &str) -> Result<String> {
    let host = match address.split_once("://") {
        _ if address.starts_with("unix:") => return Ok(address.to_owned()),
        Some(("tcp" | "http" | "grpc", host)) => Some(host),
        Some(_) => None,
        None => Some(address),
    };
    // A resolver would take a port alone for the address of some stranger's host.
    let host = host.filter(|host| host.trim_matches([':', '/']).parse::<u32>().is_err());
    let wrong = || Error::Setting(format!("{address:?} is neither HOST:PORT nor unix://PATH"));
    host.map(|host| format!("http://{host}")).ok_or_else(wrong)
}

/// Any user can take a socket's name, so its holder is checked.
async fn connect_shared(name: String) -> io::Result<TokioIo<UnixStream>> {
    let stream = UnixStream::connect(abstract_path(&name)).await?;
    match is_trusted(&stream)? {
        true => Ok(TokioIo::new(stream)),
        false => Err(io::Error::other("another user holds that socket")),
    }
}

impl Client {
    /// Connects to `unix://PATH` or `HOST:PORT`.
    pub fn connect(address: &str) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let shared = address.strip_prefix(Address::SHARED).map(str::to_owned);
        let uri = uri_of(if shared.is_some() { "localhost" } else { address })?;
        let connect = async {
            let endpoint = Endpoint::from_shared(uri)?.connect_timeout(PATIENCE);
            let endpoint = endpoint.http2_keep_alive_interval(PING).keep_alive_timeout(2 * PING);
            match shared {
                Some(name) => {
                    let connector = tower::service_fn(move |_| connect_shared(name.clone()));
                    endpoint.connect_with_connector(connector).await
                }
                None => endpoint.connect().await,
            }
        };
        let channel = runtime.block_on(connect).map_err(|error| unreachable(address, &error))?;
        Ok(Self { stub: ProvingEngineClient::new(channel), runtime, address: address.to_owned() })
    }

    fn call<T>(
        &self,
        limit: Duration,
        call: impl AsyncFnOnce(ProvingEngineClient<Channel>) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let reply = self
            .runtime
            .block_on(async { tokio::time::timeout(limit, call(self.stub.clone())).await });
        let reply = reply.map_err(|silence| unreachable(&self.address, &silence))?;
        reply.map(Response::into_inner).map_err(|status| match std::error::Error::source(&status) {
            Some(broken) => unreachable(&self.address, broken),
            None if is_for_now(&status) => Error::Later(status.message().to_owned()),
            None if status.code() == Code::Unimplemented => Error::Setting(format!(
                "{} answers, but not as a proving daemon of this version; use the address in its \
                 daemon.listen, and upgrade it first",
                self.address
            )),
            None => Error::Call { cause: String::new(), reason: status.message().to_owned() },
        })
    }

    /// Waits for a proof, for as long as the daemon answers pings.
    pub fn prove(&self, submission: Submission) -> Result<Answer> {
        let request = ProveRequest { submit: Some(submission.into()) };
        let reply = self.call(Duration::MAX, async |mut stub| stub.prove(request).await)?;
        let result = reply.result.unwrap_or_default();
        match result.status() {
            Verdict::Completed => {}
            Verdict::Cancelled => return Err(Error::Later(result.error_message)),
            _ => return Err(Error::Call { cause: result.cause, reason: result.error_message }),
        }
        let times = [
            ("queue", result.queue_wait_ms),
            ("load_key", result.srs_load_ms),
            ("witness", result.synthesis_ms),
            ("device", result.gpu_compute_ms),
        ];
        let times = times.map(|(name, ms)| (name, ms as f64 / 1e3));
        let provenance =
            if result.development_key { Provenance::Development } else { Provenance::Official };
        Ok(Answer { proof: result.proof, provenance, times })
    }

    /// Waits until the daemon has the key loaded.
    pub fn preload(&self, id: CircuitId) -> Result<()> {
        let request = PreloadSrsRequest { circuit_id: id.to_string() };
        self.call(Duration::MAX, async |mut stub| stub.preload_srs(request).await).map(drop)
    }

    fn heartbeat(&self, ids: &[CircuitId], trouble: String) -> Result<HeartbeatResponse> {
        let circuit_ids = ids.iter().map(CircuitId::to_string).collect();
        let request = HeartbeatRequest { circuit_ids, trouble };
        self.call(PATIENCE, async |mut stub| stub.heartbeat(request).await)
    }

    /// The daemon's memory now, if its metrics tell it.
    pub fn memory(&self) -> Result<Option<MemorySample>> {
        let reply =
            self.call(PATIENCE, async |mut stub| stub.get_metrics(GetMetricsRequest {}).await)?;
        let gauge = |name: &str| {
            let mut lines = reply.prometheus_text.lines();
            lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
        };
        let memory = || {
            Some(MemorySample {
                resident: gauge(metrics::RESIDENT)?,
                anonymous: gauge(metrics::ANONYMOUS)?,
                pinned: gauge(metrics::PINNED)?,
                vram: gauge(metrics::VRAM_ALLOCATED)?,
            })
        };
        Ok(memory())
    }

    fn status(&self) -> Result<GetStatusResponse> {
        self.call(PATIENCE, async |mut stub| stub.get_status(GetStatusRequest {}).await)
    }

    /// The daemon's state, which is `ok`, `degraded` or `down`, and the reasons for it.
    pub fn health(&self) -> Result<(String, Vec<String>)> {
        self.status().map(|status| (status.health, status.health_reasons))
    }

    /// The names of the daemon's devices.
    pub fn devices(&self) -> Result<Vec<String>> {
        Ok(self.status()?.gpus.into_iter().map(|gpu| gpu.name).collect())
    }

    /// The daemon's health, devices, keys and queues, for a person to read.
    pub fn describe(&self) -> Result<String> {
        let status = self.status()?;
        let mut text = format!(
            "up {} s; {} proved, {} failed",
            status.uptime_seconds, status.total_proofs_completed, status.total_proofs_failed
        );
        let mut row = |label: String, value: String| {
            let _ = write!(text, "\n{label:<20}{value}");
        };
        // Curio's own daemon does not tell its health.
        if !status.health.is_empty() {
            row("health".to_owned(), status.health);
        }
        status.health_reasons.into_iter().for_each(|reason| row(String::new(), reason));
        if !status.version.is_empty() {
            row("version".to_owned(), status.version);
        }
        for gpu in status.gpus {
            let memory = match (ByteSize(gpu.vram_free_bytes), gpu.vram_total_bytes) {
                (_, 0) => String::new(),
                (free, total) => format!(", {free} of {} free", ByteSize(total)),
            };
            let work = match gpu.current_job_id.as_str() {
                "" => "idle".to_owned(),
                job => format!("proving {} {job:?}", gpu.current_proof_kind),
            };
            row(format!("device {}", gpu.ordinal), format!("{}{memory}, {work}", gpu.name));
        }
        for key in status.loaded_srs {
            let place = match key.tier() {
                Tier::Hot => format!("{}, resident", ByteSize(key.size_bytes)),
                Tier::Warm => format!("{}, streamed", ByteSize(key.size_bytes)),
                Tier::Cold => "on disk".to_owned(),
            };
            let form = if key.prepared { ", prepared" } else { "" };
            row(
                format!("key {}", key.circuit_id),
                format!("{place}, {} jobs{form}", key.ref_count),
            );
        }
        for queue in status.queues {
            let jobs = format!("{} running, {} waiting", queue.in_progress, queue.pending);
            row(format!("queue {}", queue.proof_kind), jobs);
        }
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_alone_is_no_address() {
        for address in ["9820", ":9820", "tcp://9820", "http://9820/"] {
            assert!(uri_of(address).unwrap_err().to_string().contains("HOST:PORT"), "{address}");
        }
        assert_eq!(uri_of("[::1]:9820").unwrap(), "http://[::1]:9820");
        assert_eq!(uri_of("grpc://prover").unwrap(), "http://prover");
    }
}
