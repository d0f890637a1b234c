//! Tests a derived key against the key that it came from, by one random linear combination.
//!
//! For any variables `z` and any weights `w`, with `rho = w - a0 * D(Bz)`,
//!
//! ```text
//! sum z * L' - sum z * L = sum w * U - sum (iNTT(rho)_j + j * iNTT(Cz)_j) / n * H_j
//! ```
//!
//! A wrong point of U or L' breaks this for all but one in 2^254 of the choices. Only scalars
//! are transformed here, so the check shares no code with the derivation's transforms.

use blstrs::{G1Projective as G1, Scalar};
use ff::Field;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::POINT_BYTES;
use super::file::HEADER_BYTES;
use super::sheet::Sheet;
use crate::backend::{Backend, Matrix, Points};
use crate::keyfile::Queries;
use crate::polynomials::{differentiate, interpolate, inverse};
use crate::{Error, Result, Shape, Witness};

/// The variables that one thread writes at a time.
const BLOCK: usize = 1 << 16;

/// Gives [`Error::InvalidProof`] if the sheet is wrong.
pub(super) fn check<B: Backend>(
    backend: &B,
    shape: &Shape,
    queries: &Queries,
    sheet: &Sheet,
) -> Result<()> {
    let (n, storage) = (shape.domain_size(), sheet.snapshot()?);
    let middle = HEADER_BYTES + n * POINT_BYTES;
    let [u, new_l] = [HEADER_BYTES..middle, middle..middle + shape.variables() * POINT_BYTES]
        .map(|list| Points::<G1>::within(storage.clone(), list));
    let sum = |points: &Points<G1>, scalars: &[Scalar]| {
        let scalars = backend.write(scalars)?;
        backend.msm(&backend.load_bases_until(points.clone(), &|| true)?.0, &scalars)
    };

    let mut z = random_scalars(shape.variables());
    z[0] = Scalar::ONE;
    let (inputs, auxiliaries) = z.split_at(shape.inputs());
    let left = sum(&new_l, &z)? - sum(&queries.l, auxiliaries)?;
    let witness = witness_of(&inputs[1..], auxiliaries)?;
    drop(z);

    let mut rho = differentiate(backend, &shape.multiply(Matrix::B, &witness))?;
    let w = random_scalars(n);
    let over_u = sum(&u, &w)?;
    (&mut rho, w, 0..n)
        .into_par_iter()
        .for_each(|(rho, w, row)| *rho = w - shape.constant_term(row) * *rho);
    let mut weights = interpolate(backend, rho)?;
    let c = interpolate(backend, shape.multiply(Matrix::C, &witness))?;
    (&mut weights, c, 0..n)
        .into_par_iter()
        .for_each(|(weight, c, j)| *weight += Scalar::from(j as u64) * c);
    let over_h = sum(&queries.h, &weights)? * inverse(Scalar::from(n as u64));
    if left == over_u - over_h { Ok(()) } else { Err(Error::InvalidProof) }
}

fn random_scalars(count: usize) -> Vec<Scalar> {
    (0..count)
        .into_par_iter()
        .map_init(ChaCha8Rng::from_entropy, |rng, _| Scalar::random(rng))
        .collect()
}

fn witness_of(inputs: &[Scalar], auxiliaries: &[Scalar]) -> Result<Witness> {
    let blocks: Vec<_> = auxiliaries.chunks(BLOCK).collect();
    Witness::from_blocks(inputs, blocks.len().max(1), |index, part| {
        if index == 0 {
            inputs.iter().for_each(|&input| part.push_input(input));
        }
        blocks.get(index).copied().unwrap_or_default().iter().for_each(|&value| part.push(value));
        Ok(())
    })
}
