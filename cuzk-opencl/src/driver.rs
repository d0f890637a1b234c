//! `Driver` on OpenCL 1.2.

use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;

use cuzk_core::{Device, Error, Result};
use cuzk_gpu::Options;
use cuzk_gpu::driver::{ALIGNMENT, Arg, Driver, Kernel, Properties, Queue, Span, Unit};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_GPU, Device as ClDevice};
use opencl3::error_codes::{
    CL_INVALID_BUFFER_SIZE, CL_MAP_FAILURE, CL_OUT_OF_HOST_MEMORY, ClError,
};
use opencl3::event::Event;
use opencl3::kernel::Kernel as ClKernel;
use opencl3::memory::{
    Buffer, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, ClMem,
    retain_mem_object,
};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING, cl_mem};
use parking_lot::Mutex;

use crate::failure::{self, TrialQueue, completed, lacks_memory, refuses_allocation, unavailable};
use crate::ledger::{self, Claim, GPU_RESERVE};
use crate::program::Compiler;
use crate::queue::TrackedQueue;

/// Enough to keep any card's memory busy.
const ZEROING_THREADS: usize = 1 << 18;
/// The PCI vendor number.
const NVIDIA: u32 = 0x10de;

pub(crate) fn is_gpu(handle: &ClDevice) -> bool {
    handle.dev_type().is_ok_and(|kind| kind & CL_DEVICE_TYPE_GPU != 0)
}

/// Whether the driver is NVIDIA's own. Others can run its cards too.
pub(crate) fn is_nvidia_driver(handle: &ClDevice) -> opencl3::Result<bool> {
    Ok(handle.vendor_id()? == NVIDIA && handle.extensions()?.contains("cl_nv_compiler_options"))
}

/// One device, with the kernels built.
pub struct OpenClDriver {
    /// A kernel's arguments are state, so launches take turns.
    kernels: Mutex<HashMap<Kernel, ClKernel>>,
    zero_words: Mutex<ClKernel>,
    queues: Arc<[TrackedQueue]>,
    trials: TrialQueue,
    properties: Properties,
    context: Context,
    handle: ClDevice,
    /// [`GPU_RESERVE`], or nothing on a device that is no GPU.
    reserve: u64,
    /// Whether it has `cl_amd_device_attribute_query`.
    tells_free_memory: bool,
    is_nvidia_driver: bool,
    _context_claim: Claim,
}

impl OpenClDriver {
    pub(crate) fn open(handle: ClDevice, device: Device, options: &Options) -> Result<Self> {
        let opening = failure::opening("opening the device");
        let alignment = handle.mem_base_addr_align().map_err(&opening)? as usize / 8;
        if !handle.endian_little().map_err(&opening)? || alignment > ALIGNMENT {
            return Err(unavailable(format!(
                "{device} is big-endian, or aligns buffers to over {ALIGNMENT} bytes; choose another"
            )));
        }
        let context = Context::from_device(&handle).map_err(&opening)?;
        let queue = |_| TrackedQueue::new(&context).map_err(&opening);
        let queues = Queue::ALL.iter().map(queue).collect::<Result<_>>()?;
        let trials = TrialQueue::new(&context).map_err(&opening)?;
        let compiler = Compiler { context: &context, device: handle, options };
        let scalar = compiler.build(&[Unit::Scalar], 256)?;
        let curve = compiler.build(&[Unit::G1, Unit::G2, Unit::Hash], 128)?;
        let reserve = if is_gpu(&handle) { GPU_RESERVE } else { 0 };
        let properties = Properties {
            total_memory: handle.global_mem_size().map_err(&opening)?,
            max_allocation: handle.max_mem_alloc_size().map_err(&opening)?,
            overhead: 2 * reserve,
            compute_units: handle.max_compute_units().map_err(&opening)?.max(1) as usize,
            // OpenCL does not tell a device's bandwidth.
            fast_memory: false,
            group_size: scalar.group_size,
            curve_group_size: curve.group_size,
            device,
        };
        let extensions = handle.extensions().map_err(&opening)?;
        let kernels = Mutex::new(scalar.kernels.into_iter().chain(curve.kernels).collect());
        let zero_words = Mutex::new(compiler.zero_words()?);
        Ok(Self {
            kernels,
            zero_words,
            queues,
            trials,
            properties,
            context,
            handle,
            reserve,
            tells_free_memory: extensions.contains("cl_amd_device_attribute_query"),
            is_nvidia_driver: is_nvidia_driver(&handle).map_err(&opening)?,
            _context_claim: Claim::new(&handle, reserve),
        })
    }

    fn queue(&self, queue: Queue) -> &TrackedQueue {
        &self.queues[queue as usize]
    }

    /// # Safety
    /// The kernel's arguments are set, and are large enough for so many threads.
    unsafe fn enqueue(
        &self,
        queue: Queue,
        kernel: &ClKernel,
        threads: usize,
        group_size: usize,
    ) -> opencl3::Result<()> {
        // SAFETY: the caller's promise. The sizes are read before the call returns.
        self.queue(queue).push(|queue| unsafe {
            queue.enqueue_nd_range_kernel(kernel.get(), 1, ptr::null(), &threads, &group_size, &[])
        })
    }

    /// A buffer that holds `span`, and the bytes in it before the span.
    ///
    /// Queues use different parts of one buffer at once, which OpenCL defines only for
    /// sub-buffers. But NVIDIA's driver crashes when many of those come and go, and needs none.
    fn view(&self, span: &Span<'_, Self>) -> opencl3::Result<(Buffer<u8>, usize)> {
        let memory = &span.buffer.memory;
        if self.is_nvidia_driver {
            // SAFETY: the buffer is live, and the new handle releases what is retained here.
            unsafe { retain_mem_object(memory.get()) }.map_err(ClError)?;
            return Ok((Buffer::new(memory.get()), span.offset));
        }
        let skipped = span.offset % ALIGNMENT;
        let start = span.offset - skipped;
        // SAFETY: the driver checks the range.
        let view =
            unsafe { memory.create_sub_buffer(CL_MEM_READ_WRITE, start, skipped + span.len) }?;
        Ok((view, skipped))
    }

    fn buffer(&self, flags: u64, bytes: usize) -> opencl3::Result<Buffer<u8>> {
        // SAFETY: no host pointer is given.
        unsafe { Buffer::create(&self.context, CL_MEM_READ_WRITE | flags, bytes, ptr::null_mut()) }
    }

    /// For the result of a command. Drivers allocate behind many, without saying how much.
    fn failed(&self, action: &'static str) -> impl Fn(ClError) -> Error {
        move |cause| {
            if self.trials.is_lost(&self.context) {
                Error::DeviceLost(failure::describe(&cause, action))
            } else if cause.0 == CL_OUT_OF_HOST_MEMORY {
                Error::OutOfHostMemory(action.to_owned())
            } else if lacks_memory(&cause) {
                Error::OutOfDeviceMemory { needed: GPU_RESERVE, free: 0 }
            } else {
                Error::Device(failure::describe(&cause, action))
            }
        }
    }

    /// For the result of allocating `bytes`.
    fn not_allocated(&self, action: &'static str, bytes: usize) -> impl Fn(ClError) -> Error {
        move |cause| match (refuses_allocation(&cause), self.failed(action)(cause)) {
            (false, error) | (_, error @ (Error::DeviceLost(_) | Error::OutOfHostMemory(_))) => {
                error
            }
            (true, _) => {
                // A figure that says there was room has not counted other programs.
                let free = self.free_memory().filter(|&free| free < bytes as u64).unwrap_or(0);
                Error::OutOfDeviceMemory { needed: bytes as u64, free }
            }
        }
    }
}

/// Device memory, released only once the queues are idle. OpenCL promises to keep a buffer
/// for its enqueued commands, but drivers do not all count those that use its sub-buffers.
pub struct Allocation {
    memory: Buffer<u8>,
    queues: Arc<[TrackedQueue]>,
    _claim: Claim,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // A queue that has failed runs nothing more.
        self.queues.iter().for_each(|queue| _ = queue.finish());
    }
}

/// Host memory that the driver allocated and mapped, which is how OpenCL pins it.
pub struct Mapped {
    start: cl_mem,
    len: usize,
    buffer: Buffer<u8>,
    queues: Arc<[TrackedQueue]>,
}

// SAFETY: it owns its mapping, as a `Box<[u8]>` does its bytes, and OpenCL calls are thread-safe.
unsafe impl Send for Mapped {}

impl AsMut<[u8]> for Mapped {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are mapped and initialised until `self` is dropped.
        unsafe { std::slice::from_raw_parts_mut(self.start.cast(), self.len) }
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        let queue = &self.queues[Queue::Copy as usize];
        // SAFETY: this is the mapping's only owner, and its copies are earlier in this queue.
        let _ = queue.push(|queue| unsafe {
            queue.enqueue_unmap_mem_object(self.buffer.get(), self.start, &[])
        });
        let _ = queue.finish();
    }
}

impl Driver for OpenClDriver {
    type Buffer = Allocation;
    type Staging = Mapped;
    type Event = Arc<Event>;

    fn properties(&self) -> &Properties {
        &self.properties
    }

    /// What this process has left and, on AMD's driver, no more than the driver counts as free.
    fn free_memory(&self) -> Option<u64> {
        let held = self.reserve + ledger::held(&self.handle);
        let left = self.properties.total_memory.saturating_sub(held);
        let counted_kib = self.tells_free_memory.then(|| self.handle.global_free_memory_amd());
        Some(counted_kib.and_then(Result::ok).map_or(left, |kib| left.min(kib as u64 * 1024)))
    }

    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        let allocating = self.not_allocated("allocating memory", bytes);
        let mut memory = self.buffer(0, bytes).map_err(&allocating)?;
        // Drivers place a buffer at its first use. Using it now makes a full card fail here,
        // and not in a proof, and leaves no first use for two queues to race over.
        self.trials.touch(&self.context, &mut memory).map_err(allocating)?;
        let claim = Claim::new(&self.handle, bytes as u64);
        Ok(Allocation { memory, queues: self.queues.clone(), _claim: claim })
    }

    fn staging(&self, len: usize) -> Result<Mapped> {
        // Some drivers take card memory for such a buffer too, so the other codes are the card's.
        let pinning = |cause: ClError| match cause.0 {
            CL_MAP_FAILURE | CL_INVALID_BUFFER_SIZE => {
                Error::OutOfHostMemory(format!("pinning {} MiB", len.div_ceil(1 << 20)))
            }
            _ => self.not_allocated("pinning host memory", len)(cause),
        };
        let buffer = self.buffer(CL_MEM_ALLOC_HOST_PTR, len).map_err(pinning)?;
        let access = CL_MAP_READ | CL_MAP_WRITE;
        let mut start = ptr::null_mut();
        // SAFETY: the range is the whole buffer.
        let mapping = self.trials.run(&self.context, |queue| unsafe {
            queue.enqueue_map_buffer(&buffer, CL_BLOCKING, access, 0, len, &mut start, &[])
        });
        mapping.map_err(pinning)?;
        // SAFETY: the call blocked until these bytes were mapped.
        unsafe { start.cast::<u8>().write_bytes(0, len) };
        Ok(Mapped { start, len, buffer, queues: self.queues.clone() })
    }

    unsafe fn write(&self, queue: Queue, to: Span<'_, Self>, from: &[u8]) -> Result<()> {
        let copying = self.queue(queue).push(|queue| {
            let (mut view, skipped) = self.view(&to)?;
            // SAFETY: the caller keeps `from` alive.
            unsafe { queue.enqueue_write_buffer(&mut view, CL_NON_BLOCKING, skipped, from, &[]) }
        });
        copying.map_err(self.failed("copying to the device"))
    }

    unsafe fn read(&self, queue: Queue, from: Span<'_, Self>, to: &mut [u8]) -> Result<()> {
        let copying = self.queue(queue).push(|queue| {
            let (view, skipped) = self.view(&from)?;
            // SAFETY: the caller keeps `to` alive.
            unsafe { queue.enqueue_read_buffer(&view, CL_NON_BLOCKING, skipped, to, &[]) }
        });
        copying.map_err(self.failed("copying from the device"))
    }

    fn zero(&self, queue: Queue, span: Span<'_, Self>) -> Result<()> {
        let kernel = self.zero_words.lock();
        let zeroing = self.failed("zeroing memory");
        let (view, skipped) = self.view(&span).map_err(&zeroing)?;
        let group_size = self.properties.group_size;
        let threads = (span.len / 4).min(ZEROING_THREADS).next_multiple_of(group_size);
        // SAFETY: the arguments are those of zero.cl, which stays within the span.
        unsafe {
            kernel.set_arg(0, &view.get()).map_err(&zeroing)?;
            kernel.set_arg(1, &(skipped as u64 / 4)).map_err(&zeroing)?;
            kernel.set_arg(2, &((skipped + span.len) as u64 / 4)).map_err(&zeroing)?;
            self.enqueue(queue, &kernel, threads, group_size).map_err(zeroing)
        }
    }

    unsafe fn launch(
        &self,
        queue: Queue,
        kernel: Kernel,
        groups: usize,
        group_size: usize,
        args: &[Arg<'_, Self>],
    ) -> Result<()> {
        let kernels = self.kernels.lock();
        let handle = &kernels[&kernel];
        let launching = self.failed(kernel.name);
        // The views must live until the kernel is enqueued.
        let mut views = Vec::new();
        for (index, arg) in (0..).zip(args) {
            // SAFETY: the caller vouches for the arguments' types, and spans lie in their buffers.
            // The offsets follow the other arguments, as dialect.cl declares them.
            let set = unsafe {
                match arg {
                    Arg::Number(number) => handle.set_arg(index, number),
                    Arg::Scalar(limbs) => handle.set_arg(index, limbs),
                    Arg::Memory(span) => self.view(span).and_then(|(view, offset)| {
                        handle.set_arg((args.len() + views.len()) as u32, &(offset as u64))?;
                        handle.set_arg(index, &views.push_mut(view).get())
                    }),
                }
            };
            set.map_err(&launching)?;
        }
        // SAFETY: the caller vouches for the sizes.
        unsafe { self.enqueue(queue, handle, groups * group_size, group_size) }.map_err(launching)
    }

    fn record(&self, queue: Queue) -> Result<Arc<Event>> {
        self.queue(queue).end().map_err(self.failed("starting its queued work"))
    }

    fn enqueue_wait(&self, queue: Queue, event: &Arc<Event>) -> Result<()> {
        self.queue(queue)
            // SAFETY: the event is live, and of this context.
            .push(|queue| unsafe { queue.enqueue_barrier_with_wait_list(&[event.get()]) })
            .map_err(self.failed("ordering its queues"))
    }

    fn wait(&self, event: &Arc<Event>) -> Result<()> {
        let outcome = completed(event).map_err(self.failed("running its queued work"));
        if outcome.as_ref().is_err_and(|error| !matches!(error, Error::DeviceLost(_))) {
            self.queues.iter().for_each(|queue| queue.start_afresh(&self.context));
        }
        outcome
    }
}
