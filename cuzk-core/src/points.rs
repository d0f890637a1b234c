//! Lists of points as a key file holds them.

use std::marker::PhantomData;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use blstrs::{G1Affine, G2Affine};
use rayon::prelude::*;

use crate::curve::{Curve, GroupId};
use crate::storage::Storage;
use crate::{Error, Result};

/// How far ahead of its reader the disk is set to work.
const READ_AHEAD_BYTES: usize = 256 << 20;
/// Pages leave the cache so far behind a reader, since the readers beside it may be slower.
const DROP_BEHIND_BYTES: usize = 128 << 20;
/// The page cache keeps a large page that a dropped range only partly covers.
const LARGEST_PAGE_BYTES: usize = 4 << 20;

/// Uncompressed points that have not been decoded or checked. Holding them keeps the key open.
#[derive(Clone)]
pub struct Points<G> {
    storage: Arc<Storage>,
    range: Range<usize>,
    /// So many bytes from the start pass through the page cache and leave it at once.
    uncached: Arc<AtomicUsize>,
    group: PhantomData<G>,
}

impl<G: Curve> Points<G> {
    pub(crate) fn within(storage: Arc<Storage>, range: Range<usize>) -> Self {
        Self { storage, range, uncached: Arc::default(), group: PhantomData }
    }

    /// The whole points in `bytes`, each encoded as by `to_uncompressed`.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        let len = bytes.len() - bytes.len() % G::POINT_BYTES;
        Self::within(Arc::new(Storage::in_memory(bytes)), 0..len)
    }

    /// The encoded points, which may be aligned to only four bytes. A file is mapped for this,
    /// and must not change while they are read; [`Points::read`] asks no such thing.
    pub fn bytes(&self) -> &[u8] {
        &self.storage.mapped()[self.range.clone()]
    }

    /// Fills `out` with the encoded points' bytes from `offset` on, on the current rayon pool.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let (len, total) = (out.len(), self.range.len());
        if offset.checked_add(len).is_none_or(|end| end > total) {
            return Err(Error::Input(format!("{len} bytes from {offset} are not within {total}")));
        }
        let start = self.range.start + offset;
        self.storage.read(start, out)?;
        if offset < self.uncached.load(Ordering::Relaxed) {
            let ahead = |offset: usize| self.range.end.min(offset + READ_AHEAD_BYTES);
            let behind = |offset: usize, by| offset.saturating_sub(by).max(self.range.start);
            let done = behind(start, DROP_BEHIND_BYTES + LARGEST_PAGE_BYTES)
                ..behind(start + len, DROP_BEHIND_BYTES);
            self.storage.advise(done, ahead(start)..ahead(start + len));
        }
        Ok(())
    }

    /// The number of points.
    pub fn count(&self) -> usize {
        self.range.len() / G::POINT_BYTES
    }

    /// The error for a point that is badly encoded or not on the curve.
    pub fn damaged_at(&self, index: usize) -> Error {
        let offset = self.range.start + index * G::POINT_BYTES;
        self.storage.damaged(format!("the point at byte {offset} is not on the curve"))
    }

    /// The error for a point that a device found bad. The host reads it again, and blames the
    /// device if the key is sound there.
    pub fn blame(&self, index: usize) -> Error {
        let key_fault = match index < self.count() {
            true => self.check(index..index + 1).and_then(|()| self.storage.check_unchanged()),
            false => Ok(()),
        };
        let spoiled = || Error::Device("it spoiled a point that is good in the key".to_owned());
        key_fault.err().unwrap_or_else(spoiled)
    }

    /// Names the first of these points that is damaged.
    pub(crate) fn check(&self, points: Range<usize>) -> Result<()> {
        let bytes = self.to_vec(points.clone())?;
        let is_bad = |point: &[u8]| match G::ID {
            GroupId::G1 => decode_g1(point).is_none(),
            GroupId::G2 => decode_g2(point).is_none(),
        };
        let first_bad = bytes.par_chunks(G::POINT_BYTES).position_first(is_bad);
        first_bad.map_or(Ok(()), |index| Err(self.damaged_at(points.start + index)))
    }

    /// Names the first point that is damaged or outside the prime-order subgroup.
    pub(crate) fn check_subgroup(&self) -> Result<()> {
        const STEP: usize = 1 << 16;
        let is_outside = |point: &[u8]| match G::ID {
            GroupId::G1 => !decode_g1(point).is_some_and(|point| point.is_torsion_free().into()),
            GroupId::G2 => !decode_g2(point).is_some_and(|point| point.is_torsion_free().into()),
        };
        for first in (0..self.count()).step_by(STEP) {
            let bytes = self.to_vec(first..self.count().min(first + STEP))?;
            if let Some(index) = bytes.par_chunks(G::POINT_BYTES).position_first(is_outside) {
                let offset = self.range.start + (first + index) * G::POINT_BYTES;
                let cause = format!("the point at byte {offset} is not in the curve's subgroup");
                return Err(self.storage.damaged(cause));
            }
        }
        Ok(())
    }

    pub(crate) fn to_vec(&self, points: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; points.len() * G::POINT_BYTES];
        self.read(points.start * G::POINT_BYTES, &mut bytes).map(|()| bytes)
    }

    /// The file that they are read from, unless they are in memory.
    pub fn path(&self) -> Option<&Path> {
        self.storage.path()
    }

    pub(crate) fn is_on_disk(&self) -> bool {
        self.storage.is_on_disk()
    }

    /// Lets only the last `bytes` stay in the page cache once they are read.
    pub(crate) fn cache_only_last(&self, bytes: usize) {
        self.uncached.store(self.range.len().saturating_sub(bytes), Ordering::Relaxed);
    }
}

/// blst would take the compressed form too, which no key has; encoding again rules that out.
pub(crate) fn decode_g1(bytes: &[u8]) -> Option<G1Affine> {
    let point = G1Affine::from_uncompressed_unchecked(bytes.try_into().ok()?).into_option()?;
    (bool::from(point.is_on_curve()) && point.to_uncompressed() == bytes).then_some(point)
}

fn decode_g2(bytes: &[u8]) -> Option<G2Affine> {
    let point = G2Affine::from_uncompressed_unchecked(bytes.try_into().ok()?).into_option()?;
    (bool::from(point.is_on_curve()) && point.to_uncompressed() == bytes).then_some(point)
}
