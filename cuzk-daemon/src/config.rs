//! The configuration file, which takes every key that Curio's own daemon does.
//! `cuzk.example.toml` explains each.

mod checks;
mod overrides;
#[cfg(test)]
mod tests;
mod values;

use std::env;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use cuzk::BackendChoice;
use cuzk::filecoin::{CircuitId, KeyFolder, MAX_REQUEST_BYTES};
use cuzk::host::HostMemory;
use serde::Deserialize;

pub use self::checks::ignored_variables;
pub use self::overrides::{CONFIG_HELP, Overrides, PARAMS_HELP};
pub use self::values::Address;
pub(crate) use self::values::{Budget, DeviceName, Network, Text};
use crate::{Error, Result};

/// Where Curio's own daemon keeps its settings and keys. They come first if they exist.
const CURIO_FILE: &str = "/data/zk/cuzk.toml";
const CURIO_KEY_FOLDER: &str = "/data/zk/params";
const SYSTEM_FILE: &str = "/etc/cuzk/cuzk.toml";

/// The configuration that every command reads when none is named.
pub fn default_file() -> Option<PathBuf> {
    [CURIO_FILE, SYSTEM_FILE].into_iter().map(PathBuf::from).find(|path| path.exists())
}

/// The daemon's settings.
#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Config {
    pub(crate) daemon: Daemon,
    pub(crate) memory: Memory,
    pub(crate) gpus: Gpus,
    pub(crate) scheduler: Scheduler,
    pub(crate) synthesis: Synthesis,
    pub(crate) pipeline: Pipeline,
    pub(crate) srs: Srs,
    logging: Logging,
    #[serde(skip)]
    pub(crate) allow_dev_params: bool,
    #[serde(skip)]
    pub(crate) version: String,
    /// Logged at start, since the log's own settings are in the file.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Daemon {
    pub listen: Text<Address>,
    #[serde(deserialize_with = "values::status_address")]
    pub status_listen: Option<SocketAddr>,
    pub allow_from: Vec<Text<Network>>,
    #[serde(deserialize_with = "values::size")]
    pub max_message_size: u64,
    #[serde(deserialize_with = "values::time")]
    pub result_retention: Duration,
    pub max_results: usize,
    #[serde(deserialize_with = "values::time")]
    pub drain_timeout: Duration,
}

impl Default for Daemon {
    fn default() -> Self {
        let private =
            ["127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1", "fc00::/7"];
        Self {
            listen: Text(Address::default()),
            status_listen: None,
            allow_from: private.iter().flat_map(|network| network.parse()).map(Text).collect(),
            max_message_size: 256 << 20,
            result_retention: Duration::from_secs(600),
            max_results: 1024,
            drain_timeout: Duration::from_secs(60),
        }
    }
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Memory {
    pub total_budget: Text<Budget>,
    #[serde(deserialize_with = "values::size")]
    pub safety_margin: u64,
    /// It has no effect. A released example file sets it, so it earns no warning.
    #[serde(deserialize_with = "values::time")]
    eviction_min_idle: Option<Duration>,
}

impl Default for Memory {
    fn default() -> Self {
        Self { total_budget: Text(Budget::Auto), safety_margin: 5 << 30, eviction_min_idle: None }
    }
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Gpus {
    pub backend: Text<BackendChoice>,
    pub devices: Vec<Text<DeviceName>>,
    pub gpu_threads: u16,
    pub cores: Vec<usize>,
    #[serde(deserialize_with = "values::size")]
    pub vram_limit: Option<u64>,
    #[serde(deserialize_with = "values::time")]
    pub release_after: Option<Duration>,
    #[serde(deserialize_with = "values::time")]
    hang_timeout: Option<Duration>,
    pub cpu_fallback: bool,
    pub portable_arithmetic: bool,
    #[serde(skip)]
    pub no_affine_pairs: bool,
    #[serde(skip)]
    pub kernel_cache: Option<PathBuf>,
}

impl Gpus {
    pub fn hang_timeout(&self) -> Duration {
        self.hang_timeout.unwrap_or(cuzk::batch::Config::default().hang_timeout)
    }
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Scheduler {
    pub max_batch_size: u16,
    pub max_batch_wait_ms: u64,
    pub max_jobs: NonZeroUsize,
    #[serde(deserialize_with = "values::time")]
    pub max_room_wait: Duration,
    #[serde(deserialize_with = "values::time")]
    pub job_timeout: Duration,
}

impl Default for Scheduler {
    fn default() -> Self {
        let library = cuzk::batch::Config::default();
        Self {
            max_batch_size: library.max_batch_size as u16,
            max_batch_wait_ms: library.max_batch_wait.as_millis() as u64,
            max_jobs: NonZeroUsize::new(library.max_jobs).unwrap_or(NonZeroUsize::MIN),
            max_room_wait: library.max_room_wait,
            job_timeout: Duration::from_secs(12 * 3600),
        }
    }
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Synthesis {
    pub threads: u16,
    pub cores: Vec<usize>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Pipeline {
    pub synthesis_lookahead: u16,
}

impl Default for Pipeline {
    fn default() -> Self {
        Self { synthesis_lookahead: cuzk::batch::Config::default().lookahead as u16 }
    }
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Srs {
    param_cache: Option<PathBuf>,
    prepared_dir: Option<PathBuf>,
    pub preload: Vec<Text<CircuitId>>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default)]
struct Logging {
    level: String,
    format: LogFormat,
}

impl Default for Logging {
    fn default() -> Self {
        Self { level: "info".to_owned(), format: LogFormat::Text }
    }
}

/// How log lines are written.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    /// For people.
    Text,
    /// One object a line.
    Json,
}

impl Config {
    /// Reads the named file, or the default one if that exists, and then the environment.
    pub fn load(overrides: Overrides) -> Result<Self> {
        let is_named = overrides.config.is_some();
        let mut config = match overrides.config.or_else(default_file) {
            Some(path) => std::fs::read_to_string(&path)
                .map_err(|cause| cause.to_string())
                .and_then(|text| Self::parse(&text))
                .map_err(|cause| {
                    Error::Setting(format!("cannot use the configuration {path:?}: {cause}"))
                })?,
            None => Self::default(),
        };
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        if let (0, Some(threads)) = (config.gpus.gpu_threads, variable("CUZK_GPU_THREADS")) {
            let wrong =
                || Error::Setting(format!("CUZK_GPU_THREADS is {threads:?}; give a number"));
            config.gpus.gpu_threads = threads.to_string_lossy().parse().map_err(|_| wrong())?;
        }
        let from_env = || variable("FIL_PROOFS_PARAMETER_CACHE").map(PathBuf::from);
        config.srs.param_cache = overrides.params.or(config.srs.param_cache).or_else(from_env);
        config.srs.prepared_dir = overrides.prepared_dir.or(config.srs.prepared_dir);
        config.daemon.listen = overrides.listen.map_or(config.daemon.listen, Text);
        if config.is_shared() {
            config.suit_sharing(is_named);
        }
        config.daemon.status_listen = overrides.status_listen.or(config.daemon.status_listen);
        if let Some(index) = overrides.device {
            config.gpus.devices = vec![Text(DeviceName::Index(index))];
        }
        config.gpus.vram_limit = overrides.vram_limit.map(|size| size.0).or(config.gpus.vram_limit);
        config.gpus.portable_arithmetic |= overrides.portable_arithmetic;
        config.gpus.no_affine_pairs = overrides.no_affine_pairs;
        config.gpus.backend = overrides.backend.map_or(config.gpus.backend, Text);
        config.logging.level = overrides.log_level.unwrap_or(config.logging.level);
        config.allow_dev_params = overrides.allow_dev_params;
        config.gpus.kernel_cache = overrides.kernel_cache;
        config.version = overrides.version.to_owned();
        config.warn_of_misfits();
        Ok(config)
    }

    /// Whether this daemon is one that its callers start.
    pub fn is_shared(&self) -> bool {
        matches!(self.daemon.listen.0, Address::Shared(_))
    }

    fn suit_sharing(&mut self, file_is_named: bool) {
        // Only its own user can call it, and a miner may send non-interactive PoRep.
        if self.daemon.max_message_size == Daemon::default().max_message_size {
            self.daemon.max_message_size = MAX_REQUEST_BYTES as u64;
        }
        // The host's default file gives the port of `cuzk serve`, which may be running too.
        if !file_is_named {
            self.daemon.status_listen = None;
        }
    }

    /// Where the daemon takes calls.
    pub fn address(&self) -> &Address {
        &self.daemon.listen.0
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut warnings = Vec::new();
        let unknown = |key: serde_ignored::Path| warnings.push(checks::unknown(&key.to_string()));
        let config = serde_ignored::deserialize(toml::Deserializer::new(text), unknown)
            .map_err(|cause| cause.to_string().trim_end().to_owned())?;
        Ok(Self { warnings, ..config })
    }

    /// The bytes of host memory that the daemon keeps within.
    pub fn memory_budget(&self) -> Result<u64> {
        if let Budget::Bytes(bytes) = self.memory.total_budget.0 {
            return Ok(bytes);
        }
        let unknown = |cause| {
            Error::Setting(format!(
                "cannot tell the host's memory ({cause}); set memory.total_budget"
            ))
        };
        let limit = HostMemory::read().map_err(unknown)?.limit();
        let margin = self.memory.safety_margin;
        limit.checked_sub(margin).filter(|&left| left > 0).ok_or_else(|| {
            Error::Setting(format!(
                "this process may use {}, and memory.safety_margin takes {}; lower the margin",
                ByteSize(limit),
                ByteSize(margin)
            ))
        })
    }

    /// How long a card may be silent before it is given up.
    pub fn hang_timeout(&self) -> Duration {
        self.gpus.hang_timeout()
    }

    /// The log filter, in the form that `RUST_LOG` has.
    pub fn log_level(&self) -> &str {
        &self.logging.level
    }

    /// How log lines are written.
    pub fn log_format(&self) -> LogFormat {
        self.logging.format
    }

    /// Where every command looks for keys.
    pub fn key_folder(&self) -> KeyFolder {
        let curios = || Path::new(CURIO_KEY_FOLDER).is_dir().then(|| CURIO_KEY_FOLDER.into());
        let keys = self.srs.param_cache.clone().or_else(curios);
        let keys = keys.map_or_else(KeyFolder::from_env, KeyFolder::new);
        match &self.srs.prepared_dir {
            Some(path) => keys.with_prepared_folder(path),
            None => keys,
        }
    }
}
