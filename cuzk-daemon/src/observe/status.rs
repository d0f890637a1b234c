//! The daemon's state at one moment, for `GetStatus` and for `/status`.

use std::sync::atomic::Ordering;
use std::time::Duration;

use cuzk::Device;
use cuzk::batch::status::{self, Stage, Status};
use cuzk::batch::{Priority, Role};
use cuzk::filecoin::{CircuitId, Provenance};
use serde_json::{Map, Value, json};

use crate::engine::Standing;
use crate::engine::devices::uuid;
use crate::engine::keys::Verdict;
use crate::jobs::Ended;
use crate::jobs::report::{Identity, Report};
use crate::observe::Daemon;
use crate::observe::health::{Facts, Health};
use crate::wire::srs_status::Tier;
use crate::wire::{
    GetStatusResponse, GpuStatus, HeartbeatResponse, KEY_LOADING, KINDS, QueueStatus, SrsStatus,
    kind_name,
};

/// How long `/status` lists a job that has ended.
const AFTERGLOW: Duration = Duration::from_secs(30);

pub struct Snapshot<'a> {
    pub daemon: &'a Daemon,
    pub scheduler: Status,
    pub keys: Vec<Verdict>,
    pub health: Health,
}

impl Daemon {
    pub fn snapshot(&self) -> Snapshot<'_> {
        let engine = &self.jobs.engine;
        let scheduler = engine.prover.scheduler().status();
        let keys = engine.verdicts(&scheduler);
        let last_refusal = self.counters.history().last_refusal;
        let streaks = self.counters.history().streaks.clone();
        let faults = keys.iter().map(|key| (key.id, key.fault()));
        let bad_files = keys.iter().filter_map(|key| Some((key.id, key.file_fault.clone()?)));
        let bad_prepared = scheduler.keys.iter().filter_map(|key| {
            Some((key.name.parse().ok()?, key.prepared_fault.as_ref()?.to_string()))
        });
        let health = Health::of(&Facts {
            is_draining: self.jobs.is_draining(),
            is_starting: !self.is_ready.load(Ordering::Relaxed),
            since_look: engine.keys.since_last_look(),
            keys: faults.collect(),
            bad_files: bad_files.chain(bad_prepared).collect(),
            provers: engine.provers(&scheduler),
            is_waiting_for_room: scheduler.jobs.iter().any(|job| job.is_waiting_for_room),
            since_refusal: last_refusal.map(|time| time.elapsed()),
            streaks: streaks.into_iter().collect(),
            troubles: self.troubles.present(),
        });
        Snapshot { daemon: self, scheduler, keys, health }
    }
}

fn kind_of(key: &str) -> &'static str {
    key.parse().map_or("", |id: CircuitId| kind_name(id.kind()))
}

pub fn is_pending(job: &status::JobStatus) -> bool {
    job.partitions.iter().all(|partition| partition.stage == Stage::Pending)
}

pub fn role_name(role: Role) -> &'static str {
    match role {
        Role::Urgent => "urgent",
        Role::Fallback => "fallback",
        _ => "regular",
    }
}

impl Snapshot<'_> {
    pub fn budget(&self) -> u64 {
        self.daemon.jobs.engine.budget
    }

    pub fn used(&self) -> u64 {
        self.scheduler.memory.used() + self.daemon.intake.used()
    }

    pub fn pending(&self) -> usize {
        self.scheduler.jobs.iter().filter(|job| is_pending(job)).count()
    }

    fn count(&self, stage: Stage) -> usize {
        let partitions = self.scheduler.jobs.iter().flat_map(|job| &job.partitions);
        partitions.filter(|partition| partition.stage == stage).count()
    }

    pub fn to_message(&self) -> GetStatusResponse {
        let Status { workers, keys, jobs, memory, .. } = &self.scheduler;
        let counters = &self.daemon.counters;
        let gpus = workers.iter().filter(|worker| worker.role != Role::Urgent).map(|worker| {
            let memory = worker.memory.unwrap_or_default();
            let running = worker.running.as_ref();
            GpuStatus {
                vram_total_bytes: memory.total,
                vram_free_bytes: memory.free,
                current_job_id: running.map(|call| call.label.clone()).unwrap_or_default(),
                current_proof_kind: running.map_or("", |call| kind_of(&call.key)).to_owned(),
                ..gpu_status(&worker.device, worker.set_aside.as_ref())
            }
        });
        let rejected = self.daemon.jobs.engine.rejected.iter();
        let queue = |(_, _, name): (_, _, &str)| {
            let jobs = jobs.iter().filter(|job| kind_of(&job.key) == name);
            let all = jobs.clone().count();
            let pending = jobs.filter(|job| is_pending(job)).count();
            let in_progress = (all - pending) as u32;
            let pending = pending as u32;
            QueueStatus { proof_kind: name.to_owned(), pending, in_progress }
        };
        GetStatusResponse {
            gpus: gpus.chain(rejected.map(|(device, why)| gpu_status(device, Some(why)))).collect(),
            loaded_srs: keys.iter().map(srs_status).collect(),
            queues: KINDS.map(queue).into(),
            total_proofs_completed: counters.completed_total.get(),
            total_proofs_failed: counters.failed_total.get(),
            uptime_seconds: self.daemon.started.elapsed().as_secs(),
            pinned_memory_bytes: memory.pinned,
            pinned_memory_limit_bytes: self.budget(),
            health: self.health.state().name().to_owned(),
            health_reasons: self.health.reasons(),
            version: self.daemon.version.clone(),
        }
    }

    /// Which of these circuits cannot be proved now, and why.
    pub fn to_heartbeat(&self, ids: &[CircuitId]) -> HeartbeatResponse {
        let obstacle = |&id: &CircuitId| {
            let key_fault = self.keys.iter().find(|key| key.id == id)?.fault();
            let is_loading = !self.daemon.jobs.engine.keys.has_loaded(id);
            let why = self.health.obstacle().or(key_fault).or(is_loading.then_some(KEY_LOADING))?;
            Some((id.to_string(), why.to_owned()))
        };
        let workers = self.scheduler.workers.iter();
        let working = workers.filter(|it| it.role == Role::Regular && it.set_aside.is_none());
        HeartbeatResponse {
            unable: ids.iter().filter_map(obstacle).collect(),
            devices: working.map(|worker| worker.device.to_string()).collect(),
        }
    }

    /// The shape that Curio's daemon gives, and what the live page needs besides.
    pub fn to_json(&self) -> Value {
        let engine = &self.daemon.jobs.engine;
        let counters = &self.daemon.counters;
        let provers = engine.provers(&self.scheduler).into_iter();
        let devices = provers.filter(|prover| prover.role != Role::Urgent).map(device_json);
        let usable = self.keys.iter().filter_map(|key| {
            let is_official = *key.usable.as_ref().ok()? == Provenance::Official;
            Some(json!({ "circuit_id": key.id.to_string(), "official": is_official }))
        });
        let unusable = self.keys.iter().filter_map(|key| {
            Some(json!({ "circuit_id": key.id.to_string(), "reason": key.fault()? }))
        });

        let mut status = self.as_curios_daemon();
        status["host"] = rustix::system::uname().nodename().to_string_lossy().into();
        status["version"] = self.daemon.version.as_str().into();
        status["health"] = self.health.to_json();
        status["devices"] = devices.collect();
        status["circuits"] = usable.collect();
        status["unusable_circuits"] = unusable.collect();
        status["counters"]["total_cancelled"] = counters.cancelled.get().into();
        status["counters"]["total_refused"] = counters.refused.get().into();
        status["counters"]["refused_calls"] = counters.refused_calls().into();
        status["counters"]["dropped_log_lines"] = (counters.dropped_log_lines)().into();
        let history = counters.history();
        status["recent_jobs"] = history.jobs.iter().map(Report::to_json).collect();
        status["recent_failures"] = history.failures.iter().map(Report::to_json).collect();
        status
    }

    fn as_curios_daemon(&self) -> Value {
        let Status { workers, keys, jobs, .. } = &self.scheduler;
        let pool = self.daemon.jobs.engine.prover.scheduler().pool(Priority::Normal);
        let counters = &self.daemon.counters;
        let identities = self.daemon.jobs.live();
        let live = jobs.iter().map(|job| job_json(job, identities.get(&job.label)));
        let ended = self.daemon.jobs.ended_within(AFTERGLOW);
        let ended = ended.iter().filter(|it| jobs.iter().all(|job| job.label != it.identity.id));
        let allocation = |key: &status::KeyStatus| {
            json!({
                "circuit_id": key.name, "bytes": srs_status(key).size_bytes,
                "last_used_secs_ago": key.idle.as_secs_f64(), "evictable": key.evictable,
                "streamed_bytes": key.placement.unwrap_or_default().streamed_bytes,
                "disk_bytes": key.disk_bytes, "prepared": key.is_prepared,
            })
        };
        let loaded = keys.iter().filter(|key| key.placement.is_some());
        let by_kind = |count: &dyn Fn(_) -> u64| {
            Map::from_iter(KINDS.map(|(kind, _, name)| (name.to_owned(), count(kind).into())))
        };
        json!({
            "uptime_secs": self.daemon.started.elapsed().as_secs_f64(),
            "memory": {
                "total_bytes": self.budget(),
                "used_bytes": self.used(),
                "available_bytes": self.budget().saturating_sub(self.used()),
            },
            "synthesis": {
                "max_concurrent": pool.current_num_threads(),
                "active": self.count(Stage::Synthesizing),
            },
            "pipelines": Value::from_iter(live.chain(ended.map(ended_json))),
            "gpu_workers": Value::from_iter(workers.iter().enumerate().map(worker_json)),
            "allocations": {
                "srs": Value::from_iter(loaded.map(allocation)),
                "pce": [],
            },
            "counters": {
                "total_completed": counters.completed_total.get(),
                "total_failed": counters.failed_total.get(),
                "completed_by_kind": by_kind(&|kind| counters.completed(kind).get()),
                "failed_by_kind": by_kind(&|kind| counters.failed(kind).get()),
                "queue_depth": self.pending(),
            },
            "buffers": {
                "synth_in_flight": self.count(Stage::Synthesizing),
                "provers_in_flight": self.count(Stage::Ready) + self.count(Stage::Proving),
                "aux_in_flight": 0,
                "shells_in_flight": 0,
                "pending_handles": self.count(Stage::Proving),
            },
        })
    }
}

/// The message has no field for a device's health, so its name tells it.
fn gpu_status(device: &Device, set_aside: Option<&cuzk::Error>) -> GpuStatus {
    let name = match set_aside {
        Some(why) => format!("{device}, set aside: {why}"),
        None => device.to_string(),
    };
    GpuStatus { ordinal: device.index as u32, name, ..GpuStatus::default() }
}

fn srs_status(key: &status::KeyStatus) -> SrsStatus {
    let tier = match key.placement {
        Some(placement) if placement.streamed_bytes == 0 => Tier::Hot,
        Some(_) => Tier::Warm,
        None => Tier::Cold,
    };
    let placement = key.placement.unwrap_or_default();
    SrsStatus {
        circuit_id: key.name.clone(),
        tier: tier.into(),
        size_bytes: placement.resident_bytes + placement.streamed_bytes,
        ref_count: key.jobs as u32,
        prepared: key.is_prepared,
    }
}

fn device_json(Standing { device, set_aside, .. }: Standing) -> Value {
    json!({
        "backend": device.backend, "ordinal": device.index, "name": device.name,
        "uuid": uuid(device), "set_aside": set_aside.map(ToString::to_string),
    })
}

fn worker_json((id, worker): (usize, &status::WorkerStatus)) -> Value {
    let running = worker.running.as_ref();
    json!({
        "worker_id": id,
        "gpu_ordinal": worker.device.index,
        "role": role_name(worker.role),
        "backend": worker.device.backend,
        "partitions_proved": worker.proved,
        "vram_total_bytes": worker.memory.map(|card| card.total),
        "vram_free_bytes": worker.memory.map(|card| card.free),
        "state": if running.is_some() { "proving" } else { "idle" },
        "current_job": running.map(|call| &call.label),
        "current_partition": running.map(|call| call.partition),
        "busy_secs": running.map(|call| call.elapsed.as_secs_f64()),
    })
}

/// A job that has no identity is the daemon's own, or has ended and is waiting for its work to stop.
fn job_json(job: &status::JobStatus, identity: Option<&Identity>) -> Value {
    let partitions = job.partitions.iter().map(|part| (part.stage, part.synthesis, part.proving));
    let mut pipeline = pipeline_json(&job.label, kind_of(&job.key), job.age, partitions.collect());
    if let Some(identity) = identity {
        identity.extend(&mut pipeline);
        pipeline["state"] = match is_pending(job) {
            _ if job.is_waiting_for_room => "waiting_for_room",
            true => "waiting",
            false => "running",
        }
        .into();
    }
    pipeline
}

fn ended_json(job: &Ended) -> Value {
    let stage = if job.is_proved { Stage::Done } else { Stage::Failed };
    let Identity { id, kind, partitions, .. } = &job.identity;
    pipeline_json(id, kind_name(*kind), job.age, vec![(stage, None, None); *partitions])
}

type Partition = (Stage, Option<Duration>, Option<Duration>);

fn pipeline_json(id: &str, kind: &str, age: Duration, partitions: Vec<Partition>) -> Value {
    let ms = |time: Option<Duration>| time.map(|time| time.as_millis() as u64);
    let partition = |(index, &(stage, synthesis, proving)): (usize, &Partition)| {
        let state = match stage {
            Stage::Pending => "pending",
            Stage::Synthesizing => "synthesizing",
            Stage::Ready => "synth_done",
            Stage::Proving => "gpu",
            Stage::Done => "done",
            Stage::Failed => "failed",
        };
        json!({ "index": index, "state": state, "synth_ms": ms(synthesis), "gpu_ms": ms(proving) })
    };
    json!({
        "job_id": id,
        "proof_kind": kind,
        "state": "ended",
        "started_secs_ago": age.as_secs_f64(),
        "total_partitions": partitions.len(),
        "partitions_done": partitions.iter().filter(|part| part.0 == Stage::Done).count(),
        "partitions": Value::from_iter(partitions.iter().enumerate().map(partition)),
    })
}
