//! Starts the daemon of callers that name none.
//!
//! Its socket is named for its settings. So the callers on a host that want the same keys and
//! cards share one daemon, with one memory budget and one order of jobs. Whoever finds it missing
//! starts it, and it ends with its last caller.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::{env, fs, io};

use crate::{Address, Config, Result};

const NAME_START: &str = "cuzk-daemon-";
/// Variables that start so choose a process's cards and cores.
const PLACING_VARIABLES: [&str; 10] = [
    "CUDA_",
    "GPU_DEVICE_ORDINAL",
    "ROCR_",
    "OCL_",
    "OPENCL_",
    "POCL_",
    "RAYON_",
    "VC_CG_CPUSET",
    "VENUS_WORKER_NUMA_PREFERRED",
    "ZE_",
];

/// Starts a shared daemon, as often as that is needed.
pub struct Launcher {
    pub(super) address: Address,
    command: Command,
    child: Option<Child>,
}

impl Launcher {
    /// `serve` is a `cuzk serve` that lacks only its `--listen`, and has these settings.
    pub fn new(mut serve: Command, config: &Config) -> Result<Self> {
        config.check()?;
        let address = Address::Shared(name_for(config)?);
        serve.arg("--listen").arg(address.to_string()).stdin(Stdio::null()).stdout(Stdio::piped());
        // The caller alone hears the terminal's Ctrl-C, talks to systemd and holds the token.
        serve.process_group(0).env_remove("NOTIFY_SOCKET").env_remove("MINER_API_INFO");
        Ok(Self { address, command: serve, child: None })
    }

    /// The addresses of the shared daemons on this host.
    pub fn running() -> io::Result<Vec<Address>> {
        let sockets = fs::read("/proc/net/unix")?;
        let sockets = String::from_utf8_lossy(&sockets);
        let names = sockets.lines().filter_map(|line| Some(line.split_once(" @")?.1));
        let names: std::collections::BTreeSet<_> =
            names.filter(|name| name.starts_with(NAME_START)).collect();
        Ok(names.into_iter().map(|name| Address::Shared(name.to_owned())).collect())
    }

    /// Starts a daemon, unless the last one that this started is still running.
    pub(super) fn start(&mut self) -> io::Result<()> {
        if self.child.is_none() {
            self.child = Some(self.command.spawn()?);
        }
        Ok(())
    }

    /// Collects a daemon that has ended. Gives its reason if it failed.
    pub(super) fn reap(&mut self) -> Option<String> {
        let status = self.child.as_mut()?.try_wait().ok()??;
        let mut reason = String::new();
        let _ = self.child.take()?.stdout?.read_to_string(&mut reason);
        match reason.trim() {
            _ if status.success() => None,
            "" => Some(format!("the daemon ended with {status}")),
            reason => Some(reason.to_owned()),
        }
    }

    /// Ends a daemon that has frozen, if this started it.
    pub(super) fn kill(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill();
        }
    }
}

fn name_for(config: &Config) -> io::Result<String> {
    let is_placing = |name: &str| PLACING_VARIABLES.iter().any(|start| name.starts_with(start));
    let mut variables: Vec<_> = env::vars_os().collect();
    variables.retain(|(name, _)| is_placing(&name.to_string_lossy()));
    variables.sort();
    let keys = std::path::absolute(config.key_folder().path())?;
    let user = rustix::process::geteuid().as_raw();
    // Containers may share their sockets' names, and yet see other files and cards.
    let container = fs::read_link("/proc/self/ns/mnt").unwrap_or_default();
    let identity = format!("{:?}", (config, keys, variables, user, container));
    Ok(format!("{NAME_START}{}", &blake2b_simd::blake2b(identity.as_bytes()).to_hex()[..16]))
}
