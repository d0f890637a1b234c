//! `cuzk processor`: Damocles's external processor, one JSON object a line each way.

mod placement;
mod stage;
mod trees;

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result, bail};
use clap::Args;
use cuzk::filecoin::parts::{READ_LIMIT, SectorReader};
use cuzk::filecoin::{CircuitId, Kind, MAX_REQUEST_BYTES};
use cuzk_daemon::{Config, open_first, shorten};
use parking_lot::Mutex;
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::{Value, json};
use tracing::warn;

use self::stage::Stage;
use crate::log;
use crate::service::ServiceArgs;

/// Tasks in progress at once. Further lines wait in the pipe.
const PROOF_TASKS: usize = 8;
/// One sector keeps a card or its disk busy, and each would take its own 3 GiB.
const TREE_TASKS: usize = 1;
/// How often the main thread looks whether the daemon has refused to start.
const GLANCE: Duration = Duration::from_millis(20);
/// Damocles allows a processor 5 s to say that it is ready. Within this, one that cannot work
/// fails before it has said so, and Damocles does not start.
const FIRST_VERDICT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Processor {
    /// Damocles's name for the work
    stage: Stage,
    /// How long a disk may go without answering during a PoSt
    #[arg(long, value_name = "SECONDS", default_value_t = READ_LIMIT.as_secs(), value_parser = clap::value_parser!(u64).range(1..=3600))]
    read_timeout: u64,
    /// Be the child process of a stage that builds trees
    #[arg(long, hide = true)]
    one_task: bool,
    #[command(flatten)]
    service: ServiceArgs,
}

/// Gives the output for a task's line.
type Work = Arc<dyn Fn(Vec<u8>) -> Result<Value> + Send + Sync>;

impl Processor {
    /// Ends at the end of its input, once every task has its answer. It outlives a lost card and a
    /// daemon's restart, since Damocles's manager never starts a processor again.
    pub fn run(self) -> Result<()> {
        if self.one_task {
            return trees::answer_parent(self.stage, &self.tree_config()?);
        }
        // Before any thread or daemon starts, since they inherit it.
        placement::apply();
        let last_lines = self.service.start_log()?;
        let outcome = match self.stage.kind() {
            Some(kind) => self.prove(kind),
            None => self.build_trees(),
        };
        log::finish(last_lines, outcome)
    }

    fn prove(&self, kind: Kind) -> Result<()> {
        let service = self.service.open()?;
        let check_started = || service.refusal().map_or(Ok(()), |refusal| bail!(refusal));
        // A PoSt has a deadline, so its keys are loaded before it comes. A named daemon sees to its own.
        if let Some(config) = self.service.config()? {
            let is_post = matches!(kind, Kind::WindowPost | Kind::WinningPost);
            let ids = CircuitId::all().filter(|id| is_post && id.kind() == kind);
            service.want(ids.filter(|&id| config.key_folder().params_path(id).exists()).collect());
            let began = Instant::now();
            while service.devices().is_none() && began.elapsed() < FIRST_VERDICT {
                thread::sleep(GLANCE);
                check_started()?;
            }
        }
        let sectors = SectorReader::new(Duration::from_secs(self.read_timeout));
        let prover = service.clone();
        let work = Arc::new(move |line| stage::prove(kind, line, &prover, &sectors));
        serve(self.stage, PROOF_TASKS, work, check_started)
    }

    fn build_trees(self) -> Result<()> {
        let config = self.tree_config()?;
        let (found, verdict) = mpsc::channel();
        thread::Builder::new().spawn(move || found.send(open_first(&config, |_| Ok(()))))?;
        verdict.recv_timeout(FIRST_VERDICT).unwrap_or(Ok(()))?;
        let stage = self.stage;
        let work = Arc::new(move |line: Vec<u8>| {
            let child = self.service.this_program(&["processor", &stage.name(), "--one-task"]);
            trees::ask_child(child, &line)
        });
        serve(stage, TREE_TASKS, work, || Ok(()))
    }

    fn tree_config(&self) -> Result<Config> {
        self.service.config()?.context("a daemon builds no trees; leave out --daemon")
    }
}

/// Answers so many `tasks` at once, until the input ends or `check` fails.
fn serve(stage: Stage, tasks: usize, work: Work, check: impl Fn() -> Result<()>) -> Result<()> {
    tell(format_args!("{} processor ready", stage.name()))?;
    let outcomes = start_threads(tasks, work)?;
    loop {
        match outcomes.recv_timeout(GLANCE) {
            Ok(outcome) => outcome?,
            Err(RecvTimeoutError::Timeout) => check()?,
            Err(RecvTimeoutError::Disconnected) => return check(),
        }
    }
}

/// One thread reads the tasks, and the others answer them. Each tells how it ended.
fn start_threads(tasks: usize, work: Work) -> Result<mpsc::Receiver<Result<()>>> {
    let (ended, outcomes) = mpsc::channel();
    let (lines, queue) = mpsc::sync_channel(0);
    let queue = Arc::new(Mutex::new(queue));
    for _ in 0..tasks {
        let ended = ended.clone();
        let queue = queue.clone();
        let work = work.clone();
        thread::Builder::new().spawn(move || {
            let mut lines = std::iter::from_fn(|| queue.lock().recv().ok());
            drop(ended.send(lines.try_for_each(|line| answer(line, &work))));
        })?;
    }
    thread::Builder::new().spawn(move || drop(ended.send(read_lines(&lines))))?;
    Ok(outcomes)
}

fn answer(line: Vec<u8>, work: &Work) -> Result<()> {
    let Some(id) = id_of(&line) else {
        warn!("a line has no id that can be read, so it gets no answer");
        return Ok(());
    };
    let outcome = work(line).map_err(shorten);
    if let Err(reason) = &outcome {
        warn!(task = id, reason, "gave Damocles an error");
    }
    tell(json!({ "id": id, "err_msg": outcome.as_ref().err(), "output": outcome.as_ref().ok() }))
}

fn tell(line: impl fmt::Display) -> Result<()> {
    writeln!(io::stdout().lock(), "{line}").context("Damocles has stopped reading the answers")
}

fn read_lines(lines: &SyncSender<Vec<u8>>) -> Result<()> {
    let mut input = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        match input.by_ref().take(MAX_REQUEST_BYTES as u64).read_until(b'\n', &mut line)? {
            0 => return Ok(()),
            // What was read of it is answered as malformed.
            MAX_REQUEST_BYTES if !line.ends_with(b"\n") => drop(input.skip_until(b'\n')?),
            _ => {}
        }
        if !line.trim_ascii().is_empty() {
            lines.send(line)?;
        }
    }
}

/// Reads no further than the id, so that a line that is broken after it can be answered.
fn id_of(line: &[u8]) -> Option<u64> {
    struct Finder<'a>(&'a mut Option<u64>);

    impl<'de> Visitor<'de> for Finder<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
            while map.next_key::<String>()?.is_some_and(|key| key != "id") {
                map.next_value::<IgnoredAny>()?;
            }
            map.next_value().map(|id| *self.0 = Some(id))
        }
    }

    let mut id = None;
    let _ = serde_json::Deserializer::from_slice(line).deserialize_map(Finder(&mut id));
    id
}
