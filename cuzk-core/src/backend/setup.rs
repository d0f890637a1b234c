//! The arithmetic that makes keys and prepares them.

use blstrs::{G1Projective as G1, Scalar};
use ff::Field;
use rayon::prelude::*;

use crate::algebra::Curve;
use crate::circuit::{SparseRows, Term};
use crate::error::{Error, Result};
use crate::keyfile::Points;

/// Arithmetic whose results are lists of points, uncompressed as in a key file. No proof needs it.
pub trait Setup {
    /// Writes `scalars[i] * base` to `out`, which the points must fill. `advance` is told each
    /// time that so many more are done.
    fn multiples<G: Curve>(
        &self,
        base: G,
        scalars: &[Scalar],
        out: &mut [u8],
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<()>;

    /// Stages of a transform on points, whose number is a power of two.
    ///
    /// The points are first multiplied by `factors`, which has one for each point or one for all.
    /// Then a stage of `m` twiddles cuts them into `m` blocks, and takes each block's halves `u`
    /// and `v` to `u + twiddle * v` and `u - twiddle * v`.
    fn butterflies(
        &self,
        points: &Points<G1>,
        factors: &[Scalar],
        stages: &[Vec<Scalar>],
    ) -> Result<Vec<u8>>;

    /// `count` sums of multiples of points. Row `i` of `rows` says to which sums point `i` is
    /// added, and times which of the `coefficients`, which start with 1 and -1.
    fn combine_points(
        &self,
        points: &Points<G1>,
        rows: &SparseRows,
        coefficients: &[Scalar],
        count: usize,
    ) -> Result<Vec<u8>>;
}

impl Points<G1> {
    /// Checks the arguments of [`Setup::butterflies`].
    pub fn check_stages(&self, factors: &[Scalar], stages: &[Vec<Scalar>]) -> Result<()> {
        let count = self.count();
        let given = factors.len();
        if given != 1 && given != count {
            return Err(Error::Input(format!("{count} points cannot take {given} factors")));
        }
        let fits = |twiddles: &Vec<_>| twiddles.len().is_power_of_two() && twiddles.len() < count;
        if count.is_power_of_two() && stages.iter().all(fits) {
            return Ok(());
        }
        Err(Error::Input(format!("these stages do not cut {count} points into even blocks")))
    }

    /// Checks the arguments of [`Setup::combine_points`].
    pub fn check_rows(
        &self,
        rows: &SparseRows,
        coefficients: &[Scalar],
        count: usize,
    ) -> Result<()> {
        let SparseRows { offsets, terms } = rows;
        let exists = |term: &Term| {
            (term.column as usize) < count && (term.coefficient as usize) < coefficients.len()
        };
        if offsets.len() == self.count() + 1
            && (offsets[0], offsets[self.count()] as usize) == (0, terms.len())
            && offsets.is_sorted()
            && coefficients.starts_with(&[Scalar::ONE, -Scalar::ONE])
            && terms.par_iter().all(exists)
        {
            return Ok(());
        }
        let points = self.count();
        Err(Error::Input(format!("these rows do not combine {points} points into {count} sums")))
    }
}
