//! Affine additions in G1, eight at a time, on AVX-512 IFMA.
//!
//! An element is eight limbs of 52 bits, and a vector holds one limb of eight elements. Values
//! are only congruent to what they stand for, and stay below 4p unless stated.

use std::arch::x86_64::*;
use std::array::from_fn;
use std::mem::transmute;

use crate::buckets::{Pair, invert_all};
use crate::field::{Coordinate, Fp, MODULUS};

const LANES: usize = 8;
const BITS: usize = 52;
const MASK: u64 = (1 << BITS) - 1;
/// Products are divided by `2^(384 + SURPLUS)`, where blst divides by 2^384.
const SURPLUS: usize = 8 * BITS - 384;
/// `-1 / p` modulo 2^52.
const NEGATED_INVERSE: u64 = 0x3_fffc_fffc_fffd;
const P: [u64; 8] = shifted_modulus(0);
const TWO_P: [u64; 8] = shifted_modulus(1);

type Elements = [__m512i; 8];

pub(crate) fn is_present() -> bool {
    is_x86_feature_detected!("avx512ifma")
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
        let (px, qx) = (load(from_fn(|i| &group[i].p.x)), load(from_fn(|i| &group[i].q.x)));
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
        let (py, qy) = (load(from_fn(|i| &group[i].p.y)), load(from_fn(|i| &group[i].q.y)));
        let slope = multiply(&inverse_run, &minus(&qy, [&py]));
        let x = reduced(&minus(&multiply(&slope, &slope), [px, qx]));
        let y = reduced(&minus(&multiply(&slope, &scaled(&minus(px, [&x]))), [&py]));
        for ((pair, x), y) in group.iter_mut().zip(store(&x)).zip(store(&y)) {
            (pair.p.x, pair.p.y) = (x, y);
        }
    }
}

const fn shifted_modulus(shift: usize) -> [u64; 8] {
    let (mut limbs, mut bit) = ([0; 8], 0);
    while bit < 384 {
        let to = bit + shift;
        limbs[to / BITS] |= (MODULUS[bit / 64] >> (bit % 64) & 1) << (to % BITS);
        bit += 1;
    }
    limbs
}

#[inline]
#[target_feature(enable = "avx512ifma")]
fn splat(value: u64) -> __m512i {
    _mm512_set1_epi64(value as i64)
}

/// The low limb of each lane, and what it carries.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn split(sum: __m512i) -> (__m512i, __m512i) {
    (_mm512_and_si512(sum, splat(MASK)), _mm512_srli_epi64::<{ BITS as u32 }>(sum))
}

/// Three times over, interleaves each vector of the first half with its like in the second.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn transposed(mut rows: [__m512i; 8]) -> [__m512i; 8] {
    let low = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
    let high = _mm512_add_epi64(low, splat(4));
    for _ in 0..3 {
        let before = rows;
        for i in 0..4 {
            rows[2 * i] = _mm512_permutex2var_epi64(before[i], low, before[i + 4]);
            rows[2 * i + 1] = _mm512_permutex2var_epi64(before[i], high, before[i + 4]);
        }
    }
    rows
}

#[inline]
#[target_feature(enable = "avx512ifma")]
fn load(elements: [&Fp; LANES]) -> Elements {
    let mut limbs = [splat(0); 8];
    for (row, element) in limbs.iter_mut().zip(elements) {
        // SAFETY: the mask takes six words, which the element has.
        *row = unsafe { _mm512_maskz_loadu_epi64(0b11_1111, element.l.as_ptr().cast()) };
    }
    let words = transposed(limbs);
    for (index, limb) in limbs.iter_mut().enumerate() {
        let (word, shift) = (index * BITS / 64, (index * BITS % 64) as u64);
        let low = _mm512_srlv_epi64(words[word], splat(shift));
        let high = _mm512_sllv_epi64(words[word + 1], splat(64 - shift));
        *limb = split(_mm512_or_si512(low, high)).0;
    }
    limbs
}

/// The elements must be reduced.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn store(limbs: &Elements) -> [Fp; LANES] {
    let mut words = [splat(0); 8];
    for (index, &limb) in limbs.iter().enumerate() {
        let (word, shift) = (index * BITS / 64, (index * BITS % 64) as u64);
        words[word] = _mm512_or_si512(words[word], _mm512_sllv_epi64(limb, splat(shift)));
        words[word + 1] = _mm512_srlv_epi64(limb, splat(64 - shift));
    }
    // SAFETY: vectors and integers take any bits.
    let rows = unsafe { transmute::<[__m512i; 8], [[u64; 8]; LANES]>(transposed(words)) };
    rows.map(|[l @ .., _, _]| Fp { l })
}

/// Montgomery's product. It exceeds p by at most `a * b / 2^416`, so it is below 2p even for a
/// scaled factor. A column gains 32 halves below 2^52, so it cannot overflow.
#[target_feature(enable = "avx512ifma")]
fn multiply(a: &Elements, b: &Elements) -> Elements {
    let mut columns = [splat(0); 9];
    for &factor in b {
        for j in 0..8 {
            columns[j] = _mm512_madd52lo_epu64(columns[j], a[j], factor);
            columns[j + 1] = _mm512_madd52hi_epu64(columns[j + 1], a[j], factor);
        }
        let quotient = _mm512_madd52lo_epu64(splat(0), columns[0], splat(NEGATED_INVERSE));
        for j in 0..8 {
            columns[j] = _mm512_madd52lo_epu64(columns[j], quotient, splat(P[j]));
            columns[j + 1] = _mm512_madd52hi_epu64(columns[j + 1], quotient, splat(P[j]));
        }
        let [cleared, next, c2, c3, c4, c5, c6, c7, c8] = columns;
        columns = [_mm512_add_epi64(next, split(cleared).1), c2, c3, c4, c5, c6, c7, c8, splat(0)];
    }
    let [limbs @ .., _] = columns;
    carried(limbs, 0).0
}

/// The limbs of `columns + carry`, and what falls off the top.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn carried(mut columns: Elements, carry: u64) -> (Elements, __m512i) {
    let mut carry = splat(carry);
    for column in &mut columns {
        (*column, carry) = split(_mm512_add_epi64(*column, carry));
    }
    (columns, carry)
}

/// `value + M * p` less each of `M` reduced elements, where `M` is one or two.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn minus<const M: usize>(value: &Elements, others: [&Elements; M]) -> Elements {
    // Complements keep every limb positive. What they add in all falls off the top.
    let mut columns = *value;
    for (index, column) in columns.iter_mut().enumerate() {
        *column = _mm512_add_epi64(*column, splat([P, TWO_P][M - 1][index] + M as u64 * MASK));
        for other in others {
            *column = _mm512_sub_epi64(*column, other[index]);
        }
    }
    carried(columns, M as u64).0
}

/// The congruent value below p.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn reduced(value: &Elements) -> Elements {
    let mut value = *value;
    for bound in [TWO_P, P] {
        let mut columns = value;
        for (column, limb) in columns.iter_mut().zip(bound) {
            *column = _mm512_add_epi64(*column, splat(MASK - limb));
        }
        let (less, carry) = carried(columns, 1);
        let reaches_bound = _mm512_test_epi64_mask(carry, carry);
        for (limb, less) in value.iter_mut().zip(less) {
            *limb = _mm512_mask_mov_epi64(*limb, reaches_bound, less);
        }
    }
    value
}

/// `value * 2^(SURPLUS / 2)`, which is not below 4p but may be multiplied.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn scaled(value: &Elements) -> Elements {
    const SHIFT: u32 = SURPLUS as u32 / 2;
    let (mut limbs, mut carry) = (*value, splat(0));
    for limb in &mut limbs {
        let low = split(_mm512_slli_epi64::<SHIFT>(*limb)).0;
        let high = _mm512_srli_epi64::<{ BITS as u32 - SHIFT }>(*limb);
        (*limb, carry) = (_mm512_or_si512(low, carry), high);
    }
    limbs
}
