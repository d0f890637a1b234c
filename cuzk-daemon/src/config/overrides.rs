//! What the command line says, which comes before the file.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use bytesize::ByteSize;
use cuzk::BackendChoice;

use super::Address;

pub const CONFIG_HELP: &str = "The configuration file [default: /data/zk/cuzk.toml, else /etc/cuzk/cuzk.toml, if either exists]";
pub const PARAMS_HELP: &str = "The key folder [default: srs.param_cache, else \
    $FIL_PROOFS_PARAMETER_CACHE, else /data/zk/params if it exists, else \
    /var/tmp/filecoin-proof-parameters]";

#[derive(Clone, Default, clap::Args)]
pub struct Overrides {
    #[arg(short, long, value_name = "FILE", help = CONFIG_HELP)]
    pub config: Option<PathBuf>,
    #[arg(long, value_name = "DIR", help = PARAMS_HELP)]
    pub params: Option<PathBuf>,
    /// The folder of prepared keys [default: srs.prepared_dir, else the key folder]
    #[arg(long, value_name = "DIR")]
    pub prepared_dir: Option<PathBuf>,
    /// auto (CUDA, else an OpenCL GPU, never the CPU), cuda, opencl or cpu [default: gpus.backend, else auto]
    #[arg(long)]
    pub backend: Option<BackendChoice>,
    /// Use only this one of the backend's devices [default: gpus.devices, else all]
    #[arg(long, value_name = "INDEX")]
    pub device: Option<usize>,
    /// The most memory to use on each card, such as 15GiB [default: gpus.vram_limit]
    #[arg(long, value_name = "SIZE")]
    pub vram_limit: Option<ByteSize>,
    /// Make OpenCL use its portable field arithmetic on NVIDIA cards too
    #[arg(long)]
    pub portable_arithmetic: bool,
    /// Sum points as a card with slow memory does, without first adding them in affine pairs
    #[arg(long)]
    pub no_affine_pairs: bool,
    /// Use keys that are not Filecoin's, whose proofs the chain rejects
    #[arg(long)]
    pub allow_dev_params: bool,
    /// Serve the live page, /health and /metrics here [default: daemon.status_listen]
    #[arg(long, value_name = "IP:PORT")]
    pub status_listen: Option<SocketAddr>,
    /// error, warn, info, debug or trace; RUST_LOG overrides it [default: logging.level, else info]
    #[arg(long, value_name = "LEVEL")]
    pub log_level: Option<String>,
    #[arg(skip)]
    pub listen: Option<Address>,
    #[arg(skip)]
    pub kernel_cache: Option<PathBuf>,
    /// The program's version and commit.
    #[arg(skip)]
    pub version: &'static str,
}

impl Overrides {
    /// The same options again, for the command line of `cuzk serve`.
    pub fn words(&self) -> Vec<OsString> {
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
