//! `cuzk doctor`: whether a daemon or a Lotus worker would work here, and what to mend.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use cuzk::filecoin::Submission;
use cuzk_daemon::{Finding, examine};

use crate::args::Identity;
use crate::lotus::LotusWorker;
use crate::serve::Serve;
use crate::terminal::{Activity, say};
use crate::verify::ask_filecoin;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Doctor {
    #[command(subcommand)]
    other: Option<Other>,
    #[command(flatten)]
    serve: Serve,
}

#[derive(Subcommand)]
enum Other {
    /// Try the miner, storage, keys and cards of a Lotus worker with these options
    LotusWorker(LotusWorker),
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        if let Some(Other::LotusWorker(worker)) = self.other {
            return print_findings(|report| worker.check(report));
        }
        let config = self.serve.config()?;
        let judge = |request: &Submission, proof: &[u8]| {
            let identity =
                Identity { miner: Some(request.miner_id), sector: Some(request.sector_number) };
            ask_filecoin(&request.to_file(), proof, identity, &config.key_folder())
                .map_err(|cause| format!("{cause:#}"))
        };
        print_findings(|report| {
            if let Err(fault) = crate::log::filter(config.log_level()) {
                report(Finding::Fault(format!("logging.level: {fault}")));
            }
            examine(&config, &judge, report);
            Ok(())
        })
    }
}

/// Fails if `examine` reports any fault.
fn print_findings(examine: impl FnOnce(&mut dyn FnMut(Finding)) -> Result<()>) -> Result<()> {
    let activity = Activity::new("Trying the keys and devices");
    let mut faults = 0;
    examine(&mut |finding| match finding {
        Finding::Good(text) => say(format_args!("ok       {text}")),
        Finding::Doubtful(text) => say(format_args!("warning  {text}")),
        Finding::Fault(text) => {
            faults += 1;
            say(format_args!("FAULT    {text}"));
        }
    })?;
    drop(activity);
    ensure!(faults == 0, "faults found: {faults}");
    Ok(())
}
