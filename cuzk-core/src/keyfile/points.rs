//! Lists of points as a key file holds them.

use std::marker::PhantomData;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use group::UncompressedEncoding;
use group::prime::PrimeCurveAffine;
use rayon::prelude::*;

use super::storage::Storage;
use crate::algebra::Curve;
use crate::error::{Error, Result};

/// How far ahead of its reader the disk is set to work.
const READ_AHEAD_BYTES: usize = 256 << 20;
/// Pages leave the cache so far behind a reader, since the readers beside it may be slower.
const DROP_BEHIND_BYTES: usize = 128 << 20;
/// The page cache keeps a large page that a dropped range only partly covers.
const LARGEST_PAGE_BYTES: usize = 4 << 20;
const CHECKED_AT_ONCE: usize = 1 << 16;
const ON_CURVE: &str = "on the curve";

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

    /// Fills `out` with the encoded points' bytes from `offset` on, on the current rayon pool.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let len = out.len();
        let total = self.range.len();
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
        self.fault_at(index, ON_CURVE)
    }

    fn fault_at(&self, index: usize, place: &str) -> Error {
        let offset = self.range.start + index * G::POINT_BYTES;
        self.storage.damaged(format!("the point at byte {offset} is not {place}"))
    }

    /// The error for a point that a device found bad. The host reads it again, and blames the
    /// device if the key is sound there.
    pub fn blame(&self, index: usize) -> Error {
        let key_fault = match index < self.count() {
            true => self.decode(index..index + 1).and_then(|_| self.storage.check_unchanged()),
            false => Ok(()),
        };
        let spoiled = || Error::Device("it spoiled a point that is good in the key".to_owned());
        key_fault.err().unwrap_or_else(spoiled)
    }

    /// These points, decoded one by one. It names the first that is not on the curve.
    pub fn decode(&self, points: Range<usize>) -> Result<Vec<G>> {
        let bytes = self.to_vec(points.clone())?;
        let decoded: Vec<_> = bytes.par_chunks(G::POINT_BYTES).map(decode::<G>).collect();
        let found = |(point, index): (Option<G>, _)| point.ok_or_else(|| self.damaged_at(index));
        decoded.into_iter().zip(points).map(found).collect()
    }

    /// Names the first point that is not on the curve.
    pub(crate) fn check_on_curve(&self) -> Result<()> {
        self.check_each(ON_CURVE, |point| decode::<G>(point).is_some())
    }

    /// Names the first point that is damaged or outside the prime-order subgroup.
    pub(crate) fn check_subgroup(&self) -> Result<()> {
        self.check_each("in the curve's subgroup", |point| {
            decode::<G>(point).is_some()
                && G::Affine::from_uncompressed(&encoding::<G>(point)).is_some().into()
        })
    }

    fn check_each(&self, place: &str, is_there: impl Fn(&[u8]) -> bool + Sync) -> Result<()> {
        for first in (0..self.count()).step_by(CHECKED_AT_ONCE) {
            let bytes = self.to_vec(first..self.count().min(first + CHECKED_AT_ONCE))?;
            let points = bytes.par_chunks(G::POINT_BYTES);
            if let Some(index) = points.position_first(|point| !is_there(point)) {
                return Err(self.fault_at(first + index, place));
            }
        }
        Ok(())
    }

    /// These points' bytes.
    pub fn to_vec(&self, points: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; points.len() * G::POINT_BYTES];
        self.read(points.start * G::POINT_BYTES, &mut bytes).map(|()| bytes)
    }

    /// The file that they are read from, unless they are in memory.
    pub fn path(&self) -> Option<&Path> {
        self.storage.path()
    }

    /// Keeps as much of the last `streamed` bytes in the page cache as `room` allows, and takes that
    /// from `room`. Gives the bytes that each pass must then read from the disk.
    ///
    /// Left to itself, the cache would drop each page just before the next pass wanted it.
    pub(crate) fn claim_cache(&self, streamed: u64, room: &mut u64) -> u64 {
        if !self.storage.is_on_disk() {
            return 0;
        }
        let uncached = (self.range.len() as u64).saturating_sub(*room);
        self.uncached.store(uncached as usize, Ordering::Relaxed);
        let cached = streamed.min(*room);
        *room -= cached;
        streamed - cached
    }
}

fn encoding<G: Curve>(bytes: &[u8]) -> <G::Affine as UncompressedEncoding>::Uncompressed {
    let mut encoding = <G::Affine as UncompressedEncoding>::Uncompressed::default();
    encoding.as_mut().copy_from_slice(bytes);
    encoding
}

/// blst refuses a point that is not on the curve. It would take the compressed form, which no key
/// has; encoding again rules that out.
fn decode<G: Curve>(bytes: &[u8]) -> Option<G> {
    let point = G::Affine::from_uncompressed_unchecked(&encoding::<G>(bytes)).into_option()?;
    (point.to_uncompressed().as_ref() == bytes).then(|| point.to_curve())
}
