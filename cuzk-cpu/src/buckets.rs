//! Many running sums of affine points, which share field inversions.
//!
//! A bucket holds at most one point. When another arrives the two leave as a pair, and their
//! sum comes back later as one more arrival. No pair waits on another, so a batch fills
//! just as well when every point goes to the same bucket.

use crate::affine::Affine;
use crate::cache::prefetch;
use crate::field::Coordinate;

/// Pairs to an inversion, which costs as much as about ten additions. A batch stays in L2.
pub(crate) const BATCH: usize = 512;

pub(crate) struct Pair<F> {
    pub p: Affine<F>,
    pub q: Affine<F>,
    pub bucket: usize,
}

impl<F: Coordinate> Pair<F> {
    #[inline(always)]
    pub fn shares_x(&self) -> bool {
        self.p.x.low_limb() == self.q.x.low_limb() && self.p.x == self.q.x
    }

    /// The denominator of the slope of the chord or tangent. It is never zero.
    #[inline(always)]
    fn run(&self) -> F {
        if self.shares_x() { self.p.y.add(&self.p.y) } else { self.q.x.sub(&self.p.x) }
    }

    /// Sets `p` to `p + q`. `slope` comes as the inverse of the run.
    #[inline(always)]
    fn add(&mut self, slope: &mut F) {
        if !self.shares_x() {
            slope.multiply_by(&self.q.y.sub(&self.p.y));
        } else if self.p.y == self.q.y {
            let square = self.p.x.square();
            slope.multiply_by(&square.add(&square).add(&square));
        } else {
            self.p = Affine::default();
            return;
        }
        let Self { p, q, .. } = self;
        p.x = slope.square().sub(&p.x).sub(&q.x);
        slope.multiply_by(&q.x.sub(&p.x));
        p.y = slope.sub(&q.y);
    }
}

pub(crate) struct Buckets<F> {
    points: Vec<Affine<F>>,
    /// Apart from the points, so that the branch on it never waits for main memory.
    occupied: Vec<bool>,
    pairs: Vec<Pair<F>>,
    spare: Vec<Pair<F>>,
    /// Room for each pair's run and its inverse.
    factors: Vec<(F, F)>,
}

impl<F: Coordinate> Buckets<F> {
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

/// Sets `p` to `p + q` in each pair, by Montgomery's trick: six multiplications for each, and
/// one inversion for all.
pub(crate) fn add_one_by_one<F: Coordinate>(pairs: &mut [Pair<F>], factors: &mut Vec<(F, F)>) {
    if pairs.is_empty() {
        return;
    }
    factors.resize(factors.len().max(pairs.len()), Default::default());
    let factors = &mut factors[..pairs.len()];
    factors.iter_mut().zip(&*pairs).for_each(|((run, _), pair)| *run = pair.run());
    invert_all(factors);
    pairs.iter_mut().zip(factors).for_each(|(pair, (_, inverse))| pair.add(inverse));
}

/// Sets the second of each to the inverse of the first. There is at least one, and none is zero.
pub(crate) fn invert_all<F: Coordinate>(items: &mut [(F, F)]) {
    items[0].1 = items[0].0;
    for index in 1..items.len() {
        let [.., (_, before), (value, product)] = &mut items[..=index] else { continue };
        product.set_product(before, value);
    }
    let mut inverse = items[items.len() - 1].1.inverse();
    for index in (1..items.len()).rev() {
        let [.., (_, before), (value, result)] = &mut items[..=index] else { continue };
        result.set_product(&inverse, before);
        inverse.multiply_by(value);
    }
    items[0].1 = inverse;
}
