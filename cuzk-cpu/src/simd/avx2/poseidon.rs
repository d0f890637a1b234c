//! Scalars for Poseidon.
//!
//! Only products are reduced. The largest value is the correction, which gains 0.66r a round, and
//! a factor may be 2^30 times r.

use blstrs::Scalar;
use cuzk_core::backend::Radix;

use super::limbs::{BITS, Limb, MASK, carried, minus, multiply, plus};
use super::scalars::{Elements, LIMBS};
use super::{Avx2, LANES};
use crate::algebra::poseidon::{HashLanes, Words};
use crate::simd::four_step::Lanes;

const PRODUCT_BITS: u64 = (LIMBS * BITS) as u64;

impl HashLanes<LANES> for Avx2 {
    type Value = Elements;
    const RADIX: Radix = Radix { product_bits: PRODUCT_BITS, mix_bits: PRODUCT_BITS };

    fn load(self, integers: [&Scalar; LANES]) -> Elements {
        Lanes::load(self, integers)
    }

    fn store(self, value: &Elements) -> [Scalar; LANES] {
        Lanes::store(self, value)
    }

    fn splat(self, integer: &Words) -> Elements {
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { broadcast(integer) }
    }

    fn add(self, a: &Elements, b: &Elements) -> Elements {
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { sum(a, b) }
    }

    fn sub(self, a: &Elements, b: &Elements) -> Elements {
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { difference(a, b) }
    }

    fn mul(self, a: &Elements, b: &Elements) -> Elements {
        let mut product = Elements::default();
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { multiply::<Scalar, _, _>(&mut product, a, b) };
        product
    }
}

#[target_feature(enable = "avx2,fma")]
fn broadcast(&[a, b, c, d]: &Words) -> Elements {
    let limbs = [a, a >> 48 | b << 16, b >> 32 | c << 32, c >> 16, d, d >> 48];
    std::array::from_fn(|index| Limb([(limbs[index] & MASK) as i64 as f64; LANES]))
}

#[target_feature(enable = "avx2,fma")]
fn sum(a: &Elements, b: &Elements) -> Elements {
    carried(&plus(a, b))
}

#[target_feature(enable = "avx2,fma")]
fn difference(a: &Elements, b: &Elements) -> Elements {
    carried(&minus(a, b))
}
