//! The arithmetic of making and preparing keys.

pub(crate) mod butterflies;
pub(crate) mod multiples;
pub(crate) mod scale;

use cuzk_core::Result;
use cuzk_core::backend::Curve;

use crate::card::{Card, Grid};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::points::{Encode, NormalizePoints};
use crate::memory::Region;

/// An inversion costs about 30 products, and is shared by this many points.
const POINTS_PER_INVERSION: usize = 32;

/// Fills `out` with the affine form of as many XYZZ points.
fn normalize<D: Driver, G: Curve>(
    card: &Card<D>,
    out: &Region<D>,
    points: &Region<D>,
) -> Result<()> {
    let count = out.len() / G::POINT_BYTES;
    assert!(points.len() >= 2 * out.len());
    let threads = count.div_ceil(POINTS_PER_INVERSION);
    let kernel = NormalizePoints { out, points, count, threads };
    // SAFETY: both regions have `count` points.
    unsafe { card.launch(Queue::Main, Unit::of::<G>(), Grid::Threads(threads), kernel) }
}

/// Encodes affine points in place, and brings them to the host.
fn export<D: Driver, G: Curve>(card: &Card<D>, points: &Region<D>, out: &mut [u8]) -> Result<()> {
    let count = points.len() / G::POINT_BYTES;
    // SAFETY: the region has `count` points.
    unsafe {
        card.launch(Queue::Main, Unit::of::<G>(), Grid::Threads(count), Encode { points, count })
    }?;
    card.receive(points, out)
}
