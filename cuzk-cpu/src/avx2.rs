//! Affine additions in G1, sixteen at a time, on AVX2's fused multiply-add.
//!
//! An element is eight signed limbs of 48 bits, each an integer held in a double. Values are
//! only congruent to what they stand for. They are in blst's Montgomery form, since the limbs
//! make 384 bits. Where a product of limbs is rounded, a second multiply-add recovers the rest.
//!
//! The compiler turns each loop over the lanes into vector instructions.

use std::array::from_fn;
use std::iter::zip;

use crate::buckets::{Pair, invert_all};
use crate::field::{Coordinate, Fp, MODULUS};

/// Four vectors: enough to hide a multiply-add's latency, and few enough to stay in registers.
const LANES: usize = 16;
const LIMBS: usize = 8;
const BITS: usize = 48;
const MASK: u64 = (1 << BITS) - 1;
const RADIX: f64 = (1u64 << BITS) as f64;
/// Doubles within 2^51 of this are one apart, so adding it puts an integer into the low bits.
const INTEGERS: f64 = (3u64 << 51) as f64;
/// Doubles within 2^99 of this are 2^48 apart, so adding it rounds a limb away.
const ANCHOR: f64 = INTEGERS * RADIX;
/// `-1 / p` modulo 2^48.
const NEGATED_INVERSE: f64 = -0x3_0003_0003_i64 as f64;
/// The modulus, in limbs of at most 2^47.
const P: [f64; LIMBS] = {
    let (mut limbs, mut bit) = ([0.0; LIMBS], 0);
    while bit < 384 {
        limbs[bit / BITS] += ((MODULUS[bit / 64] >> (bit % 64) & 1) << (bit % BITS)) as f64;
        bit += 1;
        if bit % BITS == 0 && limbs[bit / BITS - 1] > RADIX / 2.0 {
            limbs[bit / BITS - 1] -= RADIX;
            limbs[bit / BITS] += 1.0;
        }
    }
    limbs
};

/// One limb of each lane's element.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Limb([f64; LANES]);

type Elements = [Limb; LIMBS];

pub(crate) fn is_present() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

/// Sets `p` to `p + q` in each pair. No pair's points may share an x coordinate.
#[target_feature(enable = "avx2,fma")]
pub(crate) fn add_groups(groups: &mut [[Pair<Fp>; LANES]]) {
    let mut product = load([&Fp { l: [1, 0, 0, 0, 0, 0] }; LANES]);
    // Each group's x coordinates, and the product of the runs before its own.
    let mut kept = Vec::with_capacity(groups.len());
    for group in groups.iter() {
        let (px, qx) = (load(from_fn(|i| &group[i].p.x)), load(from_fn(|i| &group[i].q.x)));
        let (px, qx, before) = kept.push_mut((px, qx, product));
        multiply(&mut product, before, &minus(qx, px));
    }
    let mut totals = store(&reduced(&product)).map(|total| (total, total));
    invert_all(&mut totals);
    let mut inverse = &mut load(from_fn(|i| &totals[i].1));
    let (mut next_inverse, slope) = (&mut Elements::default(), &mut Elements::default());
    for (group, (px, qx, before)) in groups.iter_mut().zip(&kept).rev() {
        let (py, qy) = (load(from_fn(|i| &group[i].p.y)), load(from_fn(|i| &group[i].q.y)));
        multiply(&mut product, inverse, before);
        multiply(slope, &product, &minus(&qy, &py));
        multiply(next_inverse, inverse, &minus(qx, px));
        (inverse, next_inverse) = (next_inverse, inverse);
        multiply(&mut product, slope, slope);
        let x = reduced(&minus(&minus(&product, px), qx));
        multiply(&mut product, slope, &minus(px, &x));
        let y = reduced(&minus(&product, &py));
        for (pair, (x, y)) in zip(group, zip(&store(&x), &store(&y))) {
            (pair.p.x, pair.p.y) = (*x, *y);
        }
    }
}

#[inline(always)]
fn each_lane(mut value: impl FnMut(usize) -> f64) -> Limb {
    let mut limb = Limb::default();
    for lane in 0..LANES {
        limb.0[lane] = value(lane);
    }
    limb
}

/// Written out, so that each index is a constant.
#[inline(always)]
fn each_limb(mut limb: impl FnMut(usize) -> Limb) -> Elements {
    [limb(0), limb(1), limb(2), limb(3), limb(4), limb(5), limb(6), limb(7)]
}

#[target_feature(enable = "avx2,fma")]
fn load(elements: [&Fp; LANES]) -> Elements {
    each_limb(
        #[inline(always)]
        |index| {
            let (word, shift) = (index * BITS / 64, index * BITS % 64);
            each_lane(|lane| {
                let l = &elements[lane].l;
                let high = if shift + BITS > 64 { l[word + 1] << (64 - shift) } else { 0 };
                f64::from_bits(INTEGERS.to_bits() | (l[word] >> shift | high) & MASK) - INTEGERS
            })
        },
    )
}

/// Takes what [`reduced`] gives.
#[target_feature(enable = "avx2,fma")]
fn store(limbs: &Elements) -> [Fp; LANES] {
    let mut elements = [Fp::default(); LANES];
    for (lane, element) in elements.iter_mut().enumerate() {
        for (index, limb) in limbs.iter().enumerate() {
            let (word, shift) = (index * BITS / 64, index * BITS % 64);
            let bits = (limb.0[lane] + INTEGERS).to_bits() & MASK;
            element.l[word] |= bits << shift;
            if shift + BITS > 64 {
                element.l[word + 1] = bits >> (64 - shift);
            }
        }
    }
    for element in elements.iter_mut().filter(|element| element.l[5] >= MODULUS[5]) {
        *element = element.sub(&Fp { l: MODULUS });
    }
    elements
}

#[inline(always)]
fn minus(a: &Elements, b: &Elements) -> Elements {
    each_limb(|index| each_lane(|lane| a[index].0[lane] - b[index].0[lane]))
}

/// From values within 3p of zero in limbs below 2^50, the congruent ones from zero to just
/// over p, in unsigned limbs.
#[target_feature(enable = "avx2,fma")]
fn reduced(value: &Elements) -> Elements {
    // The lower limbs are worth under 16 of the top one, so this never overestimates.
    let multiple =
        each_lane(|lane| ((value[LIMBS - 1].0[lane] - 16.0) * (1.0 / P[LIMBS - 1])).floor());
    let mut carry = Limb::default();
    each_limb(
        #[inline(always)]
        |index| {
            each_lane(|lane| {
                let sum = multiple.0[lane].mul_add(-P[index], value[index].0[lane]) + carry.0[lane];
                carry.0[lane] = (sum / RADIX).floor();
                carry.0[lane].mul_add(-RADIX, sum)
            })
        },
    )
}

/// A sum of products, as `high - ANCHOR + low`. It must stay within 2^99 of zero.
struct Column {
    high: Limb,
    low: Limb,
}

impl Column {
    #[inline(always)]
    fn new(low: Limb) -> Self {
        Self { high: Limb([ANCHOR; LANES]), low }
    }

    #[inline(always)]
    fn add_product(&mut self, a: &Limb, b: &Limb) {
        for lane in 0..LANES {
            let (a, b, before) = (a.0[lane], b.0[lane], self.high.0[lane]);
            self.high.0[lane] = a.mul_add(b, before);
            self.low.0[lane] += a.mul_add(b, before - self.high.0[lane]);
        }
    }

    /// Leaves the next column, after taking a limb of at most 2^47 from this one.
    #[inline(always)]
    fn take_limb(&mut self) -> Limb {
        let limb = each_lane(|lane| self.low.0[lane] - (self.low.0[lane] + ANCHOR - ANCHOR));
        self.advance(&limb, -1.0);
        limb
    }

    /// Leaves the next column, after adding the multiple of p's lowest limb that clears this one.
    #[inline(always)]
    fn take_quotient(&mut self) -> Limb {
        let mut product = Column::new(Limb([-0.0; LANES]));
        product.add_product(&self.low, &Limb([NEGATED_INVERSE; LANES]));
        self.advance(&product.low, P[0]);
        product.low
    }

    /// Adds `limb * factor`, which makes the sum a multiple of 2^48, and divides by that.
    #[inline(always)]
    fn advance(&mut self, limb: &Limb, factor: f64) {
        *self = Self::new(each_lane(|lane| {
            let low = limb.0[lane].mul_add(factor, self.low.0[lane]);
            low.mul_add(1.0 / RADIX, self.high.0[lane].mul_add(1.0 / RADIX, -INTEGERS))
        }));
    }
}

/// Sets `product` to Montgomery's, within 0.66p of zero and in limbs of at most 2^47.
///
/// The factors' limbs must be within 2^48 of zero, and the top ones within 2^45. With p's limbs
/// as they are, the fullest column then reaches 7.71 * 2^96, which is below 2^99.
#[inline(never)]
#[target_feature(enable = "avx2,fma")]
fn multiply(product: &mut Elements, a: &Elements, b: &Elements) {
    // `product` holds the quotient first, each limb of which is replaced after its last use.
    let mut column = Column::new(Limb::default());
    for k in 0..LIMBS {
        for i in 0..k + 1 {
            column.add_product(&a[i], &b[k - i]);
        }
        for i in 0..k {
            column.add_product(&product[i], &Limb([P[k - i]; LANES]));
        }
        product[k] = column.take_quotient();
    }
    for k in 0..LIMBS {
        for i in k + 1..LIMBS {
            column.add_product(&a[i], &b[LIMBS + k - i]);
        }
        for i in k + 1..LIMBS {
            column.add_product(&product[i], &Limb([P[LIMBS + k - i]; LANES]));
        }
        product[k] = column.take_limb();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The element whose limbs are all `limb`, but for the top one.
    fn repeated(limb: u64) -> Fp {
        let bit = |at: usize| if at < 7 * BITS { limb >> (at % BITS) & 1 } else { 0 };
        Fp { l: from_fn(|word| (0..64).map(|at| bit(64 * word + at) << at).sum()) }
    }

    #[target_feature(enable = "avx2,fma")]
    fn times_difference(a: &Fp, b: &Fp, c: &Fp) -> Fp {
        let (mut product, [a, b, c]) = (Elements::default(), [a, b, c].map(|x| load([x; LANES])));
        multiply(&mut product, &a, &minus(&b, &c));
        store(&reduced(&product))[0]
    }

    #[test]
    #[cfg_attr(host_lacks = "avx2", ignore = "skipped: this processor has no AVX2")]
    fn the_largest_limbs_lose_nothing_to_rounding() {
        assert!(is_present());
        let edges = [0, 1, MASK / 2, MASK / 2 + 1, MASK].map(repeated);
        let edges = [edges, edges.map(|edge| edge.negate_if(true))].concat();
        for a in &edges {
            for (b, c) in edges.iter().flat_map(|b| edges.iter().map(move |c| (b, c))) {
                let mut expected = b.sub(c);
                expected.multiply_by(a);
                // SAFETY: the processor has AVX2 and FMA.
                assert_eq!(unsafe { times_difference(a, b, c) }, expected);
            }
        }
    }
}
