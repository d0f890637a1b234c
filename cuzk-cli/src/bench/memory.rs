//! Samples host and device memory while a benchmark proves.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{iter, thread};

use bytesize::ByteSize;
use cuzk::DeviceMemory;
use cuzk::host::ProcessMemory;
use cuzk_daemon::{MemorySample, taken_by_others};
use serde::Serialize;

use crate::terminal::note;

const INTERVAL: Duration = Duration::from_millis(50);

pub fn sample_here(device: Option<DeviceMemory>) -> Option<MemorySample> {
    let ProcessMemory { resident, anonymous } = ProcessMemory::read().ok()?;
    let device = device.unwrap_or_default();
    Some(MemorySample { resident, anonymous, pinned: device.pinned_host, vram: device.allocated })
}

#[derive(Clone, Copy, Serialize)]
pub struct Level {
    pub average: u64,
    pub peak: u64,
}

#[derive(Serialize)]
pub struct Usage {
    /// All resident pages.
    pub rss_bytes: Level,
    /// What the kernel cannot take back.
    pub anonymous_and_pinned_bytes: Level,
    /// The rest: mapped files, whose pages belong to the page cache.
    pub mapped_bytes: Level,
    pub peak_pinned_bytes: u64,
    pub peak_vram_bytes: u64,
}

/// Yields at once, and again after each `pause` until the sender is dropped.
pub fn ticks(pause: Duration) -> (Sender<()>, impl Iterator<Item = ()> + Send) {
    let (running, stopped) = mpsc::channel();
    let tick =
        move || (stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout)).then_some(());
    (running, iter::once(()).chain(iter::from_fn(tick)))
}

/// Runs `work`, and sums up the samples taken meanwhile, if any could be.
pub fn watch<T>(
    sample: impl Fn() -> Option<MemorySample> + Send,
    work: impl FnOnce() -> T,
) -> (T, Option<Usage>) {
    let (result, samples) = thread::scope(|scope| {
        let (running, ticks) = ticks(INTERVAL);
        let sampler = scope.spawn(move || Vec::from_iter(ticks.filter_map(|()| sample())));
        let result = work();
        drop(running);
        (result, sampler.join().unwrap_or_default())
    });
    let level = |of: fn(&MemorySample) -> u64| Level {
        average: samples.iter().map(of).sum::<u64>() / samples.len() as u64,
        peak: samples.iter().map(of).max().unwrap_or(0),
    };
    let usage = (!samples.is_empty()).then(|| Usage {
        rss_bytes: level(|sample| sample.resident),
        anonymous_and_pinned_bytes: level(|sample| sample.anonymous + sample.pinned),
        mapped_bytes: level(|sample| {
            sample.resident.saturating_sub(sample.anonymous + sample.pinned)
        }),
        peak_pinned_bytes: level(|sample| sample.pinned).peak,
        peak_vram_bytes: level(|sample| sample.vram).peak,
    });
    (result, usage)
}

/// Takes the memory of a device that has just been opened.
pub fn warn_if_shared(memory: Option<DeviceMemory>) {
    if let Some(others) = taken_by_others(memory) {
        note(format_args!(
            "warning: {} of the card's memory is taken, so another process is using it and may slow this run",
            ByteSize(others)
        ));
    }
}
