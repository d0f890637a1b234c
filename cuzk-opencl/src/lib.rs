//! The OpenCL backend of cuzk: the kernels of `cuzk-gpu` on any OpenCL 1.2 device.
//! Field arithmetic is portable C, or inline PTX on NVIDIA cards.
//!
//! The OpenCL library is loaded when it is first needed, so a program starts without it.

mod cache;
mod driver;
mod failure;
mod ledger;
mod program;
mod queue;

use cuzk_core::{Device, Result};
use cuzk_gpu::{Gpu, Options};
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device as ClDevice};
use opencl3::platform::get_platforms;
use parking_lot::Mutex;

pub use crate::driver::OpenClDriver;
use crate::driver::{is_gpu, is_nvidia_driver};
use crate::failure::unavailable;

/// The backend on one OpenCL device.
pub type OpenCl = Gpu<OpenClDriver>;

/// Every OpenCL device, GPUs first. There is at least one.
pub fn devices() -> Result<Vec<Device>> {
    handles()?.iter().enumerate().map(|(index, handle)| describe(index, handle)).collect()
}

/// Those of [`devices`] that are GPUs, which may be none.
pub fn gpus() -> Result<Vec<Device>> {
    let handles = handles()?;
    handles
        .iter()
        .take_while(|handle| is_gpu(handle))
        .enumerate()
        .map(|(index, handle)| describe(index, handle))
        .collect()
}

/// Opens the device at `index` in [`devices`], and builds every kernel.
///
/// A card that other programs have filled gives `Error::OutOfDeviceMemory`.
pub fn open(index: usize, options: &Options) -> Result<OpenCl> {
    Gpu::new(open_driver(index, options)?, options)
}

/// The driver alone, for tests that wrap it.
#[doc(hidden)]
pub fn open_driver(index: usize, options: &Options) -> Result<OpenClDriver> {
    let handles = handles()?;
    let missing = || {
        unavailable(format!(
            "there is no device {index}; choose one from 0 to {}",
            handles.len() - 1
        ))
    };
    let handle = handles.get(index).ok_or_else(missing)?;
    OpenClDriver::open(*handle, describe(index, handle)?, options)
}

fn handles() -> Result<Vec<ClDevice>> {
    // While one thread's listing starts PoCL, another's succeeds with no devices.
    static LISTING: Mutex<()> = Mutex::new(());
    let _turn = LISTING.lock();
    let remedy = "install the card's OpenCL driver, or choose another backend";
    let platforms = get_platforms().map_err(|cause| {
        unavailable(format!("no OpenCL platform was found ({cause}); {remedy}"))
    })?;
    // A platform whose hardware is absent may fail to list it, which must not hide the others.
    let ids = platforms
        .iter()
        .flat_map(|platform| platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default());
    let mut handles: Vec<_> = ids.map(ClDevice::new).collect();
    handles.sort_by_key(|handle| !is_gpu(handle));
    if handles.is_empty() {
        Err(unavailable(format!("no OpenCL device was found; {remedy}")))
    } else {
        Ok(handles)
    }
}

fn describe(index: usize, handle: &ClDevice) -> Result<Device> {
    let name = handle.name().map_err(failure::opening("describing the device"))?;
    let mut device = Device::new("opencl", name, index);
    device.integrated = is_gpu(handle) && handle.host_unified_memory().unwrap_or(false);
    device.uuid = handle.uuid_khr().ok();
    Ok(device)
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    #[test]
    #[ignore = "needs an OpenCL device, and a process that has not used it yet"]
    fn threads_that_start_together_each_find_every_device() {
        let start = Barrier::new(8);
        let count = || {
            start.wait();
            super::devices().unwrap().len()
        };
        let counts = thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(count)).map(|it| it.join().unwrap())
        });
        assert_eq!(counts, [super::devices().unwrap().len(); 8]);
    }
}
