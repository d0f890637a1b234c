//! Stretches of the driver's buffers.
//!
//! A region goes back as soon as the host drops it. That is safe because all use of a region
//! is ordered before the end of the main queue by then, and other queues wait for the main one
//! before they touch a new region.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cuzk_core::Result;
use parking_lot::Mutex;

use crate::driver::{ALIGNMENT, Driver, Span};

/// What a request for `bytes` really takes.
pub(crate) fn footprint(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(ALIGNMENT)
}

/// The free stretches of a buffer, in order, with no two touching.
struct Holes(Vec<Range<usize>>);

impl Holes {
    fn take(&mut self, bytes: usize) -> Option<usize> {
        let index = self.0.iter().position(|hole| hole.len() >= bytes)?;
        let start = self.0[index].start;
        self.0[index].start += bytes;
        if self.0[index].is_empty() {
            self.0.remove(index);
        }
        Some(start)
    }

    fn give_back(&mut self, range: Range<usize>) {
        self.0.insert(self.0.partition_point(|hole| hole.start < range.start), range);
        self.0.dedup_by(|next, hole| {
            let touching = hole.end == next.start;
            if touching {
                hole.end = next.end;
            }
            touching
        });
    }

    fn largest(&self) -> usize {
        self.0.iter().map(Range::len).max().unwrap_or(0)
    }
}

/// One of the driver's buffers.
pub(super) struct Slab<D: Driver> {
    buffer: D::Buffer,
    pub bytes: usize,
    holes: Mutex<Holes>,
    allocated: Arc<AtomicU64>,
}

impl<D: Driver> Slab<D> {
    /// It counts in `allocated` for as long as it lives.
    pub fn new(driver: &D, bytes: usize, allocated: &Arc<AtomicU64>) -> Result<Arc<Self>> {
        let buffer = driver.allocate(bytes)?;
        allocated.fetch_add(bytes as u64, Ordering::Relaxed);
        let holes = Mutex::new(Holes(std::iter::once(0..bytes).collect()));
        Ok(Arc::new(Self { buffer, bytes, holes, allocated: allocated.clone() }))
    }

    pub fn take(self: &Arc<Self>, len: usize) -> Option<Region<D>> {
        let offset = self.holes.lock().take(footprint(len))?;
        let loan = Loan { slab: self.clone(), bytes: offset..offset + footprint(len) };
        Some(Region { loan: Arc::new(loan), offset, len })
    }

    pub fn largest_hole(&self) -> usize {
        self.holes.lock().largest()
    }

    pub fn free_bytes(&self) -> usize {
        self.holes.lock().0.iter().map(Range::len).sum()
    }
}

impl<D: Driver> Drop for Slab<D> {
    fn drop(&mut self) {
        self.allocated.fetch_sub(self.bytes as u64, Ordering::Relaxed);
    }
}

struct Loan<D: Driver> {
    slab: Arc<Slab<D>>,
    bytes: Range<usize>,
}

impl<D: Driver> Drop for Loan<D> {
    fn drop(&mut self) {
        self.slab.holes.lock().give_back(self.bytes.clone());
    }
}

/// Bytes on the device. A clone is the same bytes.
pub(crate) struct Region<D: Driver> {
    loan: Arc<Loan<D>>,
    offset: usize,
    len: usize,
}

impl<D: Driver> Clone for Region<D> {
    fn clone(&self) -> Self {
        Self { loan: self.loan.clone(), ..*self }
    }
}

impl<D: Driver> Region<D> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn span(&self, bytes: Range<usize>) -> Span<'_, D> {
        assert!(bytes.start < bytes.end && bytes.end <= footprint(self.len));
        Span { buffer: &self.loan.slab.buffer, offset: self.offset + bytes.start, len: bytes.len() }
    }

    /// Some of the bytes, from an aligned one on.
    pub fn part(&self, bytes: Range<usize>) -> Self {
        assert!(
            bytes.start.is_multiple_of(ALIGNMENT)
                && bytes.start < bytes.end
                && bytes.end <= self.len
        );
        Self { loan: self.loan.clone(), offset: self.offset + bytes.start, len: bytes.len() }
    }

    /// Whether a clone or a part of it is alive, so that dropping it would free nothing.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.loan) > 1
    }
}

#[cfg(test)]
mod tests {
    use super::Holes;

    #[test]
    fn holes_merge_whatever_the_order_of_return() {
        for order in [[0, 1, 2], [2, 0, 1], [1, 2, 0], [0, 2, 1]] {
            let mut holes = Holes(std::iter::once(0..30).collect());
            assert_eq!([10; 4].map(|bytes| holes.take(bytes)), [Some(0), Some(10), Some(20), None]);
            order.into_iter().for_each(|piece| holes.give_back(10 * piece..10 * piece + 10));
            assert_eq!((holes.0.len(), holes.largest()), (1, 30));
        }
    }

    #[test]
    fn the_first_hole_that_fits_is_taken() {
        let mut holes = Holes(vec![0..5, 10..20, 30..50]);
        assert_eq!([8, 8, 5].map(|bytes| holes.take(bytes)), [Some(10), Some(30), Some(0)]);
        assert_eq!(holes.0, [18..20, 38..50]);
    }
}
