//! Evaluation domains: the subgroups of the scalar field whose order is a power of two.

use blstrs::Scalar;
use ff::{BatchInvert, Field, PrimeField};
use rayon::prelude::*;

/// Long enough that one exponentiation or inversion for each run is negligible.
const RUN: usize = 1 << 12;

/// The generator of the domain of size `2^log_size`, as bellperson picks it. The largest
/// domain has size 2^32, and its generator is given for any larger size.
pub fn root_of_unity(log_size: u32) -> Scalar {
    (log_size..Scalar::S).fold(Scalar::ROOT_OF_UNITY, |root, _| root.square())
}

/// `first * ratio^i` for each `i` below `count`.
pub fn geometric_series(first: Scalar, ratio: Scalar, count: usize) -> Vec<Scalar> {
    let mut series: Vec<_> = rayon::iter::repeat_n(Scalar::ZERO, count).collect();
    series.par_chunks_mut(RUN).enumerate().for_each(|(run, terms)| {
        let mut next = first * ratio.pow_vartime([(run * RUN) as u64]);
        for term in terms {
            *term = next;
            next *= ratio;
        }
    });
    series
}

/// `index` with its bits reversed, among `count` indices, a power of two.
#[inline(always)]
pub fn reversed(index: usize, count: usize) -> usize {
    index.reverse_bits().unbounded_shr(usize::BITS - count.ilog2())
}

/// The inverse of a scalar that is known not to be zero.
pub(crate) fn inverse(unit: Scalar) -> Scalar {
    unit.invert().unwrap_or(Scalar::ZERO)
}

/// The first `count` Lagrange polynomials of the domain of `size`, at a point outside it.
///
/// `L_i(tau) = (tau^n - 1) / (n * (tau / omega^i - 1))`.
pub(crate) fn lagrange_at(tau: Scalar, size: usize, count: usize) -> Vec<Scalar> {
    let inverse_root = root_of_unity(size.ilog2()).pow_vartime([size as u64 - 1]);
    let scale = (tau.pow_vartime([size as u64]) - Scalar::ONE)
        * Scalar::TWO_INV.pow_vartime([size.ilog2().into()]);
    let mut values = geometric_series(tau, inverse_root, count);
    values.par_chunks_mut(RUN).for_each(|run| {
        run.iter_mut().for_each(|value| *value -= Scalar::ONE);
        run.iter_mut().batch_invert();
        run.iter_mut().for_each(|value| *value *= scale);
    });
    values
}
