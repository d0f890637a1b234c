//! `cuzk lotus-worker`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use cuzk::filecoin::Kind;
use cuzk::filecoin::parts::READ_LIMIT;
use cuzk_daemon::LogFormat;
use cuzk_lotus::{Miner, Settings};

use crate::args::ProverArgs;
use crate::files::user_folder;
use crate::log;
use crate::service::Service;

#[derive(Args)]
#[command(after_help = "The miner is the one in MINER_API_INFO, whose token must be an admin's.")]
pub struct LotusWorker {
    #[command(flatten)]
    tasks: Tasks,
    /// The address that the miner calls
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:3456")]
    listen: SocketAddr,
    /// How many sectors of each kind the miner may send at once
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = value_parser!(u16).range(1..=64))]
    sectors: u16,
    /// How long a storage server may take to read one sector for a PoSt
    #[arg(long, value_name = "SECONDS", default_value_t = READ_LIMIT.as_secs(), value_parser = value_parser!(u64).range(1..=3600))]
    read_timeout: u64,
    /// Where to keep results that the miner has not taken [default: ~/.local/state/cuzk/lotus]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Use keys that are not Filecoin's, whose proofs the chain rejects
    #[arg(long, conflicts_with = "daemon")]
    allow_dev_params: bool,
    #[command(flatten)]
    prover: ProverArgs,
}

// The flags have the names of lotus-worker's own.
#[derive(Args)]
#[group(required = true)]
struct Tasks {
    /// Take commit phase 2
    #[arg(long)]
    commit: bool,
    /// Take the proofs of SnapDeals
    #[arg(long)]
    prove_replica_update2: bool,
    /// Take WindowPoSt
    #[arg(long)]
    windowpost: bool,
    /// Take WinningPoSt
    #[arg(long)]
    winningpost: bool,
}

impl Tasks {
    fn kinds(&self) -> Vec<Kind> {
        let kinds = [
            self.commit.then_some(Kind::Porep),
            self.prove_replica_update2.then_some(Kind::Snap),
            self.windowpost.then_some(Kind::WindowPost),
            self.winningpost.then_some(Kind::WinningPost),
        ];
        kinds.into_iter().flatten().collect()
    }
}

impl LotusWorker {
    pub fn run(self) -> Result<()> {
        // The error of `env::var` would quote the token.
        let api_info = std::env::var("MINER_API_INFO").ok().context(
            "MINER_API_INFO is not set; `lotus-miner auth api-info --perm admin` prints it",
        )?;
        let miner = Miner::new(&api_info)?;
        let default_state =
            || user_folder("XDG_STATE_HOME", ".local/state").map(|own| own.join("lotus"));
        let settings = Settings {
            listen: self.listen,
            kinds: self.tasks.kinds(),
            sectors: self.sectors.into(),
            read_limit: Duration::from_secs(self.read_timeout),
            state_folder: self.state.map_or_else(default_state, Ok)?,
        };
        let (_, last_lines) = log::start("info", LogFormat::Text)?;
        let service = Service::new(self.prover, &settings.kinds, self.allow_dev_params)?;
        log::finish(last_lines, cuzk_lotus::run(settings, miner, Arc::new(service)))
    }
}
