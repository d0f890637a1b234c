//! Scalars for Poseidon.
//!
//! Five limbs hold 35r. A node is below 2.3r, a product or a mix below 1.4r, and a dot product
//! is brought below 1.4r. So no factor reaches 3.4r, and no dot product 7r.

use std::arch::x86_64::*;
use std::array::from_fn;

use blstrs::Scalar;
use cuzk_core::backend::Radix;

use super::limbs::{BITS, Field, carried, minus, plus, splat, split};
use super::scalars::{Elements, LIMBS, shrunk};
use super::{Ifma, LANES};
use crate::algebra::poseidon::{HashLanes, Words};
use crate::simd::four_step::Lanes;

/// Two vectors at a time, since each step of a partial round waits for the one before.
type Value = [Elements; 2];

impl HashLanes<{ 2 * LANES }> for Ifma {
    type Value = Value;
    const RADIX: Radix = Radix { product_bits: (LIMBS * BITS) as u64, mix_bits: BITS as u64 };

    fn load(self, integers: [&Scalar; 2 * LANES]) -> Value {
        from_fn(|half| Lanes::load(self, integers.as_chunks().0[half]))
    }

    fn store(self, value: &Value) -> [Scalar; 2 * LANES] {
        let halves = value.each_ref().map(|half| Lanes::store(self, half));
        from_fn(|lane| halves.as_flattened()[lane])
    }

    #[inline(always)]
    fn splat(self, integer: &Words) -> Value {
        // SAFETY: `self` shows that the processor has IFMA.
        [unsafe { broadcast(integer) }; 2]
    }

    #[inline(always)]
    fn add(self, a: &Value, b: &Value) -> Value {
        // SAFETY: `self` shows that the processor has IFMA.
        unsafe { [plus(&a[0], &b[0]), plus(&a[1], &b[1])] }
    }

    #[inline(always)]
    fn sub(self, a: &Value, b: &Value) -> Value {
        // SAFETY: `self` shows that the processor has IFMA.
        from_fn(|half| unsafe { minus(&a[half], &Scalar::TWO_P, [&b[half]]) })
    }

    #[inline(always)]
    fn mul(self, a: &Value, b: &Value) -> Value {
        // SAFETY: `self` shows that the processor has IFMA.
        unsafe { product(a, b) }
    }

    #[inline(always)]
    fn dot(self, addend: &Value, count: usize, pair: impl Fn(usize) -> [Value; 2]) -> Value {
        // SAFETY: `self` shows that the processor has IFMA.
        unsafe { dot(addend, count, pair) }
    }

    #[inline(always)]
    fn mix(self, state: &[Value], entries: &[u64]) -> Value {
        // SAFETY: `self` shows that the processor has IFMA.
        unsafe { mix(state, entries) }
    }
}

#[inline]
#[target_feature(enable = "avx512ifma")]
fn broadcast(&[a, b, c, d]: &Words) -> Elements {
    let limbs = [a, a >> 52 | b << 12, b >> 40 | c << 24, c >> 28 | d << 36, d >> 16];
    from_fn(|index| split(splat(limbs[index])).0)
}

/// Adds `value * factor` to the first six columns.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn add_row(columns: &mut [__m512i], value: &Elements, factor: __m512i) {
    for (index, &limb) in value.iter().enumerate() {
        columns[index] = _mm512_madd52lo_epu64(columns[index], limb, factor);
        columns[index + 1] = _mm512_madd52hi_epu64(columns[index + 1], limb, factor);
    }
}

/// Adds the multiple of the modulus that clears the first column, and carries that column away.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn clear_column(columns: &mut [__m512i]) {
    let multiple = _mm512_madd52lo_epu64(splat(0), columns[0], splat(Scalar::NEGATED_INVERSE));
    add_row(columns, &from_fn(|index| splat(Scalar::P[index])), multiple);
    columns[1] = _mm512_add_epi64(columns[1], split(columns[0]).1);
}

/// The columns of a sum of products, in each vector.
type Sum = [[__m512i; 2 * LIMBS]; 2];

#[inline]
#[target_feature(enable = "avx512ifma")]
fn add_product(sum: &mut Sum, a: &Value, b: &Value) {
    for half in 0..2 {
        for index in 0..LIMBS {
            add_row(&mut sum[half][index..], &a[half], b[half][index]);
        }
    }
}

/// The sum, divided by `2^(52 STEPS)`.
#[inline]
#[target_feature(enable = "avx512ifma")]
fn divided<const STEPS: usize>(mut sum: Sum) -> Value {
    for index in 0..STEPS {
        clear_column(&mut sum[0][index..]);
        clear_column(&mut sum[1][index..]);
    }
    let upper = |half: usize| carried(from_fn(|index| sum[half][STEPS + index]), 0).0;
    [upper(0), upper(1)]
}

#[target_feature(enable = "avx512ifma")]
fn product(a: &Value, b: &Value) -> Value {
    let mut sum = [[splat(0); _]; 2];
    add_product(&mut sum, a, b);
    divided::<LIMBS>(sum)
}

/// All the products share one reduction. A column gains at most 80 halves below 2^52.
#[target_feature(enable = "avx512ifma")]
fn dot(addend: &Value, count: usize, pair: impl Fn(usize) -> [Value; 2]) -> Value {
    let mut sum: Sum = [[splat(0); _]; 2];
    for half in 0..2 {
        sum[half][LIMBS..].copy_from_slice(&addend[half]);
    }
    for index in 0..count {
        let [a, b] = pair(index);
        add_product(&mut sum, &a, &b);
    }
    let [first, second] = divided::<LIMBS>(sum);
    [shrunk(&first), shrunk(&second)]
}

#[target_feature(enable = "avx512ifma")]
fn mix(state: &[Value], entries: &[u64]) -> Value {
    let mut sum: Sum = [[splat(0); _]; 2];
    for (value, &entry) in state.iter().zip(entries) {
        add_row(&mut sum[0], &value[0], splat(entry));
        add_row(&mut sum[1], &value[1], splat(entry));
    }
    divided::<1>(sum)
}
