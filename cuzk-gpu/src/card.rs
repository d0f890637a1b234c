//! A driver with its memory and staging buffers, and the launching of kernels on it.

mod sharing;
mod transfer;
mod turns;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use cuzk_core::Result;
use parking_lot::Mutex;

pub(crate) use self::sharing::watch_while_idle;
use self::transfer::{RING_BYTES, Ring};
use self::turns::Turns;
use crate::Options;
use crate::driver::{Arg, Driver, Queue, Unit};
use crate::memory::{Memory, Region};
use crate::watch::Pulse;

/// The size of each buffer in a [`PinnedPool`].
pub(crate) const PIECE_BYTES: usize = 32 << 20;

/// Pinned buffers that no vector is in. Pinning is twenty times slower than copying, so they
/// are kept. All their copies are on the main queue, which is drained before any is freed.
pub(crate) type PinnedPool<D> = Arc<Mutex<Vec<<D as Driver>::Staging>>>;

pub(crate) struct Card<D: Driver> {
    ring: Mutex<Ring<D>>,
    pub pinned_pool: PinnedPool<D>,
    pub pinned_bytes: AtomicUsize,
    pub memory: Memory<D>,
    pub options: Options,
    pub pulse: Pulse,
    turns: Mutex<Turns>,
    /// When work last ended. It is locked during work, since scratch memory is safe to reuse only
    /// in the order in which one caller enqueues.
    last_work: Mutex<Instant>,
    /// Set during a self-test, in which a small circuit must do what a large one would.
    pub takes_rare_paths: AtomicBool,
    pub driver: Arc<D>,
}

/// The arguments of one kernel.
pub(crate) trait Launcher<D: Driver> {
    const NAME: &'static str;

    fn push_all<'a>(&'a self, args: &mut Vec<Arg<'a, D>>);
}

/// What can be one or more of a kernel's arguments.
pub(crate) trait Argument<D: Driver> {
    fn push_to<'a>(&'a self, args: &mut Vec<Arg<'a, D>>);
}

impl<D: Driver> Argument<D> for Region<D> {
    fn push_to<'a>(&'a self, args: &mut Vec<Arg<'a, D>>) {
        args.push(Arg::Memory(self.span(0..self.len().max(1))));
    }
}

/// Counts and indices fit: a shape's are below 2^31, and vectors and queries are held to the same.
impl<D: Driver> Argument<D> for usize {
    fn push_to<'a>(&'a self, args: &mut Vec<Arg<'a, D>>) {
        debug_assert!(u32::try_from(*self).is_ok());
        args.push(Arg::Number(*self as u32));
    }
}

impl<D: Driver> Argument<D> for bool {
    fn push_to<'a>(&'a self, args: &mut Vec<Arg<'a, D>>) {
        args.push(Arg::Number((*self).into()));
    }
}

/// How many threads a launch needs.
#[derive(Clone, Copy)]
pub(crate) enum Grid {
    Threads(usize),
    Groups(usize),
}

impl<D: Driver> Card<D> {
    pub fn new(driver: D, options: &Options) -> Result<Self> {
        let driver = Arc::new(driver);
        Ok(Self {
            ring: Mutex::new(Ring::new(&*driver)?),
            pinned_pool: Arc::default(),
            pinned_bytes: RING_BYTES.into(),
            memory: Memory::new(driver.clone(), options)?,
            options: options.clone(),
            pulse: Pulse::default(),
            turns: Mutex::new(Turns::on(&driver.properties().device)),
            last_work: Mutex::new(Instant::now()),
            takes_rare_paths: false.into(),
            driver,
        })
    }

    /// Runs one caller's work at a time. Work that fails or panics midway may leave its queues
    /// unordered, so they are drained.
    pub fn run<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let mut last_work = self.last_work.lock();
        let _busy = self.pulse.start();
        let outcome = catch_unwind(AssertUnwindSafe(|| work(self)));
        if !matches!(outcome, Ok(Ok(_))) {
            let _ = self.drain();
        }
        *last_work = Instant::now();
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    pub fn group_size(&self, unit: Unit) -> usize {
        let properties = self.driver.properties();
        if unit == Unit::Scalar { properties.group_size } else { properties.curve_group_size }
    }

    pub fn compute_units(&self) -> usize {
        self.driver.properties().compute_units
    }

    /// Enqueues a kernel, unless it has no threads.
    ///
    /// # Safety
    /// The regions are large enough for all that the kernel touches.
    pub unsafe fn launch<L: Launcher<D>>(
        &self,
        queue: Queue,
        unit: Unit,
        grid: Grid,
        kernel: L,
    ) -> Result<()> {
        debug_assert!(unit.kernels().any(|known| known.name == L::NAME));
        let group_size = self.group_size(unit);
        let groups = match grid {
            Grid::Threads(threads) => threads.div_ceil(group_size),
            Grid::Groups(groups) => groups,
        };
        if groups == 0 {
            return Ok(());
        }
        let mut args = Vec::new();
        kernel.push_all(&mut args);
        self.pulse.beat();
        // SAFETY: the caller's promise, and the arguments' types come from the kernel's source.
        unsafe { self.driver.launch(queue, unit.kernel(L::NAME), groups, group_size, &args) }
    }

    pub fn zero(
        &self,
        queue: Queue,
        region: &Region<D>,
        bytes: std::ops::Range<usize>,
    ) -> Result<()> {
        if bytes.is_empty() { Ok(()) } else { self.driver.zero(queue, region.span(bytes)) }
    }

    /// Scratch memory that the main queue will find zeroed.
    pub fn zeroed(&self, len: usize) -> Result<Region<D>> {
        let region = self.memory.scratch(len)?;
        self.zero(Queue::Main, &region, 0..len)?;
        Ok(region)
    }

    /// Makes later work in `then` wait for all that `first` holds now.
    pub fn order(&self, first: Queue, then: Queue) -> Result<()> {
        self.driver.enqueue_wait(then, &self.driver.record(first)?)
    }

    /// Pinned memory for the pool.
    pub fn pin(&self, bytes: usize) -> Result<D::Staging> {
        self.pulse.beat();
        self.driver
            .staging(bytes)
            .inspect(|_| _ = self.pinned_bytes.fetch_add(bytes, Ordering::Relaxed))
    }

    /// Pins enough for a vector of `bytes`, which takes seconds that a proof should not spend.
    pub fn fill_pinned_pool(&self, bytes: usize) -> Result<()> {
        while self.pinned_bytes.load(Ordering::Relaxed) < RING_BYTES + bytes {
            let piece = self.pin(PIECE_BYTES)?;
            self.pinned_pool.lock().push(piece);
        }
        Ok(())
    }

    /// Frees all memory that can be had again, on the card and on the host.
    pub fn release(&self) -> Result<()> {
        self.empty_pinned_pool().map(|()| self.memory.release())
    }

    pub fn empty_pinned_pool(&self) -> Result<()> {
        self.drain()?;
        let pieces = std::mem::take(&mut *self.pinned_pool.lock());
        self.pinned_bytes.fetch_sub(pieces.len() * PIECE_BYTES, Ordering::Relaxed);
        Ok(())
    }

    /// Waits for every queue, even if one has failed.
    pub fn drain(&self) -> Result<()> {
        Queue::ALL.map(|queue| self.driver.wait(&self.driver.record(queue)?)).into_iter().collect()
    }
}

impl<D: Driver> Drop for Card<D> {
    /// The staging buffers must outlive the copies that use them.
    fn drop(&mut self) {
        let _ = self.drain();
    }
}
