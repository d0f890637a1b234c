//! `cuzk serve` and `cuzk status`.

use anyhow::Result;
use clap::Args;
use cuzk_daemon::{Address, Client, Config, Launcher, Overrides};

use crate::args::config;
use crate::log;
use crate::terminal::say;

#[derive(Args)]
pub struct Serve {
    /// unix://PATH or HOST:PORT [default: daemon.listen, else unix:///run/curio/cuzk.sock]
    #[arg(short, long, value_name = "ADDR")]
    listen: Option<Address>,
    #[command(flatten)]
    options: Overrides,
}

impl Serve {
    pub fn config(self) -> Result<Config> {
        config(Overrides { listen: self.listen, ..self.options })
    }

    pub fn run(self) -> Result<()> {
        let is_shared = matches!(self.listen, Some(Address::Shared(_)));
        match self.serve() {
            // The caller that started it reads the reason there, and reports it.
            Err(fault) if is_shared => {
                say(cuzk_daemon::shorten(fault));
                std::process::exit(1)
            }
            outcome => outcome,
        }
    }

    fn serve(self) -> Result<()> {
        // It may have been started as /proc/self/exe.
        let _ = rustix::thread::set_name(c"cuzk");
        keep_little_free_memory();
        let config = self.config()?;
        let (dropped, last_lines) = log::start(config.log_level(), config.log_format())?;
        let outcome = cuzk_daemon::serve(config, move || dropped.dropped_lines() as u64);
        log::finish(last_lines, outcome.map_err(Into::into))
    }
}

/// Left to itself, glibc keeps up to 64 MiB at the top of each of its arenas, which no trim gives
/// back and no budget counts. Fixing that limit also fixes the size from which blocks are mapped,
/// so that is set to what it would have grown to.
#[allow(unsafe_code)]
fn keep_little_free_memory() {
    // SAFETY: these only set two of the allocator's numbers, and no other thread has started.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
    }
}

#[derive(Args)]
pub struct Status {
    /// HOST:PORT or unix://PATH [default: daemon.listen, else those that workers and processors have started]
    #[arg(long, value_name = "ADDR")]
    daemon: Option<String>,
}

impl Status {
    pub fn run(self) -> Result<()> {
        let describe = |address: &str| Client::connect(address)?.describe();
        if let Some(address) = &self.daemon {
            say(describe(address)?);
            return Ok(());
        }
        let configured = describe(&config(Overrides::default())?.address().to_string());
        let shared = Launcher::running().unwrap_or_default();
        let shared: Vec<_> = shared.iter().flat_map(|it| describe(&it.to_string())).collect();
        match configured {
            Err(error) if shared.is_empty() => return Err(error.into()),
            configured => say(Vec::from_iter(configured.into_iter().chain(shared)).join("\n\n")),
        }
        Ok(())
    }
}
