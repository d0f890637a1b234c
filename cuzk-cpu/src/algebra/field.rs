//! The fields that coordinates lie in, which blstrs keeps private, straight from blst.

use std::hint::select_unpredictable;
use std::mem::MaybeUninit;

use blst::*;
use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective};
use cuzk_core::backend::Curve;
use group::prime::PrimeCurve;

pub(crate) type Fp = blst_fp;
pub(crate) type Fp2 = blst_fp2;

/// The field of one group's coordinates. Elements are fully reduced, so equal elements have
/// equal limbs, and the default is zero.
pub(crate) trait Coordinate: Copy + Default + PartialEq + Send + Sync {
    type Group: Curve;

    fn add(&self, other: &Self) -> Self;
    fn sub(&self, other: &Self) -> Self;
    /// Products are written in place: copying one that blst has just stored stalls the processor.
    fn set_product(&mut self, a: &Self, b: &Self);
    fn multiply_by(&mut self, other: &Self);
    fn square(&self) -> Self;
    fn inverse(&self) -> Self;
    /// Tells nearly all unequal elements apart at a glance.
    fn low_limb(&self) -> u64;
    fn coordinates(point: &<Self::Group as PrimeCurve>::Affine) -> [Self; 2];
    fn point(x: Self, y: Self) -> <Self::Group as PrimeCurve>::Affine;

    #[inline(always)]
    fn negate_if(&self, negate: bool) -> Self {
        let zero = &Self::default();
        select_unpredictable(negate, zero, self).sub(select_unpredictable(negate, self, zero))
    }
}

pub(crate) const MODULUS: [u64; 6] = [
    0xb9fe_ffff_ffff_aaab,
    0x1eab_fffe_b153_ffff,
    0x6730_d2a0_f6b0_f624,
    0x6477_4b84_f385_12bf,
    0x4b1b_a7b6_434b_acd7,
    0x1a01_11ea_397f_e69a,
];

/// 2^768 modulo p. A product with it puts a number into Montgomery form.
#[cfg(target_arch = "x86_64")]
pub(crate) const RADIX_SQUARED: Fp = Fp {
    l: [
        0xf4df_1f34_1c34_1746,
        0x0a76_e6a6_09d1_04f1,
        0x8de5_476c_4c95_b6d5,
        0x67eb_88a9_939d_83c0,
        0x9a79_3e85_b519_952d,
        0x1198_8fe5_92ca_e3aa,
    ],
};

#[cfg(target_arch = "x86_64")]
pub(crate) const SCALAR_MODULUS: [u64; 4] =
    [0xffff_ffff_0000_0001, 0x53bd_a402_fffe_5bfe, 0x3339_d808_09a1_d805, 0x73ed_a753_299d_7d48];

/// An addition of points subtracts six times, and a call into blst costs as much as this does.
#[inline(always)]
fn fp_sub(a: &Fp, b: &Fp) -> Fp {
    static CORRECTIONS: [[u64; 6]; 2] = [[0; 6], MODULUS];
    let mut l = a.l;
    let mut borrow = false;
    let mut carry = false;
    for (limb, other) in l.iter_mut().zip(b.l) {
        (*limb, borrow) = limb.borrowing_sub(other, borrow);
    }
    for (limb, &correction) in l.iter_mut().zip(&CORRECTIONS[usize::from(borrow)]) {
        (*limb, carry) = limb.carrying_add(correction, carry);
    }
    Fp { l }
}

#[inline(always)]
fn fp2_sub(a: &Fp2, b: &Fp2) -> Fp2 {
    Fp2 { fp: [fp_sub(&a.fp[0], &b.fp[0]), fp_sub(&a.fp[1], &b.fp[1])] }
}

/// Calls a blst function whose first argument is where its result goes.
macro_rules! result_of {
    ($function:ident($($argument:expr),*)) => {{
        let mut result = MaybeUninit::uninit();
        // SAFETY: these functions read their operands, which are references, and write
        // every limb of the result without reading it first.
        unsafe {
            $function(result.as_mut_ptr(), $($argument),*);
            result.assume_init()
        }
    }};
}

macro_rules! coordinate {
    (
        $field:ty, $group:ty, $affine:ty, |$element:ident| $low_limb:expr,
        $add:ident, $sub:ident, $mul:ident, $square:ident, $inverse:ident
    ) => {
        impl Coordinate for $field {
            type Group = $group;

            #[inline(always)]
            fn add(&self, other: &Self) -> Self {
                result_of!($add(self, other))
            }

            #[inline(always)]
            fn sub(&self, other: &Self) -> Self {
                $sub(self, other)
            }

            #[inline(always)]
            fn set_product(&mut self, a: &Self, b: &Self) {
                // SAFETY: all three are references.
                unsafe { $mul(self, a, b) }
            }

            #[inline(always)]
            fn multiply_by(&mut self, other: &Self) {
                let this = &raw mut *self;
                // SAFETY: both are references, and blst lets a result replace an operand.
                unsafe { $mul(this, this, other) }
            }

            #[inline(always)]
            fn square(&self) -> Self {
                result_of!($square(self))
            }

            fn inverse(&self) -> Self {
                result_of!($inverse(self))
            }

            #[inline(always)]
            fn low_limb(&self) -> u64 {
                let $element = self;
                $low_limb
            }

            #[inline]
            fn coordinates(point: &$affine) -> [Self; 2] {
                [point.as_ref().x, point.as_ref().y]
            }

            #[inline]
            fn point(x: Self, y: Self) -> $affine {
                let mut result = <$affine>::default();
                result.as_mut().x = x;
                result.as_mut().y = y;
                result
            }
        }
    };
}

coordinate! {
    Fp, G1Projective, G1Affine, |element| element.l[0],
    blst_fp_add, fp_sub, blst_fp_mul, blst_fp_sqr, blst_fp_inverse
}
coordinate! {
    Fp2, G2Projective, G2Affine, |element| element.fp[0].l[0],
    blst_fp2_add, fp2_sub, blst_fp2_mul, blst_fp2_sqr, blst_fp2_inverse
}
