//! `cuzk serve` and `cuzk status`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use cuzk::BackendChoice;
use cuzk_daemon::{Address, Client, Config, LogFormat, Overrides};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use crate::files::kernel_cache;
use crate::terminal::say;

#[derive(Args)]
pub struct Serve {
    /// The configuration file [default: /data/zk/cuzk.toml, if it exists]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// unix://PATH or IP:PORT [default: daemon.listen, else unix:///run/curio/cuzk.sock]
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
        start_logging(&config)?;
        Ok(cuzk_daemon::serve(config)?)
    }
}

fn start_logging(config: &Config) -> Result<()> {
    let from_env = std::env::var("RUST_LOG").ok().filter(|level| !level.is_empty());
    let level = from_env.as_deref().unwrap_or(config.log_level());
    let wrong = || format!("{level:?} is not a log level; use info, debug or the like");
    let filter = match level.parse::<LevelFilter>() {
        // Filecoin's library says a great deal at `info`.
        Ok(level) => EnvFilter::new(format!("{},cuzk={level}", level.min(LevelFilter::WARN))),
        Err(_) => {
            // A filter would take a misspelt level for a module's name, and log nothing.
            ensure!(level.contains('=') || from_env.is_some(), wrong());
            EnvFilter::try_new(level).with_context(wrong)?
        }
    };
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    // A closed pipe must not stop the proving.
    let log = log.log_internal_errors(false).with_writer(io::stderr);
    match config.log_format() {
        LogFormat::Text => log.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().init(),
    }
    Ok(())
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
