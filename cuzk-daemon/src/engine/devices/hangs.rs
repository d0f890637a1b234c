//! A call to a hung card never returns. So it gets a thread of its own, which can be left behind.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use cuzk::{Error, Options, Prover, Result};

/// Opening a card may mean compiling its kernels.
const LEAST_OPENING_TIME: Duration = Duration::from_secs(300);
const GLANCE: Duration = Duration::from_millis(200);

pub fn open_unless_hung(options: Options, hang_timeout: Duration) -> Result<Arc<dyn Prover>> {
    start(move || cuzk::open(options).map(|chosen| chosen.value))?
        .recv_timeout(hang_timeout.max(LEAST_OPENING_TIME))
        .map_err(|why| Error::Device(format!("it cannot be opened: {why}")))?
}

/// What `work` gives, unless the prover's card is silent for `hang_timeout` meanwhile.
pub fn unless_hung<T: Send + 'static>(
    prover: &Arc<dyn Prover>,
    hang_timeout: Duration,
    work: impl FnOnce(Arc<dyn Prover>) -> T + Send + 'static,
) -> Result<T> {
    let lent = prover.clone();
    let outcome = start(move || work(lent))?;
    loop {
        match outcome.recv_timeout(GLANCE) {
            Ok(outcome) => return Ok(outcome),
            Err(RecvTimeoutError::Timeout) => prover.check_alive(hang_timeout)?,
            Err(RecvTimeoutError::Disconnected) => return Err(Error::Panic),
        }
    }
}

fn start<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<Receiver<T>> {
    let (done, outcome) = mpsc::channel();
    let thread = thread::Builder::new().name("cuzk-watched".to_owned());
    thread.spawn(move || drop(done.send(work()))).map_err(Error::no_thread)?;
    Ok(outcome)
}
