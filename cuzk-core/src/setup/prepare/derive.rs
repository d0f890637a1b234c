//! Derives a prepared key from the key's own points, in steps that can be resumed.
//!
//! No step overwrites its own input, so one that was cut short is simply done again.

use std::ops::Range;

use blstrs::{G1Affine, Scalar};
use group::prime::PrimeCurveAffine;
use rayon::prelude::*;

use super::MAX_TILE;
use super::partial::Partial;
use super::steps::Steps;
use super::transform::{Reader, Transform};
use crate::algebra::inverse;
use crate::backend::Backend;
use crate::circuit::{Matrix, Shape, SparseRows, Term};
use crate::error::Result;
use crate::keyfile::prepared::POINT_BYTES;
use crate::keyfile::{Points, Queries};
use crate::setup::options::Progress;

/// The cost of one point of L', in scalar multiplications, roughly.
const WORK_PER_VARIABLE: u64 = 3;
/// The rows that one thread searches at a time.
const SEARCHED_ROWS: usize = 1 << 16;

/// Where the lists lie in the partial file. The place of L' is the transforms' scratch space until the end.
struct Places {
    u: usize,
    l: usize,
    minus_v: usize,
    /// `Dt(a0 * U)`, and before that `NTT(a0 * U)`.
    y: usize,
    end: usize,
}

impl Places {
    fn of(shape: &Shape) -> Self {
        let n = shape.domain_size();
        let minus_v = n + n.max(shape.variables());
        Self { u: 0, l: n, minus_v, y: minus_v + n, end: minus_v + 2 * n }
    }
}

pub(super) fn points_needed(shape: &Shape) -> usize {
    Places::of(shape).end
}

fn tiles(count: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(size).map(move |start| start..count.min(start + size))
}

pub(super) fn write<B: Backend>(
    backend: &B,
    shape: &Shape,
    queries: &Queries,
    partial: &Partial,
    progress: &Progress,
) -> Result<()> {
    let size = shape.domain_size();
    let places = Places::of(shape);
    let variables_work = WORK_PER_VARIABLE * shape.variables() as u64;
    let total = 4 * Transform::work(size) + variables_work;
    let steps = &mut Steps::new(partial, progress, total);

    // An inverse transform divides by n, and U and V are divided once more.
    let over_n = inverse(Scalar::from(size as u64));
    let over_n2 = over_n * over_n;
    let index = |j: usize| Scalar::from(j as u64);
    let h: Reader = &|first, out| read_padded(&queries.h, 0, first, out);
    let at = |place: usize| move |first: usize, out: &mut [u8]| partial.read(place + first, out);
    let mut transform =
        |is_inverse, input: Reader, factor: &(dyn Fn(usize) -> Scalar + Sync), output| {
            Transform { size, is_inverse, input, factor, scratch: places.l, output }
                .run(backend, steps)
        };
    transform(true, h, &|_| over_n2, places.u)?;
    transform(true, h, &|j| -index(j) * over_n2, places.minus_v)?;
    transform(false, &at(places.u), &|row| shape.constant_term(row), places.y)?;
    transform(true, &at(places.y), &|j| index(j) * over_n, places.y)?;

    let tile = (shape.variables() / 4).clamp(1, MAX_TILE / 2);
    let variables: Vec<_> = tiles(shape.variables(), tile).collect();
    let find = |index: usize| {
        let variables = &variables[index];
        let mut sums = vec![0; variables.len() * POINT_BYTES];
        read_padded(&queries.l, shape.inputs(), variables.start, &mut sums)?;
        Ok((sums, [Matrix::B, Matrix::C].map(|matrix| entries_of(shape, matrix, variables))))
    };
    let new_l = |(sums, [in_b, in_c]): (_, [Vec<Entry>; 2])| {
        let sums = add_entries(backend, shape, sums, &in_b, &at(places.y), tile)?;
        add_entries(backend, shape, sums, &in_c, &at(places.minus_v), tile)
    };
    steps.run(variables.len(), variables_work, find, new_l, |index, points| {
        partial.write(places.l + variables[index].start, points)
    })
}

/// Reads from a list that has `points` from `start` on, and the identity everywhere else.
fn read_padded(
    points: &Points<blstrs::G1Projective>,
    start: usize,
    first: usize,
    out: &mut [u8],
) -> Result<()> {
    let wanted = first..first + out.len() / POINT_BYTES;
    let within = |point: usize| (point.clamp(wanted.start, wanted.end) - first) * POINT_BYTES;
    let (rest, after) = out.split_at_mut(within(start + points.count()));
    let (before, present) = rest.split_at_mut(within(start));
    for padding in before.chunks_mut(POINT_BYTES).chain(after.chunks_mut(POINT_BYTES)) {
        padding.copy_from_slice(&G1Affine::identity().to_uncompressed());
    }
    points.read(first.saturating_sub(start).min(points.count()) * POINT_BYTES, present)
}

/// A row, and a term whose column is counted from the first variable of a tile.
type Entry = (u32, Term);

/// The entries of `matrix` in the columns `variables`, in order of rows.
fn entries_of(shape: &Shape, matrix: Matrix, variables: &Range<usize>) -> Vec<Entry> {
    let mut searched = Vec::new();
    for section in shape.sections() {
        for copy in 0..section.copies {
            let own = section.first_variable + copy * section.variables;
            let is_linked = |&link: &u32| variables.contains(&(link as usize));
            if own < variables.end && variables.start < own + section.variables
                || section.links_of(copy).iter().any(is_linked)
            {
                searched
                    .extend(tiles(section.rows(), SEARCHED_ROWS).map(|rows| (section, copy, rows)));
            }
        }
    }
    let found = searched.into_par_iter().flat_map_iter(|(section, copy, rows)| {
        rows.flat_map(move |row| {
            let number = (section.first_row + copy * section.rows() + row) as u32;
            let wanted =
                section.entries(matrix, copy, row).filter(|entry| variables.contains(&entry.0));
            wanted.map(move |(variable, coefficient)| {
                (number, Term { column: (variable - variables.start) as u32, coefficient })
            })
        })
    });
    found.collect()
}

/// Adds to `sums` each entry's coefficient times the point of its row, `most` entries at a time.
fn add_entries<B: Backend>(
    backend: &B,
    shape: &Shape,
    mut sums: Vec<u8>,
    mut entries: &[Entry],
    read_rows: Reader,
    most: usize,
) -> Result<Vec<u8>> {
    let count = sums.len() / POINT_BYTES;
    while let Some(&(first, _)) = entries.first() {
        let near = entries.partition_point(|&(row, _)| ((row - first) as usize) < most);
        let batch;
        (batch, entries) = entries.split_at(near.min(2 * most));
        // The sums so far come first, each as a point that is added once.
        let mut rows = SparseRows {
            offsets: (0..=count as u32).collect(),
            terms: (0..count as u32)
                .map(|column| Term { column, coefficient: Term::ONE })
                .collect(),
        };
        for &(row, term) in batch {
            rows.offsets.resize(count + (row - first) as usize + 1, rows.terms.len() as u32);
            rows.terms.push(term);
        }
        rows.offsets.push(rows.terms.len() as u32);
        let row_bytes = (rows.offsets.len() - 1 - count) * POINT_BYTES;
        sums.par_extend(rayon::iter::repeat_n(0, row_bytes));
        read_rows(first as usize, &mut sums[count * POINT_BYTES..])?;
        sums = backend.combine_points(
            &Points::from_bytes(sums),
            &rows,
            shape.coefficients(),
            count,
        )?;
    }
    Ok(sums)
}
