//! The buckets of one sum, and their reduction to a point.

use std::marker::PhantomData;

use cuzk_core::Result;
use cuzk_core::backend::Curve;

use super::windows::Windows;
use crate::card::{Card, Grid};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::buckets::{Fold, Gather};
use crate::kernels::curve::{AFFINE_ELEMENTS, XYZZ_ELEMENTS};
use crate::memory::{Region, footprint};

pub(crate) fn xyzz_bytes<G: Curve>() -> usize {
    XYZZ_ELEMENTS * G::POINT_BYTES / AFFINE_ELEMENTS
}

pub(crate) fn bucket_bytes<G: Curve>(windows: Windows) -> usize {
    footprint(windows.buckets() * xyzz_bytes::<G>())
}

pub(crate) struct Buckets<D: Driver, G> {
    pub region: Region<D>,
    windows: Windows,
    group: PhantomData<G>,
}

impl<D: Driver, G: Curve> Buckets<D, G> {
    pub fn empty(card: &Card<D>, windows: Windows) -> Result<Self> {
        Ok(Self { region: card.zeroed(bucket_bytes::<G>(windows))?, windows, group: PhantomData })
    }

    /// The sum of each bucket times its digit's weight. Waits for the main queue.
    ///
    /// Bucket `b` of a window stands for the digit `b + 1`, so the window's total counts once
    /// and the sum for bit `j` counts 2^j times. That leaves one point for each power of two.
    pub fn reduce(self, card: &Card<D>) -> Result<G> {
        let windows = self.windows;
        let mut results = self.fold(card)?;
        let mut sum = G::identity();
        for window in (0..windows.count).rev() {
            let own = results.split_off(results.len() - windows.bits(window));
            sum = own[1..].iter().rev().fold(sum.double(), |sum, bit_sum| sum.double() + bit_sum)
                + own[0];
        }
        Ok(sum)
    }

    /// For each window its total, and then for each bit of a bucket's number the sum of the
    /// buckets that have it set. Waits for the main queue.
    pub fn fold(self, card: &Card<D>) -> Result<Vec<G>> {
        let windows = self.windows;
        let buckets = &self.region;
        let places = |window| {
            let offsets =
                std::iter::once(0).chain((0..windows.bits(window) - 1).map(|bit| 1 << bit));
            offsets.map(move |offset| (windows.first_bucket(window) + offset) as u32)
        };
        let places: Vec<_> = (0..windows.count).flat_map(places).collect();
        let list = &card.upload(&places)?;
        let count = places.len();
        for alike in [0..windows.wider, windows.wider..windows.count] {
            let first = windows.first_bucket(alike.start);
            let log_size = windows.bits(alike.start) - 1;
            for log_half in (0..log_size).rev() {
                let grid = Grid::Threads((alike.len() * (log_size - log_half)) << log_half);
                let kernel = Fold { buckets, first, windows: alike.len(), log_size, log_half };
                // SAFETY: there are so many runs of 2^log_size buckets from `first` on.
                unsafe { card.launch(Queue::Main, Unit::of::<G>(), grid, kernel) }?;
            }
        }
        let limbs_per_point = 3 * G::POINT_BYTES / AFFINE_ELEMENTS / size_of::<u64>();
        let mut limbs = vec![0u64; count * limbs_per_point];
        let out = &card.memory.scratch(size_of_val(&limbs[..]))?;
        // SAFETY: the list names these buckets, and `out` has three elements for each.
        unsafe {
            card.launch(
                Queue::Main,
                Unit::of::<G>(),
                Grid::Threads(count),
                Gather { out, buckets, list, count },
            )
        }?;
        card.receive(out, &mut limbs)?;
        Ok(limbs.chunks(limbs_per_point).map(G::from_jacobian_limbs).collect())
    }
}
