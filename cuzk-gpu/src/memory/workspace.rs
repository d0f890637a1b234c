//! The memory that proofs compute in.
//!
//! It is allocated before a proof starts, so a proof calls no allocator for its scratch and
//! cannot lose it to another process. All keys share it, and it lives as long as any key that
//! has used it, or until the prover is idle.

use std::sync::Arc;

use cuzk_core::{Error, Result};
use parking_lot::Mutex;

use super::region::Slab;
use super::{Cache, Kind, Memory, Region, Reserve, footprint};
use crate::driver::{ALIGNMENT, Driver};

/// What the proofs of one shape need of the workspace, in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    /// One vector of the domain's size.
    pub vector: usize,
    /// What a matrix product needs beside its vectors.
    pub product: usize,
    /// What a sum needs beside its vector.
    pub sum: usize,
    /// More than this would go unused.
    pub most: usize,
    /// The points that each witness reads anew, which gain the most by staying on the card.
    pub hot_points: usize,
}

impl Demand {
    /// With this, a second vector waits on the host.
    pub fn least(&self) -> usize {
        footprint(self.vector + self.product.max(self.sum))
    }

    /// Two vectors, and the witnesses of a call.
    fn ample(&self) -> usize {
        2 * self.vector + self.product + self.sum
    }

    /// The most of `room` that the workspace may take. Only the least comes before the reserve.
    fn most_of(&self, room: usize, reserve: Reserve) -> usize {
        (room.saturating_sub(reserve.from_workspace) / ALIGNMENT * ALIGNMENT).max(self.least())
    }

    /// The workspace's share of `room`. The hot points come before all that is beyond ample.
    fn share_of(&self, room: usize, reserve: Reserve) -> usize {
        let beside_points = room.saturating_sub(reserve.from_points + self.hot_points);
        footprint(beside_points.min(self.most).max(self.ample())).min(self.most_of(room, reserve))
    }
}

pub(crate) struct Workspace<D: Driver>(Mutex<Vec<Arc<Slab<D>>>>);

impl<D: Driver> Workspace<D> {
    pub(super) fn take(&self, len: usize) -> Option<Region<D>> {
        self.0.lock().iter().find_map(|slab| slab.take(len))
    }

    pub fn bytes(&self) -> usize {
        self.0.lock().iter().map(|slab| slab.bytes).sum()
    }

    pub fn used(&self) -> usize {
        self.0.lock().iter().map(|slab| slab.bytes - slab.free_bytes()).sum()
    }

    pub(super) fn largest_hole(&self) -> usize {
        self.0.lock().iter().map(|slab| slab.largest_hole()).max().unwrap_or(0)
    }

    /// Whether regions of these lengths would all fit now.
    pub fn holds(&self, lengths: impl IntoIterator<Item = usize>) -> bool {
        lengths.into_iter().map(|len| self.take(len)).collect::<Option<Vec<_>>>().is_some()
    }
}

impl<D: Driver> Memory<D> {
    pub fn workspace(&self) -> Option<Arc<Workspace<D>>> {
        self.workspace.lock().upgrade()
    }

    /// The demand of the shape that was last given room.
    pub fn demand(&self) -> Demand {
        *self.demand.lock()
    }

    /// The size of the workspace or, if it has been given back, a guess at that of the next.
    pub fn workspace_bytes(&self) -> usize {
        match (self.workspace(), self.demand().most) {
            (Some(workspace), _) => workspace.bytes(),
            (None, 0) => self.room(),
            (None, most) => self.room().min(most),
        }
    }

    /// A workspace for `demand`, for which other keys give way if `evict` is set.
    pub fn workspace_for(&self, demand: Demand, evict: bool) -> Result<Arc<Workspace<D>>> {
        *self.demand.lock() = demand;
        let present = self.workspace();
        let held = present.as_ref().map_or(0, |workspace| workspace.bytes());
        let vacant = held + self.available();
        let with_points = vacant + if evict { self.idle_points(u64::MAX) } else { 0 };
        let bytes = demand.share_of(with_points, self.reserve);
        // A new workspace costs an allocation and some points, which a small change does not repay.
        let is_enough = held >= demand.least() && bytes <= held + held / 16;
        let reserve = self.reserve.from_workspace;
        let is_too_much = evict && held > demand.most_of(with_points, self.reserve) + reserve / 2;
        if let Some(workspace) = present.filter(|_| is_enough && !is_too_much) {
            return Ok(workspace);
        }
        let room = vacant + if evict { self.evictable() } else { 0 };
        if room < bytes {
            return Err(self.shortage(bytes - held, room - held));
        }
        self.drop_workspace();
        let is_points = |cache: &Cache<D>| evict && cache.kind == Kind::Points;
        self.evict_until(|| self.available_beside(reserve) >= bytes, is_points);
        self.evict_until(|| self.available() >= bytes, |_| evict);
        let mut outcome = self.allocate_workspace(bytes);
        // Where the driver does not count what other programs hold, only a refusal tells of them.
        for smaller in [footprint(bytes.midpoint(demand.least())), demand.least()] {
            if matches!(outcome, Err(Error::OutOfDeviceMemory { .. })) {
                self.evict_until(|| false, is_points);
                outcome = self.allocate_workspace(smaller);
            }
        }
        outcome
    }

    fn allocate_workspace(&self, bytes: usize) -> Result<Arc<Workspace<D>>> {
        // Vectors fill powers of two exactly. The odd piece comes first, to take the small regions.
        let step =
            if bytes <= self.max_allocation { bytes } else { 1 << self.max_allocation.ilog2() };
        let slabs = (0..bytes).step_by(step).rev().map(|start| self.slab(step.min(bytes - start)));
        let workspace = Arc::new(Workspace(Mutex::new(slabs.collect::<Result<_>>()?)));
        *self.workspace.lock() = Arc::downgrade(&workspace);
        Ok(workspace)
    }

    /// Frees it, whichever keys still hold it.
    pub fn drop_workspace(&self) {
        let workspace = std::mem::take(&mut *self.workspace.lock()).upgrade();
        drop(workspace.map(|workspace| std::mem::take(&mut *workspace.0.lock())));
    }
}
