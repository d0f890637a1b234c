//! Scalars for Poseidon.
//!
//! Only products are reduced. The largest value is the correction, which gains 0.66r a round, and
//! a factor may be 2^30 times r. Every factor of a dot product has limbs of about 2^47 at most.

use std::array::from_fn;

use blstrs::Scalar;
use cuzk_core::backend::Radix;

use super::limbs::{BITS, Limb, carried, minus, multiply, plus, set_to_products, weighted_sum};
use super::scalars::{Elements, LIMBS};
use super::{Avx2, LANES};
use crate::algebra::poseidon::{HashLanes, Words};
use crate::simd::four_step::Lanes;

const PRODUCT_BITS: u64 = (LIMBS * BITS) as u64;

impl HashLanes<LANES> for Avx2 {
    type Value = Elements;
    const RADIX: Radix = Radix { product_bits: PRODUCT_BITS, mix_bits: BITS as u64 };

    fn load(self, integers: [&Scalar; LANES]) -> Elements {
        Lanes::load(self, integers)
    }

    fn store(self, value: &Elements) -> [Scalar; LANES] {
        Lanes::store(self, value)
    }

    #[inline(always)]
    fn splat(self, integer: &Words) -> Elements {
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { broadcast(integer) }
    }

    #[inline(always)]
    fn add(self, a: &Elements, b: &Elements) -> Elements {
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { sum(a, b) }
    }

    #[inline(always)]
    fn sub(self, a: &Elements, b: &Elements) -> Elements {
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { difference(a, b) }
    }

    #[inline(always)]
    fn mul(self, a: &Elements, b: &Elements) -> Elements {
        let mut product = Elements::default();
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { multiply::<Scalar, _, _>(&mut product, a, b) };
        product
    }

    #[inline(always)]
    fn dot(
        self,
        addend: &Elements,
        count: usize,
        pair: impl Fn(usize) -> [Elements; 2],
    ) -> Elements {
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { dot(addend, count, pair) }
    }

    fn mix(self, state: &[Elements], entries: &[u64]) -> Elements {
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { weighted_sum::<Scalar, _, _>(state, entries) }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn broadcast(&[a, b, c, d]: &Words) -> Elements {
    let words = [a, a >> 48 | b << 16, b >> 32 | c << 32, c >> 16, d, d >> 48];
    // A limb whose top bit is set counts as negative, and the next one makes up for that.
    let signed = |index: usize| (words[index] << (64 - BITS)) as i64 >> (64 - BITS);
    let carry = |index: usize| i64::from(index > 0 && signed(index - 1) < 0);
    from_fn(|index| Limb([(signed(index) + carry(index)) as f64; LANES]))
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn sum(a: &Elements, b: &Elements) -> Elements {
    carried(&plus(a, b))
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn difference(a: &Elements, b: &Elements) -> Elements {
    carried(&minus(a, b))
}

/// A column has room for 32 products of two large limbs. A pair gives it five, and so does the
/// reduction, so five pairs may share one. The calls are written out so that no factor is copied.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn dot(addend: &Elements, count: usize, pair: impl Fn(usize) -> [Elements; 2]) -> Elements {
    let five = || add_products(addend, [&pair(0), &pair(1), &pair(2), &pair(3), &pair(4)]);
    match count {
        0 => *addend,
        1 => add_products(addend, [&pair(0)]),
        2 => add_products(addend, [&pair(0), &pair(1)]),
        3 => add_products(addend, [&pair(0), &pair(1), &pair(2)]),
        4 => add_products(addend, [&pair(0), &pair(1), &pair(2), &pair(3)]),
        5 => five(),
        6 => add_products(&five(), [&pair(5)]),
        _ => add_products(&five(), [&pair(5), &pair(6)]),
    }
}

#[inline(never)]
#[target_feature(enable = "avx2,fma")]
fn add_products<const COUNT: usize>(addend: &Elements, pairs: [&[Elements; 2]; COUNT]) -> Elements {
    let mut products = Elements::default();
    set_to_products::<Scalar, _, _>(&mut products, &pairs.map(<[_; 2]>::each_ref));
    carried(&plus(addend, &products))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each lane has other signs. In the first, every limb is the largest that `add` gives.
    fn largest(signs: usize) -> Elements {
        let limb = |index: usize, lane: usize| {
            let size = if index + 1 < LIMBS { (1u64 << 47) + 3 } else { (1 << 22) - 1 };
            if (lane * signs) >> index & 1 == 0 { size as f64 } else { -(size as f64) }
        };
        from_fn(|index| Limb(from_fn(|lane| limb(index, lane))))
    }

    #[test]
    #[cfg_attr(host_lacks = "avx2", ignore = "skipped: this processor has no AVX2")]
    fn the_largest_limbs_lose_nothing_in_a_dot_product_or_a_mix() {
        let lanes = Avx2::new().unwrap();
        let zero = Elements::default();
        let sum_of = |count: usize, a: &Elements, b: &Elements| {
            (0..count).fold(zero, |sum, _| lanes.add(&sum, &lanes.mul(a, b)))
        };
        let stored = |value: Elements| HashLanes::store(lanes, &value);
        for signs in 0..64 {
            let a = largest(signs);
            for count in 0..=7 {
                for b in [largest(0), largest(63), a] {
                    let found = lanes.dot(&zero, count, |_| [a, b]);
                    assert_eq!(stored(found), stored(sum_of(count, &a, &b)));
                }
            }
            let mut small = a;
            small[LIMBS - 1] = Limb([16383.0; LANES]);
            let weight = (1 << 44) - 1;
            let mut shifted = zero;
            shifted[LIMBS - 1] = Limb([weight as f64; LANES]);
            let found = lanes.mix(&[small; 12], &[weight; 12]);
            assert_eq!(stored(found), stored(sum_of(12, &small, &shifted)));
        }
    }
}
