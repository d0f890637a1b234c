//! Additions of affine points, many to one field inversion.

use super::affine::Affine;
use super::field::Coordinate;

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
