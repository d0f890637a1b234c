//! The plain way to do what prepared keys ask of a backend, for one that has none of its own.

use blstrs::{G1Affine, G1Projective as G1, Scalar};
use ff::Field;
use group::{Curve as _, Group};
use rayon::prelude::*;

use crate::backend::{Backend, Curve, Matrix, Points, SparseRows, Term};
use crate::points::decode_g1;
use crate::polynomials::differentiate;
use crate::{Error, Result, Shape};

pub(crate) fn derivative_form<B: Backend + ?Sized>(
    backend: &B,
    shape: &Shape,
    matrices: &B::Matrices,
    witness: &B::Witness,
) -> Result<B::Vector> {
    let rows = |matrix| backend.read(&backend.multiply(matrices, matrix, witness)?.0);
    let rows = [rows(Matrix::A)?, rows(Matrix::B)?];
    backend.write(&shape.derivative_form(rows, |values| differentiate(backend, values))?)
}

pub(crate) fn butterflies(
    points: &Points<G1>,
    factors: &[Scalar],
    stages: &[Vec<Scalar>],
) -> Result<Vec<u8>> {
    points.check_stages(factors, stages)?;
    let mut points = decode(points)?;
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
    let products: Vec<_> =
        decode(points)?.into_par_iter().enumerate().flat_map_iter(products).collect();
    let mut sums = vec![G1::identity(); count];
    rows.terms
        .iter()
        .zip(products)
        .for_each(|(term, product)| sums[term.column as usize] += product);
    Ok(encode(&sums))
}

impl Points<G1> {
    /// Checks the arguments of [`Backend::butterflies`].
    pub fn check_stages(&self, factors: &[Scalar], stages: &[Vec<Scalar>]) -> Result<()> {
        let (count, given) = (self.count(), factors.len());
        if given != 1 && given != count {
            return Err(Error::Input(format!("{count} points cannot take {given} factors")));
        }
        let fits = |twiddles: &Vec<_>| twiddles.len().is_power_of_two() && twiddles.len() < count;
        if count.is_power_of_two() && stages.iter().all(fits) {
            return Ok(());
        }
        Err(Error::Input(format!("these stages do not cut {count} points into even blocks")))
    }

    /// Checks the arguments of [`Backend::combine_points`].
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

fn decode(points: &Points<G1>) -> Result<Vec<G1>> {
    let bytes = points.to_vec(0..points.count())?;
    let decode =
        |(index, point)| decode_g1(point).map(G1::from).ok_or_else(|| points.damaged_at(index));
    bytes.par_chunks(G1::POINT_BYTES).enumerate().map(decode).collect()
}

fn encode(points: &[G1]) -> Vec<u8> {
    points.par_iter().flat_map_iter(|point| G1Affine::to_uncompressed(&point.to_affine())).collect()
}
