//! Scalars for a transform.
//!
//! Only products are reduced. A stage adds at most 0.66r to a value and 2^47 to a limb, so
//! the 16 stages of the longest line stay within what `reduced` and `carried` take.

use std::iter::zip;

use blst::blst_fr;
use blstrs::Scalar;

use super::limbs::{self, BITS, Field, Limb, carried, load, minus, plus};
use super::{Avx2, LANES};
use crate::algebra::field::SCALAR_MODULUS;
use crate::simd::four_step::Lanes;

pub(super) const LIMBS: usize = 6;
pub(super) type Elements = [Limb; LIMBS];

impl Field<4, LIMBS> for Scalar {
    const MODULUS: [u64; 4] = SCALAR_MODULUS;
    const NEGATED_INVERSE: f64 = -0x1_0000_0001_i64 as f64;

    #[inline(always)]
    fn words(self) -> [u64; 4] {
        blst_fr::from(self).l
    }
}

/// Takes a number below 2r.
#[inline(always)]
fn scalar(l: [u64; 4]) -> Scalar {
    let value = Scalar::from(blst_fr { l });
    let modulus = blst_fr { l: Scalar::MODULUS };
    // blst adds the modulus back if the difference is negative.
    if l[3] < modulus.l[3] { value } else { value - Scalar::from(modulus) }
}

impl Lanes<LANES> for Avx2 {
    type Elements = Elements;
    type Twiddle = [f64; LIMBS];

    const SURPLUS: usize = LIMBS * BITS - 256;

    fn load(self, scalars: [&Scalar; LANES]) -> Elements {
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { load(scalars) }
    }

    fn store(self, value: &Elements) -> [Scalar; LANES] {
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { store(value) }
    }

    fn product(self, value: &Elements, factor: &Elements) -> Elements {
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { product(value, factor) }
    }

    fn twiddle(self, scalar: &Scalar) -> Self::Twiddle {
        self.factors([scalar; LANES]).map(|limb| limb.0[0])
    }

    fn stage(self, low: &mut [Elements], high: &mut [Elements], twiddle: Option<&Self::Twiddle>) {
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { stage(low, high, twiddle) }
    }
}

#[target_feature(enable = "avx2,fma")]
fn stage(low: &mut [Elements], high: &mut [Elements], twiddle: Option<&[f64; LIMBS]>) {
    let twiddle = twiddle.map(|limbs| limbs.map(|limb| Limb([limb; LANES])));
    for (low, high) in zip(low, high) {
        let twisted = if let Some(twiddle) = &twiddle { product(high, twiddle) } else { *high };
        *high = minus(low, &twisted);
        *low = plus(low, &twisted);
    }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn product(value: &Elements, factor: &Elements) -> Elements {
    let mut product = Elements::default();
    limbs::multiply::<Scalar, _, _>(&mut product, &carried(value), factor);
    product
}

#[target_feature(enable = "avx2,fma")]
fn store(value: &Elements) -> [Scalar; LANES] {
    limbs::store(&limbs::reduced::<Scalar, _, _>(value)).map(scalar)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `count` times `value`, by additions alone: as it is stored, and after a product with itself.
    #[target_feature(enable = "avx2,fma")]
    fn grown(value: &Scalar, count: i64) -> [Scalar; 2] {
        let step = load([value; LANES]);
        let mut sum = Elements::default();
        for _ in 0..count.abs() {
            sum = if count < 0 { minus(&sum, &step) } else { plus(&sum, &step) };
        }
        [sum, product(&sum, &Avx2(()).factors([value; LANES]))].map(|sum| store(&sum)[0])
    }

    /// Only a transform of 2^32 values could come near these bounds.
    #[test]
    #[cfg_attr(host_lacks = "avx2", ignore = "skipped: this processor has no AVX2")]
    fn values_may_grow_sixteenfold() {
        assert!(Avx2::new().is_some());
        let stored = [[1, 0, 0, 0], [!0, !0, !0, !0 >> 16], [!0, !0, !0, 0x73ec_ffff_ffff_ffff]];
        let edges = stored.map(|l| Scalar::from(blst_fr { l }));
        for value in edges.into_iter().flat_map(|edge| [edge, -edge]) {
            for count in -16..=16i64 {
                let size = value * Scalar::from(count.unsigned_abs());
                let expected = if count < 0 { -size } else { size };
                // SAFETY: the processor has AVX2 and FMA.
                assert_eq!(unsafe { grown(&value, count) }, [expected, expected * value]);
            }
        }
    }
}
