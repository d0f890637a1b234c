//! Whose a job is and how it ended, for the log, the metrics and the page.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cuzk::batch::{Priority, Timings};
use cuzk::filecoin::{CircuitId, Kind};
use serde_json::{Value, json};
use tracing::{info, warn};

use crate::wire::{SubmitProofRequest, kind_name};

const NAMED_SECTORS: usize = 3;

/// What an operator traces a job by.
#[derive(Clone, Debug)]
pub struct Identity {
    pub id: String,
    pub kind: Kind,
    /// Unknown if the request could not be read.
    pub circuit: Option<CircuitId>,
    /// Zero if it could not be read.
    pub partitions: usize,
    pub miner: u64,
    /// The sector that is sealed or updated. A PoSt has none, and an update need not name its own.
    pub sector: Option<u64>,
    /// How many sectors a PoSt covers.
    pub sectors: Option<usize>,
    /// Which partition of its WindowPoSt it is.
    pub partition: Option<u32>,
    /// The first few sectors of a PoSt.
    pub first_sectors: Vec<u64>,
    /// The address that the call came from.
    pub caller: Arc<str>,
    pub priority: Priority,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Proved,
    Failed,
    Cancelled,
    /// There was no room to queue it.
    Refused,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    /// From the start of the call until its message had arrived.
    pub upload: Duration,
    /// Checking the request, with the wait for a thread.
    pub parse: Duration,
    /// The scheduler's stages, which only a proved job has.
    pub stages: Option<Timings>,
    /// From the message's arrival to the job's end.
    pub total: Duration,
}

/// A job that has ended.
#[derive(Clone, Debug)]
pub struct Report {
    pub identity: Identity,
    pub outcome: Outcome,
    /// A fixed word for a metric's label, such as `bad_key`. Empty for a proved job.
    pub cause: &'static str,
    /// What the caller was told. Empty for a proved job.
    pub reason: String,
    pub ended_at: SystemTime,
    /// The devices that proved it.
    pub devices: Vec<String>,
    pub times: Times,
}

pub fn milliseconds(time: Duration) -> u64 {
    time.as_millis() as u64
}

/// Logs a line about a job. Text goes in as `&str`, which each log format quotes exactly once.
macro_rules! log_job {
    ($level:ident, $job:expr, $($rest:tt)*) => {
        $level!(
            job = $job.id.as_str(),
            kind = kind_name($job.kind),
            circuit = $job.circuit.map(|id| id.to_string()),
            miner = $job.miner,
            sector = $job.sector,
            sectors = $job.sectors,
            partition = $job.partition,
            caller = &*$job.caller,
            $($rest)*
        )
    };
}

impl Identity {
    pub fn new(message: &SubmitProofRequest, kind: Kind, caller: Arc<str>) -> Self {
        let is_post = matches!(kind, Kind::WindowPost | Kind::WinningPost);
        let names_sector = kind == Kind::Porep || kind == Kind::Snap && message.sector_number != 0;
        // A PoSt's vanilla proof starts with its sector's number.
        let heads = message.vanilla_proofs.iter().filter_map(|proof| proof.first_chunk().copied());
        let named = if is_post { NAMED_SECTORS } else { 0 };
        Self {
            id: message.request_id.clone(),
            kind,
            circuit: None,
            partitions: 0,
            miner: message.miner_id,
            sector: names_sector.then_some(message.sector_number),
            sectors: is_post.then_some(message.vanilla_proofs.len()),
            partition: (kind == Kind::WindowPost).then_some(message.partition_index),
            first_sectors: heads.take(named).map(u64::from_le_bytes).collect(),
            caller,
            priority: message.rank(),
        }
    }

    /// Adds the job's identity to `object`.
    pub fn extend(&self, object: &mut Value) {
        object["job_id"] = self.id.as_str().into();
        object["proof_kind"] = kind_name(self.kind).into();
        object["circuit_id"] = self.circuit.map(|id| id.to_string()).into();
        object["miner"] = self.miner.into();
        object["sector"] = self.sector.into();
        object["sectors"] = self.sectors.into();
        object["partition"] = self.partition.into();
        object["first_sectors"] = self.first_sectors.clone().into();
        object["caller"] = (*self.caller).into();
    }

    pub fn log_queued(&self) {
        log_job!(info, self, priority = ?self.priority, "queued");
    }
}

impl Report {
    fn stage(&self, time: fn(Timings) -> Duration) -> Option<u64> {
        self.times.stages.map(time).map(milliseconds)
    }

    pub fn to_json(&self) -> Value {
        let ended_at = self.ended_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let mut object = json!({
            "state": format!("{:?}", self.outcome).to_lowercase(),
            "cause": self.cause,
            "reason": self.reason,
            "ended_at": ended_at.as_secs(),
            "total_partitions": self.identity.partitions,
            "times_ms": {
                "upload": milliseconds(self.times.upload),
                "parse": milliseconds(self.times.parse),
                "queue": self.stage(|stages| stages.queued),
                "key": self.stage(|stages| stages.key_load),
                "witness": self.stage(|stages| stages.synthesis),
                "device_wait": self.stage(|stages| stages.device_wait),
                "device": self.stage(|stages| stages.proving),
                "total": milliseconds(self.times.total),
            },
        });
        self.identity.extend(&mut object);
        object
    }

    pub fn log(&self) {
        let Self { identity, cause, reason, times, .. } = self;
        let stage = |time| self.stage(time);
        let [upload_ms, parse_ms, total_ms] =
            [times.upload, times.parse, times.total].map(milliseconds);
        macro_rules! log_unproved {
            ($level:ident, $word:literal) => {
                log_job!($level, identity, upload_ms, parse_ms, total_ms, cause, reason, $word)
            };
        }
        match self.outcome {
            Outcome::Proved => log_job!(
                info,
                identity,
                upload_ms,
                parse_ms,
                queue_ms = stage(|stages| stages.queued),
                key_ms = stage(|stages| stages.key_load),
                witness_ms = stage(|stages| stages.synthesis),
                device_wait_ms = stage(|stages| stages.device_wait),
                device_ms = stage(|stages| stages.proving),
                total_ms,
                on = self.devices.join(", "),
                "proved"
            ),
            Outcome::Cancelled => log_unproved!(info, "cancelled"),
            Outcome::Failed => log_unproved!(warn, "failed"),
            Outcome::Refused => log_unproved!(warn, "refused"),
        }
    }
}
