//! Groth16, from a witness `z` to the points A, B and C.

use blstrs::{G1Projective as G1, G2Projective as G2, Scalar};
use ff::Field;
use group::Curve as _;
use rand::rngs::OsRng;

use super::batch::Batch;
use super::key::{HAndL, ProvingKey};
use super::stages::Stages;
use super::task::{Blinding, Proof};
use crate::backend::Backend;
use crate::circuit::Matrix;
use crate::error::Result;
use crate::keyfile::VerifyingKey;

/// A proof for each witness of `batch`.
pub(super) fn prove<B: Backend>(
    key: &ProvingKey<B>,
    h_and_l: &HAndL<B>,
    batch: Batch<B>,
) -> Result<Vec<Result<Proof>>> {
    // These sums are linear in the witness, so the whole batch shares each pass over the key.
    let l = batch.sum(&h_and_l.l)?;
    let a = batch.sum(&key.a)?;
    let b2 = batch.sum(&key.b2)?;
    let b1 = batch.sum_b1_if_needed()?;

    Ok(batch.prove_each(|i, z, stages| {
        // A prepared key takes other scalars to the same `l + h`; see `setup/prepare.rs`.
        let scalars = match h_and_l.prepared {
            None => quotient(stages, z)?,
            Some(_) => stages.derivative_form(z)?,
        };
        let h = stages.sum(&h_and_l.h, scalars)?;
        let sums = Sums { a: a[i], b1: b1[i], b2: b2[i], l: l[i], h };
        Ok(match stages.task.blinding {
            Some(blinding) => assemble(key.verifying_key(), sums, blinding),
            None => assemble_at_random(key.verifying_key(), sums),
        })
    }))
}

/// The coefficients of `h = (a * b - c) / (x^n - 1)`, in six transforms and two vectors.
///
/// Write `a * b = low + x^n * h`. On the domain `x^n = 1`, so `c = low + h`. On the coset
/// `x^n = -1`, so the product interpolates there to `d = low - h`. Hence `h = (c - d) / 2`.
fn quotient<B: Backend>(stages: &Stages<B>, z: B::Witness) -> Result<B::Vector> {
    let mut a = stages.move_to_coset(stages.multiply(Matrix::A, &z)?)?;
    stages.set_aside(&mut a.0)?;
    let b = stages.move_to_coset(stages.multiply(Matrix::B, &z)?)?;
    let mut d = stages.interpolate_product(a, b)?;
    stages.set_aside(&mut d.0)?;
    let c = stages.multiply(Matrix::C, &z)?;
    stages.half_difference(c, d)
}

/// One witness's sum over each of the key's queries.
struct Sums {
    a: G1,
    b1: G1,
    b2: G2,
    l: G1,
    h: G1,
}

/// The paper's C ends in `r * B - r * s * delta`, with B in G1. Here the two deltas have cancelled.
fn assemble(vk: &VerifyingKey, sums: Sums, Blinding { r, s }: Blinding) -> Proof {
    let a = vk.alpha_g1 + sums.a + vk.delta_g1 * r;
    let b = vk.beta_g2 + sums.b2 + vk.delta_g2 * s;
    let c = sums.l + sums.h + a * s + (vk.beta_g1 + sums.b1) * r;
    Proof { a: a.to_affine(), b: b.to_affine(), c: c.to_affine() }
}

/// With `r = 0` there is no need of B in G1. Moving a random factor from A to B then makes A
/// uniform, as `r` would have, and leaves their pairing as it was.
fn assemble_at_random(vk: &VerifyingKey, sums: Sums) -> Proof {
    let Proof { a, b, c } =
        assemble(vk, sums, Blinding { r: Scalar::ZERO, s: Scalar::random(OsRng) });
    loop {
        let factor = Scalar::random(OsRng);
        if let Some(inverse) = factor.invert().into_option() {
            return Proof { a: (a * inverse).to_affine(), b: (b * factor).to_affine(), c };
        }
    }
}
