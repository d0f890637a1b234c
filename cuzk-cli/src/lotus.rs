//! `cuzk lotus-worker`, which takes the start line of a Lotus worker.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgMatches, Args, FromArgMatches, value_parser};
use cuzk::filecoin::Kind;
use cuzk::filecoin::parts::{PARALLEL_READS, READ_LIMIT};
use cuzk_daemon::Finding;
use cuzk_lotus::{Miner, Settings};

use crate::files::user_folder;
use crate::log;
use crate::service::ServiceArgs;

/// What Lotus's "no limit" on reads at once comes to.
const MOST_PARALLEL_READS: usize = 256;

#[derive(Args)]
#[command(
    after_help = "The miner is the one in MINER_API_INFO, whose token must be an admin's, or \
    else the one in LOTUS_MINER_PATH. With no task named, it takes both kinds of sealing."
)]
pub struct LotusWorker {
    #[arg(hide = true, value_parser = ["run"])]
    run: Option<String>,
    #[command(flatten)]
    tasks: Tasks,
    /// The address that the miner calls
    #[arg(
        long,
        value_name = "IP:PORT",
        default_value = "0.0.0.0:3456",
        env = "LOTUS_WORKER_LISTEN"
    )]
    listen: SocketAddr,
    /// The name in `lotus-miner sealing workers` [default: the host's]
    #[arg(long, env = "LOTUS_WORKER_NAME")]
    name: Option<String>,
    /// How many sectors of each kind the miner may send at once
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = value_parser!(u16).range(1..=64))]
    sectors: u16,
    /// How many sectors to read at once from each storage server
    #[arg(long, value_name = "N", default_value_t = PARALLEL_READS, env = "LOTUS_WORKER_POST_PARALLEL_READS")]
    post_parallel_reads: usize,
    /// How long a storage server may go without answering during a PoSt
    #[arg(long, value_name = "SECONDS", default_value_t = READ_LIMIT.as_secs(), value_parser = value_parser!(u64).range(1..=3600))]
    read_timeout: u64,
    /// The same as Lotus writes it, such as 90s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, env = "LOTUS_WORKER_POST_READ_TIMEOUT")]
    post_read_timeout: Option<Duration>,
    /// Where to keep the sectors that the miner is waiting for [default: ~/.local/state/cuzk/lotus]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    #[command(flatten)]
    service: ServiceArgs,
}

/// The tasks that cuzk does, by Lotus's flags for them.
const TASKS: [(&str, &str, Kind, &str); 4] = [
    ("commit", "LOTUS_WORKER_COMMIT", Kind::Porep, "Take commit phase 2"),
    (
        "prove-replica-update2",
        "LOTUS_WORKER_PROVE_REPLICA_UPDATE2",
        Kind::Snap,
        "Take the proofs of SnapDeals",
    ),
    ("windowpost", "LOTUS_WORKER_WINDOWPOST", Kind::WindowPost, "Take WindowPoSt"),
    ("winningpost", "LOTUS_WORKER_WINNINGPOST", Kind::WinningPost, "Take WinningPoSt"),
];
const OTHER_TASKS: [&str; 8] = [
    "addpiece",
    "data-cid",
    "precommit1",
    "precommit2",
    "unseal",
    "replica-update",
    "regen-sector-key",
    "sector-download",
];
/// Lotus's options for what cuzk does not have: storage, and a table of resources.
const IDLE_SWITCHES: [&str; 2] = ["no-local-storage", "no-swap"];
const IDLE_OPTIONS: [&str; 3] = ["parallel-fetch-limit", "timeout", "http-server-timeout"];

/// Lotus's switches, which are written `--commit` or `--commit=false`.
struct Tasks(ArgMatches);

impl Args for Tasks {
    fn augment_args(command: clap::Command) -> clap::Command {
        let switch = |name: &'static str| {
            let switch = Arg::new(name).long(name).value_name("BOOL").num_args(0..=1);
            let switch = switch.require_equals(true).default_missing_value("true");
            switch.value_parser(BoolishValueParser::new()).hide_possible_values(true)
        };
        command
            .args(TASKS.map(|(name, variable, _, help)| switch(name).env(variable).help(help)))
            .arg(switch("no-default").env("LOTUS_WORKER_NO_DEFAULT").hide(true))
            .args(OTHER_TASKS.into_iter().chain(IDLE_SWITCHES).map(|name| switch(name).hide(true)))
            .args(IDLE_OPTIONS.map(|name| Arg::new(name).long(name).hide(true)))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Tasks {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

impl Tasks {
    fn kinds(&self) -> Result<Vec<Kind>> {
        let given = |name: &str| self.0.get_one::<bool>(name).copied();
        if let Some(task) = OTHER_TASKS.into_iter().find(|task| given(task) == Some(true)) {
            bail!("cuzk cannot do --{task}; leave that task to a Lotus worker on another port");
        }
        let is_any_named = TASKS.iter().any(|task| given(task.0) == Some(true));
        let by_default = !is_any_named && given("no-default") != Some(true);
        let is_taken = |&(name, _, kind, _): &(&str, _, Kind, _)| {
            given(name).unwrap_or(by_default && matches!(kind, Kind::Porep | Kind::Snap))
        };
        let kinds: Vec<_> = TASKS.into_iter().filter(is_taken).map(|task| task.2).collect();
        ensure!(
            !kinds.is_empty(),
            "no task is left; name --commit, --prove-replica-update2, --windowpost or --winningpost"
        );
        Ok(kinds)
    }
}

/// Finds the miner as Lotus's worker does.
fn miner() -> Result<Miner> {
    let from_repository = || {
        let default = || Some(env::home_dir()?.join(".lotusminer"));
        let folder = env::var_os("LOTUS_MINER_PATH").map(PathBuf::from).or_else(default)?;
        let read = |name| fs::read_to_string(folder.join(name)).ok();
        Some(format!("{}:{}", read("token")?.trim(), read("api")?.trim()))
    };
    // The error of `env::var` would quote the token.
    let api_info = env::var("MINER_API_INFO")
        .ok()
        .or_else(from_repository)
        .context("MINER_API_INFO is not set; `lotus-miner auth api-info --perm admin` prints it")?;
    Miner::new(&api_info)
}

impl LotusWorker {
    fn settings(&self) -> Result<Settings> {
        let default_state =
            || user_folder("XDG_STATE_HOME", ".local/state").map(|own| own.join("lotus"));
        // For Lotus, zero means no limit.
        let read_limit = self.post_read_timeout.filter(|limit| !limit.is_zero());
        let parallel_reads = match self.post_parallel_reads {
            0 => MOST_PARALLEL_READS,
            reads => reads.min(MOST_PARALLEL_READS),
        };
        Ok(Settings {
            listen: self.listen,
            name: self.name.clone().filter(|name| !name.is_empty()),
            kinds: self.tasks.kinds()?,
            sectors: self.sectors.into(),
            read_limit: read_limit.unwrap_or(Duration::from_secs(self.read_timeout)),
            parallel_reads,
            state_folder: self.state.clone().map_or_else(default_state, Ok)?,
        })
    }

    pub fn run(self) -> Result<()> {
        let settings = self.settings()?;
        let miner = miner()?;
        let last_lines = self.service.start_log()?;
        let service = self.service.open();
        log::finish(last_lines, service.and_then(|it| cuzk_lotus::run(settings, miner, it)))
    }

    pub fn check(&self, report: &mut dyn FnMut(Finding)) -> Result<()> {
        cuzk_lotus::check(self.settings()?, miner()?, self.service.open()?, report)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        worker: LotusWorker,
    }

    fn settings(line: &str) -> Result<Settings> {
        let words = ["lotus-worker", "--state=state"].into_iter().chain(line.split_whitespace());
        Line::try_parse_from(words)?.worker.settings()
    }

    #[test]
    fn the_start_line_of_a_lotus_worker_names_the_same_tasks() {
        use Kind::{Porep, Snap, WindowPost, WinningPost};
        for (line, kinds) in [
            ("", &[Porep, Snap][..]),
            ("--commit", &[Porep]),
            ("run --addpiece=false --precommit1=false --prove-replica-update2=false", &[Porep]),
            (
                "--no-default --windowpost=true --commit=false --no-swap --timeout 30m",
                &[WindowPost],
            ),
            ("--winningpost --commit=1", &[Porep, WinningPost]),
        ] {
            assert_eq!(settings(line).unwrap().kinds, kinds, "{line}");
        }
        let given = settings("--name rig-1 --post-parallel-reads 16 --post-read-timeout 1m30s");
        let Settings { name, parallel_reads, read_limit, .. } = given.unwrap();
        assert_eq!(
            (name.unwrap().as_str(), parallel_reads, read_limit.as_secs()),
            ("rig-1", 16, 90)
        );
    }

    #[test]
    fn a_task_that_cuzk_cannot_do_is_refused_by_name() {
        for (line, words) in
            [("--commit --precommit1", "--precommit1"), ("--no-default", "no task")]
        {
            assert!(settings(line).err().unwrap().to_string().contains(words), "{line}");
        }
    }
}
