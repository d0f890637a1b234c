//! A card's context and streams, and the objects that must be released inside it.
//!
//! CUDA calls act on the calling thread's current context, and any thread may call the
//! backend or drop its memory. So every call, each release included, first enters the context.

use std::ffi::c_void;
use std::sync::Arc;

use cust::context::{Context, CurrentContext};
use cust::stream::{Stream, StreamFlags};
use cust::sys;
use cuzk_core::{Error, Result};
use cuzk_gpu::driver::Queue;

use crate::failure::{checked, failed, last_failure};
use crate::library::Code;

pub(crate) struct Streams {
    streams: Vec<Stream>,
    context: Context,
}

impl Streams {
    /// Lower numbers run first, and the driver clamps them to the card's range.
    pub fn new(context: Context, urgent: bool) -> Result<Self> {
        let stream = |queue| {
            let priority = -2 * i32::from(urgent) - i32::from(queue == Queue::Side);
            Stream::new(StreamFlags::DEFAULT, Some(priority)).map_err(failed("creating a stream"))
        };
        Ok(Self { streams: Queue::ALL.into_iter().map(stream).collect::<Result<_>>()?, context })
    }

    pub fn enter(&self) -> Result<()> {
        CurrentContext::set_current(&self.context).map_err(failed("entering its context"))
    }

    /// Enters the context, and gives a stream of it.
    pub fn get(&self, queue: Queue) -> Result<&Stream> {
        self.enter().map(|()| &self.streams[queue as usize])
    }

    /// Enters the context and waits for these streams only, not for other backends on the card.
    /// A failure means that the context is lost, and with it the work.
    fn settle(&self) {
        if self.enter().is_ok() {
            self.streams.iter().for_each(|stream| _ = stream.synchronize());
        }
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        self.settle();
    }
}

/// Device memory.
pub struct Buffer {
    pub(crate) address: sys::CUdeviceptr,
    streams: Arc<Streams>,
}

impl Buffer {
    pub(crate) fn new(streams: &Arc<Streams>, bytes: usize) -> Result<Self> {
        streams.enter()?;
        let mut address = 0;
        // SAFETY: the pointer is to a live address.
        match unsafe { sys::cuMemAlloc_v2(&mut address, bytes) } {
            sys::CUresult::CUDA_SUCCESS => Ok(Self { address, streams: streams.clone() }),
            _ => Err(last_failure("allocating memory", bytes as u64)),
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.streams.settle();
        // SAFETY: this is the allocation's only owner, and the work that used it is over.
        unsafe { sys::cuMemFree_v2(self.address) };
    }
}

/// Pinned host memory.
pub struct Pinned {
    start: *mut c_void,
    len: usize,
    streams: Arc<Streams>,
}

// SAFETY: it owns its bytes, as a `Box<[u8]>` does, and any thread may free them.
unsafe impl Send for Pinned {}

impl Pinned {
    pub(crate) fn new(streams: &Arc<Streams>, len: usize) -> Result<Self> {
        streams.enter()?;
        let mut start = std::ptr::null_mut();
        // SAFETY: the pointer is to a live pointer.
        if unsafe { sys::cuMemHostAlloc(&mut start, len, 0) } != sys::CUresult::CUDA_SUCCESS {
            return Err(match Code::last_failure() {
                // The second means that the host will lock no more pages.
                Code::OUT_OF_MEMORY | Code::OPERATING_SYSTEM => {
                    Error::OutOfHostMemory(format!("pinning {} MiB", len.div_ceil(1 << 20)))
                }
                _ => last_failure("pinning host memory", len as u64),
            });
        }
        // SAFETY: `len` bytes were just allocated there.
        unsafe { start.cast::<u8>().write_bytes(0, len) };
        Ok(Self { start, len, streams: streams.clone() })
    }
}

impl AsMut<[u8]> for Pinned {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are owned and initialised, and live as long as `self`.
        unsafe { std::slice::from_raw_parts_mut(self.start.cast(), self.len) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.streams.settle();
        // SAFETY: this is the allocation's only owner, and the copies that used it are over.
        unsafe { sys::cuMemFreeHost(self.start) };
    }
}

/// A place in a stream.
pub struct Event {
    pub(crate) handle: sys::CUevent,
    streams: Arc<Streams>,
}

// SAFETY: the driver API is thread-safe, and the handle is not changed after it is recorded.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    /// cust's own event is consumed by a stream that waits for it, so this one is raw.
    pub(crate) fn record(streams: &Arc<Streams>, queue: Queue) -> Result<Self> {
        let stream = streams.get(queue)?;
        let mut handle = std::ptr::null_mut();
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the pointer is to a live handle.
        checked(unsafe { sys::cuEventCreate(&mut handle, flags) }, "creating an event")?;
        let event = Self { handle, streams: streams.clone() };
        // SAFETY: both handles are live and of the current context.
        checked(unsafe { sys::cuEventRecord(handle, stream.as_inner()) }, "recording an event")?;
        Ok(event)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let _ = self.streams.enter();
        // SAFETY: the handle is live. The driver keeps a pending event until it completes.
        unsafe { sys::cuEventDestroy_v2(self.handle) };
    }
}
