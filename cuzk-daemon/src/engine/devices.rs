//! Opens and tests the devices that the configuration names, and builds the thread pools.

mod choice;
mod hangs;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cuzk::batch::{Role, Worker};
use cuzk::{BackendChoice, Blame, Device, DeviceMemory, Options, Prover};
use futures::executor::block_on;
use rayon::{ThreadPool, ThreadPoolBuilder};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tracing::{error, info, warn};

pub use self::choice::open_each;
pub use self::hangs::{open_unless_hung, unless_hung};
use crate::config::{Config, DeviceName, Gpus};
use crate::{Error, Result};

pub struct Devices {
    pub workers: Vec<Worker>,
    /// Those that could not be opened, or were lost in their self-test.
    pub rejected: Vec<(Device, cuzk::Error)>,
}

/// The first good device gets a second prover for WinningPoSt, whose host work runs in `urgent`.
pub fn open(config: &Gpus, urgent: &Arc<ThreadPool>) -> Result<Devices> {
    let host_pool = || pool("cuzk-host", config.gpu_threads, &config.cores);
    // A setting that is wrong is no fault of a device.
    drop(host_pool()?);
    let mut urgent = Some(urgent);
    let workers_on = |device: &Device| {
        let mut options = options(config, device)?;
        options.pool = Some(host_pool().map_err(|why| cuzk::Error::Device(why.to_string()))?);
        let (regular, verdict) = worker(options.clone(), Role::Regular, config)?;
        let mut workers = vec![regular];
        if let Some(pool) = urgent.filter(|_| verdict.is_ok()) {
            options.urgent = true;
            options.memory_limit = None;
            options.pool = Some(pool.clone());
            match worker(options, Role::Urgent, config) {
                Ok((worker, _)) => {
                    workers.push(worker);
                    urgent = None;
                }
                Err(cause) => warn!("WinningPoSt has no prover of its own on {device}: {cause}"),
            }
        }
        Ok((workers, verdict))
    };
    let mut devices = Devices { workers: Vec::new(), rejected: Vec::new() };
    let mut faults = Vec::new();
    let tried = open_each(config, workers_on)?;
    let count = tried.len();
    for (device, outcome) in tried {
        match outcome {
            Ok((workers, verdict)) => {
                match verdict {
                    Ok(()) => info!("device {} passed its self-test: {device}", device.index),
                    Err(cause) => faults.push(cause),
                }
                devices.workers.extend(workers);
            }
            Err(cause) => {
                error!("device {}, {device}, is set aside: {cause}", device.index);
                faults.push(cause.clone());
                devices.rejected.push((device, cause));
            }
        }
    }
    if let Some(cause) = faults.first().filter(|_| faults.len() == count) {
        return Err(Error::Setting(format!("no device is usable: {cause}")));
    }
    if config.cpu_fallback && config.backend.0 != BackendChoice::Cpu {
        let mut options = Options::from(BackendChoice::Cpu);
        options.pool = Some(host_pool()?);
        devices.workers.push(worker(options, Role::Fallback, config)?.0);
    }
    Ok(devices)
}

/// A prover that fails its self-test starts set aside, so that it is tested again later.
fn worker(options: Options, role: Role, config: &Gpus) -> cuzk::Result<(Worker, cuzk::Result<()>)> {
    let (prover, verdict) = open_and_test(options, config.hang_timeout())?;
    let worker = Worker::new(prover, role);
    match verdict {
        Ok(()) => Ok((worker, Ok(()))),
        Err(lost @ cuzk::Error::DeviceLost(_)) => Err(lost),
        Err(fault) => Ok((worker.set_aside(fault.clone()), Err(fault))),
    }
}

/// What `open` makes of the first device that a daemon would use, and that it does not fail on.
pub fn open_first<T>(
    config: &Config,
    open: impl Fn(Options) -> cuzk::Result<T>,
) -> cuzk::Result<T> {
    let mut opened = None;
    let tried = open_each(&config.gpus, |device| {
        if opened.is_none() {
            opened = Some(open(options(&config.gpus, device)?)?);
        }
        Ok(())
    });
    let unusable = |cause: String| cuzk::Error::Input(cause);
    let faults = tried.map_err(|cause| unusable(cause.to_string()))?.into_iter();
    // A card that is only full is the one that the caller may wait for.
    let fault = faults.filter_map(|tried| tried.1.err()).min_by_key(|it| it.blame() != Blame::Room);
    opened.ok_or_else(|| fault.unwrap_or_else(|| unusable("there is no device".to_owned())))
}

pub fn options(config: &Gpus, device: &Device) -> cuzk::Result<Options> {
    let mut options = Options::default().on(device)?;
    options.memory_limit = config.vram_limit;
    options.kernel_cache = config.kernel_cache.clone();
    options.portable_arithmetic = config.portable_arithmetic;
    options.no_affine_pairs = config.no_affine_pairs;
    Ok(options)
}

/// A prover and the verdict of its self-test.
pub fn open_and_test(
    options: Options,
    hang_timeout: Duration,
) -> cuzk::Result<(Arc<dyn Prover>, cuzk::Result<()>)> {
    let prover = open_unless_hung(options, hang_timeout)?;
    let verdict = unless_hung(&prover, hang_timeout, |prover| block_on(prover.self_test()))?;
    Ok((prover, verdict))
}

/// A device's UUID, as `nvidia-smi -L` writes it and `gpus.devices` takes it.
pub fn uuid(device: &Device) -> Option<String> {
    device.uuid.map(|uuid| DeviceName::Uuid(u128::from_be_bytes(uuid)).to_string())
}

/// The card memory that other processes hold, if a prover that has just been opened sees any.
pub fn taken_by_others(memory: Option<DeviceMemory>) -> Option<u64> {
    /// The driver's own context takes up to about half of this.
    const CONTEXT_BYTES: u64 = 1 << 30;
    let others = memory.map(|card| card.total.saturating_sub(card.free + card.allocated));
    others.filter(|&others| others > CONTEXT_BYTES)
}

pub fn describe(device: &Device) -> String {
    format!("{} {device} {}", device.index, uuid(device).unwrap_or_default()).trim_end().to_owned()
}

/// A pool of `threads`, or if that is zero of one for each of `cores`, or else for each CPU.
pub fn pool(name: &'static str, threads: u16, cores: &[usize]) -> Result<Arc<ThreadPool>> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    if let Some(core) = cores.iter().find(|&&core| core >= CpuSet::MAX_CPU || !allowed.is_set(core))
    {
        return Err(Error::Setting(format!(
            "this process may not run on CPU {core}; take it out of `cores`"
        )));
    }
    let cores = cores.to_vec();
    let builder = ThreadPoolBuilder::new()
        .num_threads(if threads == 0 { cores.len() } else { threads.into() })
        .thread_name(move |index| format!("{name}-{index}"))
        // The hook has printed the panic, and the job's caller sees its reply go missing.
        .panic_handler(drop)
        .start_handler(move |index| {
            if let Some(&core) = cores.iter().cycle().nth(index) {
                let mut only = CpuSet::new();
                only.set(core);
                let _ = sched_setaffinity(None, &only);
            }
        });
    Ok(Arc::new(builder.build().map_err(io::Error::other)?))
}
