//! `cuzk processor`: Damocles's external processor, one JSON object a line each way.

mod placement;
mod stage;

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use cuzk::filecoin::parts::{READ_LIMIT, SectorReader};
use cuzk::filecoin::{CircuitId, Kind, MAX_REQUEST_BYTES};
use cuzk_daemon::shorten;
use cuzk_lotus::Prover as _;
use parking_lot::Mutex;
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::json;

use self::stage::Stage;
use crate::args::ProverArgs;
use crate::service::Service;
use crate::terminal::{note, say};
use crate::timeline::print_warnings;

/// Tasks in progress at once. Further lines wait in the pipe.
const TASKS: usize = 8;
/// How often a thread that waits for a task looks whether the process must end.
const GLANCE: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Processor {
    /// Damocles's name for the work
    stage: Stage,
    /// How long one sector's files may take to read for a PoSt
    #[arg(long, value_name = "SECONDS", default_value_t = READ_LIMIT.as_secs(), value_parser = clap::value_parser!(u64).range(1..=3600))]
    read_timeout: u64,
    #[command(flatten)]
    prover: ProverArgs,
}

impl Processor {
    /// Ends at the end of its input, once every task has its answer. If the device is lost, it
    /// answers the tasks that it has and fails, so that Damocles starts it again.
    pub fn run(self) -> Result<()> {
        // Before any thread starts, since threads inherit it.
        placement::apply();
        print_warnings();
        let Self { stage, read_timeout, prover } = self;
        let service = Arc::new(Service::new(prover, &[stage.kind()], true)?);
        let name = stage.to_possible_value().context("the stage has no name")?;
        say(format_args!("{} processor ready", name.get_name()));
        let same_service = service.clone();
        thread::Builder::new().spawn(move || preload(&same_service, stage.kind()))?;

        let (lines, queue) = mpsc::sync_channel(0);
        let input = thread::Builder::new().spawn(move || read_lines(&lines))?;
        let (queue, sectors) =
            (Mutex::new(queue), SectorReader::new(Duration::from_secs(read_timeout)));
        let next = || loop {
            let queue = queue.lock();
            let wait = if service.fatal_fault().is_some() { Duration::ZERO } else { GLANCE };
            match queue.recv_timeout(wait) {
                Ok(line) => return Some(line),
                Err(RecvTimeoutError::Timeout) if service.fatal_fault().is_none() => {}
                Err(_) => return None,
            }
        };
        let answer = |line: Vec<u8>| {
            let Some(id) = id_of(&line) else {
                return note("warning: a line has no id that can be read, so it gets no answer");
            };
            let (output, error) = match stage.prove(line, &service, &sectors) {
                Ok(output) => (Some(output), None),
                Err(error) => (None, Some(shorten(error))),
            };
            say(json!({ "id": id, "err_msg": error, "output": output }));
        };
        thread::scope(|scope| {
            for _ in 0..TASKS {
                scope.spawn(|| std::iter::from_fn(next).for_each(answer));
            }
        });
        match service.fatal_fault() {
            Some(fault) => bail!("{fault}"),
            None => input.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        }
    }
}

/// A PoSt has a deadline, so its keys are loaded before it comes. A daemon sees to its own.
fn preload(service: &Service, kind: Kind) {
    let is_wanted = service.is_local() && matches!(kind, Kind::WindowPost | Kind::WinningPost);
    let ids = CircuitId::all().filter(|id| is_wanted && id.kind() == kind);
    for id in ids.filter(|&id| service.keys.folder().params_path(id).exists()) {
        if let Err(cause) = service.preload(id) {
            note(format_args!("warning: cannot prove {id}: {cause}"));
        }
    }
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
