//! The one owner of a card's memory.
//!
//! The workspace comes first, then the shapes. Points are a cache in what is left, from which
//! the least recently used are evicted when a proof or another program needs the room. Both
//! leave a [`Reserve`] free for programs that have yet to start.

mod cache;
mod region;
mod reserve;
#[cfg(test)]
mod tests;
mod workspace;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use cuzk_core::{DeviceMemory, Error, Result};
use parking_lot::Mutex;

pub(crate) use self::cache::{Cache, Kind};
use self::region::Slab;
pub(crate) use self::region::{Region, footprint};
use self::reserve::Reserve;
pub(crate) use self::workspace::{Demand, Workspace};
use crate::Options;
use crate::driver::{ALIGNMENT, Driver};
use crate::watch::Gauge;

/// Left free for the driver, which allocates kernels' stacks late and rounds buffers up.
const HEADROOM: u64 = 256 << 20;
/// A piece of points is at least this part of the limit, since each adds a chunk to every pass.
const SMALLEST_PIECE: usize = 512;

pub(crate) struct Memory<D: Driver> {
    driver: Arc<D>,
    limit: u64,
    max_allocation: usize,
    reserve: Reserve,
    allocated: Arc<AtomicU64>,
    workspace: Mutex<Weak<Workspace<D>>>,
    demand: Mutex<Demand>,
    caches: Mutex<Vec<Weak<Cache<D>>>>,
    clock: AtomicU64,
    gauge: Gauge,
}

impl<D: Driver> Memory<D> {
    pub fn new(driver: Arc<D>, options: &Options) -> Result<Self> {
        let properties = driver.properties();
        let largest = options.max_allocation.unwrap_or(u64::MAX).min(properties.max_allocation);
        Ok(Self {
            limit: options.memory_limit.unwrap_or(u64::MAX).min(properties.total_memory),
            max_allocation: (largest as usize / ALIGNMENT).max(1) * ALIGNMENT,
            reserve: Reserve::of(properties.total_memory, options),
            allocated: Arc::default(),
            workspace: Mutex::default(),
            demand: Mutex::default(),
            caches: Mutex::default(),
            clock: 1.into(),
            gauge: Gauge::new(driver.clone())?,
            driver,
        })
    }

    pub fn report(&self) -> DeviceMemory {
        let mut report = DeviceMemory::default();
        report.total = self.driver.properties().total_memory;
        report.allocated = self.allocated.load(Ordering::Relaxed);
        report.free = self.gauge.read().unwrap_or(report.total.saturating_sub(report.allocated));
        report
    }

    pub fn max_allocation(&self) -> usize {
        self.max_allocation
    }

    fn allocated(&self) -> usize {
        self.allocated.load(Ordering::Relaxed) as usize
    }

    /// Whether all that its proofs need is too little to be worth giving to others.
    pub fn is_small(&self) -> bool {
        self.workspace().is_some() && self.allocated() < self.reserve.small
    }

    /// What points leave free, if they are to take `more` bytes.
    fn reserve_from_points(&self, more: usize) -> usize {
        let is_small = self.allocated() + more < self.reserve.small;
        if is_small { self.reserve.least } else { self.reserve.from_points }
    }

    /// What the driver takes of the limit.
    fn overhead(&self) -> u64 {
        let overhead = self.driver.properties().overhead;
        if overhead > 0 { overhead + HEADROOM } else { 0 }
    }

    /// What counts against the limit already.
    fn committed(&self) -> u64 {
        self.allocated.load(Ordering::Relaxed) + self.overhead()
    }

    /// What no process is using, beyond the headroom. If the driver cannot tell, it is what this
    /// prover is not using.
    fn free(&self) -> u64 {
        match self.driver.free_memory() {
            Some(free) => free.saturating_sub(HEADROOM),
            None => self.driver.properties().total_memory.saturating_sub(self.committed()),
        }
    }

    /// The bytes that can be allocated, if `spare` are to stay free on the card.
    fn available_beside(&self, spare: usize) -> usize {
        let free = self.free().saturating_sub(spare as u64);
        self.limit.saturating_sub(self.committed()).min(free) as usize / ALIGNMENT * ALIGNMENT
    }

    fn available(&self) -> usize {
        self.available_beside(0)
    }

    /// Refuses `bytes` that would not fit even if nothing else used the card.
    pub fn check_capacity(&self, bytes: usize) -> Result<()> {
        let needed = self.overhead() + bytes as u64;
        if needed <= self.limit {
            Ok(())
        } else {
            Err(Error::OutOfDeviceMemory { needed, free: self.limit })
        }
    }

    /// If other programs leave less than `bytes` in all, gives that as the cause of a shortage.
    /// The buffer that failed is only the first of those that would.
    pub fn blame_other_programs(&self, bytes: usize, error: Error) -> Error {
        let is_shortage = matches!(error, Error::OutOfDeviceMemory { .. });
        let Some(unused) = self.driver.free_memory().filter(|_| is_shortage) else { return error };
        let needed = self.overhead() + bytes as u64;
        let free = self.committed().saturating_add(unused).saturating_sub(HEADROOM);
        if needed > free { Error::OutOfDeviceMemory { needed, free } } else { error }
    }

    /// The error for `bytes` more that do not fit in `room`, in figures that compare with a limit.
    pub fn shortage(&self, bytes: usize, room: usize) -> Error {
        let kept = self.committed().saturating_sub(self.evictable() as u64);
        Error::OutOfDeviceMemory {
            needed: kept + bytes as u64,
            free: (kept + room as u64).min(self.limit),
        }
    }

    fn slab(&self, bytes: usize) -> Result<Arc<Slab<D>>> {
        let room = self.available().min(self.max_allocation);
        if bytes > room {
            return Err(self.shortage(bytes, room));
        }
        Slab::new(&*self.driver, bytes, &self.allocated)
    }

    /// A buffer of its own, from memory that is free.
    pub fn vacant(&self, len: usize) -> Result<Region<D>> {
        self.slab(footprint(len))?.take(len).ok_or_else(|| self.shortage(len, 0))
    }

    /// A buffer of its own, for which idle caches give way.
    pub fn lasting(&self, len: usize) -> Result<Region<D>> {
        if footprint(len) <= self.room_outside() {
            self.evict_until(|| self.available() >= footprint(len), |_| true);
        }
        self.vacant(len)
    }

    /// Workspace memory if there is enough, and otherwise a buffer of its own.
    pub fn scratch(&self, len: usize) -> Result<Region<D>> {
        let taken = self.workspace().and_then(|workspace| workspace.take(len));
        taken.map_or_else(|| self.lasting(len), Ok)
    }

    /// What work may plan on: the largest hole in the workspace or, if there is none, what can be
    /// allocated beside the reserve.
    pub fn room(&self) -> usize {
        if let Some(workspace) = self.workspace() {
            return workspace.largest_hole();
        }
        let all = self.available() + self.evictable();
        all.saturating_sub(self.reserve.from_workspace).max(all / 2).min(self.max_allocation)
    }

    /// The largest buffer that can be allocated.
    pub fn room_outside(&self) -> usize {
        (self.available() + self.evictable()).min(self.max_allocation)
    }

    pub fn new_cache(&self, kind: Kind) -> Arc<Cache<D>> {
        let cache = Arc::new(Cache::new(kind));
        let mut caches = self.caches.lock();
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(Arc::downgrade(&cache));
        cache
    }

    /// Notes a use of `cache`, and gives the time of the one before.
    pub fn touch(&self, cache: &Cache<D>) -> u64 {
        cache.last_used.swap(self.clock.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed)
    }

    /// The caches, in the order of eviction. Among those never used, the last loaded is first.
    fn caches(&self) -> Vec<Arc<Cache<D>>> {
        let mut caches: Vec<_> =
            self.caches.lock().iter().rev().filter_map(Weak::upgrade).collect();
        caches.sort_by_key(|cache| (cache.kind, cache.last_used.load(Ordering::Relaxed)));
        caches
    }

    fn evictable(&self) -> usize {
        self.caches().iter().map(|cache| cache.evictable()).sum()
    }

    /// The bytes of points that have not been used since `time`.
    fn idle_points(&self, time: u64) -> usize {
        self.caches()
            .iter()
            .filter(|cache| is_idle(cache, time))
            .map(|cache| cache.evictable())
            .sum()
    }

    fn evict_until(&self, is_done: impl Fn() -> bool, may_go: impl Fn(&Cache<D>) -> bool) {
        for cache in self.caches().iter().filter(|cache| may_go(cache)) {
            while !is_done() && cache.evict_one() {}
        }
    }

    /// Makes up to `wanted` bytes available for points that were last used at `time`, and says
    /// how many there are.
    ///
    /// Only points that have been idle since then give way. Lists that are read by turns would
    /// otherwise evict one another, each just before its next use.
    pub fn room_for_points(&self, wanted: usize, time: u64) -> usize {
        // Sums compute in the workspace. Where there is none, half of the card is kept for them.
        let kept = if self.workspace().is_some() { 0 } else { self.limit as usize / 2 };
        let reserve = self.reserve_from_points(wanted);
        let room = || self.available_beside(reserve).saturating_sub(kept) / ALIGNMENT * ALIGNMENT;
        self.evict_until(|| room() >= wanted, |cache| is_idle(cache, time));
        let room = room().min(wanted);
        if room >= wanted.min(self.limit as usize / SMALLEST_PIECE) { room } else { 0 }
    }

    /// Gives up points if other programs have taken half of what was left for them.
    pub fn restore_reserve(&self) {
        let reserve = self.reserve_from_points(0) as u64;
        if self.free() < reserve / 2 {
            self.evict_until(|| self.free() >= reserve, |cache| cache.kind == Kind::Points);
        }
    }

    /// Frees all that can be had again.
    pub fn release(&self) {
        self.drop_workspace();
        self.evict_until(|| false, |_| true);
    }
}

fn is_idle<D: Driver>(cache: &Cache<D>, since: u64) -> bool {
    cache.kind == Kind::Points && cache.last_used.load(Ordering::Relaxed) < since
}
