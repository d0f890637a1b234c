//! How scalars are cut into windows, as digits.h does it.

use std::ops::Range;

use blstrs::Scalar;

use crate::scalars::from_limbs;

const BITS: usize = 255;

/// Costs in additions of an affine point, which take 0.37 ns in G1 on an H100. Folding takes
/// 1.4 ns a bucket; its first point saves an addition, and more buckets slow the sort.
const FOLD_COST: f64 = 3.0;
/// Sorting, for each term and window.
const SORT_COST: f64 = 0.14;
/// Making a task for a bucket, and reading and writing it, once for each chunk of points.
const VISIT_COST: f64 = 0.2;

/// `count` windows that cover a scalar: the first `wider` have `width + 1` bits, and the rest `width`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Windows {
    pub count: usize,
    pub width: usize,
    pub wider: usize,
}

impl Windows {
    pub fn of(count: usize) -> Self {
        Self { count, width: BITS / count, wider: BITS % count }
    }

    /// One window of 2^log_buckets buckets, for digits that are not cut from scalars.
    pub fn single(log_buckets: usize) -> Self {
        Self { count: 1, width: log_buckets + 1, wider: 0 }
    }

    /// Every sensible cut for `terms` terms that come in `chunks` chunks, the cheapest first.
    pub fn by_cost(terms: usize, chunks: usize) -> Vec<Self> {
        let cost =
            |windows: &Self| (terms * windows.count) as f64 + windows.overhead(terms, chunks);
        let mut cuts: Vec<_> = (11..=64).map(Self::of).collect();
        cuts.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        cuts
    }

    /// The time of everything but the adding of the terms.
    pub fn overhead(&self, terms: usize, chunks: usize) -> f64 {
        (terms * self.count) as f64 * SORT_COST
            + self.buckets() as f64 * (FOLD_COST + chunks as f64 * VISIT_COST)
    }

    pub fn bits(&self, window: usize) -> usize {
        self.width + usize::from(window < self.wider)
    }

    /// The scalar whose limbs have the top bit of each window set.
    pub fn bias(&self) -> Scalar {
        let mut limbs = [0; 4];
        let mut end = 0;
        for window in 0..self.count {
            end += self.bits(window);
            limbs[(end - 1) / 64] |= 1 << ((end - 1) % 64);
        }
        from_limbs(limbs)
    }

    pub fn first_bucket(&self, window: usize) -> usize {
        (window + window.min(self.wider)) << (self.width - 1)
    }

    pub fn buckets_of(&self, windows: &Range<usize>) -> Range<usize> {
        self.first_bucket(windows.start)..self.first_bucket(windows.end)
    }

    pub fn buckets(&self) -> usize {
        self.first_bucket(self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::Windows;

    #[test]
    fn every_cut_covers_a_scalar_with_a_bucket_for_each_magnitude() {
        for windows in Windows::by_cost(1, 1) {
            let bits = (0..windows.count).map(|window| windows.bits(window));
            assert_eq!(bits.clone().sum::<usize>(), 255);
            assert_eq!(bits.map(|bits| 1 << (bits - 1)).sum::<usize>(), windows.buckets());
        }
    }
}
