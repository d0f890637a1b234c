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

use crate::algebra::inverse;
use crate::backend::Backend;
use crate::circuit::{Matrix, Shape, Witness};
use crate::error::Result;
use crate::keyfile::{Points, Queries};
use crate::setup::polynomials::{differentiate, interpolate};

/// The variables that one thread writes at a time.
const BLOCK: usize = 1 << 16;

/// Whether `u` and `new_l` are the U and L' of `queries`.
pub(super) fn is_derived_from<B: Backend>(
    backend: &B,
    shape: &Shape,
    queries: &Queries,
    [u, new_l]: [Points<G1>; 2],
) -> Result<bool> {
    let n = shape.domain_size();
    let sum = |points: &Points<G1>, scalars: &[Scalar]| {
        let scalars = backend.write(scalars)?;
        backend.msm(&backend.load_bases(points.clone(), &|| true)?, scalars)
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
    Ok(left == over_u - over_h)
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
