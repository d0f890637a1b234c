//! Prepared keys: H and L, transformed once so that each proof needs less arithmetic.
//!
//! Let `n` be the size of the domain, and pad H with the identity. `D(v) = NTT(j * iNTT(v)_j)`
//! takes the values of a polynomial `p` to those of `x * p'(x)`, and its transpose is
//! `Dt(P) = iNTT(j * NTT(P)_j)`. With `a0` for the constant column of A, a prepared key holds
//!
//! ```text
//! U  = iNTT(H) / n
//! L' = L + Bt.Dt(a0 * U) - Ct.V,   where V = iNTT(j * H_j) / n
//! ```
//!
//! L' has a point for the inputs too, where L has none. For a witness `z` whose rows are `a`
//! and `b`, the sum over H and L is then exactly
//!
//! ```text
//! sum of ((a_i - a0_i) * D(b)_i + b_i * D(a)_i) * U_i  +  sum of z_k * L'_k
//! ```
//!
//! That takes four transforms in place of six. And a row's scalar is zero wherever its
//! variables are, which in a circuit of bits is a third of the time.

mod check;
mod derive;
mod file;
mod fingerprint;
mod sheet;
mod shortcut;
mod steps;
mod transform;

use blstrs::G1Projective as G1;
use tracing::info_span;

use self::file::Identity;
pub(crate) use self::file::{Prepared, Source};
use self::sheet::Sheet;
use crate::backend::{Backend, Curve, Matrix};
use crate::keyfile::{Queries, list_lengths};
use crate::{Destination, Error, Parameters, Progress, Result, Shape, Trapdoor};

const POINT_BYTES: usize = G1::POINT_BYTES;

/// The most points that go to the backend at once. A card needs under 3 GiB for so many.
const MAX_TILE: usize = 1 << 22;

pub(crate) fn prepare<B: Backend>(
    backend: &B,
    shape: &Shape,
    parameters: &Parameters,
    trapdoor: Option<Trapdoor>,
    destination: &Destination,
    progress: &Progress,
) -> Result<Parameters> {
    let _span = info_span!("prepare_key").entered();
    let (in_a, in_b) = rayon::join(|| shape.occurring(Matrix::A), || shape.occurring(Matrix::B));
    let queries = parameters.queries(list_lengths(shape, in_a.count(), in_b.count()))?;
    let identity = Identity::of(parameters, shape);
    if let Destination::File(path) = destination {
        let attached = parameters.with_prepared(path);
        let existing = Prepared::open(&Source::File(path.clone()), parameters);
        if existing.is_ok_and(|found| found.identity == identity && found.check_sum().is_ok()) {
            return Ok(attached);
        }
    }
    let sheet = match trapdoor {
        Some(trapdoor) => {
            shortcut::check_trapdoor(shape, parameters, &queries, &trapdoor)?;
            let sheet = Sheet::open(destination, identity, identity.points())?;
            shortcut::write(backend, shape, &trapdoor, &sheet, progress)?;
            sheet
        }
        None => {
            let sheet = Sheet::open(destination, identity, derive::points_needed(shape))?;
            let derived = derive::write(backend, shape, &queries, &sheet, progress)
                .and_then(|()| check::check(backend, shape, &queries, &sheet));
            match derived {
                Ok(()) => sheet,
                Err(Error::DamagedKey { .. } | Error::InvalidProof) => {
                    sheet.discard();
                    return Err(blame(parameters, &queries));
                }
                Err(error) => return Err(error),
            }
        }
    };
    let mut attached = parameters.clone();
    attached.prepared = Some(sheet.finish()?);
    Ok(attached)
}

/// Why the work came out wrong: the key if the host finds fault with it, and otherwise the machine.
fn blame(parameters: &Parameters, queries: &Queries) -> Error {
    let key_fault = parameters.storage.check_unchanged().and_then(|()| {
        [&queries.h, &queries.l].into_iter().try_for_each(|points| {
            let mut tiles = derive::tiles(points.count(), MAX_TILE);
            tiles.try_for_each(|tile| points.check(tile))
        })
    });
    key_fault.err().unwrap_or_else(|| {
        let cause = "the prepared key came out wrong and was deleted; check the key and the disk, then prepare it again";
        Error::Device(cause.to_owned())
    })
}
