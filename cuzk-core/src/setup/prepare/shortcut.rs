//! A development key's prepared key, from its trapdoor: the same algebra, on the points'
//! logarithms, and then one multiple of the generator for each.

use blstrs::{G1Projective as G1, Scalar};
use ff::Field;
use group::Curve as _;
use rayon::prelude::*;

use super::MAX_TILE;
use super::partial::Partial;
use crate::algebra::{geometric_series, inverse, lagrange_at};
use crate::backend::Backend;
use crate::circuit::{Matrix, Shape};
use crate::error::{Error, Result};
use crate::keyfile::Parameters;
use crate::keyfile::prepared::POINT_BYTES;
use crate::setup::options::{Progress, Trapdoor};
use crate::setup::polynomials::interpolate;

/// The logarithm of the first point of H.
fn first_of_h(shape: &Shape, trapdoor: &Trapdoor) -> Scalar {
    (trapdoor.tau.pow_vartime([shape.domain_size() as u64]) - Scalar::ONE) * inverse(trapdoor.delta)
}

pub(super) fn check_trapdoor(
    shape: &Shape,
    parameters: &Parameters,
    trapdoor: &Trapdoor,
) -> Result<()> {
    let Trapdoor { g1, alpha, beta, delta, tau, .. } = *trapdoor;
    let key = parameters.verifying_key();
    let queries = parameters.queries();
    let first = queries.h.count().min(2);
    let logarithms = geometric_series(first_of_h(shape, trapdoor), tau, first);
    let h: Vec<_> =
        logarithms.iter().flat_map(|log| (g1 * log).to_affine().to_uncompressed()).collect();
    let fixed = [alpha, beta, delta].map(|secret| (g1 * secret).to_affine());
    if fixed == [key.alpha_g1, key.beta_g1, key.delta_g1] && h == queries.h.to_vec(0..first)? {
        return Ok(());
    }
    Err(Error::Input(format!(
        "the key {} was not made from this trapdoor",
        parameters.storage.origin()
    )))
}

pub(super) fn write<B: Backend>(
    backend: &B,
    shape: &Shape,
    trapdoor: &Trapdoor,
    partial: &Partial,
    progress: &Progress,
) -> Result<()> {
    let Trapdoor { g1, alpha, beta, delta, tau, .. } = *trapdoor;
    let n = shape.domain_size();
    let put = |first: usize, logarithms: &[Scalar]| {
        let mut points = vec![0; logarithms.len().min(MAX_TILE) * POINT_BYTES];
        for (tile, first) in logarithms.chunks(MAX_TILE).zip((first..).step_by(MAX_TILE)) {
            let points = &mut points[..tile.len() * POINT_BYTES];
            backend.multiples::<G1>(g1, tile, points, &|_| ())?;
            partial.write(first, points)?;
            progress.report((first + tile.len()) as u64, (n + shape.variables()) as u64);
        }
        Ok::<(), Error>(())
    };
    let times = |factor: Scalar, j: usize| factor * Scalar::from(j as u64);
    // This overwrites the scratch space of any derivation that was under way.
    partial.record(0)?;

    let mut h_over_n =
        geometric_series(first_of_h(shape, trapdoor) * inverse(times(Scalar::ONE, n)), tau, n);
    h_over_n[n - 1] = Scalar::ZERO;
    let minus_v = h_over_n.par_iter().enumerate().map(|(j, h)| -times(*h, j)).collect();
    let mut u = interpolate(backend, h_over_n)?;
    put(0, &u)?;

    let mut l = shape.multiply_transposed(Matrix::C, &interpolate(backend, minus_v)?);
    let mut add = |first: usize, factor: Scalar, matrix, weights: &[Scalar]| {
        let sums = shape.multiply_transposed(matrix, weights);
        l[first..].par_iter_mut().zip(&sums[first..]).for_each(|(l, sum)| *l += factor * sum);
    };
    u.par_iter_mut().enumerate().for_each(|(row, u)| *u *= shape.constant_term(row));
    // NTT(P)_j is n times iNTT(P)_(-j).
    let mirrored = interpolate(backend, u)?;
    let weighted = (0..n).into_par_iter().map(|j| times(mirrored[(n - j) % n], j)).collect();
    drop(mirrored);
    add(0, times(Scalar::ONE, n), Matrix::B, &interpolate(backend, weighted)?);

    let lagrange = lagrange_at(tau, n, shape.rows());
    for (matrix, factor) in Matrix::ALL.into_iter().zip([beta, alpha, Scalar::ONE]) {
        add(shape.inputs(), factor * inverse(delta), matrix, &lagrange);
    }
    put(n, &l)
}
