//! The arithmetic that makes keys and prepares them.

mod fixed_base;

use blstrs::{G1Affine, G1Projective as G1, Scalar};
use cuzk_core::backend::{Curve, GroupId, Points, Setup, SparseRows, Term};
use cuzk_core::{Error, Result};
use ff::Field;
use group::{Curve as _, Group};
use rayon::prelude::*;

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
        points.check_stages(factors, stages)?;
        let mut points = points.decode(0..points.count())?;
        let scale = |(index, point): (usize, &mut G1)| {
            *point = times(point, &factors[index % factors.len()])
        };
        points.par_iter_mut().enumerate().for_each(scale);
        for twiddles in stages {
            let half = points.len() / twiddles.len() / 2;
            points.par_chunks_mut(2 * half).zip(twiddles).for_each(|(block, twiddle)| {
                let (lower, upper) = block.split_at_mut(half);
                lower.par_iter_mut().zip(upper).for_each(|(u, v)| {
                    let product = times(v, twiddle);
                    (*u, *v) = (*u + product, *u - product);
                });
            });
        }
        Ok(encode(&points))
    }

    fn combine_points(
        &self,
        points: &Points<G1>,
        rows: &SparseRows,
        coefficients: &[Scalar],
        count: usize,
    ) -> Result<Vec<u8>> {
        points.check_rows(rows, coefficients, count)?;
        let products = |(row, point): (usize, G1)| {
            rows.row(row).iter().map(move |term| match term.coefficient {
                Term::ONE => point,
                Term::MINUS_ONE => -point,
                other => point * coefficients[other as usize],
            })
        };
        let points = points.decode(0..points.count())?;
        let products: Vec<_> = points.into_par_iter().enumerate().flat_map_iter(products).collect();
        let mut sums = vec![G1::identity(); count];
        for (term, product) in rows.terms.iter().zip(products) {
            sums[term.column as usize] += product;
        }
        Ok(encode(&sums))
    }
}

/// Many factors are zero or one, which blst takes as long over as any other.
fn times(point: &G1, factor: &Scalar) -> G1 {
    match factor {
        _ if *factor == Scalar::ZERO => G1::identity(),
        _ if *factor == Scalar::ONE => *point,
        _ => point * factor,
    }
}

fn encode(points: &[G1]) -> Vec<u8> {
    points.par_iter().flat_map_iter(|point| G1Affine::to_uncompressed(&point.to_affine())).collect()
}
