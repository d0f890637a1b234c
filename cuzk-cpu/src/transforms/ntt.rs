//! Number-theoretic transforms between values in order and coefficients in bit-reversed order.
//!
//! Every butterfly of a block has the same twiddle. Block `k` splits into blocks `2k` and
//! `2k + 1` of the next stage, and its twiddle is entry `k` of the root's powers in
//! bit-reversed order. The recursion goes depth first, so that a block which fits a cache
//! stays there; above that size each pass over memory does two stages.

use blstrs::Scalar;
use cuzk_core::backend::{reversed, root_of_unity};
use cuzk_core::{Error, Result};
use ff::{Field, PrimeField};
use rayon::prelude::*;

use crate::algebra::reversed_powers;

/// The most scalars that one task takes: 32 KiB.
pub(super) const LEAF: usize = 1 << 10;

/// From the values of `p` on the domain to those of `x * p'(x)`.
pub(crate) fn differentiate(values: &mut [Scalar]) -> Result<()> {
    let log_size = log_size(values, values)?;
    let count = values.len();
    inverse_transform(values, log_size);
    // A coefficient's degree is the sum of a part for its row and a part for its column.
    let width = count.min(LEAF);
    let degree = |place| Scalar::from(reversed(place, count) as u64);
    let by_column: Vec<_> = (0..width).map(degree).collect();
    values.par_chunks_mut(width).enumerate().for_each(|(index, row)| {
        let by_row = degree(index * width);
        row.iter_mut().zip(&by_column).for_each(|(value, part)| *value *= by_row + part);
    });
    transform::<false>(values, root_of_unity(log_size), Scalar::ONE);
    Ok(())
}

pub(super) fn log_size(a: &[Scalar], b: &[Scalar]) -> Result<u32> {
    let [a, b] = [a, b].map(<[_]>::len);
    if a != b {
        return Err(Error::Input(format!("polynomials of {a} and {b} terms cannot be combined")));
    }
    if !a.is_power_of_two() {
        return Err(Error::Input(format!("a polynomial has {a} terms, which is no power of two")));
    }
    Ok(a.ilog2())
}

pub(super) fn inverse_root(log_size: u32) -> Scalar {
    root_of_unity(log_size).pow_vartime([(1 << log_size) - 1])
}

pub(super) fn inverse_transform(values: &mut [Scalar], log_size: u32) {
    let scale = Scalar::TWO_INV.pow_vartime([log_size.into()]);
    transform::<true>(values, inverse_root(log_size), scale);
}

/// The transform by `root`, times `scale`.
pub(super) fn transform<const REVERSING: bool>(values: &mut [Scalar], root: Scalar, scale: Scalar) {
    #[cfg(target_arch = "x86_64")]
    if crate::simd::transform::<REVERSING>(values, root, scale) {
        return;
    }
    one_by_one::<REVERSING>(values, root, scale);
}

pub(crate) fn one_by_one<const REVERSING: bool>(
    values: &mut [Scalar],
    root: Scalar,
    scale: Scalar,
) {
    all_stages::<REVERSING>(values, 0, &reversed_powers(Scalar::ONE, root, values.len() / 2));
    if scale != Scalar::ONE {
        values.par_iter_mut().with_min_len(LEAF).for_each(|value| *value *= &scale);
    }
}

/// Multiplies coefficient `i` by `ratio^i`.
pub(super) fn scale_by_powers(coefficients: &mut [Scalar], ratio: Scalar) {
    let width = coefficients.len().min(LEAF);
    let rows = coefficients.len() / width;
    let by_column = reversed_powers(Scalar::ONE, ratio.pow_vartime([rows as u64]), width);
    let by_row = reversed_powers(Scalar::ONE, ratio, rows);
    coefficients.par_chunks_mut(width).zip(by_row).for_each(|(row, factor)| {
        for (coefficient, other_factor) in row.iter_mut().zip(&by_column) {
            *coefficient *= &factor;
            *coefficient *= other_factor;
        }
    });
}

/// All the stages of block `block`. `REVERSING` goes from natural to bit-reversed order with
/// the widest stage first; the other way is its transpose, with every step in the other order.
fn all_stages<const REVERSING: bool>(values: &mut [Scalar], block: usize, twiddles: &[Scalar]) {
    if values.len() <= LEAF {
        let stages = values.len().ilog2();
        for step in 0..stages {
            let stage = if REVERSING { step } else { stages - 1 - step };
            for (part, block) in values.chunks_mut(1 << (stages - stage)).zip(block << stage..) {
                let (low, high) = part.split_at_mut(part.len() / 2);
                butterflies::<REVERSING>(low, high, block, twiddles);
            }
        }
        return;
    }
    if REVERSING {
        two_stages::<REVERSING>(values, block, twiddles);
    }
    let quarters = values.par_chunks_mut(values.len() / 4).enumerate();
    quarters.for_each(|(i, quarter)| all_stages::<REVERSING>(quarter, 4 * block + i, twiddles));
    if !REVERSING {
        two_stages::<REVERSING>(values, block, twiddles);
    }
}

/// The two widest stages of a block.
fn two_stages<const REVERSING: bool>(values: &mut [Scalar], block: usize, twiddles: &[Scalar]) {
    let (low, high) = values.split_at_mut(values.len() / 2);
    let (a, b) = low.split_at_mut(low.len() / 2);
    let (c, d) = high.split_at_mut(high.len() / 2);
    let [a, b, c, d] = [a, b, c, d].map(|quarter| quarter.par_chunks_mut(LEAF / 8));
    (a, b, c, d).into_par_iter().for_each(|(a, b, c, d)| {
        for widest in [REVERSING, !REVERSING] {
            if widest {
                butterflies::<REVERSING>(a, c, block, twiddles);
                butterflies::<REVERSING>(b, d, block, twiddles);
            } else {
                butterflies::<REVERSING>(a, b, 2 * block, twiddles);
                butterflies::<REVERSING>(c, d, 2 * block + 1, twiddles);
            }
        }
    });
}

#[inline(always)]
fn butterflies<const REVERSING: bool>(
    low: &mut [Scalar],
    high: &mut [Scalar],
    block: usize,
    twiddles: &[Scalar],
) {
    // The twiddle of block zero is one.
    let twist = |high: &mut [Scalar]| {
        if block != 0 {
            high.iter_mut().for_each(|value| *value *= &twiddles[block]);
        }
    };
    if REVERSING {
        twist(high);
    }
    for (low, high) in low.iter_mut().zip(&mut *high) {
        let other = std::mem::replace(high, *low);
        *low += &other;
        *high -= &other;
    }
    if !REVERSING {
        twist(high);
    }
}
