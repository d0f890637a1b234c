//! A transform on more points than any memory holds, in two passes over a file.
//!
//! The points are a matrix, row by row. The first pass does the stages that pair points of one
//! column, and the second those within a row. A block of butterflies shares its twiddle, which
//! leaves the results in bit-reversed order; the second pass picks its rows so that it can put
//! them back in order and still write long runs.

use blstrs::Scalar;
use ff::Field;
use rayon::prelude::*;

use super::MAX_TILE;
use super::steps::Steps;
use crate::algebra::{inverse, reversed, root_of_unity};
use crate::backend::Backend;
use crate::error::Result;
use crate::keyfile::Points;
use crate::keyfile::prepared::POINT_BYTES;

/// Fills a buffer with the points from a given one on.
pub(super) type Reader<'a> = &'a (dyn Fn(usize, &mut [u8]) -> Result<()> + Sync);

/// `X_k = sum over j of root^(j * k) * factor(j) * x_j`.
pub(super) struct Transform<'a> {
    pub size: usize,
    /// Whether the root is the inverse of the domain's generator.
    pub is_inverse: bool,
    pub input: Reader<'a>,
    pub factor: &'a (dyn Fn(usize) -> Scalar + Sync),
    /// Where in the partial file the points lie between the passes.
    pub scratch: usize,
    /// Where in the partial file the result goes. It may be the input's place.
    pub output: usize,
}

/// The arguments of one call of [`Setup::butterflies`](crate::backend::Setup::butterflies).
struct Tile {
    points: Vec<u8>,
    factors: Vec<Scalar>,
    stages: Vec<Vec<Scalar>>,
}

impl Transform<'_> {
    /// The scalar multiplications of one transform, roughly.
    pub fn work(size: usize) -> u64 {
        size as u64 * (u64::from(size.ilog2()) / 2 + 1)
    }

    pub fn run<B: Backend>(&self, backend: &B, steps: &mut Steps) -> Result<()> {
        let size = self.size;
        let partial = steps.partial;
        let rows = 1 << (size.ilog2() / 2);
        let columns = size / rows;
        // Even a small key gets several tiles, so that tests take the path that real keys do.
        let tile = (size / 8).min(MAX_TILE).max(columns);
        let width = tile / rows;
        let height = tile / columns;
        let work = Self::work(size);
        let twiddles = Twiddles::new(size, self.is_inverse, columns);

        let compute = |Tile { points, factors, stages }| {
            backend.butterflies(&Points::from_bytes(points), &factors, &stages)
        };

        let down_columns = |index: usize| {
            let first = |row: usize| row * columns + index * width;
            let factor = |i: usize| (self.factor)(first(i / width) + i % width);
            Ok(Tile {
                points: gather(rows, width, first, self.input)?,
                factors: (0..tile).into_par_iter().map(factor).collect(),
                stages: twiddles.stages(&[0], rows),
            })
        };
        steps.run(size / tile, work / 2, down_columns, compute, |index, points| {
            let mut runs = points.chunks(width * POINT_BYTES).enumerate();
            runs.try_for_each(|(row, run)| {
                partial.write(self.scratch + row * columns + index * width, run)
            })
        })?;

        let along_rows = |index: usize| {
            let chosen: Vec<_> = (0..height).map(|i| reversed(index * height + i, rows)).collect();
            let first = |i: usize| self.scratch + chosen[i] * columns;
            Ok(Tile {
                points: gather(height, columns, first, &|first, out| partial.read(first, out))?,
                factors: vec![Scalar::ONE],
                stages: twiddles.stages(&chosen, columns),
            })
        };
        steps.run(size / tile, work - work / 2, along_rows, compute, |index, points| {
            let mut run = Vec::new();
            (0..columns).try_for_each(|column| {
                run.clear();
                for row in points.chunks(columns * POINT_BYTES) {
                    run.extend_from_slice(&row[column * POINT_BYTES..][..POINT_BYTES]);
                }
                partial.write(self.output + reversed(column, columns) * rows + index * height, &run)
            })
        })
    }
}

/// `count` runs of `len` points, of which run `i` starts at `first(i)`.
fn gather(
    count: usize,
    len: usize,
    first: impl Fn(usize) -> usize + Sync,
    read: Reader,
) -> Result<Vec<u8>> {
    let mut points = vec![0; count * len * POINT_BYTES];
    let runs = points.par_chunks_mut(len * POINT_BYTES).enumerate();
    runs.try_for_each(|(index, run)| read(first(index), run)).map(|()| points)
}

/// In every stage, the twiddle of block `b` is the product, over the bits `i` of `b`, of the
/// root of order `2^(i + 2)`.
struct Twiddles {
    of_bit: Vec<Scalar>,
    of_small_block: Vec<Scalar>,
}

impl Twiddles {
    fn new(size: usize, is_inverse: bool, small: usize) -> Self {
        let direct = |root| if is_inverse { inverse(root) } else { root };
        let of_bit = (0..size.ilog2()).map(|bit| direct(root_of_unity(bit + 2))).collect();
        let mut twiddles = Self { of_bit, of_small_block: Vec::new() };
        twiddles.of_small_block = (0..small).map(|block| twiddles.of(block)).collect();
        twiddles
    }

    fn of(&self, block: usize) -> Scalar {
        let roots = self.of_bit.iter().enumerate();
        roots.filter(|(bit, _)| block >> bit & 1 == 1).map(|(_, root)| root).product()
    }

    /// The stages that cut each of `blocks` into `parts` parts.
    fn stages(&self, blocks: &[usize], parts: usize) -> Vec<Vec<Scalar>> {
        let stage = |stage: u32| {
            let within = |&block: &usize| {
                let first = self.of(block << stage);
                self.of_small_block[..1 << stage].iter().map(move |low| first * low)
            };
            blocks.par_iter().flat_map_iter(within).collect()
        };
        (0..parts.ilog2()).map(stage).collect()
    }
}
