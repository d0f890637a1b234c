//! The CUDA backend of cuzk: the kernels of `cuzk-gpu` with PTX field arithmetic, on `cust`.
//!
//! The crate is empty without its `cuda` feature. With it, building needs `nvcc`. The driver's
//! `libcuda.so.1` is loaded when it is first needed, so a program starts without it.

#![cfg(feature = "cuda")]

mod context;
mod driver;
mod failure;
mod library;

use cust::CudaFlags;
use cust::device::Device as CudaDevice;
use cuzk_core::{Device, Result};
use cuzk_gpu::{Gpu, Options};

pub use crate::driver::CudaDriver;
use crate::failure::{refused, unavailable};

/// The backend on one NVIDIA card.
pub type Cuda = Gpu<CudaDriver>;

/// The cards that CUDA shows, of which there is at least one.
pub fn devices() -> Result<Vec<Device>> {
    library::load().map_err(|cause| {
        unavailable(format!(
            "NVIDIA's driver cannot be loaded ({cause}); install it, or choose another backend"
        ))
    })?;
    let remedy = "check nvidia-smi and CUDA_VISIBLE_DEVICES, or choose another backend";
    let no_card = refused(|code| format!("the driver found no usable card ({code}); {remedy}"));
    cust::init(CudaFlags::empty()).map_err(&no_card)?;
    match CudaDevice::num_devices().map_err(&no_card)? {
        0 => Err(unavailable(format!("the driver found no card; {remedy}"))),
        count => (0..count).map(|index| describe(index).map_err(&no_card)).collect(),
    }
}

/// Opens the card at `index` in [`devices`], and loads every kernel.
///
/// A card that other programs have filled gives `Error::OutOfDeviceMemory`.
pub fn open(index: usize, options: &Options) -> Result<Cuda> {
    Gpu::new(open_driver(index, options)?, options)
}

/// The driver alone, for tests that wrap it.
#[doc(hidden)]
pub fn open_driver(index: usize, options: &Options) -> Result<CudaDriver> {
    let devices = devices()?;
    let missing = || {
        unavailable(format!("there is no card {index}; choose one from 0 to {}", devices.len() - 1))
    };
    CudaDriver::open(devices.get(index).ok_or_else(missing)?.clone(), options)
}

fn describe(index: u32) -> cust::error::CudaResult<Device> {
    let card = CudaDevice::get_device(index)?;
    let mut device = Device::new("cuda", card.name()?, index as usize);
    let mut uuid = cust::sys::CUuuid { bytes: [0; 16] };
    // The first version of this call gives a MIG device the UUID of its whole card.
    // SAFETY: the pointer is to a live UUID, and the handle is the driver's own.
    let status = unsafe { cust::sys::cuDeviceGetUuid_v2(&mut uuid, card.as_raw()) };
    device.uuid = failure::checked(status, "asking for a UUID")
        .ok()
        .map(|()| uuid.bytes.map(|byte| byte.to_ne_bytes()[0]));
    Ok(device)
}
