//! The one verdict on the daemon, which gRPC health, `/health`, `/status` and the metrics all give.

#[cfg(test)]
mod tests;

use std::time::Duration;

use cuzk::Device;
use cuzk::batch::Role;
use cuzk::filecoin::{CircuitId, Kind};
use serde_json::{Value, json};

use crate::jobs::history::Streak;
use crate::wire::kind_name;

/// How long a refused job keeps the daemon degraded.
const REFUSAL_MEMORY: Duration = Duration::from_secs(60);
/// So many failures in a row of one kind of job keep it degraded, for up to an hour.
const FAILURES_IN_A_ROW: usize = 3;
const FAILURE_MEMORY: Duration = Duration::from_secs(3600);
/// A look at the key folder that takes longer has met a disk that does not answer.
const FOLDER_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ok,
    /// It proves, but something needs its operator.
    Degraded,
    /// Send it no jobs.
    Down,
}

impl State {
    pub const ALL: [Self; 3] = [Self::Ok, Self::Degraded, Self::Down];

    pub fn name(self) -> &'static str {
        ["ok", "degraded", "down"][self as usize]
    }
}

/// A kind of reason. Proxies and alert rules match on it.
type Code = &'static str;

/// The reasons for which the daemon is down.
pub const DOWN: [Code; 4] = ["starting", "draining", "no_usable_key", "no_device"];
/// Those for which it is degraded.
pub const DEGRADED: [Code; 9] = [
    "key_unusable",
    "key_file_bad",
    "key_folder_silent",
    "device_set_aside",
    "cpu_fallback",
    "card_full",
    "refusing_jobs",
    "jobs_failing",
    "miner_not_served",
];

/// What the verdict is drawn from.
#[derive(Default)]
pub struct Facts<'a> {
    pub is_draining: bool,
    pub is_starting: bool,
    /// The time since the key folder was last looked at.
    pub since_look: Duration,
    /// The keys that are there or should be, each with its fault.
    pub keys: Vec<(CircuitId, Option<&'a str>)>,
    /// The keys that prove in spite of a fault in one of their files.
    pub bad_files: Vec<(CircuitId, String)>,
    /// The provers, each with the failure for which it was set aside.
    pub provers: Vec<(&'a Device, Role, Option<String>)>,
    pub is_waiting_for_room: bool,
    pub since_refusal: Option<Duration>,
    pub streaks: Vec<(Kind, Streak)>,
    /// What keeps callers from serving their miners.
    pub troubles: Vec<String>,
}

/// The reasons, worst first. Their text holds no figure that changes while the state does not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Health(Vec<(Code, String)>);

impl Health {
    pub fn of(facts: &Facts) -> Self {
        let mut health = Self::default();
        if facts.is_draining {
            health.add("draining", "the daemon is shutting down, and takes no new jobs");
        } else if facts.is_starting {
            health.add("starting", "the daemon is loading its keys");
        }
        health.judge_keys(facts);
        health.judge_provers(facts);
        if facts.is_waiting_for_room {
            health.add("card_full", "jobs are waiting for card memory that another program has");
        }
        if facts.since_refusal.is_some_and(|time| time < REFUSAL_MEMORY) {
            let text = "a job was refused in the last minute, because the queue or memory was full";
            health.add("refusing_jobs", text);
        }
        for (kind, Streak { failures, last, last_cause }) in &facts.streaks {
            if *failures >= FAILURES_IN_A_ROW && last.elapsed() < FAILURE_MEMORY {
                let text = format!("{} jobs keep failing: {last_cause}", kind_name(*kind));
                health.add("jobs_failing", text);
            }
        }
        facts.troubles.iter().for_each(|trouble| health.add("miner_not_served", trouble));
        health.0.sort_by_key(|(code, _)| !DOWN.contains(code));
        health
    }

    fn add(&mut self, code: Code, text: impl Into<String>) {
        debug_assert!(DOWN.contains(&code) || DEGRADED.contains(&code), "{code} has no metric");
        self.0.push((code, text.into()));
    }

    fn judge_keys(&mut self, Facts { keys, bad_files, since_look, .. }: &Facts) {
        if keys.iter().all(|(_, fault)| fault.is_some()) {
            self.add("no_usable_key", "there is no usable key; `cuzk params fetch` gets them");
        }
        for (id, fault) in keys {
            fault.inspect(|why| self.add("key_unusable", format!("cannot prove {id}: {why}")));
        }
        for (id, why) in bad_files {
            let text = format!("{id} still proves, though a file needs mending: {why}");
            self.add("key_file_bad", text);
        }
        if *since_look > FOLDER_PATIENCE {
            self.add("key_folder_silent", "the key folder's disk does not answer");
        }
    }

    fn judge_provers(&mut self, Facts { provers, .. }: &Facts) {
        let works = |role| provers.iter().any(|prover| prover.1 == role && prover.2.is_none());
        match (works(Role::Regular), works(Role::Fallback)) {
            (true, _) => {}
            (false, true) => self.add("cpu_fallback", "no card works, so the CPU is proving"),
            (false, false) => self.add("no_device", "no device is in service"),
        }
        for (device, role, why) in provers {
            let Some(why) = why else { continue };
            let whose = if *role == Role::Urgent { "WinningPoSt's prover on " } else { "" };
            let text = format!("{whose}device {} {device} is set aside: {why}", device.index);
            self.add("device_set_aside", text);
        }
    }

    pub fn state(&self) -> State {
        match self.0.first() {
            None => State::Ok,
            Some((code, _)) if DOWN.contains(code) => State::Down,
            Some(_) => State::Degraded,
        }
    }

    pub fn is_serving(&self) -> bool {
        self.state() != State::Down
    }

    /// Why no job could be proved now, whatever its key.
    pub fn obstacle(&self) -> Option<&str> {
        let found = self.0.iter().find(|(code, _)| ["draining", "no_device"].contains(code));
        found.map(|(_, text)| text.as_str())
    }

    /// Whether starting or stopping is all that keeps it from being well.
    pub fn is_only_in_passing(&self) -> bool {
        self.0.iter().all(|(code, _)| ["starting", "draining"].contains(code))
    }

    pub fn reasons(&self) -> Vec<String> {
        self.0.iter().map(|(_, text)| text.clone()).collect()
    }

    pub fn has(&self, code: Code) -> bool {
        self.0.iter().any(|reason| reason.0 == code)
    }

    pub fn to_json(&self) -> Value {
        let reasons = self.0.iter().map(|(code, text)| json!({ "code": code, "text": text }));
        json!({ "state": self.state().name(), "reasons": Value::from_iter(reasons) })
    }
}
