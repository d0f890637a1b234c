//! Settings that parse, but cannot be what their writer meant.

use std::time::Duration;

use bytesize::ByteSize;
use cuzk::host::HostMemory;

use super::{Budget, Config};
use crate::{Error, Result};

/// It shows every setting, some of them in comments.
const EXAMPLE: &str = include_str!("../../cuzk.example.toml");

/// Settings of Curio's own daemon that have no like here.
const NEEDLESS: [&str; 10] = [
    "memory.pinned_budget",
    "memory.working_memory_budget",
    "gpus.gpu_workers_per_device",
    "scheduler.sort_by_type",
    "synthesis.partition_workers",
    "pipeline.enabled",
    "pipeline.synthesis_concurrency",
    "pipeline.max_parallel_synthesis",
    "pipeline.slot_size",
    "pipeline.max_gpu_queue_depth",
];

/// The warning for a key that is no setting, with the nearest that is.
pub(super) fn unknown(key: &str) -> String {
    if NEEDLESS.contains(&key) {
        return format!("the setting {key:?} means nothing here, and is ignored");
    }
    let mut table = "";
    let mut known = Vec::new();
    for line in EXAMPLE.lines() {
        if let Some(header) = line.strip_prefix('[') {
            table = header.trim_end_matches(']');
            known.push(table.to_owned());
        } else if let Some((name, _)) = line.trim_start_matches("# ").split_once(" = ") {
            known.push(format!("{table}.{name}"));
        }
    }
    let last_part = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    // A right name in the wrong table is as near as a slip of one letter.
    let distance = |other: &String| match last_part(other) == last_part(key) {
        true => 1,
        false => strsim::damerau_levenshtein(other, key),
    };
    let nearest = known.into_iter().min_by_key(distance).filter(|other| distance(other) <= 3);
    let hint = nearest.map(|other| format!("; did you mean {other:?}?")).unwrap_or_default();
    format!("the setting {key:?} is unknown, and is ignored{hint}")
}

/// A warning for each variable of Filecoin's own prover that a user may expect cuzk to obey.
pub fn ignored_variables() -> Vec<String> {
    let variables =
        [("BELLMAN_NO_GPU", "`--backend cpu`"), ("BELLMAN_CPU_UTILIZATION", "`--backend`")];
    let is_set = |name| std::env::var_os(name).is_some_and(|value| value != "0");
    let set = variables.into_iter().filter(|&(name, _)| is_set(name));
    set.map(|(name, flag)| format!("{name} is ignored; cuzk takes {flag} instead")).collect()
}

impl Config {
    /// Refuses settings under which no job could pass.
    pub fn check(&self) -> Result<()> {
        let budget = match self.memory.total_budget.0 {
            Budget::Bytes(bytes) => Some(bytes),
            Budget::Auto => None,
        };
        let sizes = [
            ("memory.total_budget", budget, 1 << 20, "64GiB"),
            ("daemon.max_message_size", Some(self.daemon.max_message_size), 64 << 10, "256MiB"),
            ("gpus.vram_limit", self.gpus.vram_limit, 1 << 20, "12GiB"),
        ];
        for (setting, bytes, least, example) in sizes {
            if let Some(bytes) = bytes.filter(|&bytes| bytes < least) {
                return Err(Error::Setting(format!(
                    "{setting} is {bytes} bytes, in which no job fits; give a unit, as in \"{example}\""
                )));
            }
        }
        let times = [
            ("scheduler.job_timeout", self.scheduler.job_timeout),
            ("gpus.hang_timeout", self.gpus.hang_timeout()),
        ];
        match times.into_iter().find(|&(_, time)| time == Duration::ZERO) {
            Some((setting, _)) => Err(Error::Setting(format!(
                "{setting} is 0, in which no job ends; give a time, as in \"1h\", or leave it out"
            ))),
            None => Ok(()),
        }
    }

    /// Settings that are well formed, but can hardly be meant for this host.
    pub(super) fn warn_of_misfits(&mut self) {
        if let (Budget::Bytes(budget), Ok(host)) = (self.memory.total_budget.0, HostMemory::read())
            && budget > host.limit()
        {
            self.warnings.push(format!(
                "memory.total_budget is {}, but this process may use only {}; lower it, or set it \
                 to \"auto\"",
                ByteSize(budget),
                ByteSize(host.limit())
            ));
        }
        self.warnings.extend(ignored_variables());
        let folders = [
            ("key folder", "srs.param_cache or --params", &self.srs.param_cache),
            (
                "folder of prepared keys",
                "srs.prepared_dir or --prepared-dir",
                &self.srs.prepared_dir,
            ),
        ];
        for (what, setting, path) in folders {
            if let Some(path) = path.as_ref().filter(|path| !path.is_dir()) {
                self.warnings.push(format!("there is no {what} {path:?}; check {setting}"));
            }
        }
    }
}
