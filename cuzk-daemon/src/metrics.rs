//! Prometheus metrics. Counters live as long as the daemon; the rest is read at each scrape.

use std::time::Instant;

use cuzk::batch::status::Worker;
use cuzk::batch::{ProcessMemory, Role};
use cuzk::filecoin::Kind;
use parking_lot::{Mutex, MutexGuard};
use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};
use tracing::warn;

use crate::failure::Failure;
use crate::health::{Code, State};
use crate::history::History;
use crate::intake::REFUSALS;
use crate::report::{Outcome, Report};
use crate::status::{Snapshot, role_name};
use crate::wire::kind_name;

pub const RESIDENT: &str = "process_resident_memory_bytes";
pub const ANONYMOUS: &str = "cuzk_anonymous_memory_bytes";
pub const PINNED: &str = "cuzk_pinned_memory_bytes";
pub const VRAM_ALLOCATED: &str = "cuzk_vram_allocated_bytes";

/// From a WinningPoSt on a fast card to a sector behind a long queue, in seconds.
const BUCKETS: [f64; 12] = [0.25, 0.5, 1., 2., 5., 10., 20., 40., 80., 160., 600., 1800.];
const VALID: &str = "the metrics' names and labels are fixed, valid and distinct";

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
    registry: Registry,
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<C>) -> C {
    let metric = metric.expect(VALID);
    registry.register(Box::new(metric.clone())).expect(VALID);
    metric
}

fn label(kind: Kind) -> [String; 1] {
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

impl Snapshot<'_> {
    pub fn to_metrics(&self) -> String {
        let now = Registry::new();
        self.add_totals(&now);
        self.add_devices(&now);
        self.add_health(&now);
        let families = [self.daemon.counters.registry.gather(), now.gather()].concat();
        TextEncoder::new().encode_to_string(&families).expect(VALID)
    }

    fn add_totals(&self, registry: &Registry) {
        let (status, jobs) = (&self.scheduler, &self.daemon.jobs);
        let process = ProcessMemory::read().unwrap_or_default();
        let cards = || status.workers.iter().filter_map(|worker| worker.memory);
        let good = status.workers.iter().filter(|worker| worker.set_aside.is_none());
        let good = good.filter(|worker| worker.role == Role::Regular).count();
        let pending = self.pending();
        for (name, help, value) in [
            (
                "cuzk_uptime_seconds",
                "Time since the daemon was ready",
                self.daemon.started.elapsed().as_secs(),
            ),
            ("cuzk_queue_depth", "Jobs not yet started", pending as u64),
            ("cuzk_running_jobs", "Jobs started", (status.jobs.len() - pending) as u64),
            (
                "cuzk_oldest_job_seconds",
                "The age of the oldest unfinished job",
                status.jobs.iter().map(|job| job.age.as_secs()).max().unwrap_or(0),
            ),
            ("cuzk_job_records", "Jobs and results held", jobs.counts().0 as u64),
            ("cuzk_gpu_workers", "Devices in service", good as u64),
            ("cuzk_memory_budget_bytes", "The host memory budget", self.budget()),
            ("cuzk_memory_used_bytes", "The part of the budget in use", self.used()),
            ("cuzk_memory_keys_bytes", "The part of the budget that keys use", status.memory.keys),
            (RESIDENT, "Resident memory, mapped key files included", process.resident),
            (ANONYMOUS, "Resident memory that no file backs", process.anonymous),
            (
                PINNED,
                "Host memory pinned for transfers",
                cards().map(|card| card.pinned_host).sum(),
            ),
            (VRAM_ALLOCATED, "Card memory in use", cards().map(|card| card.allocated).sum()),
        ] {
            add(registry, IntGauge::new(name, help)).set(value as i64);
        }
        let retries = IntCounter::new("cuzk_partition_retries_total", "Partitions tried again");
        add(registry, retries).inc_by(status.retries);
        let dropped =
            IntCounter::new("cuzk_log_lines_dropped_total", "Lines that the log's reader missed");
        add(registry, dropped).inc_by((self.daemon.counters.dropped_log_lines)());
    }

    fn add_health(&self, registry: &Registry) {
        let gauge =
            |name, help, label| add(registry, IntGaugeVec::new(Opts::new(name, help), &[label]));
        let health = gauge("cuzk_health", "1 for the daemon's present state", "state");
        for state in State::ALL {
            health.with_label_values(&[state.name()]).set((self.health.state() == state).into());
        }
        let reasons = gauge("cuzk_health_reason", "1 for each reason that it is not ok", "reason");
        for code in Code::ALL {
            reasons.with_label_values(&[code.name]).set(self.health.has(code).into());
        }
        let usable = gauge("cuzk_usable_keys", "Keys that can be used, by kind", "proof_kind");
        for kind in Kind::ALL {
            let keys =
                self.keys.iter().filter(|(id, verdict)| id.kind() == kind && verdict.is_ok());
            usable.with_label_values(&label(kind)).set(keys.count() as i64);
        }
    }

    fn add_devices(&self, registry: &Registry) {
        const LABELS: [&str; 3] = ["backend", "ordinal", "role"];
        let labels = |device: &cuzk::Device, role| {
            [device.backend.to_owned(), device.index.to_string(), role_name(role).to_owned()]
        };
        let proved = Opts::new("cuzk_partitions_proved_total", "Partitions proved, by device");
        let proved = add(registry, IntCounterVec::new(proved, &LABELS));
        let gauge = |name, help| add(registry, IntGaugeVec::new(Opts::new(name, help), &LABELS));
        let set_aside = gauge("cuzk_device_set_aside", "1 for a device that has failed");
        let free = gauge("cuzk_vram_free_bytes", "Card memory that no process uses");
        for worker @ Worker { device, role, .. } in &self.scheduler.workers {
            let labels = labels(device, *role);
            proved.with_label_values(&labels).inc_by(worker.proved);
            set_aside.with_label_values(&labels).set(worker.set_aside.is_some().into());
            worker.memory.inspect(|card| free.with_label_values(&labels).set(card.free as i64));
        }
        for (device, _) in &self.daemon.jobs.engine.rejected {
            set_aside.with_label_values(&labels(device, Role::Regular)).set(1);
        }
    }
}
