//! Tells of a card from other threads, even when its driver has stopped answering.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use cuzk_core::{Error, Result};
use parking_lot::Mutex;

use crate::background::Background;
use crate::driver::Driver;

/// A driver that is well counts its free memory in far less.
const GAUGE_PATIENCE: Duration = Duration::from_millis(250);

/// When the work in hand last moved on.
#[derive(Default)]
pub(crate) struct Pulse(Mutex<Beat>);

#[derive(Default)]
struct Beat {
    /// `None` while there is no work.
    last: Option<Instant>,
    /// The key file of each read that is in progress.
    reads: Vec<PathBuf>,
}

/// Work in hand, until it is dropped.
pub(crate) struct Busy<'a>(&'a Pulse);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        *self.0.0.lock() = Beat::default();
    }
}

impl Pulse {
    pub fn start(&self) -> Busy<'_> {
        self.0.lock().last = Some(Instant::now());
        Busy(self)
    }

    pub fn beat(&self) {
        if let Some(last) = &mut self.0.lock().last {
            *last = Instant::now();
        }
    }

    /// Runs `read`, during which a silence is the fault of `file` and not of the card.
    pub fn reading<T>(&self, file: Option<&Path>, read: impl FnOnce() -> T) -> T {
        let Some(file) = file else { return read() };
        self.0.lock().reads.push(file.to_owned());
        let result = read();
        self.0.lock().reads.pop();
        result
    }

    pub fn check(&self, patience: Duration, now: Instant) -> Result<()> {
        let beat = self.0.lock();
        if beat.last.is_none_or(|last| now - last <= patience) {
            return Ok(());
        }
        let silence = format!("has not answered for {} s", patience.as_secs());
        Err(match beat.reads.last() {
            Some(path) => {
                let cause = std::io::Error::new(ErrorKind::TimedOut, format!("its disk {silence}"));
                Error::Io { path: path.clone(), cause: Arc::new(cause) }
            }
            None => Error::Device(format!("it {silence}")),
        })
    }
}

/// The driver's count of free memory or, while it does not answer, its last count.
pub(crate) struct Gauge {
    /// Asks the driver, and sends the answer where it is told.
    asker: Background<mpsc::Sender<Option<u64>>>,
    reading: Mutex<Reading>,
}

#[derive(Default)]
struct Reading {
    last: Option<u64>,
    /// The answer to a question that the driver has yet to answer.
    overdue: Option<mpsc::Receiver<Option<u64>>>,
}

impl Gauge {
    pub fn new<D: Driver>(driver: Arc<D>) -> Result<Self> {
        let asker = Background::<mpsc::Sender<_>>::spawn("cuzk-gauge", move |questions| {
            for reply in questions {
                let _ = reply.send(driver.free_memory());
            }
        })?;
        Ok(Self { asker, reading: Mutex::default() })
    }

    pub fn read(&self) -> Option<u64> {
        let mut reading = self.reading.lock();
        let is_unanswered =
            |answer: &mpsc::Receiver<_>| answer.try_recv() == Err(mpsc::TryRecvError::Empty);
        if !reading.overdue.as_ref().is_some_and(is_unanswered) {
            let (reply, answer) = mpsc::channel();
            self.asker.send(reply);
            match answer.recv_timeout(GAUGE_PATIENCE) {
                Ok(free) => *reading = Reading { last: free, overdue: None },
                Err(_) => reading.overdue = Some(answer),
            }
        }
        reading.last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silence_is_blamed_on_the_disk_only_during_a_read() {
        let pulse = Pulse::default();
        let patience = Duration::from_secs(3600);
        let check = || pulse.check(patience, Instant::now() + 2 * patience);
        pulse.beat();
        assert!(check().is_ok(), "there is no work");
        let busy = pulse.start();
        let during_read = pulse.reading(Some(Path::new("key")), check);
        assert!(matches!(during_read, Err(Error::Io { path, .. }) if path == Path::new("key")));
        assert!(matches!(check(), Err(Error::Device(_))));
        assert!(pulse.check(patience, Instant::now()).is_ok());
        drop(busy);
        assert!(check().is_ok());
    }
}
