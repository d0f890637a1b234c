//! Many multiples of one point, for development keys.
//!
//! A table holds the point times each digit of each window, so a multiple is one addition a
//! window. The host makes a small table, and the card makes a large one from that.

use std::iter::successors;

use blstrs::Scalar;
use cuzk_core::backend::Curve;
use cuzk_core::{Error, Result};
use ff::Field;

use super::{export, normalize};
use crate::card::{Card, Grid};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::buckets::Accumulate;
use crate::kernels::digits::TableTasks;
use crate::kernels::tasks::{TALLY_BYTES, TASK_BYTES};
use crate::memory::Region;
use crate::scalars::{SCALAR_BYTES, as_limbs};
use crate::sums::buckets::xyzz_bytes;
use crate::sums::windows::Windows;

const SMALL_WINDOWS: usize = 64;
/// 16-bit windows: a table of half a million points.
const FEWEST_WINDOWS: usize = 16;
const MAX_BATCH: usize = 1 << 22;

/// `unit` times what each bucket of `windows` stands for.
fn bucket_weights<T: Copy + std::ops::Add<Output = T>>(windows: Windows, mut unit: T) -> Vec<T> {
    let mut weights = Vec::with_capacity(windows.buckets());
    for window in 0..windows.count {
        weights.extend(
            successors(Some(unit), |&weight| Some(weight + unit))
                .take(1 << (windows.bits(window) - 1)),
        );
        unit = weights.last().map_or(unit, |&half| half + half);
    }
    weights
}

struct Table<D: Driver> {
    windows: Windows,
    points: Region<D>,
}

impl<D: Driver> Table<D> {
    /// The cheapest table for `count` multiples, counting the making of it.
    fn new<G: Curve>(card: &Card<D>, base: G, count: usize) -> Result<Self> {
        let windows = Windows::of(SMALL_WINDOWS);
        let weights = bucket_weights(windows, base);
        let mut limbs: Vec<u64> = weights.iter().flat_map(G::affine_limbs).collect();
        // A plain list has y first at its odd places.
        for point in limbs.chunks_mut(G::POINT_BYTES / size_of::<u64>()).skip(1).step_by(2) {
            point.rotate_left(point.len() / 2);
        }
        let small = Self { windows, points: card.upload(&limbs)? };

        let fits = |windows: &Windows| {
            2 * windows.buckets() * small.bytes_per_multiple::<G>() <= card.memory.room()
        };
        let cost = |windows: &Windows| count * windows.count + windows.buckets() * SMALL_WINDOWS;
        match (FEWEST_WINDOWS..SMALL_WINDOWS).map(Windows::of).filter(fits).min_by_key(cost) {
            Some(windows) if cost(&windows) < count * SMALL_WINDOWS => Ok(Self {
                windows,
                points: small.multiples::<G>(card, &bucket_weights(windows, Scalar::ONE))?,
            }),
            _ => Ok(small),
        }
    }

    fn bytes_per_multiple<G: Curve>(&self) -> usize {
        G::POINT_BYTES + xyzz_bytes::<G>() + SCALAR_BYTES + TASK_BYTES + 4 * self.windows.count
    }

    fn multiples<G: Curve>(&self, card: &Card<D>, scalars: &[Scalar]) -> Result<Region<D>> {
        let count = scalars.len();
        let windows = self.windows;
        let unit = Unit::of::<G>();
        let sizes = [G::POINT_BYTES, xyzz_bytes::<G>(), TASK_BYTES, 4 * windows.count];
        let [out, sums, tasks, entries] = sizes.map(|bytes| card.memory.scratch(count * bytes));
        let out = out?;
        let sums = &sums?;
        let tasks = &tasks?;
        let entries = &entries?;
        let counts = &card.memory.scratch(TALLY_BYTES)?;
        let scalars = &card.upload(as_limbs(scalars))?;
        let bias = windows.bias();
        let Windows { count: windows, width, wider } = windows;
        let points = &self.points;
        let grid = Grid::Threads(count);
        // SAFETY: each buffer has `count` items, and the table a point for each bucket. The
        // tasks name only partial sums.
        unsafe {
            let kernel =
                TableTasks { tasks, entries, counts, scalars, bias, count, width, wider, windows };
            card.launch(Queue::Main, Unit::Scalar, grid, kernel)?;
            let kernel = Accumulate {
                buckets: sums,
                partials: sums,
                points,
                sums: points,
                entries,
                tasks,
                counts,
            };
            card.launch(Queue::Main, unit, grid, kernel)?;
        }
        normalize::<D, G>(card, &out, sums).map(|()| out)
    }
}

pub(crate) fn multiples<D: Driver, G: Curve>(
    card: &Card<D>,
    base: G,
    scalars: &[Scalar],
    out: &mut [u8],
    advance: &(dyn Fn(usize) + Sync),
) -> Result<()> {
    if out.len() != scalars.len() * G::POINT_BYTES {
        return Err(Error::Input(format!(
            "{} points do not fill {} bytes",
            scalars.len(),
            out.len()
        )));
    }
    let table = Table::new(card, base, scalars.len())?;
    let batch = (card.memory.room() / 2 / table.bytes_per_multiple::<G>()).clamp(1, MAX_BATCH);
    for (scalars, out) in scalars.chunks(batch).zip(out.chunks_mut(batch * G::POINT_BYTES)) {
        export::<D, G>(card, &table.multiples::<G>(card, scalars)?, out)?;
        advance(scalars.len());
    }
    Ok(())
}
