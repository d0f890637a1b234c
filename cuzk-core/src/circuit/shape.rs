//! A circuit's three matrices, with each repeated block of rows stored once.
//!
//! Variables are numbered as in a [`Witness`]: the constant one, the inputs, then the
//! auxiliary variables. Rows and auxiliary variables are shared out, in order, among
//! sections. The last section is the row for each input that bellperson appends.

use std::ops::Range;

use blstrs::Scalar;
use rayon::prelude::*;

use super::bitmap::{Bitmap, Selection};
use super::witness::Witness;
use crate::error::{Error, Result};

/// Row and variable numbers fit 31 bits; the quotient's coset needs a root of twice the domain's order.
pub(crate) const MAX_COUNT: usize = 1 << 31;

/// One of the matrices of the constraints `Az * Bz = Cz`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matrix {
    /// The left factors.
    A,
    /// The right factors.
    B,
    /// The products.
    C,
}

impl Matrix {
    /// All three, in order.
    pub const ALL: [Self; 3] = [Self::A, Self::B, Self::C];
}

/// A non-zero entry of a matrix.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Term {
    /// One of the block's own variables or, with [`Term::LINK`] set, one of its links.
    pub column: u32,
    /// An index into [`Shape::coefficients`].
    pub coefficient: u32,
}

impl Term {
    /// Marks a column that lies outside the block.
    pub const LINK: u32 = 1 << 31;
    /// The index of the coefficient 1.
    pub const ONE: u32 = 0;
    /// The index of the coefficient -1.
    pub const MINUS_ONE: u32 = 1;

    pub(crate) fn link(self) -> Option<usize> {
        (self.column & Self::LINK != 0).then_some((self.column & !Self::LINK) as usize)
    }
}

/// One block of one matrix, in compressed sparse row form.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SparseRows {
    /// Row `i` is `terms[offsets[i]..offsets[i + 1]]`.
    pub offsets: Vec<u32>,
    /// The entries, row by row.
    pub terms: Vec<Term>,
}

impl Default for SparseRows {
    fn default() -> Self {
        Self { offsets: vec![0], terms: Vec::new() }
    }
}

impl SparseRows {
    /// The entries of one row.
    pub fn row(&self, row: usize) -> &[Term] {
        &self.terms[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }
}

/// Consecutive copies of one block of rows. Each copy has its own auxiliary variables,
/// and reaches all other variables through its own row of a table of links.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Section {
    /// The block's part of A, B and C.
    pub matrices: [SparseRows; 3],
    /// The number of copies, at least one.
    pub copies: usize,
    /// The first row of the first copy.
    pub first_row: usize,
    /// The first variable of the first copy.
    pub first_variable: usize,
    /// The number of variables that each copy owns.
    pub variables: usize,
    /// The variables that the links stand for, copy after copy.
    pub links: Vec<u32>,
}

impl Section {
    /// The number of rows in one copy.
    pub fn rows(&self) -> usize {
        self.matrices[0].offsets.len() - 1
    }

    /// The number of links of one copy.
    pub fn links_per_copy(&self) -> usize {
        self.links.len() / self.copies
    }

    pub(crate) fn row_range(&self) -> Range<usize> {
        self.first_row..self.first_row + self.copies * self.rows()
    }

    pub(crate) fn links_of(&self, copy: usize) -> &[u32] {
        &self.links[copy * self.links_per_copy()..][..self.links_per_copy()]
    }

    /// The variable and coefficient index of each entry in a row of one copy.
    #[inline]
    pub(crate) fn entries(
        &self,
        matrix: Matrix,
        copy: usize,
        row: usize,
    ) -> impl Iterator<Item = (usize, u32)> {
        let own = self.first_variable + copy * self.variables;
        self.matrices[matrix as usize].row(row).iter().map(move |term| {
            let variable = match term.link() {
                Some(link) => self.links_of(copy)[link] as usize,
                None => own + term.column as usize,
            };
            (variable, term.coefficient)
        })
    }
}

/// The constraints of a circuit. Two shapes are equal when their matrices are, however
/// they are cut into blocks.
pub struct Shape {
    pub(crate) inputs: usize,
    pub(crate) variables: usize,
    pub(crate) coefficients: Vec<Scalar>,
    pub(crate) sections: Vec<Section>,
}

impl Shape {
    /// The number of inputs, the constant one included.
    pub fn inputs(&self) -> usize {
        self.inputs
    }

    /// The number of variables, inputs included.
    pub fn variables(&self) -> usize {
        self.variables
    }

    /// The number of rows: the circuit's constraints, and one more for each input.
    pub fn rows(&self) -> usize {
        self.sections.last().map_or(0, |last| last.row_range().end)
    }

    /// The size of the evaluation domain: the least power of two that covers the rows.
    pub fn domain_size(&self) -> usize {
        self.rows().next_power_of_two()
    }

    /// The distinct coefficients.
    pub fn coefficients(&self) -> &[Scalar] {
        &self.coefficients
    }

    /// The blocks, in order of rows and of variables.
    pub fn sections(&self) -> &[Section] {
        &self.sections
    }

    /// The memory that the shape takes.
    pub fn bytes(&self) -> usize {
        let matrix =
            |rows: &SparseRows| size_of_val(&rows.offsets[..]) + size_of_val(&rows.terms[..]);
        let section = |section: &Section| {
            size_of_val(&section.links[..]) + section.matrices.iter().map(matrix).sum::<usize>()
        };
        size_of_val(&self.coefficients[..]) + self.sections.iter().map(section).sum::<usize>()
    }

    /// The variables that occur in A, and those in B. A key's A and B queries have a point for each.
    pub(crate) fn in_a_and_b(&self) -> [Selection; 2] {
        rayon::join(|| self.occurring(Matrix::A), || self.occurring(Matrix::B)).into()
    }

    fn occurring(&self, matrix: Matrix) -> Selection {
        let mut bitmap = Bitmap::zeros(self.inputs);
        let mut linked = Vec::new();
        for section in &self.sections {
            let mut own = Bitmap::zeros(section.variables);
            let mut links = Bitmap::zeros(section.links_per_copy());
            for term in &section.matrices[matrix as usize].terms {
                match term.link() {
                    Some(link) => links.set(link),
                    None => own.set(term.column as usize),
                }
            }
            for copy in 0..section.copies {
                bitmap.append(&own);
                linked.extend(links.positions().map(|link| section.links_of(copy)[link]));
            }
        }
        linked.into_iter().for_each(|variable| bitmap.set(variable as usize));
        Selection::new(bitmap)
    }

    /// A key's L query has a point for each variable after the inputs, and a prepared key's for all.
    pub(crate) fn variables_from(&self, first: usize) -> Selection {
        let mut bitmap = Bitmap::zeros(first);
        while bitmap.len() < self.variables {
            bitmap.push(u64::MAX, (self.variables - bitmap.len()).min(64));
        }
        Selection::new(bitmap)
    }

    pub(crate) fn check_fits(&self, witness: &Witness) -> Result<()> {
        let inputs = witness.public_inputs().len() + 1;
        let variables = witness.variables();
        if (inputs, variables) == (self.inputs, self.variables) {
            return Ok(());
        }
        Err(Error::Input(format!(
            "the witness has {inputs} inputs and {variables} variables, but the circuit has {} and {}; \
             a circuit must allocate the same variables whatever its values",
            self.inputs, self.variables
        )))
    }

    fn sorted_row(&self, matrix: Matrix, row: usize) -> Vec<(usize, Scalar)> {
        let section =
            &self.sections[self.sections.partition_point(|section| section.row_range().end <= row)];
        let row = row - section.first_row;
        let mut entries: Vec<_> = section
            .entries(matrix, row / section.rows(), row % section.rows())
            .map(|(variable, coefficient)| (variable, self.coefficients[coefficient as usize]))
            .collect();
        entries.sort_unstable_by_key(|&(variable, _)| variable);
        entries
    }
}

impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        let same_row = |row| {
            Matrix::ALL
                .iter()
                .all(|&matrix| self.sorted_row(matrix, row) == other.sorted_row(matrix, row))
        };
        (self.inputs, self.variables, self.rows()) == (other.inputs, other.variables, other.rows())
            && (0..self.rows()).into_par_iter().all(same_row)
    }
}

impl std::fmt::Debug for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Shape")
            .field("rows", &self.rows())
            .field("inputs", &self.inputs)
            .field("variables", &self.variables)
            .finish_non_exhaustive()
    }
}
