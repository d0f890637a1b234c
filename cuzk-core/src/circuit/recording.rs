//! Runs a bellperson circuit for its constraints alone, and cuts them into a [`Shape`].

use std::collections::HashMap;
use std::ops::Range;

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use ff::Field;

use super::shape::{MAX_COUNT, Section, Shape, SparseRows, Term};
use crate::error::{Error, Result};

/// A place in a recording: how much had been made when synthesis got there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// Constraints.
    pub rows: usize,
    /// Inputs, the constant one included.
    pub inputs: usize,
    /// Auxiliary variables.
    pub aux: usize,
}

/// The constraints of a circuit as its gadgets made them.
#[derive(Debug)]
pub struct Recording {
    extent: Extent,
    /// Here a column is an auxiliary variable or, with [`Term::LINK`] set, an input.
    matrices: [SparseRows; 3],
    coefficients: Coefficients,
}

impl Shape {
    /// Records any bellperson circuit, as one block. Its values are never asked for.
    pub fn record(circuit: impl Circuit<Scalar>) -> Result<Self> {
        let recording = Recording::of(circuit)?;
        let whole = Extent { inputs: 1, ..Extent::default() }..recording.extent;
        recording.repeat(whole, 1, |_, aux| aux)
    }
}

impl Recording {
    /// Records `circuit`.
    pub fn of(circuit: impl Circuit<Scalar>) -> Result<Self> {
        let mut recording = Self::with_one();
        circuit.synthesize(&mut recording)?;
        Ok(recording)
    }

    /// It has only the constant one.
    pub(crate) fn with_one() -> Self {
        Self { extent: Extent { inputs: 1, ..Extent::default() }, ..Self::new() }
    }

    /// It numbers its variables as if it went on from `start`, and its rows from zero.
    pub(crate) fn after(start: Extent) -> Self {
        Self { extent: Extent { rows: 0, ..start }, ..Self::new() }
    }

    /// The first of `other`'s rows that is not the same as this one's, counted from `first_row`,
    /// when the auxiliary variable `i` is taken for `relink(i)` here. `other` must have no more rows
    /// than that leaves.
    pub(crate) fn first_difference(
        &self,
        first_row: usize,
        other: &Self,
        relink: impl Fn(usize) -> usize,
    ) -> Option<usize> {
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        (0..other.extent.rows).find(|&row| {
            (0..3).any(|matrix| {
                self.sort_row(matrix, first_row + row, &relink, &mut ours);
                other.sort_row(matrix, row, |aux| aux, &mut theirs);
                ours != theirs
            })
        })
    }

    /// Sets `terms` to a row's columns in order, each once, with their coefficients.
    fn sort_row(
        &self,
        matrix: usize,
        row: usize,
        relink: impl Fn(usize) -> usize,
        terms: &mut Vec<(u32, Scalar)>,
    ) {
        terms.clear();
        terms.extend(self.matrices[matrix].row(row).iter().map(|term| {
            let column =
                term.link().map_or_else(|| relink(term.column as usize) as u32, |_| term.column);
            (column, self.coefficients.values[term.coefficient as usize])
        }));
        terms.sort_unstable_by_key(|&(column, _)| column);
        terms.dedup_by(|(column, value), (kept, sum)| {
            (column == kept).then(|| *sum += &*value).is_some()
        });
    }

    /// How much has been recorded.
    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// The shape of the circuit that has `copies` copies of `block` where this one has one.
    ///
    /// Each copy gets its own inputs and auxiliary variables. Where the block reads the
    /// auxiliary variable `i` made before it, a copy reads `relink(copy, i)`. Rows after the
    /// block that read its variables read those of the last copy.
    pub fn repeat(
        mut self,
        block: Range<Extent>,
        copies: usize,
        relink: impl Fn(usize, usize) -> usize,
    ) -> Result<Shape> {
        let Range { start, end } = block;
        let all = self.extent;
        let ordered =
            |a: Extent, b: Extent| a.rows <= b.rows && a.inputs <= b.inputs && a.aux <= b.aux;
        if copies == 0 || start.inputs == 0 || !ordered(start, end) || !ordered(end, all) {
            return Err(Error::Input(format!(
                "{copies} copies of {block:?} cannot be cut from {all:?}"
            )));
        }
        let block_inputs = end.inputs - start.inputs;
        let block_aux = end.aux - start.aux;
        let grown =
            |total: usize, each: usize| each.saturating_mul(copies - 1).saturating_add(total);
        let inputs = grown(all.inputs, block_inputs);
        let variables = grown(all.aux, block_aux).saturating_add(inputs);
        let rows = grown(all.rows, end.rows - start.rows).saturating_add(inputs);
        let entries = self.matrices.iter().map(|matrix| matrix.terms.len()).max().unwrap_or(0);
        if rows.max(variables).max(entries) >= MAX_COUNT {
            return Err(Error::Input(format!(
                "the circuit has {rows} rows, {variables} variables and {entries} recorded entries \
                 in a matrix; each must be below {MAX_COUNT}"
            )));
        }

        // Where a recorded variable stands in the whole circuit, as copy `copy` sees it.
        let place = |copy: usize, index: Index| match index {
            Index::Input(i) if i < start.inputs => Some(i),
            Index::Input(i) => (i < all.inputs).then_some(i + copy * block_inputs),
            Index::Aux(i) if i < start.aux => Some(inputs + i),
            Index::Aux(i) => (i < all.aux).then_some(inputs + i + copy * block_aux),
        };
        let place_in_block = |copy: usize, index: Index| match index {
            Index::Aux(i) if i < start.aux => {
                Some(relink(copy, i)).filter(|&i| i < start.aux).map(|i| inputs + i)
            }
            Index::Aux(_) => None,
            Index::Input(i) => place(copy, index).filter(|_| i < end.inputs),
        };
        let tail = self.split_off(end.rows);
        let body = self.split_off(start.rows);
        let mut sections = vec![
            section(self.matrices, 0..start.aux, 1, place)?,
            section(body, start.aux..end.aux, copies, place_in_block)?,
            section(tail, end.aux..all.aux, 1, |_, index| place(copies - 1, index))?,
            section(input_row(), 0..0, inputs, |input, _| Some(input))?,
        ];
        sections.retain(|section| section.rows() > 0 || section.variables > 0);
        let mut next = (0, inputs);
        for section in &mut sections {
            (section.first_row, section.first_variable) = next;
            next = (section.row_range().end, next.1 + section.copies * section.variables);
        }
        Ok(Shape { inputs, variables, coefficients: self.coefficients.values, sections })
    }

    /// Numbers that overflow here belong to a circuit that `repeat` refuses as too large.
    fn push_row(&mut self, row: [&LinearCombination<Scalar>; 3]) {
        for (matrix, combination) in self.matrices.iter_mut().zip(row) {
            let inputs =
                combination.iter_inputs().map(|(&input, value)| (Term::LINK | input as u32, value));
            let aux = combination.iter_aux().map(|(&aux, value)| (aux as u32, value));
            // A variable whose coefficients cancel gets no point in the key.
            for (column, value) in inputs.chain(aux).filter(|(_, value)| **value != Scalar::ZERO) {
                matrix.terms.push(Term { column, coefficient: self.coefficients.index(value) });
            }
            matrix.offsets.push(matrix.terms.len() as u32);
        }
        self.extent.rows += 1;
    }

    /// Takes away the rows from `row` on.
    fn split_off(&mut self, row: usize) -> [SparseRows; 3] {
        self.matrices.each_mut().map(|matrix| {
            if row == 0 {
                return std::mem::take(matrix);
            }
            let first = matrix.offsets[row];
            let offsets = matrix.offsets[row..].iter().map(|offset| offset - first).collect();
            matrix.offsets.truncate(row + 1);
            SparseRows { offsets, terms: matrix.terms.split_off(first as usize) }
        })
    }
}

/// `input * 0 = 0`, which bellperson adds for each input to keep the inputs independent.
fn input_row() -> [SparseRows; 3] {
    let input = vec![Term { column: Term::LINK, coefficient: Term::ONE }];
    [input, Vec::new(), Vec::new()]
        .map(|terms| SparseRows { offsets: vec![0, terms.len() as u32], terms })
}

/// Renumbers recorded rows so that the auxiliary variables `own` are local and the rest are links.
fn section(
    mut matrices: [SparseRows; 3],
    own: Range<usize>,
    copies: usize,
    place: impl Fn(usize, Index) -> Option<usize>,
) -> Result<Section> {
    let mut outside = vec![Index::Input(0)];
    let mut link_of = HashMap::new();
    for matrix in &mut matrices {
        matrix.offsets.shrink_to_fit();
        matrix.terms.shrink_to_fit();
        // The constant one is by far the commonest link, and is link 0 already.
        for term in matrix.terms.iter_mut().filter(|term| term.column != Term::LINK) {
            if own.contains(&(term.column as usize)) {
                term.column -= own.start as u32;
                continue;
            }
            let index = term.link().map_or(Index::Aux(term.column as usize), Index::Input);
            term.column = *link_of.entry(term.column).or_insert_with(|| {
                outside.push(index);
                Term::LINK | (outside.len() - 1) as u32
            });
        }
    }
    let links = (0..copies)
        .flat_map(|copy| outside.iter().map(move |&index| (copy, index)))
        .map(|(copy, index)| {
            place(copy, index).map(|variable| variable as u32).ok_or_else(|| {
                Error::Input(format!(
                    "a constraint reads {index:?}, which the circuit had not allocated"
                ))
            })
        })
        .collect::<Result<_>>()?;
    Ok(Section { matrices, copies, first_row: 0, first_variable: 0, variables: own.len(), links })
}

/// A table of the distinct coefficients.
#[derive(Debug)]
struct Coefficients {
    values: Vec<Scalar>,
    indices: HashMap<[u64; 4], u32>,
}

impl Coefficients {
    fn index(&mut self, value: &Scalar) -> u32 {
        if let Some(unit) = self.values[..2].iter().position(|unit| unit == value) {
            return unit as u32;
        }
        *self.indices.entry(blst::blst_fr::from(*value).l).or_insert_with(|| {
            self.values.push(*value);
            (self.values.len() - 1) as u32
        })
    }
}

impl ConstraintSystem<Scalar> for Recording {
    type Root = Self;

    fn new() -> Self {
        let coefficients =
            Coefficients { values: vec![Scalar::ONE, -Scalar::ONE], indices: HashMap::new() };
        Self { extent: Extent::default(), matrices: Default::default(), coefficients }
    }

    fn alloc<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError> {
        self.extent.aux += 1;
        Ok(Variable(Index::Aux(self.extent.aux - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError> {
        self.extent.inputs += 1;
        Ok(Variable(Index::Input(self.extent.inputs - 1)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LB: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LC: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
        let zero = LinearCombination::zero;
        self.push_row([&a(zero()), &b(zero()), &c(zero())]);
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }

    fn is_extensible() -> bool {
        true
    }

    /// The first input of `other` stands in for the constant one.
    fn extend(&mut self, other: &Self) {
        let coefficients: Vec<_> =
            other.coefficients.values.iter().map(|value| self.coefficients.index(value)).collect();
        let Extent { inputs, aux, .. } = self.extent;
        for (matrix, added) in self.matrices.iter_mut().zip(&other.matrices) {
            let first = matrix.terms.len() as u32;
            matrix
                .offsets
                .extend(added.offsets[1..].iter().map(|offset| offset.wrapping_add(first)));
            matrix.terms.extend(added.terms.iter().map(|term| Term {
                column: match term.link() {
                    Some(0) => term.column,
                    Some(input) => Term::LINK | (inputs + input - 1) as u32,
                    None => (aux + term.column as usize) as u32,
                },
                coefficient: coefficients[term.coefficient as usize],
            }));
        }
        self.extent.rows += other.extent.rows;
        self.extent.inputs += other.extent.inputs.saturating_sub(1);
        self.extent.aux += other.extent.aux;
    }
}
