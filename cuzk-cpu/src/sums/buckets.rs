//! Many running sums of affine points, which share field inversions.
//!
//! A bucket holds at most one point. When another arrives the two leave as a pair, and their
//! sum comes back later as one more arrival. No pair waits on another, so a batch fills
//! just as well when every point goes to the same bucket.

use crate::algebra::affine::Affine;
use crate::algebra::pairs::{Pair, add_one_by_one};
use crate::memory::prefetch;
use crate::simd::Vectorized;

/// Pairs to an inversion, which costs as much as about ten additions. A batch stays in L2.
pub(crate) const BATCH: usize = 512;

pub(crate) struct Buckets<F> {
    points: Vec<Affine<F>>,
    /// Apart from the points, so that the branch on it never waits for main memory.
    occupied: Vec<bool>,
    pairs: Vec<Pair<F>>,
    spare: Vec<Pair<F>>,
    /// Room for each pair's run and its inverse.
    factors: Vec<(F, F)>,
}

impl<F: Vectorized> Buckets<F> {
    pub fn new(count: usize) -> Self {
        // Buckets are visited at random, and small pages would overflow the TLB.
        let mut points = Vec::new();
        cuzk_core::reserve_huge(&mut points, count);
        points.resize(count, Affine::default());
        Self {
            points,
            occupied: vec![false; count],
            pairs: Vec::new(),
            spare: Vec::new(),
            factors: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, bucket: usize) {
        prefetch(&self.points[bucket]);
    }

    #[inline(always)]
    pub fn add(&mut self, bucket: usize, point: &Affine<F>) {
        self.add_signed(bucket, point, false);
    }

    #[inline(always)]
    pub fn add_signed(&mut self, bucket: usize, point: &Affine<F>, negate: bool) {
        if !point.is_identity() {
            self.receive(bucket, Affine { x: point.x, y: point.y.negate_if(negate) });
        }
        while self.pairs.len() >= BATCH {
            self.add_pairs();
        }
    }

    /// The sum in each bucket.
    pub fn finish(mut self) -> Vec<Affine<F>> {
        while !self.pairs.is_empty() {
            self.add_pairs();
        }
        let empty = self.points.iter_mut().zip(self.occupied).filter(|(_, occupied)| !occupied);
        empty.for_each(|(point, _)| *point = Affine::default());
        self.points
    }

    #[inline(always)]
    fn receive(&mut self, bucket: usize, point: Affine<F>) {
        if self.occupied[bucket] {
            self.pairs.push(Pair { p: self.points[bucket], q: point, bucket });
        } else {
            self.points[bucket] = point;
        }
        self.occupied[bucket] ^= true;
    }

    #[inline(never)]
    fn add_pairs(&mut self) {
        let mut pairs = std::mem::replace(&mut self.pairs, std::mem::take(&mut self.spare));
        let done = F::add_in_lanes(&mut pairs);
        add_one_by_one(&mut pairs[done..], &mut self.factors);
        for pair in pairs.iter().filter(|pair| !pair.p.is_identity()) {
            self.receive(pair.bucket, pair.p);
        }
        pairs.clear();
        self.spare = pairs;
    }
}
