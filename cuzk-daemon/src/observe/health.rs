//! The one verdict on the daemon, which gRPC health, `/health`, `/status` and the metrics all give.

#[cfg(test)]
mod tests;

use std::time::Duration;

use cuzk::batch::Role;
use cuzk::filecoin::{CircuitId, Kind};
use serde_json::{Value, json};

use crate::engine::Standing;
use crate::jobs::history::Streak;
use crate::wire::kind_name;

/// How long a refused job keeps the daemon degraded.
const REFUSAL_MEMORY: Duration = Duration::from_secs(60);
/// So many failures in a row of one kind of job keep it degraded, for up to an hour.
const FAILURES_IN_A_ROW: usize = 3;
const FAILURE_MEMORY: Duration = Duration::from_secs(3600);
/// A look at the key folder that takes longer has met a disk that does not answer.
const FOLDER_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

/// A kind of reason. Proxies and alert rules match on its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code {
    pub name: &'static str,
    state: State,
}

impl Code {
    const STARTING: Self = Self { name: "starting", state: State::Down };
    const DRAINING: Self = Self { name: "draining", state: State::Down };
    const NO_USABLE_KEY: Self = Self { name: "no_usable_key", state: State::Down };
    const NO_DEVICE: Self = Self { name: "no_device", state: State::Down };
    const KEY_UNUSABLE: Self = Self { name: "key_unusable", state: State::Degraded };
    const KEY_FILE_BAD: Self = Self { name: "key_file_bad", state: State::Degraded };
    const KEY_FOLDER_SILENT: Self = Self { name: "key_folder_silent", state: State::Degraded };
    const DEVICE_SET_ASIDE: Self = Self { name: "device_set_aside", state: State::Degraded };
    const CPU_FALLBACK: Self = Self { name: "cpu_fallback", state: State::Degraded };
    const CARD_FULL: Self = Self { name: "card_full", state: State::Degraded };
    const REFUSING_JOBS: Self = Self { name: "refusing_jobs", state: State::Degraded };
    const JOBS_FAILING: Self = Self { name: "jobs_failing", state: State::Degraded };
    const MINER_NOT_SERVED: Self = Self { name: "miner_not_served", state: State::Degraded };

    pub const ALL: [Self; 13] = [
        Self::STARTING,
        Self::DRAINING,
        Self::NO_USABLE_KEY,
        Self::NO_DEVICE,
        Self::KEY_UNUSABLE,
        Self::KEY_FILE_BAD,
        Self::KEY_FOLDER_SILENT,
        Self::DEVICE_SET_ASIDE,
        Self::CPU_FALLBACK,
        Self::CARD_FULL,
        Self::REFUSING_JOBS,
        Self::JOBS_FAILING,
        Self::MINER_NOT_SERVED,
    ];
}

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
    pub provers: Vec<Standing<'a>>,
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
            health.add(Code::DRAINING, "the daemon is shutting down, and takes no new jobs");
        } else if facts.is_starting {
            health.add(Code::STARTING, "the daemon is loading its keys");
        }
        health.judge_keys(facts);
        health.judge_provers(facts);
        if facts.is_waiting_for_room {
            health
                .add(Code::CARD_FULL, "jobs are waiting for card memory that another program has");
        }
        if facts.since_refusal.is_some_and(|time| time < REFUSAL_MEMORY) {
            let text = "a job was refused in the last minute, because the queue or memory was full";
            health.add(Code::REFUSING_JOBS, text);
        }
        for (kind, Streak { failures, last, last_cause }) in &facts.streaks {
            if *failures >= FAILURES_IN_A_ROW && last.elapsed() < FAILURE_MEMORY {
                let text = format!("{} jobs keep failing: {last_cause}", kind_name(*kind));
                health.add(Code::JOBS_FAILING, text);
            }
        }
        facts.troubles.iter().for_each(|trouble| health.add(Code::MINER_NOT_SERVED, trouble));
        health.0.sort_by_key(|(code, _)| std::cmp::Reverse(code.state));
        health
    }

    fn add(&mut self, code: Code, text: impl Into<String>) {
        self.0.push((code, text.into()));
    }

    fn judge_keys(&mut self, Facts { keys, bad_files, since_look, .. }: &Facts) {
        if keys.iter().all(|(_, fault)| fault.is_some()) {
            self.add(Code::NO_USABLE_KEY, "there is no usable key; `cuzk params fetch` gets them");
        }
        for (id, fault) in keys {
            fault.inspect(|why| self.add(Code::KEY_UNUSABLE, format!("cannot prove {id}: {why}")));
        }
        for (id, why) in bad_files {
            self.add(
                Code::KEY_FILE_BAD,
                format!("{id} still proves, though a file needs mending: {why}"),
            );
        }
        if *since_look > FOLDER_PATIENCE {
            self.add(Code::KEY_FOLDER_SILENT, "the key folder's disk does not answer");
        }
    }

    fn judge_provers(&mut self, Facts { provers, .. }: &Facts) {
        let works = |role| provers.iter().any(|it| it.role == role && it.set_aside.is_none());
        match (works(Role::Regular), works(Role::Fallback)) {
            (true, _) => {}
            (false, true) => self.add(Code::CPU_FALLBACK, "no card works, so the CPU is proving"),
            (false, false) => self.add(Code::NO_DEVICE, "no device is in service"),
        }
        for Standing { device, role, set_aside } in provers {
            let Some(why) = set_aside else { continue };
            let whose = if *role == Role::Urgent { "WinningPoSt's prover on " } else { "" };
            let text = format!("{whose}device {} {device} is set aside: {why}", device.index);
            self.add(Code::DEVICE_SET_ASIDE, text);
        }
    }

    pub fn state(&self) -> State {
        self.0.first().map_or(State::Ok, |(code, _)| code.state)
    }

    pub fn is_serving(&self) -> bool {
        self.state() != State::Down
    }

    /// Why no job could be proved now, whatever its key.
    pub fn obstacle(&self) -> Option<&str> {
        let found =
            self.0.iter().find(|(code, _)| [Code::DRAINING, Code::NO_DEVICE].contains(code));
        found.map(|(_, text)| text.as_str())
    }

    /// Whether starting or stopping is all that keeps it from being well.
    pub fn is_only_in_passing(&self) -> bool {
        self.0.iter().all(|(code, _)| [Code::STARTING, Code::DRAINING].contains(code))
    }

    pub fn reasons(&self) -> Vec<String> {
        self.0.iter().map(|(_, text)| text.clone()).collect()
    }

    pub fn has(&self, code: Code) -> bool {
        self.0.iter().any(|reason| reason.0 == code)
    }

    pub fn to_json(&self) -> Value {
        let reasons = self.0.iter().map(|(code, text)| json!({ "code": code.name, "text": text }));
        json!({ "state": self.state().name(), "reasons": Value::from_iter(reasons) })
    }
}
