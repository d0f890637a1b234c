//! `cuzk processor`: Damocles's external processor, one JSON object a line each way.

use std::fmt;
use std::io::{self, BufRead, Read};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use cuzk::Error::DeviceLost;
use cuzk::Progress;
use cuzk::batch::{self, Config};
use cuzk::filecoin::{CircuitId, Kind, MAX_REQUEST_BYTES, Request, Submission};
use cuzk_daemon::{Client, shorten};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::args::ProverArgs;
use crate::pipeline::{Pipeline, srs_for};
use crate::terminal::{note, say, warn_if_unofficial};
use crate::timeline::print_warnings;

/// Tasks in progress at once. Further lines wait in the pipe.
const TASKS: usize = 8;
/// How often a thread that waits for a task looks whether the process must end.
const GLANCE: Duration = Duration::from_millis(200);
/// In the order of their numbers on the chain.
const SECTOR_SIZES: [&str; 5] = ["2KiB", "8MiB", "512MiB", "32GiB", "64GiB"];

#[derive(Args)]
pub struct Processor {
    /// Damocles's name for the work
    stage: Stage,
    #[command(flatten)]
    prover: ProverArgs,
    /// Started by the first task, since Damocles allows only seconds for the ready line.
    #[arg(skip)]
    pipeline: Mutex<Option<(CircuitId, Arc<Pipeline>)>>,
    /// A fault that only a new process can get over.
    #[arg(skip)]
    fatal: OnceLock<String>,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Stage {
    C2,
    SnapProve,
}

#[derive(Deserialize)]
struct Line<T> {
    task: T,
}

#[derive(Deserialize)]
struct CommitTask<'a> {
    #[serde(borrow)]
    c1out: &'a RawValue,
    sector_id: u64,
    miner_id: u64,
}

#[derive(Deserialize)]
struct SnapTask {
    registered_proof: String,
    #[serde(rename = "vannilla_proofs")]
    vanilla_proofs: Vec<Vec<u8>>,
    comm_r_old: [u8; 32],
    comm_r_new: [u8; 32],
    comm_d_new: [u8; 32],
}

impl Stage {
    fn read(self, line: &[u8]) -> Result<Submission> {
        let malformed = "the task is malformed";
        let mut fields = Submission::new(Kind::Porep);
        match self {
            Self::C2 => {
                let Line::<CommitTask> { task } =
                    serde_json::from_slice(line).context(malformed)?;
                fields.vanilla_proof = task.c1out.get().into();
                (fields.miner_id, fields.sector_number) = (task.miner_id, task.sector_id);
            }
            Self::SnapProve => {
                let Line::<SnapTask> { task } = serde_json::from_slice(line).context(malformed)?;
                let is_named = |size: &&str| task.registered_proof == format!("StackedDrg{size}V1");
                let number = SECTOR_SIZES.iter().position(is_named);
                let number =
                    number.context("registered_proof is not one such as StackedDrg32GiBV1")?;
                (fields.kind, fields.registered_proof) = (Kind::Snap, number as u64);
                fields.vanilla_proofs = task.vanilla_proofs;
                fields.comm_r_old = task.comm_r_old.into();
                fields.comm_r_new = task.comm_r_new.into();
                fields.comm_d_new = task.comm_d_new.into();
            }
        }
        Ok(fields)
    }

    fn output(self, proof: Vec<u8>) -> Value {
        match self {
            Self::C2 => json!({ "proof": proof }),
            Self::SnapProve => json!(proof),
        }
    }
}

impl Processor {
    /// Ends at the end of its input, once every task has its answer. If the device is lost, it
    /// answers the tasks that it has and fails, so that Damocles starts it again.
    pub fn run(&self) -> Result<()> {
        print_warnings();
        let stage = self.stage.to_possible_value().context("the stage has no name")?;
        say(format_args!("{} processor ready", stage.get_name()));
        let (lines, queue) = mpsc::sync_channel(0);
        let reader = thread::Builder::new().spawn(move || read_lines(&lines))?;
        let queue = Mutex::new(queue);
        let next = || loop {
            let queue = queue.lock().ok()?;
            match queue.recv_timeout(if self.fatal.get().is_some() {
                Duration::ZERO
            } else {
                GLANCE
            }) {
                Ok(line) => return Some(line),
                Err(RecvTimeoutError::Timeout) if self.fatal.get().is_none() => {}
                Err(_) => return None,
            }
        };
        thread::scope(|scope| {
            for _ in 0..TASKS {
                scope.spawn(|| std::iter::from_fn(next).for_each(|line| self.answer(line)));
            }
        });
        match self.fatal.get() {
            Some(fault) => bail!("{fault}"),
            None => reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        }
    }

    fn answer(&self, line: Vec<u8>) {
        let Some(id) = id_of(&line) else {
            return note("warning: a line has no id that can be read, so it gets no answer");
        };
        let submission = self.stage.read(&line);
        drop(line);
        let (output, error) = match submission.and_then(|submission| self.prove(submission)) {
            Ok(proof) => (Some(self.stage.output(proof)), None),
            Err(error) => (None, Some(shorten(error))),
        };
        say(json!({ "id": id, "err_msg": error, "output": output }));
    }

    fn prove(&self, submission: Submission) -> Result<Vec<u8>> {
        if let Some(address) = &self.prover.daemon {
            let answer = Client::connect(address)?.prove(submission)?;
            warn_if_unofficial(answer.provenance);
            return Ok(answer.proof);
        }
        let request = Arc::new(Request::from_submission(&submission)?);
        drop(submission);
        let srs = srs_for(&request, &self.prover.keys.folder())?;
        if let Some(fault) = self.fatal.get() {
            bail!("{fault}");
        }
        let pipeline = self.pipeline(request.circuit());
        let proved = pipeline
            .and_then(|pipeline| pipeline.prove(&request, srs.as_ref(), Progress::default()));
        proved.map(|(proof, _)| proof).inspect_err(|error| {
            match (error.downcast_ref(), error.downcast_ref()) {
                (
                    Some(
                        batch::Error::NoDevice | batch::Error::Device { cause: DeviceLost(_), .. },
                    ),
                    _,
                )
                | (_, Some(DeviceLost(_))) => drop(self.fatal.set(format!("{error:#}"))),
                // The next task opens the device afresh.
                (Some(batch::Error::Device { .. }), _) => {
                    self.pipeline.lock().unwrap_or_else(PoisonError::into_inner).take();
                }
                _ => {}
            }
        })
    }

    /// A worker seals sectors of one size, so one key is kept.
    fn pipeline(&self, id: CircuitId) -> Result<Arc<Pipeline>> {
        let mut kept = self.pipeline.lock().unwrap_or_else(PoisonError::into_inner);
        let open = || {
            let (device, folder) = (|| self.prover.device.open(), self.prover.keys.folder());
            Pipeline::from_folder(device, &folder, id, Config::default()).map(Arc::new)
        };
        let same = kept.take().filter(|(other, _)| *other == id);
        let pipeline = same.map_or_else(open, |(_, pipeline)| Ok(pipeline))?;
        Ok(kept.insert((id, pipeline)).1.clone())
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
