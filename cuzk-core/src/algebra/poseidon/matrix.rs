//! Small square matrices of scalars.

use blstrs::Scalar;
use ff::Field;

use crate::algebra::inverse;

#[derive(Clone, Debug)]
pub(super) struct Matrix {
    pub rows: Vec<Vec<Scalar>>,
}

impl Matrix {
    fn from_fn(size: usize, entry: impl Fn(usize, usize) -> Scalar) -> Self {
        Self { rows: (0..size).map(|i| (0..size).map(|j| entry(i, j)).collect()).collect() }
    }

    pub fn cauchy(size: usize) -> Self {
        Self::from_fn(size, |i, j| inverse(Scalar::from((size + i + j) as u64)))
    }

    pub fn from_columns(columns: &[Vec<Scalar>]) -> Self {
        Self::from_fn(columns.len(), |i, j| columns[j][i])
    }

    pub fn times(&self, vector: &[Scalar]) -> Vec<Scalar> {
        self.rows.iter().map(|row| row.iter().zip(vector).map(|(a, b)| a * b).sum()).collect()
    }

    /// By Gauss-Jordan elimination.
    pub fn inverse(mut self) -> Option<Self> {
        let size = self.rows.len();
        let mut result = Self::from_fn(size, |i, j| Scalar::from(u64::from(i == j)));
        for column in 0..size {
            let pivot = (column..size).find(|&i| !self.rows[i][column].is_zero_vartime())?;
            let scale = inverse(self.rows[pivot][column]);
            let mut multiples: Vec<_> = self.rows.iter().map(|row| row[column]).collect();
            multiples.swap(column, pivot);
            multiples[column] = Scalar::ZERO;
            for rows in [&mut self.rows, &mut result.rows] {
                rows.swap(column, pivot);
                rows[column].iter_mut().for_each(|entry| *entry *= scale);
                let pivot_row = rows[column].clone();
                for (row, multiple) in rows.iter_mut().zip(&multiples) {
                    row.iter_mut().zip(&pivot_row).for_each(|(entry, by)| *entry -= multiple * by);
                }
            }
        }
        Some(result)
    }
}
