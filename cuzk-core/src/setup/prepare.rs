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
mod partial;
mod shortcut;
mod steps;
mod transform;

use std::path::Path;

use tracing::{info_span, warn};

use self::check::is_derived_from;
use self::partial::Partial;
use super::options::{Destination, Progress, Trapdoor};
use crate::backend::Backend;
use crate::circuit::Shape;
use crate::error::{Error, Result};
use crate::keyfile::prepared::Identity;
use crate::keyfile::{Parameters, Prepared};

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
    parameters.check_fits(shape)?;
    if let Destination::File(path) = destination
        && path.exists()
    {
        match check_existing(backend, shape, parameters, path) {
            Ok(()) => return Ok(parameters.with_prepared(path)),
            Err(fault @ Error::PreparedKey { .. }) => warn!("{fault}; preparing it again"),
            Err(error) => return Err(error),
        }
    }
    let identity = Identity::of(parameters, shape);
    let partial = match trapdoor {
        Some(trapdoor) => {
            shortcut::check_trapdoor(shape, parameters, &trapdoor)?;
            let partial = Partial::open(destination, identity, identity.points())?;
            shortcut::write(backend, shape, &trapdoor, &partial, progress)?;
            partial
        }
        None => {
            let partial = Partial::open(destination, identity, derive::points_needed(shape))?;
            let queries = parameters.queries();
            let is_right = derive::write(backend, shape, &queries, &partial, progress)
                .and_then(|()| is_derived_from(backend, shape, &queries, partial.lists()?));
            match is_right {
                Ok(true) => partial,
                Ok(false) | Err(Error::DamagedKey { .. }) => {
                    partial.discard();
                    return Err(why_it_came_out_wrong(parameters));
                }
                Err(error) => return Err(error),
            }
        }
    };
    Ok(parameters.with_source(partial.finish()?))
}

/// The header names only the verifying key, so it also fits a file that was prepared from a
/// damaged copy of the key. Only the points themselves can tell.
fn check_existing<B: Backend>(
    backend: &B,
    shape: &Shape,
    parameters: &Parameters,
    path: &Path,
) -> Result<()> {
    let prepared = Prepared::open(&parameters.with_prepared(path), shape)?;
    prepared.check_sum()?;
    let lists = [prepared.u.clone(), prepared.l.clone()];
    match is_derived_from(backend, shape, &parameters.queries(), lists)? {
        true => Ok(()),
        false => Err(prepared.fault("its points do not follow from the key's")),
    }
}

/// The key, if the host finds fault with it, and otherwise the machine.
fn why_it_came_out_wrong(parameters: &Parameters) -> Error {
    let queries = parameters.queries();
    let key_fault = (parameters.storage.check_unchanged())
        .and_then(|()| queries.h.check_on_curve())
        .and_then(|()| queries.l.check_on_curve());
    key_fault.err().unwrap_or_else(|| {
        let cause = "the prepared key came out wrong and was deleted; check the key and the disk, then prepare it again";
        Error::Device(cause.to_owned())
    })
}
