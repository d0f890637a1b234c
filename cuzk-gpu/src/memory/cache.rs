//! What keys keep on the card between proofs, and can do without.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::{Region, footprint};
use crate::driver::Driver;

/// Points give way before shapes, which are small and which every proof needs whole.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Points,
    Shape,
}

/// A list of points, a shape or the buffers of hashing, in pieces. Eviction takes the last piece first.
pub(crate) struct Cache<D: Driver> {
    pub(super) kind: Kind,
    pieces: Mutex<Vec<Region<D>>>,
    /// So many bytes from the start hold what they should.
    filled: AtomicUsize,
    /// The memory's clock at the last use, and zero before the first.
    pub(super) last_used: AtomicU64,
}

impl<D: Driver> Cache<D> {
    pub(super) fn new(kind: Kind) -> Self {
        Self { kind, pieces: Mutex::default(), filled: 0.into(), last_used: 0.into() }
    }

    /// The pieces, none of which can be evicted while the caller holds it.
    pub fn pieces(&self) -> Vec<Region<D>> {
        self.pieces.lock().clone()
    }

    pub fn push(&self, piece: Region<D>) {
        self.pieces.lock().push(piece);
    }

    pub fn held(&self) -> usize {
        self.pieces.lock().iter().map(Region::len).sum()
    }

    /// It waits for nothing, so a hung card does not hold it up.
    pub fn filled(&self) -> usize {
        self.filled.load(Ordering::Relaxed)
    }

    pub fn set_filled(&self, bytes: usize) {
        self.filled.store(bytes, Ordering::Relaxed);
    }

    pub(super) fn evictable(&self) -> usize {
        let pieces = self.pieces.lock();
        let unused = pieces.iter().rev().take_while(|piece| !piece.is_shared());
        unused.map(|piece| footprint(piece.len())).sum()
    }

    /// Frees the last piece, and says whether it could.
    pub(super) fn evict_one(&self) -> bool {
        let piece = self.pieces.lock().pop_if(|piece| !piece.is_shared());
        self.filled.fetch_min(self.held(), Ordering::Relaxed);
        piece.is_some()
    }

    pub fn evict_all(&self) {
        while self.evict_one() {}
    }
}
