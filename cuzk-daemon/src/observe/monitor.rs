//! Tells the daemon's health to gRPC health, the log and systemd, and serves the status port.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, CONNECTION, CONTENT_TYPE};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router, middleware};
use cuzk::host::ProcessMemory;
use sd_notify::NotifyState;
use tokio::sync::{Mutex, oneshot};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tracing::{info, warn};

use super::page;
use crate::observe::Daemon;
use crate::observe::health::{self, Health};
use crate::observe::status::Snapshot;
use crate::wire::proving_engine_server::SERVICE_NAME;

const TICK: Duration = Duration::from_millis(250);
/// An idle daemon gives freed memory back once its size has moved by so much. Otherwise it would
/// keep the most that each of its threads has ever used.
const UNTRIMMED_BYTES: u64 = 4 << 20;

/// Without systemd there is nobody to tell, and that is no fault.
pub fn tell_systemd(state: NotifyState) {
    let _ = sd_notify::notify(&[state]);
}

/// The gRPC health service, and whether it last said that the daemon serves.
pub struct GrpcHealth(Mutex<(HealthReporter, Option<bool>)>);

impl GrpcHealth {
    pub fn new(reporter: HealthReporter) -> Self {
        Self(Mutex::new((reporter, None)))
    }

    /// Publishes the present verdict. It is drawn under the lock, so that an older one from
    /// another task cannot land on top of it.
    pub async fn update<'a>(&self, daemon: &'a Daemon) -> Snapshot<'a> {
        let (reporter, said) = &mut *self.0.lock().await;
        let snapshot = daemon.snapshot();
        let is_serving = snapshot.health.is_serving();
        if *said != Some(is_serving) {
            let status =
                if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
            reporter.set_service_status("", status).await;
            reporter.set_service_status(SERVICE_NAME, status).await;
            *said = Some(is_serving);
        }
        snapshot
    }
}

/// Runs for as long as the daemon does. A snapshot needs every lock that a job needs, so the
/// watchdog goes unfed if any of them is stuck.
pub async fn watch(daemon: Arc<Daemon>, grpc_health: Arc<GrpcHealth>) {
    let mut known = None::<Health>;
    let has_watchdog = sd_notify::watchdog_enabled().is_some();
    let mut after_trim = 0;
    loop {
        let snapshot = grpc_health.update(&daemon).await;
        let proved = snapshot.scheduler.workers.iter().map(|worker| worker.proved).sum();
        daemon.counters.history().sample(daemon.started.elapsed(), proved);
        if snapshot.scheduler.jobs.is_empty()
            && anonymous_bytes().abs_diff(after_trim) > UNTRIMMED_BYTES
        {
            give_back_memory().await;
            after_trim = anonymous_bytes();
        }
        let health = snapshot.health;
        if known.as_ref() != Some(&health) {
            let state = health.state().name();
            let reasons = health.reasons().join(". ");
            match health.state() {
                health::State::Ok => info!(state, "health"),
                _ if health.is_only_in_passing() => info!(state, reasons, "health"),
                _ => warn!(state, reasons, "health"),
            }
            // A line break would start another of systemd's variables.
            let line = format!("{state} {reasons}").replace('\n', " ");
            tell_systemd(NotifyState::Status(line.trim_end()));
            known = Some(health);
        }
        if has_watchdog {
            tell_systemd(NotifyState::Watchdog);
        }
        tokio::time::sleep(TICK).await;
    }
}

/// On a thread that ends with the work. Tokio would keep its own for 10 s after each trim, which
/// looks like a leak to whoever counts the threads.
async fn give_back_memory() {
    let (running, ended) = oneshot::channel::<()>();
    let _ = thread::Builder::new().name("cuzk-trim".to_owned()).spawn(move || {
        cuzk::host::give_back();
        drop(running);
    });
    let _ = ended.await;
}

fn anonymous_bytes() -> u64 {
    ProcessMemory::read().unwrap_or_default().anonymous
}

pub fn routes(daemon: Arc<Daemon>) -> Router {
    let status = async |State(daemon): State<Arc<Daemon>>| {
        ([(ACCESS_CONTROL_ALLOW_ORIGIN, "*")], Json(daemon.snapshot().to_json()))
    };
    let metrics = async |State(daemon): State<Arc<Daemon>>| {
        ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], daemon.snapshot().to_metrics())
    };
    let health = async |State(daemon): State<Arc<Daemon>>| {
        let health = daemon.snapshot().health;
        let code =
            if health.is_serving() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        (code, Json(health.to_json()))
    };
    // A connection that is kept would be cut at the end of its lifetime, perhaps in mid-request.
    let once = async |response: Response| ([(CONNECTION, "close")], response);
    page::routes()
        .route("/status", get(status))
        .route("/metrics", get(metrics))
        .route("/health", get(health))
        .layer(middleware::map_response(once))
        .with_state(daemon)
}
