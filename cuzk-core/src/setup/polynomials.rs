//! Transforms of vectors that live on the host, by a backend.

use blstrs::Scalar;
use ff::Field;
use rayon::prelude::*;

use crate::algebra::{geometric_series, inverse, reversed, root_of_unity};
use crate::backend::{Coefficients, Evaluations, Transforms};
use crate::error::Result;

/// The coefficients, in natural order, of the polynomial with these values on the domain.
pub(super) fn interpolate<B: Transforms>(backend: &B, values: Vec<Scalar>) -> Result<Vec<Scalar>> {
    let count = values.len();
    let on_device = backend.write(&values)?;
    drop(values);
    let shuffled = backend.read(&backend.interpolate(Evaluations(on_device))?.0)?;
    Ok((0..count).into_par_iter().map(|j| shuffled[reversed(j, count)]).collect())
}

/// `D`: from the values of `p` on the domain to those of `x * p'(x)`.
pub(super) fn differentiate<B: Transforms>(backend: &B, values: &[Scalar]) -> Result<Vec<Scalar>> {
    let count = values.len();
    let mut shuffled =
        backend.read(&backend.interpolate(Evaluations(backend.write(values)?))?.0)?;
    // A backend evaluates only on the coset, so the polynomial is first shifted the other way.
    let shifts = geometric_series(Scalar::ONE, inverse(root_of_unity(count.ilog2() + 1)), count);
    shuffled.par_iter_mut().enumerate().for_each(|(place, coefficient)| {
        let j = reversed(place, count);
        *coefficient *= Scalar::from(j as u64) * shifts[j];
    });
    let polynomial = Coefficients(backend.write(&shuffled)?);
    drop((shifts, shuffled));
    backend.read(&backend.evaluate_on_coset(polynomial)?.0)
}
