//! Development keys. The host evaluates every variable's polynomials at the trapdoor, and
//! the backend multiplies the generators by the results.

use std::sync::atomic::{AtomicU64, Ordering};

use bellperson::SynthesisError;
use blstrs::Scalar;
use ff::Field;
use group::{Curve as _, Group};
use rayon::prelude::*;
use tracing::info_span;

use super::options::{Destination, Progress, Trapdoor};
use crate::algebra::{Curve, geometric_series, lagrange_at};
use crate::backend::Backend;
use crate::circuit::{Matrix, Selection, Shape};
use crate::error::{Error, Result};
use crate::keyfile::{Draft, FIXED_POINTS_BYTES, LENGTH_BYTES, LISTS, Parameters, list_lengths};

pub(crate) fn generate<B: Backend>(
    backend: &B,
    shape: &Shape,
    trapdoor: &Trapdoor,
    destination: &Destination,
    progress: &Progress,
) -> Result<Parameters> {
    let _span = info_span!("generate_key").entered();
    let Trapdoor { g1, g2, alpha, beta, gamma, delta, tau } = *trapdoor;
    let n = shape.domain_size();
    let vanishing = tau.pow_vartime([n as u64]) - Scalar::ONE;
    let degenerate = || Error::Input("the trapdoor is degenerate; draw it at random".to_owned());
    if bool::from((vanishing * tau).is_zero() | g1.is_identity() | g2.is_identity()) {
        return Err(degenerate());
    }
    let invert = |secret: Scalar| secret.invert().into_option().ok_or_else(degenerate);
    let gamma_inverse = invert(gamma)?;
    let delta_inverse = invert(delta)?;

    let [in_a, in_b] = shape.in_a_and_b();
    let lengths = list_lengths(shape, in_a.count(), in_b.count());
    let list_bytes = LISTS
        .iter()
        .zip(lengths)
        .map(|((_, point_bytes), count)| LENGTH_BYTES + count * point_bytes);
    let size = FIXED_POINTS_BYTES + list_bytes.sum::<usize>();
    let mut draft = match destination {
        Destination::Memory => Draft::in_memory(size)?,
        Destination::File(path) => Draft::file(path, size)?,
    };

    let lagrange = lagrange_at(tau, n, shape.rows());
    let column_sums = |matrix| shape.multiply_transposed(matrix, &lagrange);
    let (u, (v, mut w)) = rayon::join(
        || column_sums(Matrix::A),
        || rayon::join(|| column_sums(Matrix::B), || column_sums(Matrix::C)),
    );
    drop(lagrange);
    w.par_iter_mut().enumerate().for_each(|(i, w)| {
        let divisor = if i < shape.inputs() { gamma_inverse } else { delta_inverse };
        *w = (beta * u[i] + alpha * v[i] + *w) * divisor;
    });
    if w.par_iter().any(|sum| *sum == Scalar::ZERO) {
        return Err(SynthesisError::UnconstrainedVariable.into());
    }

    let in_g1 = |secret: Scalar| (g1 * secret).to_affine().to_uncompressed().to_vec();
    let in_g2 = |secret: Scalar| (g2 * secret).to_affine().to_uncompressed().to_vec();
    let fixed = [in_g1(alpha), in_g1(beta), in_g2(beta), in_g2(gamma), in_g1(delta), in_g2(delta)];
    let mut writer =
        Writer { backend, rest: draft.bytes_mut(), written: AtomicU64::new(0), size, progress };
    writer.put(&fixed.concat());
    writer.put_list(g1, &w[..shape.inputs()])?;
    writer.put_list(g1, &geometric_series(vanishing * delta_inverse, tau, n - 1))?;
    writer.put_list(g1, &w[shape.inputs()..])?;
    drop(w);
    writer.put_list(g1, &selected(u, &in_a))?;
    let v = selected(v, &in_b);
    writer.put_list(g1, &v)?;
    writer.put_list(g2, &v)?;
    Parameters::parse(draft.finish()?)
}

fn selected(mut values: Vec<Scalar>, selection: &Selection) -> Vec<Scalar> {
    let mut variables = 0..;
    values.retain(|_| variables.next().is_some_and(|variable| selection.bitmap().get(variable)));
    values
}

/// Fills a key's bytes from first to last.
struct Writer<'a, B> {
    backend: &'a B,
    rest: &'a mut [u8],
    written: AtomicU64,
    size: usize,
    progress: &'a Progress,
}

impl<'a, B: Backend> Writer<'a, B> {
    fn take(&mut self, len: usize) -> &'a mut [u8] {
        self.rest.split_off_mut(..len).expect("the key was sized for its lists")
    }

    fn advance(&self, bytes: usize) {
        let before = self.written.fetch_add(bytes as u64, Ordering::Relaxed);
        self.progress.report(before + bytes as u64, self.size as u64);
    }

    fn put(&mut self, bytes: &[u8]) {
        self.take(bytes.len()).copy_from_slice(bytes);
        self.advance(bytes.len());
    }

    fn put_list<G: Curve>(&mut self, base: G, scalars: &[Scalar]) -> Result<()> {
        self.put(&(scalars.len() as u32).to_be_bytes());
        let out = self.take(scalars.len() * G::POINT_BYTES);
        self.backend.multiples(base, scalars, out, &|points| self.advance(points * G::POINT_BYTES))
    }
}
