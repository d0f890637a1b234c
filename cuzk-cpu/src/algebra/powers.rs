//! Tables of twiddles.

use blstrs::Scalar;
use ff::Field;
use rayon::prelude::*;

/// The fewest products that are worth a task.
const RUN: usize = 1 << 10;

/// `first * ratio^i` for `i` below `count`, a power of two, in bit-reversed order.
pub(crate) fn reversed_powers(first: Scalar, ratio: Scalar, count: usize) -> Vec<Scalar> {
    let mut powers: Vec<_> = rayon::iter::repeat_n(first, count).collect();
    for known in (0..count.max(1).ilog2()).map(|log| 1 << log) {
        let step = ratio.pow_vartime([(count / known / 2) as u64]);
        let (low, high) = powers.split_at_mut(known);
        high.par_iter_mut().zip(low).with_min_len(RUN).for_each(|(high, low)| *high = *low * step);
    }
    powers
}
