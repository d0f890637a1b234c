//! Where a long-lived command has its proofs made.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use cuzk_daemon::{Address, Config, Launcher, LogFormat, Overrides, Service};
use tracing::info;
use tracing_appender::non_blocking::WorkerGuard;

use crate::args::{VERSION, config};
use crate::log;

#[derive(Args)]
pub struct ServiceArgs {
    /// Have the daemon at HOST:PORT or unix://PATH prove [default: start one, with the options below]
    #[arg(long, value_name = "ADDR", conflicts_with = "Overrides")]
    daemon: Option<String>,
    #[command(flatten)]
    options: Overrides,
}

impl ServiceArgs {
    /// The settings of the daemon to start, unless one is named.
    pub fn config(&self) -> Result<Option<Config>> {
        // The launcher names the socket for the other settings.
        let listen = Some(Address::Shared(String::new()));
        self.daemon
            .is_none()
            .then(|| config(Overrides { listen, ..self.options.clone() }))
            .transpose()
    }

    /// Starts the log. Dropping the guard writes its last lines.
    pub fn start_log(&self) -> Result<WorkerGuard> {
        let (_, last_lines) = match self.config()? {
            Some(config) => log::start(config.log_level(), config.log_format())?,
            None => log::start("info", LogFormat::Text)?,
        };
        info!("cuzk {VERSION}");
        Ok(last_lines)
    }

    pub fn open(&self) -> Result<Arc<Service>> {
        let Some(config) = self.config()? else {
            return Ok(Service::at(self.daemon.as_deref().unwrap_or_default())?);
        };
        Ok(Service::shared(Launcher::new(self.this_program(&["serve"]), &config)?)?)
    }

    /// This very program with the same options, even once an upgrade has replaced its file.
    pub fn this_program(&self, command: &[&str]) -> Command {
        let mut program = Command::new("/proc/self/exe");
        program.arg0("cuzk").args(command).args(self.options.words());
        program
    }
}
