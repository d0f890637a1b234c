//! Elements of a prime field as `N` limbs of 52 bits. A vector holds one limb of eight elements.
//!
//! Values are only congruent to what they stand for.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::LANES;

pub(super) const BITS: usize = 52;
const MASK: u64 = (1 << BITS) - 1;

/// One of blst's fields, whose elements take `N` limbs here.
pub(super) trait Field<const N: usize> {
    const MODULUS: &[u64];
    /// `-1 / p` modulo 2^52.
    const NEGATED_INVERSE: u64;
    const P: [u64; N] = shifted(Self::MODULUS, 0);
    const TWO_P: [u64; N] = shifted(Self::MODULUS, 1);
}

/// The limbs of `words * 2^shift`.
const fn shifted<const N: usize>(words: &[u64], shift: usize) -> [u64; N] {
    let mut limbs = [0; N];
    let mut bit = 0;
    while bit < 64 * words.len() {
        let to = bit + shift;
        limbs[to / BITS] |= (words[bit / 64] >> (bit % 64) & 1) << (to % BITS);
        bit += 1;
    }
    limbs
}

#[inline]
#[target_feature(enable = "avx512ifma")]
pub(super) fn splat(value: u64) -> __m512i {
    _mm512_set1_epi64(value as i64)
}

/// The low limb of each lane, and what it carries.
#[inline]
#[target_feature(enable = "avx512ifma")]
pub(super) fn split(sum: __m512i) -> (__m512i, __m512i) {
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
pub(super) fn load<const W: usize, const N: usize>(elements: [&[u64; W]; LANES]) -> [__m512i; N] {
    let mut rows = [splat(0); LANES];
    let mut limbs = [splat(0); N];
    for (row, element) in rows.iter_mut().zip(elements) {
        // SAFETY: the mask takes W words, which the element has.
        *row = unsafe { _mm512_maskz_loadu_epi64(const { (1 << W) - 1 }, element.as_ptr().cast()) };
    }
    let words = transposed(rows);
    for (index, limb) in limbs.iter_mut().enumerate() {
        let word = index * BITS / 64;
        let shift = (index * BITS % 64) as u64;
        let low = _mm512_srlv_epi64(words[word], splat(shift));
        let high = _mm512_sllv_epi64(words[word + 1], splat(64 - shift));
        *limb = split(_mm512_or_si512(low, high)).0;
    }
    limbs
}

/// The words of each lane, with zeros after them.
#[inline]
#[target_feature(enable = "avx512ifma")]
pub(super) fn store<const N: usize>(limbs: &[__m512i; N]) -> [[u64; 8]; LANES] {
    let mut words = [splat(0); 8];
    for (index, &limb) in limbs.iter().enumerate() {
        let word = index * BITS / 64;
        let shift = (index * BITS % 64) as u64;
        words[word] = _mm512_or_si512(words[word], _mm512_sllv_epi64(limb, splat(shift)));
        words[word + 1] = _mm512_srlv_epi64(limb, splat(64 - shift));
    }
    // SAFETY: vectors and integers take any bits.
    unsafe { transmute::<[__m512i; 8], [[u64; 8]; LANES]>(transposed(words)) }
}

/// Montgomery's product. It exceeds p by at most `a * b / 2^(52 N)`. A column gains `4 N` halves
/// below 2^52, so it cannot overflow.
#[inline]
#[target_feature(enable = "avx512ifma")]
pub(super) fn multiply<F: Field<N>, const N: usize>(
    a: &[__m512i; N],
    b: &[__m512i; N],
) -> [__m512i; N] {
    // Room for the longest element and one column more. The compiler drops the unused ones.
    let mut columns = [splat(0); 9];
    for &factor in b {
        for j in 0..N {
            columns[j] = _mm512_madd52lo_epu64(columns[j], a[j], factor);
            columns[j + 1] = _mm512_madd52hi_epu64(columns[j + 1], a[j], factor);
        }
        let quotient = _mm512_madd52lo_epu64(splat(0), columns[0], splat(F::NEGATED_INVERSE));
        for j in 0..N {
            columns[j] = _mm512_madd52lo_epu64(columns[j], quotient, splat(F::P[j]));
            columns[j + 1] = _mm512_madd52hi_epu64(columns[j + 1], quotient, splat(F::P[j]));
        }
        let [cleared, next, c2, c3, c4, c5, c6, c7, c8] = columns;
        columns = [_mm512_add_epi64(next, split(cleared).1), c2, c3, c4, c5, c6, c7, c8, splat(0)];
    }
    let mut limbs = *a;
    limbs.copy_from_slice(&columns[..N]);
    carried(limbs, 0).0
}

/// The limbs of `columns + carry`, and what falls off the top.
#[inline]
#[target_feature(enable = "avx512ifma")]
pub(super) fn carried<const N: usize>(
    mut columns: [__m512i; N],
    carry: u64,
) -> ([__m512i; N], __m512i) {
    let mut carry = splat(carry);
    for column in &mut columns {
        (*column, carry) = split(_mm512_add_epi64(*column, carry));
    }
    (columns, carry)
}

#[inline]
#[target_feature(enable = "avx512ifma")]
pub(super) fn plus<const N: usize>(a: &[__m512i; N], b: &[__m512i; N]) -> [__m512i; N] {
    let mut columns = *a;
    for (column, &limb) in columns.iter_mut().zip(b) {
        *column = _mm512_add_epi64(*column, limb);
    }
    carried(columns, 0).0
}

/// `value + offset` less each of the `others`, whose sum must not exceed that.
#[inline]
#[target_feature(enable = "avx512ifma")]
pub(super) fn minus<const M: usize, const N: usize>(
    value: &[__m512i; N],
    offset: &[u64; N],
    others: [&[__m512i; N]; M],
) -> [__m512i; N] {
    // Complements keep every limb positive. What they add in all falls off the top.
    let mut columns = *value;
    for (index, column) in columns.iter_mut().enumerate() {
        *column = _mm512_add_epi64(*column, splat(offset[index] + M as u64 * MASK));
        for other in others {
            *column = _mm512_sub_epi64(*column, other[index]);
        }
    }
    carried(columns, M as u64).0
}

/// `value - bound` in the lanes that reach the bound, and `value` in the others.
#[inline]
#[target_feature(enable = "avx512ifma")]
pub(super) fn wrapped<const N: usize>(value: &[__m512i; N], bound: &[u64; N]) -> [__m512i; N] {
    let mut columns = *value;
    for (column, limb) in columns.iter_mut().zip(bound) {
        *column = _mm512_add_epi64(*column, splat(MASK - limb));
    }
    let (mut limbs, carry) = carried(columns, 1);
    let reaches_bound = _mm512_test_epi64_mask(carry, carry);
    for (less, &limb) in limbs.iter_mut().zip(value) {
        *less = _mm512_mask_mov_epi64(limb, reaches_bound, *less);
    }
    limbs
}
