//! The daemon's life: bind, get ready, serve, drain and stop.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use axum::middleware;
use axum::serve::Listener;
use cuzk::batch::Scheduler;
use futures::stream;
use rustix::process::{Resource, getrlimit};
use sd_notify::NotifyState;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::server::HealthReporter;
use tracing::{info, warn};

use crate::engine::Engine;
use crate::engine::shares::Shares;
use crate::jobs::Jobs;
use crate::jobs::counters::Counters;
use crate::net::connections::{Limited, Named};
use crate::net::intake::{self, Intake};
use crate::net::listen::{Port, Private, bind_unix};
use crate::observe::monitor::{self, GrpcHealth, tell_systemd};
use crate::observe::{Daemon, Troubles};
use crate::wire::DESCRIPTORS;
use crate::wire::proving_engine_server::ProvingEngineServer;
use crate::{Address, Config, Error, Result, StopSignals};

const TICK: Duration = Duration::from_millis(100);
/// For the last replies to leave, and again for the devices to stop.
const GRACE: Duration = Duration::from_secs(5);
/// A caller whose host has vanished is noticed, and its jobs cancelled, within twice this.
const PING: Duration = Duration::from_secs(60);
/// The calls of one connection.
const STREAMS: u32 = 1024;
const STATUS_CONNECTIONS: usize = 32;
const STATUS_LIFETIME: Duration = Duration::from_secs(30);
/// The descriptors that connections leave for keys, drivers and the status port.
const OWN_DESCRIPTORS: u64 = 256;
/// A shared daemon ends once it has had no caller for so long.
const LINGER: Duration = Duration::from_millis(500);
const REFLECTION_BYTES: usize = 4 << 10;

/// Serves until SIGTERM or SIGINT, or until only a new process can go on, which is an error.
/// `dropped_log_lines` counts those that the log's reader was too slow for.
pub fn serve(
    config: Config,
    dropped_log_lines: impl Fn() -> u64 + Send + Sync + 'static,
) -> Result<()> {
    config.check()?;
    let config = &Arc::new(config);
    info!("cuzk {}", config.version);
    config.warnings.iter().for_each(|warning| warn!("{warning}"));
    let counters = Arc::new(Counters::new(dropped_log_lines));
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(4).thread_name("cuzk-net").enable_all().build()?;
    let mut engine = None;
    let outcome = runtime.block_on(async {
        // Bound first, so that a second daemon stops before it touches a card.
        match &config.daemon.listen.0 {
            Address::Unix(path) => {
                let (listener, _file) = bind_unix(path).await?;
                run(config, counters, listener, Address::Unix(path.clone()), &mut engine).await
            }
            address @ Address::Shared(name) => match Private::bind(name)? {
                Some(socket) => run(config, counters, socket, address.clone(), &mut engine).await,
                // Two callers started one at the same moment, and the other daemon serves both.
                None => Ok(()),
            },
            Address::Tcp(address) => {
                let port = Port::bind(*address, &config.daemon.allow_from).await?;
                let address = Address::Tcp(port.local_addr()?);
                run(config, counters, port, address, &mut engine).await
            }
        }
    });
    // A device that hangs must not keep the process from ending.
    let (stopped, wait) = mpsc::channel::<()>();
    std::thread::Builder::new().spawn(move || drop((runtime, engine, stopped)))?;
    let _ = wait.recv_timeout(GRACE);
    outcome
}

async fn run(
    config: &Arc<Config>,
    counters: Arc<Counters>,
    listener: impl Listener<Io: Named>,
    address: Address,
    keep: &mut Option<Arc<Engine>>,
) -> Result<()> {
    let settings = &config.daemon;
    let status_port = match settings.status_listen {
        Some(address) => Some(Port::bind(address, &settings.allow_from).await?),
        None => None,
    };
    // Before any driver is loaded. An OpenCL compiler built on LLVM adds a handler that hands
    // the signal on to the one before it, and that must not be the default, which kills.
    let mut signals = StopSignals::install()?;
    let same_config = config.clone();
    let engine = tokio::select! {
        engine = spawn_blocking(move || Engine::start(&same_config)) => engine.map_err(io::Error::other)??,
        () = signals.next() => return Ok(()),
    };
    *keep = Some(engine.clone());
    let jobs = Arc::new(Jobs::new(engine.clone(), counters.clone(), config));
    let intake = Arc::new(Intake::new(&engine.shares, settings.max_message_size, counters.clone()));
    let daemon = Arc::new(Daemon {
        jobs: jobs.clone(),
        intake,
        counters,
        version: config.version.clone(),
        started: Instant::now(),
        is_ready: false.into(),
        troubles: Troubles::default(),
    });

    if let Some(port) = status_port {
        info!("status on http://{}/status", port.local_addr()?);
        let port = limited(&daemon, port, STATUS_CONNECTIONS, STATUS_LIFETIME);
        tokio::spawn(axum::serve(port, monitor::routes(daemon.clone())).into_future());
    }
    let (routes, health) = grpc_routes(daemon.clone()).map_err(io::Error::other)?;
    let health = Arc::new(GrpcHealth::new(health));
    health.update(&daemon).await;
    tokio::spawn(monitor::watch(daemon.clone(), health.clone()));
    let (stop, stopping) = oneshot::channel();
    // Calls are taken at once, so that no PoSt waits for another key's load.
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let spare = descriptors.saturating_sub(OWN_DESCRIPTORS).max(descriptors / 4);
    let most = engine.shares.connections.min(spare.try_into().unwrap_or(usize::MAX));
    let listener = limited(&daemon, listener, most, Duration::MAX);
    let is_used = listener.usage();
    let server = spawn_grpc(&engine.shares, listener, routes, stopping);

    let serving = async {
        let same_engine = engine.clone();
        spawn_blocking(move || same_engine.ready_keys()).await.map_err(io::Error::other)?;
        daemon.is_ready.store(true, Ordering::Relaxed);
        health.update(&daemon).await;
        tell_systemd(NotifyState::Ready);
        info!("ready on {address}");
        std::future::pending().await
    };
    let outcome = tokio::select! {
        failure = serving => failure,
        () = signals.next() => Ok(()),
        () = until_unused(is_used), if config.is_shared() => Ok(()),
        fault = until(|| fatal_fault(engine.prover.scheduler(), config.gpus.cpu_fallback)) => Err(fault),
    };
    jobs.stop_intake();
    health.update(&daemon).await;
    tell_systemd(NotifyState::Stopping);
    info!(jobs = jobs.counts().1, "draining");
    tokio::select! {
        _ = timeout(settings.drain_timeout, until(|| (jobs.counts().1 == 0).then_some(()))) => {}
        () = signals.next() => {}
    }
    jobs.cancel_all("the daemon shut down before the job ended; send it again");
    let _ = stop.send(());
    let _ = timeout(GRACE, server).await;
    info!("stopped");
    outcome
}

/// What only a new process can mend: a lost device, or the lack of any. An operator who has
/// asked for the CPU as a fallback has chosen to go on without the card.
fn fatal_fault(scheduler: &Scheduler, has_fallback: bool) -> Option<Error> {
    let mut faults = scheduler.status().workers.into_iter().filter_map(|worker| worker.set_aside);
    let lost = faults.find(|fault| matches!(fault, cuzk::Error::DeviceLost(_)) && !has_fallback);
    lost.map(Error::from).or_else(|| {
        scheduler.ordinary_prover().is_none().then(|| cuzk::batch::Error::NoDevice.into())
    })
}

async fn until_unused(is_used: impl Fn() -> bool) {
    // Counted in ticks, so that a host that stood still is not taken for a time with no caller.
    let mut unused = Duration::ZERO;
    while unused < LINGER {
        sleep(TICK).await;
        unused = if is_used() { Duration::ZERO } else { unused + TICK };
    }
}

fn limited<L>(daemon: &Daemon, listener: L, most: usize, lifetime: Duration) -> Limited<L> {
    let closed = daemon.counters.closed_connections.clone();
    Limited::new(listener, most, lifetime, move || closed.inc())
}

async fn until<T>(look: impl Fn() -> Option<T>) -> T {
    loop {
        match look() {
            Some(found) => return found,
            None => sleep(TICK).await,
        }
    }
}

fn grpc_routes(
    daemon: Arc<Daemon>,
) -> Result<(Routes, HealthReporter), tonic_reflection::server::Error> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let guard = middleware::from_fn_with_state(daemon.intake.clone(), intake::guard);
    // The guard enforces the limit on messages.
    let engine = ProvingEngineServer::from_arc(daemon).max_decoding_message_size(usize::MAX);
    let routes = Routes::new(engine)
        .add_service(health)
        .add_service(reflection().build_v1()?.max_decoding_message_size(REFLECTION_BYTES))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(REFLECTION_BYTES));
    Ok((routes.into_axum_router().layer(guard).into(), reporter))
}

fn spawn_grpc(
    shares: &Shares,
    listener: Limited<impl Listener<Io: Named>>,
    routes: Routes,
    stopping: oneshot::Receiver<()>,
) -> JoinHandle<Result<(), tonic::transport::Error>> {
    let connections = stream::unfold(listener, |mut listener| async {
        Some((Ok::<_, Infallible>(listener.accept().await.0), listener))
    });
    let server = Server::builder()
        .initial_stream_window_size(shares.stream_window as u32)
        // It covers every stream's, so that calls which wait cannot stall one that may go on.
        .initial_connection_window_size(shares.stream_window as u32 * STREAMS)
        .max_concurrent_streams(STREAMS)
        // Curio has one connection, which must not be closed because many of its calls were
        // dropped or refused.
        .http2_max_pending_accept_reset_streams(Some(STREAMS as usize))
        .http2_max_local_error_reset_streams(None)
        .http2_keepalive_interval(Some(PING))
        .http2_keepalive_timeout(Some(PING))
        .add_routes(routes);
    tokio::spawn(server.serve_with_incoming_shutdown(connections, async { drop(stopping.await) }))
}
