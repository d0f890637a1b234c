//! An in-order queue that knows its last command.
//!
//! A marker would name the same place, but on NVIDIA's driver it also waits for the kernels of
//! other queues. Copies and kernels would then take turns.

use std::sync::Arc;

use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::event::Event;
use parking_lot::Mutex;

pub(crate) struct TrackedQueue(Mutex<Current>);

#[derive(Clone)]
struct Current {
    queue: Arc<CommandQueue>,
    last: Arc<Event>,
}

impl Current {
    fn new(context: &Context) -> opencl3::Result<Self> {
        let queue = CommandQueue::create_default(context, 0)?;
        // SAFETY: there is no wait list.
        let start = unsafe { queue.enqueue_marker_with_wait_list(&[]) }?;
        Ok(Self { queue: Arc::new(queue), last: Arc::new(start) })
    }
}

impl TrackedQueue {
    pub fn new(context: &Context) -> opencl3::Result<Self> {
        Ok(Self(Mutex::new(Current::new(context)?)))
    }

    /// `command` enqueues one command, and gives its event.
    pub fn push(
        &self,
        command: impl FnOnce(&CommandQueue) -> opencl3::Result<Event>,
    ) -> opencl3::Result<()> {
        let mut current = self.0.lock();
        current.last = Arc::new(command(&current.queue)?);
        Ok(())
    }

    /// The end of what the queue holds now.
    pub fn end(&self) -> opencl3::Result<Arc<Event>> {
        let Current { queue, last } = self.0.lock().clone();
        // Another queue may wait for an event only once its own has been flushed.
        queue.flush().map(|()| last)
    }

    pub fn finish(&self) -> opencl3::Result<()> {
        let queue = self.0.lock().queue.clone();
        queue.finish()
    }

    /// Lets the queue run out, and replaces it. Whatever waits for a failed command fails too,
    /// so without this one failure would pass from each proof to the next.
    pub fn start_afresh(&self, context: &Context) {
        let mut current = self.0.lock();
        let _ = current.queue.finish();
        if let Ok(fresh) = Current::new(context) {
            *current = fresh;
        }
    }
}
