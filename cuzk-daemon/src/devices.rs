//! Opens and tests the devices that the configuration names, and builds the thread pools.

mod choice;

use std::io;
use std::sync::Arc;

use core_affinity::CoreId;
use cuzk::batch::{Role, Worker};
use cuzk::{BackendChoice, Device, DeviceMemory, Options, Prover};
use futures::executor::block_on;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tracing::{error, info};

pub use self::choice::open_each;
use crate::config::{DeviceName, Gpus};
use crate::{Error, Result, selftest};

pub struct Devices {
    pub workers: Vec<Worker>,
    /// Those that could not be opened or failed their self-test.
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
        let mut workers = vec![Worker::new(tested(options.clone())?, Role::Regular)];
        if let Some(pool) = urgent {
            (options.urgent, options.memory_limit, options.pool) = (true, None, Some(pool.clone()));
            workers.push(Worker::new(tested(options)?, Role::Urgent));
            urgent = None;
        }
        Ok(workers)
    };
    let mut devices = Devices { workers: Vec::new(), rejected: Vec::new() };
    for (device, outcome) in open_each(config, workers_on)? {
        match outcome {
            Ok(workers) => {
                info!("device {} passed its self-test: {device}", device.index);
                devices.workers.extend(workers);
            }
            Err(cause) => {
                error!("device {}, {device}, is set aside: {cause}", device.index);
                devices.rejected.push((device, cause));
            }
        }
    }
    if let (true, Some((_, cause))) = (devices.workers.is_empty(), devices.rejected.first()) {
        return Err(Error::Setting(format!("no device is usable: {cause}")));
    }
    if config.cpu_fallback && config.backend.0 != BackendChoice::Cpu {
        let mut options = Options::from(BackendChoice::Cpu);
        options.pool = Some(host_pool()?);
        devices.workers.push(Worker::new(tested(options)?, Role::Fallback));
    }
    Ok(devices)
}

pub fn options(config: &Gpus, device: &Device) -> cuzk::Result<Options> {
    let mut options = Options::from(device.backend.parse::<BackendChoice>()?);
    options.device = Some(device.index);
    options.memory_limit = config.vram_limit.map(|limit| limit.0.0);
    options.kernel_cache = config.kernel_cache.clone();
    options.portable_arithmetic = config.portable_arithmetic;
    Ok(options)
}

pub fn tested(options: Options) -> cuzk::Result<Arc<dyn Prover>> {
    let prover = cuzk::open(options)?.value;
    block_on(selftest::run(&*prover)).map(|()| prover)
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
    let allowed = core_affinity::get_core_ids().unwrap_or_default();
    if let Some(core) = cores.iter().find(|&&id| !allowed.contains(&CoreId { id })) {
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
            if let Some(&id) = cores.iter().cycle().nth(index) {
                core_affinity::set_for_current(CoreId { id });
            }
        });
    Ok(Arc::new(builder.build().map_err(io::Error::other)?))
}
