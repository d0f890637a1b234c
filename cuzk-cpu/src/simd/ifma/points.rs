//! Adds and decodes points of G1. Values stay below 4p unless stated.

use std::arch::x86_64::*;
use std::array::from_fn;

use super::LANES;
use super::limbs::{self, BITS, Field, splat, split};
use crate::algebra::affine::Affine;
use crate::algebra::field::{Coordinate, Fp, MODULUS, RADIX_SQUARED};
use crate::algebra::pairs::{Pair, invert_all};

const LIMBS: usize = 8;
/// Products are divided by `2^(384 + SURPLUS)`, where blst divides by 2^384.
const SURPLUS: usize = LIMBS * BITS - 384;

type Elements = [__m512i; LIMBS];

impl Field<LIMBS> for Fp {
    const MODULUS: &[u64] = &MODULUS;
    const NEGATED_INVERSE: u64 = 0x3_fffc_fffc_fffd;
}

/// Sets `p` to `p + q` in each pair. No pair's points may share an x coordinate.
///
/// blst keeps `x R`, and products here divide by `R k`, where `k = 2^SURPLUS`. The inverses are
/// scaled so that a slope comes out times `R sqrt(k)`. Its square is then in blst's form, and so
/// is its product with a coordinate times `sqrt(k)`.
#[target_feature(enable = "avx512ifma")]
pub(crate) fn add_groups(groups: &mut [[Pair<Fp>; LANES]]) {
    let mut product = load([&Fp { l: [1, 0, 0, 0, 0, 0] }; LANES]);
    // Each group's x coordinates, and the product of the runs before its own.
    let mut kept = Vec::with_capacity(groups.len());
    for group in groups.iter() {
        let px = load(from_fn(|i| &group[i].p.x));
        let qx = load(from_fn(|i| &group[i].q.x));
        kept.push((px, qx, product));
        product = multiply(&product, &minus(&qx, [&px]));
    }
    let mut totals = store(&reduced(&product)).map(|total| (total, total));
    invert_all(&mut totals);
    let scale = |(_, inverse): (Fp, Fp)| (0..SURPLUS * 3 / 2).fold(inverse, |x, _| x.add(&x));
    let mut inverse = load(totals.map(scale).each_ref());
    for (group, (px, qx, before)) in groups.iter_mut().zip(&kept).rev() {
        let inverse_run = multiply(&inverse, before);
        inverse = multiply(&inverse, &minus(qx, [px]));
        let py = load(from_fn(|i| &group[i].p.y));
        let qy = load(from_fn(|i| &group[i].q.y));
        let slope = multiply(&inverse_run, &minus(&qy, [&py]));
        let x = reduced(&minus(&multiply(&slope, &slope), [px, qx]));
        let y = reduced(&minus(&multiply(&slope, &scaled(&minus(px, [&x]))), [&py]));
        for ((pair, x), y) in group.iter_mut().zip(store(&x)).zip(store(&y)) {
            pair.p.x = x;
            pair.p.y = y;
        }
    }
}

/// Points with these coordinates, which are plain numbers below p, if all are on the curve.
#[target_feature(enable = "avx512ifma")]
pub(crate) fn decode_group(plain: &[Affine<Fp>; LANES]) -> Option<[Affine<Fp>; LANES]> {
    // This is blst's product, so a plain number times one in blst's form is a plain number.
    let product = |a: &Elements, b: &Elements| reduced(&multiply(&scaled(a), &scaled(b)));
    let radix_squared = load([&RADIX_SQUARED; LANES]);
    let plain_x = load(from_fn(|i| &plain[i].x));
    let plain_y = load(from_fn(|i| &plain[i].y));
    let x = product(&plain_x, &radix_squared);
    let y = product(&plain_y, &radix_squared);
    let square = product(&plain_y, &y);
    let cube = product(&product(&plain_x, &x), &x);
    let is_four = |difference: &Fp| difference.l == [4, 0, 0, 0, 0, 0];
    let is_on_curve = store(&reduced(&minus(&square, [&cube]))).iter().all(is_four);
    let x = store(&x);
    let y = store(&y);
    is_on_curve.then(|| from_fn(|i| Affine { x: x[i], y: y[i] }))
}

#[inline]
#[target_feature(enable = "avx512ifma")]
fn load(elements: [&Fp; LANES]) -> Elements {
    limbs::load(elements.map(|element| &element.l))
}

/// The elements must be reduced.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn store(elements: &Elements) -> [Fp; LANES] {
    limbs::store(elements).map(|[l @ .., _, _]| Fp { l })
}

/// The product is below 2p even for scaled factors.
#[target_feature(enable = "avx512ifma")]
fn multiply(a: &Elements, b: &Elements) -> Elements {
    limbs::multiply::<Fp, LIMBS>(a, b)
}

/// `value + M * p` less each of `M` reduced elements, where `M` is one or two.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn minus<const M: usize>(value: &Elements, others: [&Elements; M]) -> Elements {
    limbs::minus(value, &[Fp::P, Fp::TWO_P][M - 1], others)
}

/// The congruent value below p.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn reduced(value: &Elements) -> Elements {
    limbs::wrapped(&limbs::wrapped(value, &Fp::TWO_P), &Fp::P)
}

/// `value * 2^(SURPLUS / 2)`, which is not below 4p but may be multiplied.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn scaled(value: &Elements) -> Elements {
    const SHIFT: u32 = SURPLUS as u32 / 2;
    let mut limbs = *value;
    let mut carry = splat(0);
    for limb in &mut limbs {
        let low = split(_mm512_slli_epi64::<SHIFT>(*limb)).0;
        let high = _mm512_srli_epi64::<{ BITS as u32 - SHIFT }>(*limb);
        *limb = _mm512_or_si512(low, carry);
        carry = high;
    }
    limbs
}
