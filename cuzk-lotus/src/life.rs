//! Getting ready, joining the miner, joining it again, and leaving.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cuzk_filecoin::{CircuitId, ProofError};
use serde::de::IgnoredAny;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use uuid::Uuid;

use crate::journal::Journal;
use crate::miner::Refusal;
use crate::server::Server;
use crate::{Miner, Prover, Role, Session, Settings, Tally, Worker, blocking};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// The miner asks after each worker every 10 s.
const FAREWELL: Duration = Duration::from_secs(15);

/// Works until SIGTERM or SIGINT, or until only a new process can go on, which is an error.
pub fn run(settings: Settings, miner: Miner, prover: Arc<dyn Prover>) -> Result<()> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(4).thread_name("cuzk-lotus").enable_all().build()?;
    let outcome = runtime.block_on(live(settings, miner, prover));
    // A device that hangs must not keep the process from ending.
    runtime.shutdown_background();
    outcome
}

async fn live(settings: Settings, miner: Miner, prover: Arc<dyn Prover>) -> Result<()> {
    let mut signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    // A closed terminal sends this. Tokio's handler stays for good, and does nothing.
    drop(signal(SignalKind::hangup())?);
    let listener = TcpListener::bind(settings.listen).await.with_context(|| {
        format!("cannot listen on {}; name another address with --listen", settings.listen)
    })?;
    let address = listener.local_addr()?;
    let worker = tokio::select! {
        worker = start(settings, miner, prover) => worker?,
        () = next(&mut signals) => return Ok(()),
    };
    let (stop, stopping) = oneshot::channel();
    let server = tokio::spawn(Server::new(&worker)?.run(listener, stopping));
    let outcome = tokio::select! {
        fault = worker.stay_joined(address) => Err(fault),
        fault = worker.watch_prover() => Err(fault),
        () = next(&mut signals) => Ok(()),
    };
    worker.is_closing.store(true, Ordering::Relaxed);
    info!(jobs = worker.proving.receiver_count(), "finishing");
    let leave = async {
        let _ = timeout(FAREWELL, worker.until_dropped()).await;
        let _ = stop.send(());
        worker.proving.closed().await;
        // A result that the miner has not taken by then is on disk for the next process.
        let _ = timeout(FAREWELL, async { tokio::join!(worker.owed.closed(), server) }).await;
    };
    tokio::select! {
        () = leave => {}
        () = next(&mut signals) => {}
    }
    info!("stopped");
    outcome
}

async fn next([terminate, interrupt]: &mut [Signal; 2]) {
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
}

/// The miner is offered no task whose key is not loaded.
async fn start(settings: Settings, miner: Miner, prover: Arc<dyn Prover>) -> Result<Arc<Worker>> {
    let (actor, sector_size) = patiently("the miner", async || {
        let actor: String = miner.call("ActorAddress", [(); 0]).await?;
        let sector_size: u64 = miner.call("ActorSectorSize", [&actor]).await?;
        Ok((actor, sector_size))
    })
    .await?;
    // Two workers on one host have two ports, and one port may serve several miners in turn.
    let actor_id: u64 =
        actor.get(2..).and_then(|id| id.parse().ok()).context("the miner has no id")?;
    let folder = settings.state_folder.join(format!("{actor_id}-{}", settings.listen.port()));
    let (journal, left_over) = Journal::open(folder)?;
    let roles = Role::ALL.into_iter();
    let sessions = roles
        .filter(|&role| settings.kinds.iter().any(|&kind| Role::of(kind) == role))
        .map(|role| Session { role, id: Uuid::new_v4(), has_left: false.into() })
        .collect();
    let worker = Arc::new(Worker {
        settings,
        miner,
        prover,
        journal,
        sessions,
        trouble: None.into(),
        is_closing: false.into(),
        proving: Tally::new(()),
        owed: Tally::new(()),
    });
    for entry in left_over {
        let (worker, owed) = (worker.clone(), worker.owed.subscribe());
        tokio::spawn(async move { drop((worker.deliver(entry).await, owed)) });
    }

    let mut kinds = worker.settings.kinds.clone();
    // So that no other key takes WinningPoSt's room.
    kinds.sort_by_key(|kind| std::cmp::Reverse(kind.priority()));
    for kind in kinds {
        let id = CircuitId::all().find(|id| id.kind() == kind && id.sector_size() == sector_size);
        let id = id.with_context(|| format!("no circuit has sectors of {sector_size} bytes"))?;
        let preload = async || {
            let prover = worker.prover.clone();
            Ok(blocking(move || prover.preload(id)).await?)
        };
        patiently("the daemon", preload).await.with_context(|| format!("cannot prove {id}"))?;
    }
    Ok(worker)
}

/// Tries until `attempt` works, or fails in a way that time will not mend.
async fn patiently<T>(whom: &str, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let mut has_warned = false;
    loop {
        match attempt().await {
            Err(cause) if may_pass(&cause) => {
                if !std::mem::replace(&mut has_warned, true) {
                    warn!("waiting for {whom}: {cause:#}");
                }
                sleep(HEARTBEAT).await;
            }
            outcome => return outcome,
        }
    }
}

fn may_pass(error: &anyhow::Error) -> bool {
    match error.downcast_ref::<ProofError>() {
        Some(error) => matches!(error, ProofError::Service { may_pass: true, .. }),
        None => !matches!(error.downcast_ref(), Some(Refusal::Token)),
    }
}

impl Worker {
    /// A miner that restarts has a new session, and has forgotten its workers.
    async fn stay_joined(&self, address: SocketAddr) -> anyhow::Error {
        let (mut joined, mut last_warning) = (vec![None; self.sessions.len()], None);
        loop {
            let warning = match self.join(address, &mut joined).await {
                Err(fault) if !may_pass(&fault) => return fault,
                outcome => outcome.err().map(|cause| format!("{cause:#}")),
            };
            if let Some(warning) = warning.as_ref().filter(|_| warning != last_warning) {
                warn!("cannot join the miner: {warning}");
            }
            last_warning = warning;
            sleep(HEARTBEAT).await;
        }
    }

    async fn join(&self, address: SocketAddr, joined: &mut [Option<Uuid>]) -> Result<()> {
        let now = Some(self.miner.call("Session", [(); 0]).await?);
        for (session, joined) in self.sessions.iter().zip(joined).filter(|pair| *pair.1 != now) {
            let address = block_in_place(|| self.as_the_miner_sees(address))?;
            let url = format!("http://{address}{}", session.role.path());
            self.miner.call::<IgnoredAny>("WorkerConnect", [&url]).await?;
            info!("joined the miner as {url}");
            *joined = now;
        }
        Ok(())
    }

    /// For a worker that listens on every address, the one on its route to the miner.
    fn as_the_miner_sees(&self, address: SocketAddr) -> Result<SocketAddr> {
        if !address.ip().is_unspecified() {
            return Ok(address);
        }
        // Connecting a UDP socket sends nothing.
        let socket = UdpSocket::bind((address.ip(), 0))?;
        if socket.connect(&self.miner.url().socket_addrs(|| None)?[..]).is_err() {
            bail!("{address} has no route to the miner; name this host's address with --listen");
        }
        Ok(SocketAddr::new(socket.local_addr()?.ip().to_canonical(), address.port()))
    }

    /// Keeps work away while the daemon is down, so that the miner can send it elsewhere.
    async fn watch_prover(&self) -> anyhow::Error {
        loop {
            let prover = self.prover.clone();
            let trouble = match blocking(move || prover.check()).await.map_err(Into::into) {
                Err(fault) if !may_pass(&fault) => return fault,
                outcome => outcome.err().map(|cause| cause.to_string()),
            };
            match (std::mem::replace(&mut *self.trouble.lock(), trouble.clone()), trouble) {
                (None, Some(trouble)) => warn!("taking no work for now: {trouble}"),
                (Some(_), None) => info!("taking work again"),
                _ => {}
            }
            sleep(HEARTBEAT).await;
        }
    }

    /// Until the miner hears that a role has closed, it may still send that role a PoSt.
    async fn until_dropped(&self) {
        while !self.sessions.iter().all(|session| session.has_left.load(Ordering::Relaxed)) {
            sleep(Duration::from_millis(100)).await;
        }
    }
}
