//! The arithmetic that makes keys and prepares them.

mod fixed_base;
mod points;

use blstrs::{G1Projective as G1, Scalar};
use cuzk_core::backend::{Curve, GroupId, Points, Setup, SparseRows};
use cuzk_core::{Error, Result};

use crate::Cpu;
use crate::algebra::affine::rename;
use crate::algebra::field::{Fp, Fp2};

impl Setup for Cpu {
    fn multiples<G: Curve>(
        &self,
        base: G,
        scalars: &[Scalar],
        out: &mut [u8],
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<()> {
        if out.len() != scalars.len() * G::POINT_BYTES {
            let cause = format!("{} points do not fill {} bytes", scalars.len(), out.len());
            return Err(Error::Input(cause));
        }
        match G::ID {
            GroupId::G1 => fixed_base::multiples::<Fp>(rename(base), scalars, out, advance),
            GroupId::G2 => fixed_base::multiples::<Fp2>(rename(base), scalars, out, advance),
        }
        Ok(())
    }

    fn butterflies(
        &self,
        points: &Points<G1>,
        factors: &[Scalar],
        stages: &[Vec<Scalar>],
    ) -> Result<Vec<u8>> {
        points::butterflies(points, factors, stages)
    }

    fn combine_points(
        &self,
        points: &Points<G1>,
        rows: &SparseRows,
        coefficients: &[Scalar],
        count: usize,
    ) -> Result<Vec<u8>> {
        points::combine_points(points, rows, coefficients, count)
    }
}
