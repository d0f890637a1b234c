//! `Driver` on the CUDA driver API.

use std::ffi::c_void;
use std::sync::Arc;

use cust::CudaApiVersion;
use cust::context::Context;
use cust::device::{Device as CudaDevice, DeviceAttribute};
use cust::function::{Function, FunctionAttribute};
use cust::memory::mem_get_info;
use cust::module::Module;
use cust::sys;
use cuzk_core::{Device, Result};
use cuzk_gpu::Options;
use cuzk_gpu::driver::{Arg, Driver, Kernel, Properties, Queue, Span, Unit};

use crate::context::{Buffer, Event, Pinned, Streams};
use crate::failure::{CONTEXT_BYTES, checked, failed, refused};

// As in dialect.cuh.
const GROUP_SIZE: usize = 256;
const CURVE_GROUP_SIZE: usize = 128;

/// The oldest architecture that the kernels are compiled for by default.
const TURING: i32 = 75;

/// Bytes for each cycle of a multiprocessor. An H100 has 12.8 and gains from adding in pairs;
/// by their data sheets an A100 has over 10, and consumer cards under 7.
const FAST_MEMORY: f64 = 10.0;

/// Enough shared memory for a group that sorts.
const SORT_SHARED_BYTES: i32 = 64 << 10;

fn fatbin(unit: Unit) -> &'static [u8] {
    match unit {
        Unit::Scalar => include_bytes!(concat!(env!("OUT_DIR"), "/scalar.fatbin")),
        Unit::G1 => include_bytes!(concat!(env!("OUT_DIR"), "/g1.fatbin")),
        Unit::G2 => include_bytes!(concat!(env!("OUT_DIR"), "/g2.fatbin")),
        Unit::Hash => include_bytes!(concat!(env!("OUT_DIR"), "/hash.fatbin")),
    }
}

/// One card, with the kernels loaded.
pub struct CudaDriver {
    modules: Vec<Module>,
    properties: Properties,
    /// `SORT_SHARED_BYTES`, in percent of a multiprocessor's most.
    sort_carveout: i32,
    streams: Arc<Streams>,
}

impl CudaDriver {
    pub(crate) fn open(device: Device, options: &Options) -> Result<Self> {
        let asking = failed("describing the card");
        let card = CudaDevice::get_device(device.index as u32).map_err(&asking)?;
        let attribute = |name| card.get_attribute(name).map_err(&asking);
        let context = Context::new(card).map_err(refused(|code| {
            format!("{device} cannot be opened ({code}); see whether nvidia-smi shows it exclusive")
        }))?;
        let streams = Arc::new(Streams::new(context, options.urgent)?);

        let architecture = 10 * attribute(DeviceAttribute::ComputeCapabilityMajor)?
            + attribute(DeviceAttribute::ComputeCapabilityMinor)?;
        let modules = load_kernels(&device, architecture)?;

        let (free, total) = mem_get_info().map_err(&asking)?;
        let compute_units = attribute(DeviceAttribute::MultiprocessorCount)? as usize;
        // Memory moves the width of its bus twice a cycle.
        let bandwidth = f64::from(attribute(DeviceAttribute::MemoryClockRate)?)
            * f64::from(attribute(DeviceAttribute::GlobalMemoryBusWidth)?)
            / 4.0;
        let cycles = f64::from(attribute(DeviceAttribute::ClockRate)?) * compute_units as f64;
        let properties = Properties {
            total_memory: total as u64,
            max_allocation: total as u64,
            // The driver does not say how much of the used memory is this context's. On an
            // idle card it is all of it.
            overhead: (total.saturating_sub(free) as u64).min(CONTEXT_BYTES),
            compute_units,
            fast_memory: bandwidth >= FAST_MEMORY * cycles,
            group_size: GROUP_SIZE,
            curve_group_size: CURVE_GROUP_SIZE,
            device,
        };
        let shared_bytes = attribute(DeviceAttribute::MaxSharedMemoryPerMultiprocessor)?;
        let sort_carveout = 100 * SORT_SHARED_BYTES / shared_bytes.max(SORT_SHARED_BYTES);
        Ok(Self { modules, properties, sort_carveout, streams })
    }

    /// A multiprocessor splits one memory into cache and shared memory, as its kernel prefers. The
    /// kernels that sort and those that add run beside each other best if they prefer the same.
    fn prefer_sort_carveout(&self, function: &Function<'_>) -> Result<()> {
        let name = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
        // SAFETY: the handle is live, and of the current context.
        let status =
            unsafe { sys::cuFuncSetAttribute(function.to_raw(), name, self.sort_carveout) };
        checked(status, "setting up a kernel")
    }
}

/// A module for each unit, in the current context.
fn load_kernels(device: &Device, architecture: i32) -> Result<Vec<Module>> {
    let refused = refused(|code| {
        let remedy = remedy(architecture);
        format!(
            "this build's kernels do not load on {device}, sm_{architecture} ({code}); {remedy}"
        )
    });
    let load = |unit: Unit| {
        let module = Module::from_fatbin(fatbin(unit), &[]).map_err(&refused)?;
        // The driver may put off loading a kernel until it is first asked about.
        for kernel in unit.kernels() {
            let function = module.get_function(kernel.name).map_err(&refused)?;
            function.get_attribute(FunctionAttribute::NumRegisters).map_err(&refused)?;
        }
        Ok(module)
    };
    Unit::ALL.into_iter().map(load).collect()
}

/// What to do about kernels that do not load.
fn remedy(architecture: i32) -> String {
    let toolkit: i32 = env!("CUZK_TOOLKIT_MAJOR").parse().unwrap_or(0);
    // From the table of minor version compatibility in NVIDIA's "CUDA Compatibility".
    let least_driver = match toolkit {
        11 => "driver 450 or later",
        12 => "driver 525 or later",
        13 => "driver 580 or later",
        _ => "a later driver",
    };
    match CudaApiVersion::get() {
        _ if architecture < TURING => "the card is older than Turing, so use OpenCL".to_owned(),
        Ok(driver) if driver.major() < toolkit => format!(
            "the driver is for CUDA {}.{}, and a build with CUDA {toolkit} needs {least_driver}",
            driver.major(),
            driver.minor()
        ),
        _ => format!("update the driver, or rebuild with CUZK_CUDA_ARCHS={architecture}"),
    }
}

fn address(span: &Span<'_, CudaDriver>) -> sys::CUdeviceptr {
    span.buffer.address + span.offset as u64
}

impl Driver for CudaDriver {
    type Buffer = Buffer;
    type Staging = Pinned;
    type Event = Event;

    fn properties(&self) -> &Properties {
        &self.properties
    }

    /// The driver's count at this moment, which includes what other programs hold.
    fn free_memory(&self) -> Option<u64> {
        self.streams.enter().ok()?;
        mem_get_info().ok().map(|(free, _)| free as u64)
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Buffer::new(&self.streams, bytes)
    }

    fn staging(&self, bytes: usize) -> Result<Pinned> {
        Pinned::new(&self.streams, bytes)
    }

    unsafe fn write(&self, queue: Queue, to: Span<'_, Self>, from: &[u8]) -> Result<()> {
        let stream = self.streams.get(queue)?.as_inner();
        // SAFETY: the caller keeps `from` alive, and a buffer waits for its streams when dropped.
        checked(
            unsafe {
                sys::cuMemcpyHtoDAsync_v2(address(&to), from.as_ptr().cast(), from.len(), stream)
            },
            "copying to the card",
        )
    }

    unsafe fn read(&self, queue: Queue, from: Span<'_, Self>, to: &mut [u8]) -> Result<()> {
        let stream = self.streams.get(queue)?.as_inner();
        // SAFETY: the caller keeps `to` alive, and a buffer waits for its streams when dropped.
        checked(
            unsafe {
                sys::cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), address(&from), to.len(), stream)
            },
            "copying from the card",
        )
    }

    fn zero(&self, queue: Queue, span: Span<'_, Self>) -> Result<()> {
        let stream = self.streams.get(queue)?.as_inner();
        // SAFETY: it writes device memory only, and a buffer waits for its streams when dropped.
        checked(
            unsafe { sys::cuMemsetD32Async(address(&span), 0, span.len / 4, stream) },
            "zeroing memory",
        )
    }

    unsafe fn launch(
        &self,
        queue: Queue,
        kernel: Kernel,
        groups: usize,
        group_size: usize,
        args: &[Arg<'_, Self>],
    ) -> Result<()> {
        let stream = self.streams.get(queue)?;
        let function = self.modules[kernel.unit as usize]
            .get_function(kernel.name)
            .map_err(failed(kernel.name))?;
        if queue == Queue::Side || kernel.unit == Unit::G1 {
            self.prefer_sort_carveout(&function)?;
        }
        // The driver reads as many bytes of each as the parameter has; the host is little-endian.
        let value = |arg: &Arg<'_, Self>| match arg {
            Arg::Memory(span) => [address(span), 0, 0, 0],
            Arg::Number(number) => [u64::from(*number), 0, 0, 0],
            Arg::Scalar(limbs) => *limbs,
        };
        let mut values: Vec<_> = args.iter().map(value).collect();
        let pointers: Vec<*mut c_void> =
            values.iter_mut().map(|value| value.as_mut_ptr().cast()).collect();
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        unsafe { stream.launch(&function, groups as u32, group_size as u32, 0, &pointers) }
            .map_err(failed(kernel.name))
    }

    fn record(&self, queue: Queue) -> Result<Event> {
        Event::record(&self.streams, queue)
    }

    fn enqueue_wait(&self, queue: Queue, event: &Event) -> Result<()> {
        let stream = self.streams.get(queue)?.as_inner();
        // SAFETY: both handles are live.
        checked(unsafe { sys::cuStreamWaitEvent(stream, event.handle, 0) }, "ordering its streams")
    }

    fn wait(&self, event: &Event) -> Result<()> {
        self.streams.enter()?;
        // SAFETY: the handle is live.
        checked(unsafe { sys::cuEventSynchronize(event.handle) }, "running its queued work")
    }
}

impl Drop for CudaDriver {
    /// The modules are unloaded from the current context.
    fn drop(&mut self) {
        let _ = self.streams.enter();
    }
}
