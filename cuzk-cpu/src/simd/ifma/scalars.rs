//! Scalars for a transform.
//!
//! Only products are reduced, to below 2r. A stage adds at most 2r to a value, so after 16 it is
//! below 34r, and five limbs hold 35r.

use std::arch::x86_64::*;
use std::iter::zip;

use blst::blst_fr;
use blstrs::Scalar;

use super::limbs::{self, BITS, Field, carried, minus, plus, splat, wrapped};
use super::{Ifma, LANES};
use crate::algebra::field::SCALAR_MODULUS;
use crate::simd::four_step::Lanes;

pub(super) const LIMBS: usize = 5;
pub(super) type Elements = [__m512i; LIMBS];

impl Field<LIMBS> for Scalar {
    const MODULUS: &[u64] = &SCALAR_MODULUS;
    const NEGATED_INVERSE: u64 = 0xf_fffe_ffff_ffff;
}

impl Lanes<LANES> for Ifma {
    type Elements = Elements;
    type Twiddle = Elements;

    const SURPLUS: usize = LIMBS * BITS - 256;

    fn load(self, scalars: [&Scalar; LANES]) -> Elements {
        // SAFETY: `self` shows that the processor has IFMA.
        unsafe { load(scalars) }
    }

    fn store(self, value: &Elements) -> [Scalar; LANES] {
        // SAFETY: `self` shows that the processor has IFMA.
        unsafe { store(value) }
    }

    fn product(self, value: &Elements, factor: &Elements) -> Elements {
        // SAFETY: `self` shows that the processor has IFMA.
        unsafe { limbs::multiply::<Scalar, LIMBS>(value, factor) }
    }

    fn twiddle(self, scalar: &Scalar) -> Elements {
        self.factors([scalar; LANES])
    }

    fn stage(self, low: &mut [Elements], high: &mut [Elements], twiddle: Option<&Elements>) {
        // SAFETY: `self` shows that the processor has IFMA.
        unsafe { stage(low, high, twiddle) }
    }
}

#[target_feature(enable = "avx512ifma")]
fn load(scalars: [&Scalar; LANES]) -> Elements {
    limbs::load(scalars.map(|&scalar| blst_fr::from(scalar).l).each_ref())
}

/// The same values, below 1.4r.
#[inline]
#[target_feature(enable = "avx512ifma")]
pub(super) fn shrunk(value: &Elements) -> Elements {
    // The limbs hold 35.3 times r. Counting that as 35 leaves less than 1.4r.
    const MULTIPLES: u64 = (1 << BITS) / (Scalar::P[LIMBS - 1] + 1);
    let quotient = _mm512_madd52hi_epu64(splat(0), value[LIMBS - 1], splat(MULTIPLES));
    let mut multiple = [splat(0); LIMBS];
    for (index, limb) in Scalar::P.into_iter().enumerate() {
        multiple[index] = _mm512_madd52lo_epu64(multiple[index], quotient, splat(limb));
        if index + 1 < LIMBS {
            multiple[index + 1] = _mm512_madd52hi_epu64(splat(0), quotient, splat(limb));
        }
    }
    minus(value, &[0; LIMBS], [&carried(multiple, 0).0])
}

#[target_feature(enable = "avx512ifma")]
fn store(value: &Elements) -> [Scalar; LANES] {
    let words = limbs::store(&wrapped(&shrunk(value), &Scalar::P));
    words.map(|[l @ .., _, _, _, _]| Scalar::from(blst_fr { l }))
}

#[target_feature(enable = "avx512ifma")]
fn stage(low: &mut [Elements], high: &mut [Elements], twiddle: Option<&Elements>) {
    for (low, high) in zip(low, high) {
        let twisted = match twiddle {
            Some(twiddle) => limbs::multiply::<Scalar, LIMBS>(high, twiddle),
            None => *high,
        };
        *high = minus(low, &Scalar::TWO_P, [&twisted]);
        *low = plus(low, &twisted);
    }
}

#[cfg(test)]
mod tests {
    use ff::{Field, PrimeField};

    use super::*;

    /// Only a transform of 2^32 values could come near these bounds.
    #[test]
    #[cfg_attr(host_lacks = "ifma", ignore = "skipped: this processor has no AVX-512 IFMA")]
    fn values_may_grow_to_34_times_the_modulus() {
        let lanes = Ifma::new().unwrap();
        let least = Scalar::from(blst_fr { l: [1, 0, 0, 0] });
        let edges = [Scalar::ZERO, least, -least, Scalar::DELTA, -Scalar::DELTA];
        for (first, other) in edges.into_iter().flat_map(|it| edges.map(|other| (it, other))) {
            let mut value = lanes.load([&first; LANES]);
            let mut expected = first;
            // Each difference adds 2r less `other`.
            for _ in 0..17 {
                let mut high = [lanes.load([&other; LANES])];
                lanes.stage(&mut [value], &mut high, None);
                [value] = high;
                expected -= other;
                assert_eq!(lanes.store(&value), [expected; LANES]);
                let product = lanes.product(&value, &lanes.twiddle(&other));
                assert_eq!(lanes.store(&product), [expected * other; LANES]);
            }
        }
    }
}
