//! `cuzk serve` and `cuzk status`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use cuzk::BackendChoice;
use cuzk_daemon::{Address, Client, Config, Overrides};

use crate::files::kernel_cache;
use crate::log;
use crate::terminal::say;

#[derive(Args)]
pub struct Serve {
    /// The configuration file [default: /data/zk/cuzk.toml, if it exists]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// unix://PATH or HOST:PORT [default: daemon.listen, else unix:///run/curio/cuzk.sock]
    #[arg(short, long, value_name = "ADDR")]
    listen: Option<Address>,
    /// The key folder [default: srs.param_cache, else $FIL_PROOFS_PARAMETER_CACHE, else /data/zk/params]
    #[arg(long, value_name = "DIR")]
    params: Option<PathBuf>,
    /// The folder of prepared keys [default: srs.prepared_dir, else the key folder]
    #[arg(long, value_name = "DIR")]
    prepared_dir: Option<PathBuf>,
    /// auto (CUDA, else an OpenCL GPU, never the CPU), cuda, opencl or cpu [default: gpus.backend, else auto]
    #[arg(long)]
    backend: Option<BackendChoice>,
    /// Use keys that are not Filecoin's, whose proofs the chain rejects
    #[arg(long)]
    allow_dev_params: bool,
    /// error, warn, info, debug or trace; RUST_LOG overrides it [default: logging.level, else info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
}

impl Serve {
    pub fn config(self) -> Result<Config> {
        let mut overrides = Overrides::default();
        overrides.file = self.config;
        overrides.listen = self.listen;
        overrides.params = self.params;
        overrides.prepared_dir = self.prepared_dir;
        overrides.backend = self.backend;
        overrides.allow_dev_params = self.allow_dev_params;
        overrides.log_level = self.log_level;
        overrides.kernel_cache = kernel_cache();
        Ok(Config::load(overrides)?)
    }

    pub fn run(self) -> Result<()> {
        let config = self.config()?;
        let (dropped, last_lines) = log::start(config.log_level(), config.log_format())?;
        let outcome = cuzk_daemon::serve(config, move || dropped.dropped_lines() as u64);
        log::finish(last_lines, outcome.map_err(Into::into))
    }
}

#[derive(Args)]
pub struct Status {
    /// HOST:PORT or unix://PATH
    #[arg(long, value_name = "ADDR", default_value_t = Address::default().to_string())]
    daemon: String,
}

impl Status {
    pub fn run(self) -> Result<()> {
        say(Client::connect(&self.daemon)?.describe()?);
        Ok(())
    }
}
