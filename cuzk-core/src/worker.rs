//! A thread that runs jobs one after another inside a rayon pool.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use futures::channel::oneshot;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tracing::Span;

use crate::{Error, Result};

type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Worker {
    jobs: Option<mpsc::Sender<Job>>,
    waiting: Arc<AtomicUsize>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub fn spawn(name: &str, pool: Arc<ThreadPool>) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let work = move || queue.into_iter().for_each(|job| pool.install(job));
        let thread = thread::Builder::new().name(name.to_owned()).spawn(work).map_err(no_thread)?;
        Ok(Self { jobs: Some(jobs), waiting: Arc::default(), thread: Some(thread) })
    }

    /// Tells a running job whether another waits behind it.
    pub fn is_wanted(&self) -> impl Fn() -> bool + Send + use<> {
        let waiting = self.waiting.clone();
        move || waiting.load(Ordering::Relaxed) > 0
    }

    /// A job whose caller has gone is skipped, and one that panics fails alone.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        let (span, waiting) = (Span::current(), self.waiting.clone());
        waiting.fetch_add(1, Ordering::Relaxed);
        let job = move || {
            waiting.fetch_sub(1, Ordering::Relaxed);
            if !reply.is_canceled()
                && let Ok(outcome) = catch_unwind(AssertUnwindSafe(|| span.in_scope(job)))
            {
                let _ = reply.send(outcome);
            }
        };
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send(Box::new(job));
        }
        result.await.map_err(|_| Error::Device("the backend panicked".to_owned()))?
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.jobs = None;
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
    builder.build().map(Arc::new).map_err(no_thread)
}

fn no_thread(cause: impl std::fmt::Display) -> Error {
    Error::Device(format!("cannot start a thread: {cause}"))
}
