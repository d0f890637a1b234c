//! Products of a shape's matrices with vectors, on the host.

use blstrs::Scalar;
use ff::Field;
use rayon::prelude::*;

use super::shape::{Matrix, Section, Shape, Term};
use super::witness::Witness;
use crate::error::{Error, Result};
use crate::host::reserve_huge;

impl Shape {
    /// `matrix` times `witness`, padded with zeros to the size of the domain.
    pub fn multiply(&self, matrix: Matrix, witness: &Witness) -> Vec<Scalar> {
        let mut product = Vec::new();
        reserve_huge(&mut product, self.domain_size());
        for section in &self.sections {
            let rows = section.row_range().into_par_iter();
            product.par_extend(rows.map(|row| self.dot(section, matrix, row, witness)));
        }
        product.resize(self.domain_size(), Scalar::ZERO);
        product
    }

    /// The entry of A in `row` that multiplies the constant one, or zero past the last row.
    pub fn constant_term(&self, row: usize) -> Scalar {
        let after = self.sections.partition_point(|section| section.row_range().end <= row);
        let Some(section) = self.sections.get(after) else { return Scalar::ZERO };
        let row = row - section.first_row;
        let entries = section.entries(Matrix::A, row / section.rows(), row % section.rows());
        entries.filter(|entry| entry.0 == 0).map(|entry| self.coefficients[entry.1 as usize]).sum()
    }

    /// Checks every constraint, and names the first that `witness` fails.
    pub fn check(&self, witness: &Witness) -> Result<()> {
        self.check_fits(witness)?;
        let failing = self.sections.iter().find_map(|section| {
            section.row_range().into_par_iter().find_first(|&row| {
                let [a, b, c] = Matrix::ALL.map(|matrix| self.dot(section, matrix, row, witness));
                a * b != c
            })
        });
        failing.map_or(Ok(()), |row| Err(Error::Unsatisfied { row, path: None }))
    }

    #[inline]
    fn dot(&self, section: &Section, matrix: Matrix, row: usize, witness: &Witness) -> Scalar {
        let row = row - section.first_row;
        let mut sum = Scalar::ZERO;
        for (variable, coefficient) in
            section.entries(matrix, row / section.rows(), row % section.rows())
        {
            if witness.ones().get(variable) {
                sum += &self.coefficients[coefficient as usize];
            } else if let Some(rank) = witness.wide().rank(variable) {
                self.add_scaled(&mut sum, coefficient, &witness.wide_values()[rank]);
            }
        }
        sum
    }

    #[inline]
    fn add_scaled(&self, sum: &mut Scalar, coefficient: u32, value: &Scalar) {
        match coefficient {
            Term::ONE => *sum += value,
            Term::MINUS_ONE => *sum -= value,
            _ => *sum += self.coefficients[coefficient as usize] * value,
        }
    }

    /// For each variable, the sum over rows of its entry in `matrix` times the row's weight.
    pub(crate) fn multiply_transposed(&self, matrix: Matrix, weights: &[Scalar]) -> Vec<Scalar> {
        let mut sums: Vec<_> = rayon::iter::repeat_n(Scalar::ZERO, self.variables).collect();
        for section in &self.sections {
            let mut rest = &mut sums[section.first_variable..];
            let copies: Vec<_> = (0..section.copies)
                .filter_map(|_| rest.split_off_mut(..section.variables))
                .collect();
            let of_copy = |(copy, own): (usize, _)| {
                let weights = weights[section.first_row + copy * section.rows()..].iter().copied();
                self.add_columns(section, matrix, weights, own)
            };
            let linked: Vec<_> = copies.into_par_iter().enumerate().map(of_copy).collect();
            for (&variable, sum) in section.links.iter().zip(linked.iter().flatten()) {
                sums[variable as usize] += sum;
            }
        }
        sums
    }

    /// The same sums for one copy of a block. Those of its own variables are added to `own`, and
    /// those of its links are returned.
    pub(super) fn add_columns(
        &self,
        section: &Section,
        matrix: Matrix,
        weights: impl Iterator<Item = Scalar>,
        own: &mut [Scalar],
    ) -> Vec<Scalar> {
        let mut linked = vec![Scalar::ZERO; section.links_per_copy()];
        for (row, weight) in (0..section.rows()).zip(weights) {
            for term in section.matrices[matrix as usize].row(row) {
                let sum = match term.link() {
                    Some(link) => &mut linked[link],
                    None => &mut own[term.column as usize],
                };
                self.add_scaled(sum, term.coefficient, &weight);
            }
        }
        linked
    }
}
