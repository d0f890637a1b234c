//! Prometheus metrics: the counters, and what is read afresh at each scrape.

use cuzk::batch::Role;
use cuzk::batch::status::WorkerStatus;
use cuzk::filecoin::Kind;
use cuzk::host::ProcessMemory;
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};

use super::health::{Code, State};
use super::status::{Snapshot, role_name};
use crate::jobs::counters::{VALID, add, label};

pub const RESIDENT: &str = "process_resident_memory_bytes";
pub const ANONYMOUS: &str = "cuzk_anonymous_memory_bytes";
pub const PINNED: &str = "cuzk_pinned_memory_bytes";
pub const VRAM_ALLOCATED: &str = "cuzk_vram_allocated_bytes";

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
        let status = &self.scheduler;
        let process = ProcessMemory::read().unwrap_or_default();
        let cards = || status.workers.iter().filter_map(|worker| worker.memory);
        let good = status.workers.iter().filter(|worker| worker.set_aside.is_none());
        let good = good.filter(|worker| worker.role == Role::Regular).count();
        let pending = self.pending();
        let uptime = self.daemon.started.elapsed().as_secs();
        let oldest = status.jobs.iter().map(|job| job.age.as_secs()).max().unwrap_or(0);
        let pinned = cards().map(|card| card.pinned_host).sum();
        let gauge =
            |name, help, value: u64| add(registry, IntGauge::new(name, help)).set(value as i64);
        gauge("cuzk_uptime_seconds", "Time since the daemon began to take calls", uptime);
        gauge("cuzk_queue_depth", "Jobs not yet started", pending as u64);
        gauge("cuzk_running_jobs", "Jobs started", (status.jobs.len() - pending) as u64);
        gauge("cuzk_oldest_job_seconds", "The age of the oldest unfinished job", oldest);
        gauge("cuzk_job_records", "Jobs and results held", self.daemon.jobs.counts().0 as u64);
        gauge("cuzk_gpu_workers", "Devices in service", good as u64);
        gauge("cuzk_memory_budget_bytes", "The host memory budget", self.budget());
        gauge("cuzk_memory_used_bytes", "The part of the budget in use", self.used());
        gauge("cuzk_memory_keys_bytes", "The part of the budget that keys use", status.memory.keys);
        gauge(RESIDENT, "Resident memory, mapped key files included", process.resident);
        gauge(ANONYMOUS, "Resident memory that no file backs", process.anonymous);
        gauge(PINNED, "Host memory pinned for transfers", pinned);
        gauge(VRAM_ALLOCATED, "Card memory in use", cards().map(|card| card.allocated).sum());
        let retries = IntCounter::new("cuzk_partition_retries_total", "Partitions tried again");
        add(registry, retries).inc_by(status.retries);
        let dropped =
            IntCounter::new("cuzk_log_lines_dropped_total", "Lines that the log's reader missed");
        add(registry, dropped).inc_by((self.daemon.counters.dropped_log_lines)());
    }

    fn add_health(&self, registry: &Registry) {
        let gauge =
            |name, help, label| add(registry, IntGaugeVec::new(Opts::new(name, help), &[label]));
        let build = gauge("cuzk_build_info", "1 for the running version and commit", "version");
        build.with_label_values(&[&self.daemon.version]).set(1);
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
            let keys = self.keys.iter().filter(|key| key.id.kind() == kind && key.usable.is_ok());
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
        for worker @ WorkerStatus { device, role, .. } in &self.scheduler.workers {
            let labels = labels(device, *role);
            proved.with_label_values(&labels).inc_by(worker.proved);
            worker.memory.inspect(|card| free.with_label_values(&labels).set(card.free as i64));
        }
        for prover in self.daemon.jobs.engine.provers(&self.scheduler) {
            let labels = labels(prover.device, prover.role);
            set_aside.with_label_values(&labels).set(prover.set_aside.is_some().into());
        }
    }
}
