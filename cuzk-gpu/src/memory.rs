//! The one owner of a card's memory.
//!
//! The workspace comes first, then the shapes. Points are a cache in what is left, from which
//! the least recently used are evicted when a proof or another program needs the room.

mod region;
mod tenant;
pub(crate) mod transfer;
mod workspace;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use cuzk_core::{DeviceMemory, Error, Result};
use parking_lot::Mutex;

use self::region::Slab;
pub(crate) use self::region::{Region, footprint};
pub(crate) use self::tenant::{Kind, Tenant};
pub(crate) use self::workspace::{Demand, Workspace};
use crate::Options;
use crate::driver::{ALIGNMENT, Driver};
use crate::watch::Gauge;

/// Left free for the driver, which allocates kernels' stacks late and rounds buffers up.
const HEADROOM: u64 = 256 << 20;
/// Points leave a sixteenth of the card free for other programs, up to this.
const MAX_SPARE: u64 = 1 << 30;

pub(crate) struct Memory<D: Driver> {
    driver: Arc<D>,
    limit: u64,
    max_allocation: usize,
    spare: usize,
    allocated: Arc<AtomicU64>,
    workspace: Mutex<Weak<Workspace<D>>>,
    demand: Mutex<Demand>,
    tenants: Mutex<Vec<Weak<Tenant<D>>>>,
    clock: AtomicU64,
    gauge: Gauge,
}

impl<D: Driver> Memory<D> {
    pub fn new(driver: Arc<D>, options: &Options) -> Self {
        let properties = driver.properties();
        let largest = options.max_allocation.unwrap_or(u64::MAX).min(properties.max_allocation);
        Self {
            limit: options.memory_limit.unwrap_or(u64::MAX).min(properties.total_memory),
            max_allocation: (largest as usize / ALIGNMENT).max(1) * ALIGNMENT,
            spare: (properties.total_memory / 16).min(MAX_SPARE) as usize,
            allocated: Arc::default(),
            workspace: Mutex::default(),
            demand: Mutex::default(),
            tenants: Mutex::default(),
            clock: 1.into(),
            gauge: Gauge::default(),
            driver,
        }
    }

    pub fn report(&self) -> DeviceMemory {
        let mut report = DeviceMemory::default();
        report.total = self.driver.properties().total_memory;
        report.allocated = self.allocated.load(Ordering::Relaxed);
        report.free =
            self.gauge.read(&self.driver).unwrap_or(report.total.saturating_sub(report.allocated));
        report
    }

    pub fn max_allocation(&self) -> usize {
        self.max_allocation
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

    /// What no process is using, beyond the headroom.
    fn free(&self) -> u64 {
        self.driver.free_memory().map_or(u64::MAX, |free| free.saturating_sub(HEADROOM))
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
    pub fn blame_crowding(&self, bytes: usize, error: Error) -> Error {
        let (Error::OutOfDeviceMemory { .. }, Some(unused)) = (&error, self.driver.free_memory())
        else {
            return error;
        };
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

    /// A buffer of its own, for which idle tenants give way.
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

    /// The largest hole in the workspace, or what can be allocated if there is no workspace.
    pub fn room(&self) -> usize {
        self.workspace().map_or_else(|| self.room_outside(), |workspace| workspace.largest_hole())
    }

    /// The largest buffer that can be allocated.
    pub fn room_outside(&self) -> usize {
        (self.available() + self.evictable()).min(self.max_allocation)
    }

    pub fn admit(&self, kind: Kind) -> Arc<Tenant<D>> {
        let (tenant, mut tenants) = (Arc::new(Tenant::new(kind)), self.tenants.lock());
        tenants.retain(|tenant| tenant.strong_count() > 0);
        tenants.push(Arc::downgrade(&tenant));
        tenant
    }

    /// Notes a use of `tenant`, and gives the time of the one before.
    pub fn touch(&self, tenant: &Tenant<D>) -> u64 {
        tenant.last_used.swap(self.clock.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed)
    }

    /// The tenants, in the order of eviction. Among those never used, the last loaded is first.
    fn tenants(&self) -> Vec<Arc<Tenant<D>>> {
        let mut tenants: Vec<_> =
            self.tenants.lock().iter().rev().filter_map(Weak::upgrade).collect();
        tenants.sort_by_key(|tenant| (tenant.kind, tenant.last_used.load(Ordering::Relaxed)));
        tenants
    }

    fn evictable(&self) -> usize {
        self.tenants().iter().map(|tenant| tenant.evictable()).sum()
    }

    /// The bytes of points that have not been used since `time`.
    fn idle_points(&self, time: u64) -> usize {
        self.tenants()
            .iter()
            .filter(|tenant| is_idle(tenant, time))
            .map(|tenant| tenant.evictable())
            .sum()
    }

    fn evict_until(&self, is_done: impl Fn() -> bool, may_go: impl Fn(&Tenant<D>) -> bool) {
        for tenant in self.tenants().iter().filter(|tenant| may_go(tenant)) {
            while !is_done() && tenant.evict_one() {}
        }
    }

    /// Makes up to `wanted` bytes available for points that were last used at `time`, and says
    /// how many there are.
    ///
    /// Only points that have been idle since then give way. Lists that are read by turns would
    /// otherwise evict one another, each just before its next use.
    pub fn room_for_points(&self, wanted: usize, time: u64) -> usize {
        // With no workspace to compute in, points leave half. Scraps would only add a chunk to every pass.
        let kept = if self.workspace().is_some() { 0 } else { self.limit as usize / 2 };
        let room =
            || self.available_beside(self.spare).saturating_sub(kept) / ALIGNMENT * ALIGNMENT;
        self.evict_until(|| room() >= wanted, |tenant| is_idle(tenant, time));
        Some(room().min(wanted))
            .filter(|&room| room >= wanted.min(self.limit as usize / 512))
            .unwrap_or(0)
    }

    /// Gives up points if other programs have taken half of what was left for them.
    pub fn make_way(&self) {
        if self.free() < self.spare as u64 / 2 {
            self.evict_until(
                || self.free() >= self.spare as u64,
                |tenant| tenant.kind == Kind::Points,
            );
        }
    }

    /// Frees all that can be had again.
    pub fn release(&self) {
        self.drop_workspace();
        self.evict_until(|| false, |_| true);
    }
}

fn is_idle<D: Driver>(tenant: &Tenant<D>, since: u64) -> bool {
    tenant.kind == Kind::Points && tenant.last_used.load(Ordering::Relaxed) < since
}
