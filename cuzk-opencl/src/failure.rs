//! What a driver's failures mean: a lack of memory, a lost context, or a fault of one call.
//!
//! The code alone does not tell. NVIDIA's driver says `CL_OUT_OF_RESOURCES` both for a full card
//! and for a kernel that has crashed. So after a failure the context is tried with a small command.

use std::ptr;

use cuzk_core::Error;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::error_codes::{
    CL_INVALID_BUFFER_SIZE, CL_MAP_FAILURE, CL_MEM_OBJECT_ALLOCATION_FAILURE,
    CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES, ClError,
};
use opencl3::event::Event;
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use parking_lot::Mutex;

use crate::ledger::GPU_RESERVE;

/// Whether the code means a lack of memory, whichever call gave it.
pub(crate) fn lacks_memory(cause: &ClError) -> bool {
    matches!(cause.0, CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY)
}

/// Whether it means that when an allocation gives it, in a context that still works.
pub(crate) fn refuses_allocation(cause: &ClError) -> bool {
    lacks_memory(cause)
        || matches!(cause.0, CL_OUT_OF_RESOURCES | CL_INVALID_BUFFER_SIZE | CL_MAP_FAILURE)
}

pub(crate) fn describe(cause: &ClError, action: &str) -> String {
    format!("OpenCL reported {cause} while {action}")
}

/// For the calls that find and open a device. No kernel has run yet, so none has crashed.
pub(crate) fn opening(action: &'static str) -> impl Fn(ClError) -> Error {
    move |cause| {
        if lacks_memory(&cause) || cause.0 == CL_OUT_OF_RESOURCES {
            Error::OutOfDeviceMemory { needed: GPU_RESERVE, free: 0 }
        } else {
            Error::Device(describe(&cause, action))
        }
    }
}

pub(crate) fn unavailable(cause: String) -> Error {
    Error::Unavailable { backend: "opencl", cause }
}

/// Waits for a command. If it fails, this gives the command's own code, which the wait does not.
pub(crate) fn completed(event: &Event) -> opencl3::Result<()> {
    event.wait().map_err(|cause| match event.command_execution_status() {
        Ok(status) if status.0 < 0 => ClError(status.0),
        _ => cause,
    })
}

/// A queue for commands that may well fail. They wait for no other work, and disturb none.
pub(crate) struct TrialQueue {
    queue: Mutex<CommandQueue>,
    /// Something to write to, which is already on the device when the device is full.
    word: Mutex<Buffer<u8>>,
}

impl TrialQueue {
    pub fn new(context: &Context) -> opencl3::Result<Self> {
        let queue = Mutex::new(CommandQueue::create_default(context, 0)?);
        // SAFETY: no host pointer is given.
        let word = unsafe { Buffer::create(context, CL_MEM_READ_WRITE, 4, ptr::null_mut()) }?;
        let trial = Self { queue, word: Mutex::new(word) };
        let placed = trial.touch(context, &mut trial.word.lock());
        placed.map(|()| trial)
    }

    /// Runs one command to its end.
    pub fn run(
        &self,
        context: &Context,
        command: impl FnOnce(&CommandQueue) -> opencl3::Result<Event>,
    ) -> opencl3::Result<()> {
        let mut queue = self.queue.lock();
        let outcome = command(&queue).and_then(|event| completed(&event));
        // OpenCL does not say what becomes of a queue in which a command has failed.
        if outcome.is_err()
            && let Ok(fresh) = CommandQueue::create_default(context, 0)
        {
            *queue = fresh;
        }
        outcome
    }

    /// Zeroes a buffer's first word.
    pub fn touch(&self, context: &Context, buffer: &mut Buffer<u8>) -> opencl3::Result<()> {
        // SAFETY: the pattern is copied before the call returns, and the driver checks the range.
        self.run(context, |queue| unsafe { queue.enqueue_fill_buffer(buffer, &[0; 4], 0, 4, &[]) })
    }

    /// Whether the context can run nothing more, even on a new queue.
    pub fn is_lost(&self, context: &Context) -> bool {
        let word = &mut *self.word.lock();
        (0..2).all(|_| self.touch(context, word).is_err_and(|cause| !lacks_memory(&cause)))
    }
}
