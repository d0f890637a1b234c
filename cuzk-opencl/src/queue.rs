//! An in-order queue that knows its last command.
//!
//! A marker would name the same place, but on NVIDIA's driver it also waits for the kernels of
//! other queues. Copies and kernels would then take turns.

use std::sync::{Arc, Mutex};

use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::event::Event;

use crate::lock;

pub(crate) struct TrackedQueue {
    queue: CommandQueue,
    last: Mutex<Arc<Event>>,
}

impl TrackedQueue {
    pub fn new(context: &Context) -> opencl3::Result<Self> {
        let queue = CommandQueue::create_default(context, 0)?;
        // SAFETY: there is no wait list.
        let start = unsafe { queue.enqueue_marker_with_wait_list(&[]) }?;
        Ok(Self { queue, last: Mutex::new(Arc::new(start)) })
    }

    /// `command` enqueues one command, and gives its event.
    pub fn push(
        &self,
        command: impl FnOnce(&CommandQueue) -> opencl3::Result<Event>,
    ) -> opencl3::Result<()> {
        let mut last = lock(&self.last);
        *last = Arc::new(command(&self.queue)?);
        Ok(())
    }

    /// The end of what the queue holds now.
    pub fn end(&self) -> opencl3::Result<Arc<Event>> {
        let last = lock(&self.last).clone();
        // Another queue may wait for an event only once its own has been flushed.
        self.queue.flush().map(|()| last)
    }

    pub fn finish(&self) -> opencl3::Result<()> {
        self.queue.finish()
    }
}
