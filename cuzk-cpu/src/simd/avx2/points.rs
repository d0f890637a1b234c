//! Adds and decodes points of G1. Eight limbs make 384 bits, so products are in blst's
//! Montgomery form.

use std::array::from_fn;
use std::iter::zip;

use super::LANES;
use super::limbs::{self, Field, Limb, load, minus, store};
use crate::algebra::affine::Affine;
use crate::algebra::field::{Coordinate, Fp, MODULUS, RADIX_SQUARED};
use crate::algebra::pairs::{Pair, invert_all};

type Elements = [Limb; 8];

/// `y^2 - x^3` on the curve, in Montgomery form.
const FOUR: Fp = Fp {
    l: [
        0xaa27_0000_000c_fff3,
        0x53cc_0032_fc34_000a,
        0x478f_e97a_6b0a_807f,
        0xb1d3_7ebe_e6ba_24d7,
        0x8ec9_733b_bf78_ab2f,
        0x09d6_4551_3d83_de7e,
    ],
};

impl Field<6, 8> for Fp {
    const MODULUS: [u64; 6] = MODULUS;
    const NEGATED_INVERSE: f64 = -0x3_0003_0003_i64 as f64;

    #[inline(always)]
    fn words(self) -> [u64; 6] {
        self.l
    }
}

/// Takes a number below 2p.
#[inline(always)]
fn element(l: [u64; 6]) -> Fp {
    if l[5] < MODULUS[5] { Fp { l } } else { Fp { l }.sub(&Fp { l: MODULUS }) }
}

#[target_feature(enable = "avx2,fma")]
fn multiply(product: &mut Elements, a: &Elements, b: &Elements) {
    limbs::multiply::<Fp, _, _>(product, a, b);
}

#[target_feature(enable = "avx2,fma")]
fn square(square: &mut Elements, a: &Elements) {
    limbs::square::<Fp, _, _>(square, a);
}

#[target_feature(enable = "avx2,fma")]
fn reduced(value: &Elements) -> Elements {
    limbs::reduced::<Fp, _, _>(value)
}

/// Sets `p` to `p + q` in each pair. No pair's points may share an x coordinate.
#[target_feature(enable = "avx2,fma")]
pub(crate) fn add_groups(groups: &mut [[Pair<Fp>; LANES]]) {
    let mut product = load([&Fp { l: [1, 0, 0, 0, 0, 0] }; LANES]);
    // Each group's x coordinates, and the product of the runs before its own.
    let mut kept = Vec::with_capacity(groups.len());
    for group in groups.iter() {
        let px = load(from_fn(|i| &group[i].p.x));
        let qx = load(from_fn(|i| &group[i].q.x));
        let (px, qx, before) = kept.push_mut((px, qx, product));
        multiply(&mut product, before, &minus(qx, px));
    }
    let mut totals = store(&reduced(&product)).map(|total| (element(total), element(total)));
    invert_all(&mut totals);
    let mut inverse = &mut load(from_fn(|i| &totals[i].1));
    let mut next_inverse = &mut Elements::default();
    let slope = &mut Elements::default();
    for (group, (px, qx, before)) in groups.iter_mut().zip(&kept).rev() {
        let py = load(from_fn(|i| &group[i].p.y));
        let qy = load(from_fn(|i| &group[i].q.y));
        multiply(&mut product, inverse, before);
        multiply(slope, &product, &minus(&qy, &py));
        multiply(next_inverse, inverse, &minus(qx, px));
        (inverse, next_inverse) = (next_inverse, inverse);
        square(&mut product, slope);
        let x = reduced(&minus(&minus(&product, px), qx));
        multiply(&mut product, slope, &minus(px, &x));
        let y = reduced(&minus(&product, &py));
        for (pair, (x, y)) in zip(group, zip(&store(&x), &store(&y))) {
            pair.p.x = element(*x);
            pair.p.y = element(*y);
        }
    }
}

/// Points with these coordinates, which are plain numbers below p, if all are on the curve.
#[target_feature(enable = "avx2,fma")]
pub(crate) fn decode_group(plain: &[Affine<Fp>; LANES]) -> Option<[Affine<Fp>; LANES]> {
    let [mut x, mut y, mut squared, mut cube] = [Elements::default(); 4];
    let radix_squared = load([&RADIX_SQUARED; LANES]);
    multiply(&mut x, &load(from_fn(|i| &plain[i].x)), &radix_squared);
    multiply(&mut y, &load(from_fn(|i| &plain[i].y)), &radix_squared);
    square(&mut squared, &x);
    multiply(&mut cube, &squared, &x);
    square(&mut squared, &y);
    let is_on_curve = store(&reduced(&minus(&squared, &cube))).iter().all(|b| element(*b) == FOUR);
    let x = store(&reduced(&x));
    let y = store(&reduced(&y));
    is_on_curve.then(|| from_fn(|i| Affine { x: element(x[i]), y: element(y[i]) }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::avx2::Avx2;
    use crate::simd::avx2::limbs::{BITS, MASK};

    /// The element whose limbs are all `limb`, but for the top one.
    fn repeated(limb: u64) -> Fp {
        let bit = |at: usize| if at < 7 * BITS { limb >> (at % BITS) & 1 } else { 0 };
        Fp { l: from_fn(|word| (0..64).map(|at| bit(64 * word + at) << at).sum()) }
    }

    #[target_feature(enable = "avx2,fma")]
    fn times_difference(a: &Fp, b: &Fp, c: &Fp) -> Fp {
        let mut product = Elements::default();
        let [a, b, c] = [a, b, c].map(|x| load([x; LANES]));
        multiply(&mut product, &a, &minus(&b, &c));
        element(store(&reduced(&product))[0])
    }

    #[target_feature(enable = "avx2,fma")]
    fn squared(a: &Fp) -> Fp {
        let mut product = Elements::default();
        square(&mut product, &load([a; LANES]));
        element(store(&reduced(&product))[0])
    }

    #[test]
    #[cfg_attr(host_lacks = "avx2", ignore = "skipped: this processor has no AVX2")]
    fn the_largest_limbs_lose_nothing_to_rounding() {
        assert!(Avx2::new().is_some());
        let edges = [0, 1, MASK / 2, MASK / 2 + 1, MASK].map(repeated);
        let edges = [edges, edges.map(|edge| edge.negate_if(true))].concat();
        for a in &edges {
            // SAFETY: the processor has AVX2 and FMA.
            assert_eq!(unsafe { squared(a) }, a.square());
            for (b, c) in edges.iter().flat_map(|b| edges.iter().map(move |c| (b, c))) {
                let mut expected = b.sub(c);
                expected.multiply_by(a);
                // SAFETY: the processor has AVX2 and FMA.
                assert_eq!(unsafe { times_difference(a, b, c) }, expected);
            }
        }
    }
}
