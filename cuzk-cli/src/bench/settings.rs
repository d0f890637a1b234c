//! What the benchmarks of whole proofs share: their options, and several runs in one command.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Command};
use cuzk::batch::Config;
use cuzk::filecoin::KeyFolder;
use serde::Serialize;
use tracing::Level;

use crate::args::{DeviceArgs, PreparedFolder};
use crate::files::Output;
use crate::terminal::{note, say};
use crate::timeline::Timeline;

pub const ALSO_HELP: &str = "Then run again on the same keys and requests, with these options of \
    one run in place of the first's, as in --also '--prepared --vram-limit 15GiB'; may be repeated";

// What holds for every run of a command.
#[derive(Args)]
pub struct Common {
    /// The key folder [default: make development keys in memory]
    #[arg(long, value_name = "DIR")]
    params: Option<PathBuf>,
    #[command(flatten)]
    prepared_folder: PreparedFolder,
    /// Print JSON, a line for each run, not a table
    #[arg(long)]
    json: bool,
    /// Write a timeline that ui.perfetto.dev opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

// How a run's prover and scheduler are set up.
#[derive(Args, Clone, PartialEq)]
pub struct Setup {
    #[command(flatten)]
    pub device: DeviceArgs,
    /// Insist on a prepared key; one in memory is prepared first [default: use one that is there]
    #[arg(long)]
    pub prepared: bool,
    /// Ignore a prepared key
    #[arg(long, conflicts_with = "prepared")]
    pub plain: bool,
    /// How many sectors share passes over a streamed key [default: chosen from where the key is]
    #[arg(long, value_name = "N")]
    pub batch: Option<NonZeroUsize>,
}

impl Setup {
    pub fn config(&self) -> Config {
        let mut config = Config::default();
        if let Some(batch) = self.batch {
            config.max_batch_size = batch.get();
        }
        config.max_jobs = usize::MAX;
        // A second attempt would hide a fault inside a timing.
        config.attempts = 1;
        config
    }
}

/// Reads the value of `--also`.
pub fn parse<T: Args>(text: &str) -> Result<T, String> {
    let command = Command::new("--also").no_binary_name(true).disable_help_flag(true);
    let matches = T::augment_args(command).try_get_matches_from(text.split_whitespace());
    matches.and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| {
        let message = error.to_string();
        let cause = message.lines().next().unwrap_or_default().trim_start_matches("error: ");
        format!("{cause}; it takes the options of one run")
    })
}

impl Common {
    pub fn folder(&self) -> Option<KeyFolder> {
        self.params.clone().map(|path| self.prepared_folder.of(KeyFolder::new(path)))
    }

    /// Runs `work` with the process's spans recorded, and then writes the trace if one is wanted.
    pub fn traced(&self, work: impl FnOnce(&Timeline) -> Result<()>) -> Result<()> {
        let timeline =
            Timeline::install(if self.trace.is_some() { Level::DEBUG } else { Level::INFO });
        let Some(path) = &self.trace else { return work(&timeline) };
        let trace = Output::new(path)?;
        work(&timeline)?;
        trace.write(timeline.to_trace().to_string().as_bytes())
    }

    /// Prints each run's report as soon as it ends. One that fails does not cost the others,
    /// whose keys may have taken minutes to make. `measure` is told whether a run is the last.
    pub fn run_each<S, R: Display + Serialize>(
        &self,
        runs: &[&S],
        mut measure: impl FnMut(&S, bool) -> Result<R>,
    ) -> Result<()> {
        let mut failures = 0;
        for (number, settings) in (1..).zip(runs) {
            match measure(settings, number == runs.len()) {
                Ok(report) if self.json => say(serde_json::to_string(&report)?),
                Ok(report) => say(format_args!("{}{report}", if number > 1 { "\n" } else { "" })),
                Err(error) if runs.len() == 1 => return Err(error),
                Err(error) => {
                    note(format_args!("run {number} failed: {error:#}"));
                    failures += 1;
                }
            }
        }
        ensure!(failures == 0, "{failures} of {} runs failed", runs.len());
        Ok(())
    }
}
