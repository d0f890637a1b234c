//! A driver with its memory and staging buffers, and the launching of kernels on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use blstrs::Scalar;
use cuzk_core::Result;
use parking_lot::Mutex;

use crate::Options;
use crate::driver::{Arg, Driver, Queue, Unit};
use crate::memory::transfer::{RING_BYTES, Ring};
use crate::memory::{Memory, Region};
use crate::transforms::scalars::limbs;
use crate::transforms::vector::{PIECE_BYTES, Shelf};
use crate::watch::Pulse;

pub(crate) struct Card<D: Driver> {
    pub ring: Mutex<Ring<D>>,
    pub shelf: Shelf<D>,
    pub pinned_bytes: AtomicUsize,
    pub memory: Memory<D>,
    pub options: Options,
    pub pulse: Pulse,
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

impl<D: Driver> Argument<D> for Scalar {
    fn push_to<'a>(&'a self, args: &mut Vec<Arg<'a, D>>) {
        args.push(Arg::Scalar(limbs(self)));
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
            shelf: Arc::default(),
            pinned_bytes: RING_BYTES.into(),
            memory: Memory::new(driver.clone(), options),
            options: options.clone(),
            pulse: Pulse::default(),
            takes_rare_paths: false.into(),
            driver,
        })
    }

    pub fn group_size(&self, unit: Unit) -> usize {
        let properties = self.driver.properties();
        if unit == Unit::Scalar { properties.group_size } else { properties.curve_group_size }
    }

    pub fn compute_units(&self) -> usize {
        self.driver.properties().compute_units
    }

    /// The groups of a curve kernel that the device runs at once.
    pub fn curve_groups(&self) -> usize {
        crate::kernels::buckets::GROUPS_PER_UNIT * self.compute_units()
    }

    /// The threads of a curve kernel that the device runs at once.
    pub fn curve_threads(&self) -> usize {
        self.curve_groups() * self.group_size(Unit::G1)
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

    /// Pinned memory for the shelf.
    pub fn pin(&self, bytes: usize) -> Result<D::Staging> {
        self.pulse.beat();
        self.driver
            .staging(bytes)
            .inspect(|_| _ = self.pinned_bytes.fetch_add(bytes, Ordering::Relaxed))
    }

    /// Pins enough for a vector of `bytes`, which takes seconds that a proof should not spend.
    pub fn stock_shelf(&self, bytes: usize) -> Result<()> {
        while self.pinned_bytes.load(Ordering::Relaxed) < RING_BYTES + bytes {
            let piece = self.pin(PIECE_BYTES)?;
            self.shelf.lock().push(piece);
        }
        Ok(())
    }

    /// Frees all memory that can be had again, on the card and on the host.
    pub fn release(&self) -> Result<()> {
        self.empty_shelf().map(|()| self.memory.release())
    }

    pub fn empty_shelf(&self) -> Result<()> {
        self.drain()?;
        let shelved = std::mem::take(&mut *self.shelf.lock());
        self.pinned_bytes.fetch_sub(shelved.len() * PIECE_BYTES, Ordering::Relaxed);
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
