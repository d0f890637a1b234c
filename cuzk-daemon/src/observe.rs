//! How the daemon is doing, told in every form: health, status, metrics and the page.

mod health;
pub mod metrics;
pub mod monitor;
mod page;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::jobs::Jobs;
use crate::jobs::counters::Counters;
use crate::net::intake::Intake;

/// A caller repeats its trouble every second, for as long as that lasts.
const TROUBLE_MEMORY: Duration = Duration::from_secs(5);
const MAX_TROUBLES: usize = 16;

/// What the gRPC and status ports share.
pub struct Daemon {
    pub jobs: Arc<Jobs>,
    pub intake: Arc<Intake>,
    pub counters: Arc<Counters>,
    pub version: String,
    pub started: Instant,
    /// Whether the keys that are loaded at start have been.
    pub is_ready: AtomicBool,
    pub troubles: Troubles,
}

/// What keeps callers from serving their miners, and when each was last reported.
#[derive(Default)]
pub struct Troubles(Mutex<BTreeMap<String, Instant>>);

impl Troubles {
    pub fn report(&self, trouble: String) {
        let mut troubles = self.0.lock();
        if troubles.len() < MAX_TROUBLES || troubles.contains_key(&trouble) {
            troubles.insert(trouble, Instant::now());
        }
    }

    fn present(&self) -> Vec<String> {
        let mut troubles = self.0.lock();
        troubles.retain(|_, reported| reported.elapsed() < TROUBLE_MEMORY);
        troubles.keys().cloned().collect()
    }
}
