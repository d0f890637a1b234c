//! Scalars for a transform.
//!
//! Only products are reduced. A stage adds at most 0.66r to a value and 2^47 to a limb, so
//! the 16 stages of the longest line stay within what `reduced` and `carried` take.

use std::array::from_fn;
use std::iter::zip;

use blst::blst_fr;
use blstrs::Scalar;
use ff::{Field as _, PrimeField};

use super::limbs::{self, BITS, Field, Limb, carried, load, minus, plus};
use super::{Avx2, LANES};
use crate::algebra::field::SCALAR_MODULUS;
use crate::simd::four_step::Lanes;

pub(super) const LIMBS: usize = 6;
pub(super) type Elements = [Limb; LIMBS];
/// Row `i` is the limbs of a factor times `2^(48 i + 96)`.
type Multiples = [[f64; LIMBS]; LIMBS];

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
    let modulus = blst_fr { l: SCALAR_MODULUS };
    // blst adds the modulus back if the difference is negative.
    if l[3] < modulus.l[3] { value } else { value - Scalar::from(modulus) }
}

impl Lanes<LANES> for Avx2 {
    type Elements = Elements;
    type Twiddle = Multiples;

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
        // blst keeps a scalar times 2^256.
        let mut multiples = [scalar * Scalar::TWO_INV.pow_vartime([256 - 2 * BITS as u64]); LANES];
        for row in 1..LIMBS {
            multiples[row] = multiples[row - 1] * Scalar::from(1 << BITS);
        }
        let limbs = self.load(multiples.each_ref());
        from_fn(|row| limbs.map(|limb| limb.0[row]))
    }

    fn stage(self, low: &mut [Elements], high: &mut [Elements], twiddle: Option<&Self::Twiddle>) {
        // SAFETY: `self` shows that the processor has AVX2 and FMA.
        unsafe { stage(low, high, twiddle) }
    }
}

#[target_feature(enable = "avx2,fma")]
fn stage(low: &mut [Elements], high: &mut [Elements], twiddle: Option<&Multiples>) {
    for (low, high) in zip(low, high) {
        let twisted = match twiddle {
            Some(twiddle) => limbs::stored_product::<Scalar, _, _>(&carried(high), twiddle),
            None => *high,
        };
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

    /// `count` times `value`, by additions alone: as it is stored, and after each kind of product.
    #[target_feature(enable = "avx2,fma")]
    fn grown(value: &Scalar, count: i64) -> [Scalar; 3] {
        let step = load([value; LANES]);
        let mut sum = Elements::default();
        for _ in 0..count.abs() {
            sum = if count < 0 { minus(&sum, &step) } else { plus(&sum, &step) };
        }
        let mut twisted = [Elements::default()];
        stage(&mut twisted, &mut [sum], Some(&Avx2(()).twiddle(value)));
        let product = product(&sum, &Avx2(()).factors([value; LANES]));
        [sum, product, twisted[0]].map(|sum| store(&sum)[0])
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
                let product = expected * value;
                // SAFETY: the processor has AVX2 and FMA.
                assert_eq!(unsafe { grown(&value, count) }, [expected, product, product]);
            }
        }
    }
}
