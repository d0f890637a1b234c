//! A thread that lives as long as its handle.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use cuzk_core::{Error, Result};

/// Dropping it hangs up on the thread and waits for it, so that the driver is never closed by a
/// thread that nobody awaits.
pub(crate) struct Background<T> {
    sender: Option<Sender<T>>,
    thread: Option<JoinHandle<()>>,
}

impl<T: Send + 'static> Background<T> {
    pub fn spawn(name: &str, run: impl FnOnce(Receiver<T>) + Send + 'static) -> Result<Self> {
        let (sender, messages) = channel();
        let thread = thread::Builder::new()
            .name(name.to_owned())
            .spawn(|| run(messages))
            .map_err(Error::no_thread)?;
        Ok(Self { sender: Some(sender), thread: Some(thread) })
    }

    pub fn send(&self, message: T) {
        if let Some(sender) = &self.sender {
            let _ = sender.send(message);
        }
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        self.sender = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
