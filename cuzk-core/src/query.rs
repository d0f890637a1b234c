//! One of a key's lists of points on a backend, and its share of the host's page cache.

use crate::backend::{Backend, Curve, Points};
use crate::{Placement, Result};

pub(crate) struct Query<B: Backend, G: Curve> {
    pub bases: B::Bases<G>,
    points: Points<G>,
    at_load: Placement,
}

impl<B: Backend, G: Curve> Query<B, G> {
    pub fn load(backend: &B, points: &Points<G>, stop: &dyn Fn() -> bool) -> Result<Self> {
        let (bases, at_load) = backend.load_bases_until(points.clone(), stop)?;
        Ok(Self { bases, points: points.clone(), at_load })
    }

    pub fn placement(&self, backend: &B) -> Placement {
        backend.placement(&self.bases).unwrap_or(self.at_load)
    }

    /// Keeps as much of the streamed part in the page cache as `room` allows, and takes that
    /// from `room`. Gives the bytes that each pass must then read from the disk.
    ///
    /// Left to itself, the cache would drop each page just before the next pass wanted it.
    pub fn claim_cache(&self, backend: &B, room: &mut u64) -> u64 {
        if !self.points.is_on_disk() {
            return 0;
        }
        let streamed = self.placement(backend).streamed_bytes;
        self.points.cache_only_last(usize::try_from(*room).unwrap_or(usize::MAX));
        let cached = streamed.min(*room);
        *room -= cached;
        streamed - cached
    }
}
