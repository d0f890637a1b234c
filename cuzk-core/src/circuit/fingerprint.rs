//! One scalar that tells shapes apart, and is the same however a shape is cut into blocks.
//!
//! It is the sum over all entries of `coefficient * x^row * y^variable * w^matrix`, at a fixed
//! point. It guards against mistakes and not against malice, which verifying each proof does.

use blstrs::Scalar;
use ff::{Field, PrimeField};
use rayon::prelude::*;

use super::shape::{Matrix, Section, Shape};

fn power(base: Scalar, exponent: usize) -> Scalar {
    base.pow_vartime([exponent as u64])
}

pub(crate) fn fingerprint(shape: &Shape) -> Scalar {
    // Powers of a generator, too far apart for the rows of one to reach those of the next.
    let [x, y, w] = [1, 2, 3].map(|limb| {
        let mut exponent = [0; 4];
        exponent[limb] = 1;
        Scalar::MULTIPLICATIVE_GENERATOR.pow_vartime(exponent)
    });
    let of_matrix = |matrix: Matrix| {
        let sections = shape.sections().par_iter();
        sections.map(|section| of_section(shape, section, matrix, x, y)).sum::<Scalar>()
            * power(w, matrix as usize)
    };
    Matrix::ALL.into_par_iter().map(of_matrix).sum()
}

fn of_section(shape: &Shape, section: &Section, matrix: Matrix, x: Scalar, y: Scalar) -> Scalar {
    let mut own = vec![Scalar::ZERO; section.variables];
    let weights = std::iter::successors(Some(Scalar::ONE), |weight| Some(weight * x));
    let linked = shape.add_columns(section, matrix, weights, &mut own);
    let own = own.iter().rev().fold(Scalar::ZERO, |sum, column| sum * y + column);
    let of_copy = |copy: usize| {
        let links = section.links_of(copy).iter().zip(&linked);
        let links = links.filter(|(_, column)| **column != Scalar::ZERO);
        let linked: Scalar =
            links.map(|(&variable, column)| power(y, variable as usize) * column).sum();
        (own * power(y, section.first_variable + copy * section.variables) + linked)
            * power(x, section.first_row + copy * section.rows())
    };
    (0..section.copies).into_par_iter().map(of_copy).sum()
}
