//! What the daemon has counted since it started.

use std::time::Instant;

use cuzk::filecoin::Kind;
use parking_lot::{Mutex, MutexGuard};
use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry};
use tracing::warn;

use super::history::History;
use super::report::{Outcome, Report};
use crate::engine::failure::Failure;
use crate::wire::kind_name;

/// Why a call's message may not be taken, as a metric's label has it.
const REFUSALS: [&str; 5] = ["no_room", "too_large", "too_slow", "malformed", "dropped"];
/// From a WinningPoSt on a fast card to a sector behind a long queue, in seconds.
const BUCKETS: [f64; 12] = [0.25, 0.5, 1., 2., 5., 10., 20., 40., 80., 160., 600., 1800.];
pub const VALID: &str = "the metrics' names and labels are fixed, valid and distinct";

pub struct Counters {
    pub completed_total: IntCounter,
    pub failed_total: IntCounter,
    pub cancelled: IntCounter,
    pub refused: IntCounter,
    pub closed_connections: IntCounter,
    pub dropped_log_lines: Box<dyn Fn() -> u64 + Send + Sync>,
    refused_calls: IntCounterVec,
    failures: IntCounterVec,
    history: Mutex<History>,
    completed: IntCounterVec,
    failed: IntCounterVec,
    durations: HistogramVec,
    pub registry: Registry,
}

pub fn add<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<C>,
) -> C {
    let metric = metric.expect(VALID);
    registry.register(Box::new(metric.clone())).expect(VALID);
    metric
}

pub fn label(kind: Kind) -> [String; 1] {
    [kind_name(kind).replace('-', "_")]
}

impl Counters {
    pub fn new(dropped_log_lines: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        let registry = Registry::new();
        let counter = |name, help| add(&registry, IntCounter::new(name, help));
        let by = |name, help, labels: &[_]| {
            add(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let by_kind = |name, help| by(name, help, &["proof_kind"]);
        let durations = HistogramOpts::new("cuzk_proof_duration_seconds", "From request to proof");
        let durations = HistogramVec::new(durations.buckets(BUCKETS.into()), &["proof_kind"]);
        let counters = Self {
            completed_total: counter("cuzk_proofs_completed_total", "Jobs proved"),
            failed_total: counter("cuzk_proofs_failed_total", "Jobs failed"),
            cancelled: counter("cuzk_proofs_cancelled_total", "Jobs cancelled"),
            refused: counter("cuzk_proofs_refused_total", "Jobs that the queue had no room for"),
            closed_connections: counter(
                "cuzk_connections_closed_total",
                "Connections closed for silence or room",
            ),
            dropped_log_lines: Box::new(dropped_log_lines),
            refused_calls: by(
                "cuzk_calls_refused_total",
                "Calls whose message was not taken",
                &["cause"],
            ),
            failures: by(
                "cuzk_job_failures_total",
                "Jobs failed, by kind and cause",
                &["proof_kind", "cause"],
            ),
            history: Mutex::default(),
            completed: by_kind("cuzk_proofs_completed", "Jobs proved, by kind"),
            failed: by_kind("cuzk_proofs_failed", "Jobs failed, by kind"),
            durations: add(&registry, durations),
            registry,
        };
        // A series that starts at zero lets a rate see its first event.
        for kind in Kind::ALL {
            counters.completed(kind).reset();
            counters.failed(kind).reset();
            Failure::CAUSES.iter().for_each(|cause| counters.failures(kind, cause).reset());
        }
        REFUSALS
            .iter()
            .for_each(|cause| counters.refused_calls.with_label_values(&[cause]).reset());
        counters
    }

    pub fn completed(&self, kind: Kind) -> IntCounter {
        self.completed.with_label_values(&label(kind))
    }

    pub fn failed(&self, kind: Kind) -> IntCounter {
        self.failed.with_label_values(&label(kind))
    }

    fn failures(&self, kind: Kind, cause: &str) -> IntCounter {
        self.failures.with_label_values(&[&label(kind)[0], cause])
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    /// Logs, counts and remembers a job that has ended.
    pub fn record(&self, report: &Report) {
        report.log();
        self.history().record(report);
        let kind = report.identity.kind;
        match report.outcome {
            Outcome::Proved => {
                self.completed_total.inc();
                self.completed(kind).inc();
                self.durations
                    .with_label_values(&label(kind))
                    .observe(report.times.total.as_secs_f64());
            }
            Outcome::Failed => {
                self.failed_total.inc();
                self.failed(kind).inc();
                self.failures(kind, report.cause).inc();
            }
            Outcome::Cancelled => self.cancelled.inc(),
            Outcome::Refused => self.refused.inc(),
        }
    }

    pub fn count_refused_call(&self, cause: &str, caller: &str, reason: &str) {
        self.refused_calls.with_label_values(&[cause]).inc();
        if cause == "no_room" {
            self.history().last_refusal = Some(Instant::now());
        }
        warn!(caller, cause, reason, "a call's message was not taken");
    }

    pub fn refused_calls(&self) -> u64 {
        REFUSALS.iter().map(|cause| self.refused_calls.with_label_values(&[cause]).get()).sum()
    }
}
