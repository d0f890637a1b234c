//! Starting and stopping, so that neither costs a sector.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cuzk_daemon::{Service, StopSignals};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::api::Api;
use crate::journal::Journal;
use crate::miner::{Miner, Refusal};
use crate::offers::{HEARTBEAT, Offers, Role};
use crate::sealing::Sealing;
use crate::server::Server;
use crate::worker::{Actor, Settings, Worker};

/// The miner asks after each worker every 10 s.
const FAREWELL: Duration = Duration::from_secs(15);
/// The miner holds further sectors ready for a worker, and sends one as each result comes back,
/// even after it has dropped the worker. So the port stays open this long after the last.
const AFTER_LAST_RESULT: Duration = Duration::from_secs(3);
/// A worker that is stopping leaves its sectors in the journal once it has been stuck so long.
const STUCK: Duration = Duration::from_secs(30);

pub(crate) fn runtime() -> std::io::Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(4).thread_name("cuzk-lotus").enable_all().build()
}

/// Works until SIGTERM or SIGINT, or until a fault that a person must mend, which is an error.
pub fn run(settings: Settings, miner: Miner, prover: Arc<Service>) -> Result<()> {
    let runtime = runtime()?;
    let outcome = runtime.block_on(live(settings, miner, prover));
    // A call that waits for the daemon must not keep the process from ending.
    runtime.shutdown_background();
    outcome
}

async fn live(settings: Settings, miner: Miner, prover: Arc<Service>) -> Result<()> {
    let mut signals = StopSignals::install()?;
    let start = async {
        let actor = find_miner(&miner, &prover).await?;
        let worker = Arc::new(Worker::new(settings, miner, actor, prover)?);
        let journal = Journal::take(worker.journal_folder()).await?;
        anyhow::Ok((worker, journal))
    };
    let (worker, journal) = tokio::select! {
        started = start => started?,
        () = signals.next() => return Ok(()),
    };
    let listen = worker.settings.listen;
    let listener = TcpListener::bind(listen).await;
    let listener = listener.with_context(|| {
        format!("cannot listen on {listen}; name another address with --listen")
    })?;
    let address = listener.local_addr()?;

    let offers = Arc::new(Offers::new(worker.clone()));
    let sealing = Arc::new(Sealing::new(worker.clone(), journal));
    let server = Server::new(Api::new(worker.clone(), offers.clone(), sealing.clone()));
    let (stop, stopping) = oneshot::channel();
    let serving = tokio::spawn(server.clone().run(listener, stopping));
    // Only now, since each result makes the miner send the next sector to this port.
    sealing.resume()?;

    tokio::select! {
        fault = offers.keep(address) => return Err(fault),
        () = signals.next() => {}
    }
    info!(sectors = sealing.owed(), "finishing");
    let leave = async {
        let _ = timeout(FAREWELL, offers.close()).await;
        tokio::select! {
            () = until_quiet(&sealing, &server) => {}
            () = until_stuck(&sealing, &offers) => {}
        }
        let _ = stop.send(());
        worker.proving.until_zero().await;
        let _ = timeout(FAREWELL, serving).await;
    };
    tokio::select! {
        () = leave => {}
        () = signals.next() => {}
    }
    match sealing.owed() {
        0 => info!("stopped"),
        sectors => warn!(sectors, "stopped; the miner waits for this worker to be started again"),
    }
    Ok(())
}

async fn find_miner(miner: &Miner, prover: &Service) -> Result<Actor> {
    let mut has_warned = false;
    loop {
        let cause = match Actor::of(miner).await {
            Err(cause) if !matches!(cause.downcast_ref(), Some(Refusal::Token)) => cause,
            outcome => {
                prover.report(String::new());
                return outcome;
            }
        };
        if let Some(refusal) = prover.refusal() {
            bail!(refusal);
        }
        let trouble = format!("waiting for the miner: {cause:#}");
        if !std::mem::replace(&mut has_warned, true) {
            warn!("{trouble}");
        }
        prover.report(trouble);
        sleep(HEARTBEAT).await;
    }
}

async fn until_quiet(sealing: &Sealing, server: &Server) {
    let is_quiet = || !server.is_receiving() && sealing.is_idle_for(AFTER_LAST_RESULT);
    until_lasting(Duration::ZERO, is_quiet).await;
}

/// Until the daemon has long been unable to prove, or the miner to take a result.
async fn until_stuck(sealing: &Sealing, offers: &Offers) {
    let is_stuck = || offers.able(Role::Sealing).is_empty() || sealing.only_delivers();
    until_lasting(STUCK, is_stuck).await;
}

async fn until_lasting(time: Duration, is_so: impl Fn() -> bool) {
    const GLANCE: Duration = Duration::from_millis(100);
    let mut lasted = Duration::ZERO;
    while lasted <= time {
        sleep(GLANCE).await;
        lasted = if is_so() { lasted + GLANCE } else { Duration::ZERO };
    }
}
