//! The configuration file, which takes every key that Curio's own daemon does.
//! `cuzk.example.toml` explains each.

#[cfg(test)]
mod tests;
mod values;

use std::env;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use cuzk::BackendChoice;
use cuzk::batch::HostMemory;
use cuzk::filecoin::{CircuitId, KeyFolder};
use serde::Deserialize;

pub use self::values::Address;
pub(crate) use self::values::{Budget, DeviceName, Network, Size, StatusAddress, Text, Time};
use crate::{Error, Result};

/// The configuration that is read when none is named, if it exists.
pub const DEFAULT_FILE: &str = "/data/zk/cuzk.toml";
const DEFAULT_KEY_FOLDER: &str = "/data/zk/params";

/// What the command line says, which comes before the file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Overrides {
    /// The file, which must exist if it is named.
    pub file: Option<PathBuf>,
    /// The gRPC address.
    pub listen: Option<Address>,
    /// The key folder.
    pub params: Option<PathBuf>,
    /// The folder of prepared keys.
    pub prepared_dir: Option<PathBuf>,
    /// The backend.
    pub backend: Option<BackendChoice>,
    /// The log filter.
    pub log_level: Option<String>,
    /// Whether keys that are not Filecoin's may be used.
    pub allow_dev_params: bool,
    /// A folder for compiled OpenCL kernels.
    pub kernel_cache: Option<PathBuf>,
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
    /// Logged at start, since the log's own settings are in the file.
    #[serde(skip)]
    pub(crate) warnings: Vec<String>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Daemon {
    pub listen: Text<Address>,
    pub status_listen: Text<StatusAddress>,
    pub allow_from: Vec<Text<Network>>,
    pub max_message_size: Text<Size>,
    pub result_retention: Text<Time>,
    pub max_results: usize,
    pub drain_timeout: Text<Time>,
}

impl Default for Daemon {
    fn default() -> Self {
        let private =
            ["127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1", "fc00::/7"];
        Self {
            listen: Text(Address::default()),
            status_listen: Text(StatusAddress(None)),
            allow_from: private.iter().flat_map(|network| network.parse()).map(Text).collect(),
            max_message_size: Text(Size(256 << 20)),
            result_retention: Text(Time(Duration::from_secs(600))),
            max_results: 1024,
            drain_timeout: Text(Time(Duration::from_secs(60))),
        }
    }
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Memory {
    pub total_budget: Text<Budget>,
    pub safety_margin: Text<Size>,
    pub eviction_min_idle: Text<Time>,
    pinned_budget: Option<Text<Size>>,
    working_memory_budget: Option<Text<Size>>,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            total_budget: Text(Budget::Auto),
            safety_margin: Text(Size(5 << 30)),
            eviction_min_idle: Text(Time(cuzk::batch::Config::default().eviction_min_idle)),
            pinned_budget: None,
            working_memory_budget: None,
        }
    }
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Gpus {
    pub backend: Text<BackendChoice>,
    pub devices: Vec<Text<DeviceName>>,
    pub gpu_threads: u16,
    pub cores: Vec<usize>,
    pub vram_limit: Option<Text<Size>>,
    pub release_after: Option<Text<Time>>,
    hang_timeout: Option<Text<Time>>,
    pub cpu_fallback: bool,
    pub portable_arithmetic: bool,
    #[serde(skip)]
    pub kernel_cache: Option<PathBuf>,
    gpu_workers_per_device: Option<u32>,
}

impl Gpus {
    pub fn hang_timeout(&self) -> Duration {
        self.hang_timeout.map_or(cuzk::batch::Config::default().hang_timeout, |time| time.0.0)
    }
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Scheduler {
    pub max_batch_size: u16,
    pub max_batch_wait_ms: u64,
    pub max_jobs: NonZeroUsize,
    pub max_room_wait: Text<Time>,
    pub job_timeout: Text<Time>,
    sort_by_type: Option<bool>,
}

impl Default for Scheduler {
    fn default() -> Self {
        let library = cuzk::batch::Config::default();
        Self {
            max_batch_size: library.max_batch_size as u16,
            max_batch_wait_ms: library.max_batch_wait.as_millis() as u64,
            max_jobs: NonZeroUsize::new(library.max_jobs).unwrap_or(NonZeroUsize::MIN),
            max_room_wait: Text(Time(library.max_room_wait)),
            job_timeout: Text(Time(Duration::from_secs(12 * 3600))),
            sort_by_type: None,
        }
    }
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Synthesis {
    pub threads: u16,
    pub cores: Vec<usize>,
    partition_workers: Option<u32>,
}

#[derive(Debug, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Pipeline {
    pub synthesis_lookahead: u16,
    enabled: Option<bool>,
    synthesis_concurrency: Option<u32>,
    max_parallel_synthesis: Option<u32>,
    slot_size: Option<u32>,
    max_gpu_queue_depth: Option<u32>,
}

impl Default for Pipeline {
    fn default() -> Self {
        Self {
            synthesis_lookahead: cuzk::batch::Config::default().lookahead as u16,
            enabled: None,
            synthesis_concurrency: None,
            max_parallel_synthesis: None,
            slot_size: None,
            max_gpu_queue_depth: None,
        }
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
        let default = || Path::new(DEFAULT_FILE).exists().then(|| DEFAULT_FILE.into());
        let mut config = match overrides.file.or_else(default) {
            Some(path) => std::fs::read_to_string(&path)
                .map_err(|cause| cause.to_string())
                .and_then(|text| Self::parse(&text))
                .map_err(|cause| Error::Config { path, cause })?,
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
        config.gpus.backend = overrides.backend.map_or(config.gpus.backend, Text);
        config.logging.level = overrides.log_level.unwrap_or(config.logging.level);
        config.allow_dev_params = overrides.allow_dev_params;
        config.gpus.kernel_cache = overrides.kernel_cache;
        config.warn_of_misfits();
        Ok(config)
    }

    /// Settings that are well formed, but can hardly be meant for this host.
    fn warn_of_misfits(&mut self) {
        if let (Budget::Bytes(budget), Ok(host)) = (self.memory.total_budget.0, HostMemory::read())
            && budget > host.limit()
        {
            self.warnings.push(format!(
                "memory.total_budget is {}, but this process may use only {}; lower it, or set it \
                 to \"auto\"",
                ByteSize(budget),
                ByteSize(host.limit())
            ));
        }
        if let Some(Text(Size(bytes @ ..0x10_0000))) = self.gpus.vram_limit {
            let warning = format!("gpus.vram_limit is {bytes} bytes; give a unit, as in \"12GiB\"");
            self.warnings.push(warning);
        }
        let folders = [
            ("key folder", "srs.param_cache or --params", &self.srs.param_cache),
            (
                "folder of prepared keys",
                "srs.prepared_dir or --prepared-dir",
                &self.srs.prepared_dir,
            ),
        ];
        for (what, setting, path) in folders {
            if let Some(path) = path.as_ref().filter(|path| !path.is_dir()) {
                self.warnings.push(format!("there is no {what} {path:?}; check {setting}"));
            }
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut warnings = Vec::new();
        let unknown = |key: serde_ignored::Path| {
            warnings.push(format!("the setting {:?} is unknown, and is ignored", key.to_string()));
        };
        let mut config: Self = serde_ignored::deserialize(toml::Deserializer::new(text), unknown)
            .map_err(|cause| cause.to_string().trim_end().to_owned())?;
        let needless = |key| format!("the setting {key:?} means nothing here, and is ignored");
        warnings.extend(config.needless_keys().map(needless));
        config.warnings = warnings;
        Ok(config)
    }

    fn needless_keys(&self) -> impl Iterator<Item = &'static str> {
        let Self { memory, gpus, scheduler, synthesis, pipeline, .. } = self;
        let keys = [
            ("memory.pinned_budget", memory.pinned_budget.is_some()),
            ("memory.working_memory_budget", memory.working_memory_budget.is_some()),
            ("gpus.gpu_workers_per_device", gpus.gpu_workers_per_device.is_some()),
            ("scheduler.sort_by_type", scheduler.sort_by_type.is_some()),
            ("synthesis.partition_workers", synthesis.partition_workers.is_some()),
            ("pipeline.enabled", pipeline.enabled.is_some()),
            ("pipeline.synthesis_concurrency", pipeline.synthesis_concurrency.is_some()),
            ("pipeline.max_parallel_synthesis", pipeline.max_parallel_synthesis.is_some()),
            ("pipeline.slot_size", pipeline.slot_size.is_some()),
            ("pipeline.max_gpu_queue_depth", pipeline.max_gpu_queue_depth.is_some()),
        ];
        keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key))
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
        let margin = self.memory.safety_margin.0.0;
        limit.checked_sub(margin).filter(|&left| left > 0).ok_or_else(|| {
            Error::Setting(format!(
                "this process may use {}, and memory.safety_margin takes {}; lower the margin",
                ByteSize(limit),
                ByteSize(margin)
            ))
        })
    }

    /// The log filter, in the form that `RUST_LOG` has.
    pub fn log_level(&self) -> &str {
        &self.logging.level
    }

    /// How log lines are written.
    pub fn log_format(&self) -> LogFormat {
        self.logging.format
    }

    /// Where the daemon looks for keys.
    pub fn key_folder(&self) -> KeyFolder {
        let keys = self.srs.param_cache.as_deref().unwrap_or(Path::new(DEFAULT_KEY_FOLDER));
        KeyFolder::new(keys).with_prepared_folder(self.srs.prepared_dir.as_deref().unwrap_or(keys))
    }
}
