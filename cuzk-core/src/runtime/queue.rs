//! A thread that runs calls one after another inside a rayon pool.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use futures::channel::oneshot;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tracing::Span;

use crate::error::{Error, Result};

type Call = Box<dyn FnOnce() + Send>;

pub(crate) struct CallQueue {
    calls: Option<mpsc::Sender<Call>>,
    waiting: Arc<AtomicUsize>,
    thread: Option<JoinHandle<()>>,
}

impl CallQueue {
    pub fn spawn(name: &str, pool: Arc<ThreadPool>) -> Result<Self> {
        let (calls, queue) = mpsc::channel::<Call>();
        let work = move || queue.into_iter().for_each(|call| pool.install(call));
        let thread =
            thread::Builder::new().name(name.to_owned()).spawn(work).map_err(Error::no_thread)?;
        Ok(Self { calls: Some(calls), waiting: Arc::default(), thread: Some(thread) })
    }

    /// Tells a running call whether another waits behind it.
    pub fn is_wanted(&self) -> impl Fn() -> bool + Send + use<> {
        let waiting = self.waiting.clone();
        move || waiting.load(Ordering::Relaxed) > 0
    }

    /// A call whose caller has gone is skipped, and one that panics fails alone.
    pub async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        let span = Span::current();
        let waiting = self.waiting.clone();
        waiting.fetch_add(1, Ordering::Relaxed);
        let call = move || {
            waiting.fetch_sub(1, Ordering::Relaxed);
            if !reply.is_canceled()
                && let Ok(outcome) = catch_unwind(AssertUnwindSafe(|| span.in_scope(call)))
            {
                let _ = reply.send(outcome);
            }
        };
        if let Some(calls) = &self.calls {
            let _ = calls.send(Box::new(call));
        }
        result.await.map_err(|_| Error::Panic)?
    }
}

impl Drop for CallQueue {
    fn drop(&mut self) {
        self.calls = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Zero threads means rayon's default.
pub(crate) fn new_pool(name: &'static str, threads: usize) -> Result<Arc<ThreadPool>> {
    let builder = ThreadPoolBuilder::new()
        .num_threads(threads)
        .thread_name(move |index| format!("{name}-{index}"));
    builder.build().map(Arc::new).map_err(Error::no_thread)
}
