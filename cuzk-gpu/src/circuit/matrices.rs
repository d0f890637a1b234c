//! A shape on the device, and its products with a witness.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use blstrs::{G1Projective as G1, Scalar};
use cuzk_core::backend::{Curve, Matrix, Section, SparseRows, Term};
use cuzk_core::{Error, Result, Shape, Witness};
use ff::Field;
use parking_lot::Mutex;

use super::witness::{DeviceWitness, window_bytes};
use crate::card::{Card, Grid};
use crate::driver::{ALIGNMENT, Driver, Queue, Unit};
use crate::kernels::witness::{self as kernel, MultiplyRows};
use crate::memory::{Cache, Demand, Kind, Region, Workspace, footprint};
use crate::scalars::{SCALAR_BYTES, Scalars, as_limbs};

const _: () = assert!(
    size_of::<Term>() == kernel::TERM_BYTES
        && Term::LINK as usize == kernel::LINK
        && Term::ONE as usize == kernel::COEFFICIENT_ONE
        && Term::MINUS_ONE as usize == kernel::COEFFICIENT_MINUS_ONE
);

/// Longer rows run apart from the rest. In PoRep they are 0.1% of the rows and 20% of the terms.
const LONGEST_PLAIN_ROW: usize = 16;
/// What even the smallest circuit needs for buckets and lists.
const LEAST_SCRATCH: usize = 1 << 20;
/// A block's offsets, terms and long rows.
const BUFFERS_PER_BLOCK: usize = 3;

/// What becomes of a product of a matrix and a witness.
#[derive(Clone, Copy)]
pub(crate) enum Use<'a, D: Driver> {
    /// It replaces the vector.
    Set,
    /// It multiplies the vector.
    Times,
    /// It multiplies this, and the result is added to the vector.
    AddTimes(&'a Scalars<D>),
}

/// A shape, which is on the device whenever there is room.
pub struct Matrices<D: Driver> {
    shape: Arc<Shape>,
    /// For each section, those of A, B and C.
    long_rows: Vec<[Vec<u32>; 3]>,
    demand: Demand,
    /// All that a proof must have of the card.
    least_bytes: usize,
    /// The pieces are those of [`Self::buffers`].
    cache: Arc<Cache<D>>,
    workspace: Mutex<Option<Arc<Workspace<D>>>>,
}

fn long_rows(rows: &SparseRows) -> Vec<u32> {
    let length = |row: u32| (rows.offsets[row as usize + 1] - rows.offsets[row as usize]) as usize;
    let mut long: Vec<_> =
        (0..rows.offsets.len() as u32 - 1).filter(|&row| length(row) > LONGEST_PLAIN_ROW).collect();
    long.sort_by_key(|&row| Reverse(length(row)));
    long
}

fn demand_of(shape: &Shape) -> Demand {
    let sections = shape.sections();
    let vector = footprint(SCALAR_BYTES * shape.domain_size());
    // A product takes the witness one copy of a block at a time, if need be, and any value may be wide.
    let widest = sections.iter().map(|section| section.variables).max().unwrap_or(0);
    let links: usize = sections.iter().map(|section| section.links.len()).sum();
    let link_bytes = (size_of::<u32>() + SCALAR_BYTES) * links + 2 * ALIGNMENT;
    let largest = vector.max(SCALAR_BYTES * shape.variables().next_power_of_two());
    Demand {
        vector,
        product: footprint(window_bytes(widest, widest + 128) + link_bytes),
        // With less than a quarter, the windows of the sum over H would be too narrow.
        sum: largest / 4 + LEAST_SCRATCH,
        // Two vectors, a witness that is all wide values, and the widest windows with their pairs.
        most: 4 * largest + (16 * largest).min(2 << 30) + 16 * LEAST_SCRATCH,
        hot_points: G1::POINT_BYTES * shape.domain_size(),
    }
}

impl<D: Driver> Matrices<D> {
    /// Refuses a shape that the card can never prove. `fixed` bytes are taken for good.
    pub(crate) fn load(card: &Card<D>, shape: &Arc<Shape>, fixed: usize) -> Result<Self> {
        let long_rows =
            shape.sections().iter().map(|section| section.matrices.each_ref().map(long_rows));
        let mut matrices = Self {
            shape: shape.clone(),
            long_rows: long_rows.collect(),
            demand: demand_of(shape),
            least_bytes: 0,
            cache: card.memory.new_cache(Kind::Shape),
            workspace: Mutex::default(),
        };
        let bytes: usize = matrices.buffers().map(|buffer| footprint(buffer.len())).sum();
        let kept = footprint(fixed) + bytes;
        let demand = matrices.demand;
        matrices.least_bytes = kept + demand.least();
        card.memory.check_capacity(matrices.least_bytes)?;
        let holds_two =
            card.memory.check_capacity(kept + 2 * demand.vector + demand.product).is_ok();
        // A load evicts nothing. What it cannot have now, the first proof takes.
        let stocked = card.fill_pinned_pool(if holds_two { 0 } else { demand.vector });
        match stocked.and_then(|()| matrices.settle(card, false)) {
            Ok(()) | Err(Error::OutOfDeviceMemory { .. }) => Ok(matrices),
            Err(error) => Err(error),
        }
    }

    /// Takes what a proof needs of the card, from other keys if need be.
    pub(crate) fn make_room(&self, card: &Card<D>) -> Result<()> {
        let blame = |error| card.memory.blame_other_programs(self.least_bytes, error);
        card.take_turn(|| self.settle(card, true).map_err(blame))?;
        card.memory.restore_reserve();
        Ok(())
    }

    /// Puts the shape on the card, and takes the workspace of its proofs.
    fn settle(&self, card: &Card<D>, evict: bool) -> Result<()> {
        let _in_use = match self.install(card, evict) {
            // Another shape's workspace has taken the whole card.
            Err(Error::OutOfDeviceMemory { .. }) if evict => {
                card.memory.drop_workspace();
                self.install(card, evict)
            }
            installed => installed,
        }?;
        let workspace = card.memory.workspace_for(self.demand, evict)?;
        let _previous = self.workspace.lock().replace(workspace);
        Ok(())
    }

    /// The coefficients, and then the buffers of each section's blocks.
    fn buffers(&self) -> impl Iterator<Item = &[u8]> {
        let blocks = self.shape.sections().iter().flat_map(|section| &section.matrices);
        let buffers = blocks.zip(self.long_rows.as_flattened()).flat_map(|(rows, long)| {
            let buffers: [&[u8]; BUFFERS_PER_BLOCK] = [
                bytemuck::cast_slice(&rows.offsets),
                bytemuck::cast_slice(&rows.terms),
                bytemuck::cast_slice(long),
            ];
            buffers
        });
        std::iter::once(bytemuck::cast_slice(as_limbs(self.shape.coefficients()))).chain(buffers)
    }

    /// Sends the buffers that the card lacks.
    fn install(&self, card: &Card<D>, evict: bool) -> Result<Vec<Region<D>>> {
        card.memory.touch(&self.cache);
        let mut pieces = self.cache.pieces();
        for buffer in self.buffers().skip(pieces.len()) {
            let piece = if evict {
                card.memory.lasting(buffer.len())
            } else {
                card.memory.vacant(buffer.len())
            }?;
            card.fill(&piece, buffer)?;
            self.cache.push(piece.clone());
            pieces.push(piece);
        }
        Ok(pieces)
    }

    pub(crate) fn product(
        &self,
        card: &Card<D>,
        matrix: Matrix,
        z: &DeviceWitness<D>,
    ) -> Result<Scalars<D>> {
        let out = card.scalars(self.shape.domain_size())?;
        self.multiply(card, matrix, z, Scalar::ONE, &out, Use::Set).map(|()| out)
    }

    /// Applies `matrix` times `z` to `out`, which has the domain's size. The constant variable
    /// counts as `constant`, which is zero or one. Rows past the last come out as zero.
    pub(crate) fn multiply(
        &self,
        card: &Card<D>,
        matrix: Matrix,
        z: &DeviceWitness<D>,
        constant: Scalar,
        out: &Scalars<D>,
        usage: Use<'_, D>,
    ) -> Result<()> {
        let found = z.host.variables();
        let expected = self.shape.variables();
        if found != expected {
            return Err(Error::Input(format!(
                "the witness has {found} variables, and the circuit {expected}"
            )));
        }
        let (mode, other) = match usage {
            Use::Set => (kernel::SET_OUT, out),
            Use::Times => (kernel::TIMES_OUT, out),
            Use::AddTimes(other) => (kernel::TIMES_OTHER_PLUS_OUT, other),
        };
        assert!(out.count() == self.shape.domain_size() && other.count() == out.count());
        let buffers = self.install(card, true)?;
        let (links, link_values) = link_values(&self.shape, &z.host, constant);
        let links = &card.upload(&links)?;
        let link_values = &card.upload(as_limbs(&link_values))?;
        let budget = card.memory.room() / 2;
        let mut first_link = 0;
        let (blocks, _) = buffers[1..].as_chunks::<BUFFERS_PER_BLOCK>();
        for (section, blocks) in self.shape.sections().iter().zip(blocks.chunks(Matrix::ALL.len()))
        {
            let [offsets, terms, row_list] = &blocks[matrix as usize];
            let rows = section.rows();
            let long_rows = row_list.len() / size_of::<u32>();
            for copies in runs(section, z, 0..section.copies, budget) {
                let variables = variables_of(section, &copies);
                let window = z.window(card, &variables)?;
                let plain =
                    Grid::Groups(rows.div_ceil(card.group_size(Unit::Scalar)) * copies.len());
                for (grid, listed_rows) in
                    [(Grid::Threads(long_rows * copies.len()), long_rows), (plain, 0)]
                {
                    let kernel = MultiplyRows {
                        out,
                        other,
                        offsets,
                        terms,
                        row_list,
                        links,
                        link_values,
                        coefficients: &buffers[0],
                        ones: &window.ones,
                        wide: &window.wide,
                        wide_ranks: &window.wide_ranks,
                        values: &window.values,
                        first_word: window.first_word,
                        first_value: window.first_value,
                        rows,
                        copies: copies.len(),
                        first_row: section.first_row + copies.start * rows,
                        first_variable: variables.start,
                        variables: section.variables,
                        first_link: first_link + copies.start * section.links_per_copy(),
                        links_per_copy: section.links_per_copy(),
                        longest: LONGEST_PLAIN_ROW,
                        listed_rows,
                        mode,
                    };
                    // SAFETY: a shape's rows lie in its domain, and a block's columns name its
                    // links or its own variables, which the window covers.
                    unsafe { card.launch(Queue::Main, Unit::Scalar, grid, kernel) }?;
                }
            }
            first_link += section.links.len();
        }
        out.zero_from(card, self.shape.rows())
    }
}

fn variables_of(section: &Section, copies: &Range<usize>) -> Range<usize> {
    let first = |copy: usize| section.first_variable + copy * section.variables;
    first(copies.start)..first(copies.end)
}

/// Halves `copies` until each part's window fits in `budget` bytes.
fn runs<D: Driver>(
    section: &Section,
    z: &DeviceWitness<D>,
    copies: Range<usize>,
    budget: usize,
) -> Vec<Range<usize>> {
    if copies.len() == 1 || z.upload_bytes(&variables_of(section, &copies)) <= budget {
        return vec![copies];
    }
    let middle = copies.start.midpoint(copies.end);
    [copies.start..middle, middle..copies.end]
        .into_iter()
        .flat_map(|half| runs(section, z, half, budget))
        .collect()
}

/// The values of all the sections' links, as witness.h takes them.
fn link_values(shape: &Shape, z: &Witness, constant: Scalar) -> (Vec<u32>, Vec<Scalar>) {
    let mut values = Vec::new();
    let mut code = |&variable: &u32| match z.wide().rank(variable as usize) {
        Some(rank) => {
            values.push(z.wide_values()[rank]);
            (kernel::WIDE_LINK + values.len() - 1) as u32
        }
        None if variable == 0 => u32::from(constant == Scalar::ONE),
        None => u32::from(z.ones().get(variable as usize)),
    };
    let codes = shape.sections().iter().flat_map(|section| &section.links).map(&mut code).collect();
    (codes, values)
}
