//! Options that several commands share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::Args;
use cuzk::filecoin::{KeyFolder, Request, Submission};
use cuzk::{BackendChoice, Chosen, Options, Prover};
use cuzk_daemon::{Config, Overrides, PARAMS_HELP, ignored_variables};
use tracing::info_span;

use crate::files::kernel_cache;
use crate::terminal::note;

pub const VERSION: &str = env!("CUZK_VERSION");
pub const CIRCUIT_HELP: &str =
    "porep, winning, wpost or snap, then -2k, -8m, -512m, -32g or -64g; for example porep-32g";

/// The configuration that every command reads, with `overrides` in place of its own settings.
pub fn config(overrides: Overrides) -> Result<Config> {
    Ok(Config::load(Overrides { kernel_cache: kernel_cache(), version: VERSION, ..overrides })?)
}

#[derive(Args, Clone, PartialEq)]
pub struct DeviceArgs {
    /// auto (CUDA, else an OpenCL GPU, else the CPU), cpu, cuda or opencl
    #[arg(long, default_value_t)]
    pub backend: BackendChoice,
    /// Which of the backend's devices [default: its first]
    #[arg(long, value_name = "INDEX")]
    device: Option<usize>,
    /// The most card memory to use, such as 15GiB; the rest of the key is streamed
    #[arg(long, value_name = "SIZE")]
    pub vram_limit: Option<ByteSize>,
    /// Make OpenCL use its portable field arithmetic on NVIDIA cards too
    #[arg(long)]
    portable_arithmetic: bool,
    /// Sum points as a card with slow memory does, without first adding them in affine pairs
    #[arg(long)]
    no_affine_pairs: bool,
}

impl DeviceArgs {
    pub fn options(&self) -> Options {
        let mut options = Options::from(self.backend);
        options.device = self.device;
        options.memory_limit = self.vram_limit.map(|limit| limit.as_u64());
        options.kernel_cache = kernel_cache();
        options.portable_arithmetic = self.portable_arithmetic;
        options.no_affine_pairs = self.no_affine_pairs;
        options
    }

    /// The daemon's configuration, with these options in place of its own.
    pub fn config(&self) -> Result<Config> {
        config(Overrides {
            backend: Some(self.backend).filter(|&backend| backend != BackendChoice::Auto),
            device: self.device,
            vram_limit: self.vram_limit,
            portable_arithmetic: self.portable_arithmetic,
            ..Overrides::default()
        })
    }

    pub fn open(&self) -> Result<Arc<dyn Prover>> {
        let _span = info_span!("open_device").entered();
        ignored_variables().iter().for_each(|warning| note(format_args!("warning: {warning}")));
        Ok(explained(cuzk::open(self.options())?))
    }

    /// A second prover on the device of `first`, whose kernels overtake those of `first`.
    pub fn open_urgent(&self, first: &dyn Prover) -> Result<Arc<dyn Prover>> {
        let mut options = self.options().on(&first.device())?;
        options.urgent = true;
        options.memory_limit = None;
        Ok(cuzk::open(options)?.value)
    }
}

/// Tells the user why faster backends were passed over.
pub fn explained<T>(chosen: Chosen<T>) -> T {
    chosen.passed_over.iter().for_each(|why| note(format_args!("note: {why}")));
    chosen.value
}

#[derive(Args)]
pub struct KeyArgs {
    #[arg(long, value_name = "DIR", help = PARAMS_HELP)]
    pub params: Option<PathBuf>,
    #[command(flatten)]
    prepared: PreparedFolder,
}

impl KeyArgs {
    /// The folder that the daemon would use.
    pub fn folder(&self) -> Result<KeyFolder> {
        let config = config(Overrides { params: self.params.clone(), ..Overrides::default() })?;
        Ok(self.prepared.of(config.key_folder()))
    }
}

#[derive(Args)]
pub struct PreparedFolder {
    /// The folder of prepared keys [default: the key folder]
    #[arg(long, value_name = "DIR")]
    prepared_dir: Option<PathBuf>,
}

impl PreparedFolder {
    pub fn of(&self, keys: KeyFolder) -> KeyFolder {
        match &self.prepared_dir {
            Some(path) => keys.with_prepared_folder(path),
            None => keys,
        }
    }
}

/// What a request file may not say for itself.
#[derive(Args, Clone, Copy)]
pub struct Identity {
    /// The miner's actor id: 1000 or f01000
    #[arg(long, value_name = "N", value_parser = actor_id)]
    pub miner: Option<u64>,
    /// The sector's number
    #[arg(long, value_name = "N")]
    pub sector: Option<u64>,
}

impl Identity {
    /// Validates the `bytes` that were read from `file`.
    pub fn parse(self, bytes: &[u8], file: &Path) -> Result<Request> {
        Request::from_file(bytes, self.miner, self.sector).with_context(|| format!("in {file:?}"))
    }

    /// The fields that Curio would send for a request file.
    pub fn submission(self, bytes: &[u8]) -> Result<Submission> {
        Ok(Submission::from_file(bytes, self.miner, self.sector)?)
    }
}

pub fn actor_id(text: &str) -> Result<u64> {
    let digits = text.strip_prefix("f0").or_else(|| text.strip_prefix("t0")).unwrap_or(text);
    digits.parse().context("give the miner's id, such as 1000 or f01000")
}
