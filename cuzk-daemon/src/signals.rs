//! The signals that a long-lived command obeys.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGTERM and SIGINT.
pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    /// Also makes harmless the signals that closed terminals and log rotation send.
    pub fn install() -> io::Result<Self> {
        // Tokio's handlers stay for good, and do nothing.
        for kind in [SignalKind::hangup(), SignalKind::user_defined1(), SignalKind::user_defined2()]
        {
            drop(signal(kind)?);
        }
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// Waits for either.
    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
