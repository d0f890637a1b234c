//! `cuzk serve` and `cuzk status`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use cuzk::BackendChoice;
use cuzk_daemon::{Address, Client, Config, Launcher, Overrides};

use crate::files::kernel_cache;
use crate::log;
use crate::terminal::say;

pub const VERSION: &str = env!("CUZK_VERSION");
pub const CONFIG_HELP: &str = "The configuration file [default: /data/zk/cuzk.toml, else /etc/cuzk/cuzk.toml, if either exists]";
pub const PARAMS_HELP: &str = "The key folder [default: srs.param_cache, else \
    $FIL_PROOFS_PARAMETER_CACHE, else /data/zk/params if it exists, else \
    /var/tmp/filecoin-proof-parameters]";

#[derive(Args)]
pub struct Serve {
    /// unix://PATH or HOST:PORT [default: daemon.listen, else unix:///run/curio/cuzk.sock]
    #[arg(short, long, value_name = "ADDR")]
    listen: Option<Address>,
    #[command(flatten)]
    options: DaemonArgs,
}

// What a daemon is told, by `cuzk serve` or by a command that starts one.
#[derive(Args)]
pub struct DaemonArgs {
    #[arg(short, long, value_name = "FILE", help = CONFIG_HELP)]
    config: Option<PathBuf>,
    #[arg(long, value_name = "DIR", help = PARAMS_HELP)]
    params: Option<PathBuf>,
    /// The folder of prepared keys [default: srs.prepared_dir, else the key folder]
    #[arg(long, value_name = "DIR")]
    prepared_dir: Option<PathBuf>,
    /// auto (CUDA, else an OpenCL GPU, never the CPU), cuda, opencl or cpu [default: gpus.backend, else auto]
    #[arg(long)]
    backend: Option<BackendChoice>,
    /// Use only this one of the backend's devices [default: gpus.devices, else all]
    #[arg(long, value_name = "INDEX")]
    device: Option<usize>,
    /// The most memory to use on each card, such as 15GiB [default: gpus.vram_limit]
    #[arg(long, value_name = "SIZE")]
    vram_limit: Option<ByteSize>,
    /// Make OpenCL use its portable field arithmetic on NVIDIA cards too
    #[arg(long)]
    portable_arithmetic: bool,
    /// Sum points as a card with slow memory does, without first adding them in affine pairs
    #[arg(long)]
    no_affine_pairs: bool,
    /// Use keys that are not Filecoin's, whose proofs the chain rejects
    #[arg(long)]
    allow_dev_params: bool,
    /// Serve the live page, /health and /metrics here [default: daemon.status_listen]
    #[arg(long, value_name = "IP:PORT")]
    status_listen: Option<SocketAddr>,
    /// error, warn, info, debug or trace; RUST_LOG overrides it [default: logging.level, else info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
}

impl DaemonArgs {
    pub fn config(&self, listen: Option<Address>) -> Result<Config> {
        let mut overrides = Overrides::default();
        overrides.file = self.config.clone();
        overrides.listen = listen;
        overrides.status_listen = self.status_listen;
        overrides.params = self.params.clone();
        overrides.prepared_dir = self.prepared_dir.clone();
        overrides.backend = self.backend;
        overrides.device = self.device;
        overrides.vram_limit = self.vram_limit.map(|limit| limit.as_u64());
        overrides.portable_arithmetic = self.portable_arithmetic;
        overrides.no_affine_pairs = self.no_affine_pairs;
        overrides.allow_dev_params = self.allow_dev_params;
        overrides.log_level = self.log_level.clone();
        overrides.kernel_cache = kernel_cache();
        overrides.version = VERSION.to_owned();
        Ok(Config::load(overrides)?)
    }

    /// The same options again, for the command line of `cuzk serve`.
    pub fn words(&self) -> Vec<std::ffi::OsString> {
        let text = |value: Option<String>| value.map(PathBuf::from);
        let valued = [
            ("--config", self.config.clone()),
            ("--params", self.params.clone()),
            ("--prepared-dir", self.prepared_dir.clone()),
            ("--backend", text(self.backend.map(|backend| backend.to_string()))),
            ("--device", text(self.device.map(|index| index.to_string()))),
            ("--vram-limit", text(self.vram_limit.map(|limit| limit.as_u64().to_string()))),
            ("--status-listen", text(self.status_listen.map(|address| address.to_string()))),
            ("--log-level", text(self.log_level.clone())),
        ];
        let switches = [
            ("--portable-arithmetic", self.portable_arithmetic),
            ("--no-affine-pairs", self.no_affine_pairs),
            ("--allow-dev-params", self.allow_dev_params),
        ];
        let valued =
            valued.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?.into()]));
        let switches =
            switches.into_iter().filter(|&(_, is_on)| is_on).map(|(flag, _)| flag.into());
        valued.flatten().chain(switches).collect()
    }
}

impl Serve {
    pub fn config(self) -> Result<Config> {
        self.options.config(self.listen)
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
        let configured = describe(&Config::load(Overrides::default())?.address().to_string());
        let shared = Launcher::running().unwrap_or_default();
        let shared: Vec<_> = shared.iter().flat_map(|it| describe(&it.to_string())).collect();
        match configured {
            Err(error) if shared.is_empty() => return Err(error.into()),
            configured => say(Vec::from_iter(configured.into_iter().chain(shared)).join("\n\n")),
        }
        Ok(())
    }
}
