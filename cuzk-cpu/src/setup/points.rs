//! The arithmetic of preparing a key, in blst's own projective points.

use blstrs::{G1Affine, G1Projective as G1, Scalar};
use cuzk_core::Result;
use cuzk_core::backend::{Points, SparseRows, Term};
use ff::Field;
use group::{Curve as _, Group};
use rayon::prelude::*;

pub(crate) fn butterflies(
    points: &Points<G1>,
    factors: &[Scalar],
    stages: &[Vec<Scalar>],
) -> Result<Vec<u8>> {
    points.check_stages(factors, stages)?;
    let mut points = points.decode(0..points.count())?;
    let scale =
        |(index, point): (usize, &mut G1)| *point = times(point, &factors[index % factors.len()]);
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

/// Many factors are zero or one, which blst takes as long over as any other.
fn times(point: &G1, factor: &Scalar) -> G1 {
    match factor {
        _ if *factor == Scalar::ZERO => G1::identity(),
        _ if *factor == Scalar::ONE => *point,
        _ => point * factor,
    }
}

pub(crate) fn combine_points(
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
    let products: Vec<_> = points
        .decode(0..points.count())?
        .into_par_iter()
        .enumerate()
        .flat_map_iter(products)
        .collect();
    let mut sums = vec![G1::identity(); count];
    rows.terms
        .iter()
        .zip(products)
        .for_each(|(term, product)| sums[term.column as usize] += product);
    Ok(encode(&sums))
}

fn encode(points: &[G1]) -> Vec<u8> {
    points.par_iter().flat_map_iter(|point| G1Affine::to_uncompressed(&point.to_affine())).collect()
}
