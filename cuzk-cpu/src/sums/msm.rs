//! Pippenger's bucket method, with signed digits and affine buckets.

use std::ops::Range;

use group::Group;
use rayon::prelude::*;

use super::buckets::Buckets;
use super::digits::{Signed, Window};
use crate::algebra::affine::Affine;
use crate::memory::prefetch;
use crate::simd::Vectorized;

/// A thread's buckets then take at most 48 MiB in G1.
const MAX_WIDTH: usize = 20;
/// How many terms ahead a bucket is fetched.
const LOOKAHEAD: usize = 8;

/// How the work is cut up: one task for each window of each slice of the terms.
#[derive(Clone, Copy)]
struct Plan {
    windows: usize,
    slices: usize,
}

impl Plan {
    fn best(terms: usize, threads: usize) -> Self {
        let plans = Window::counts(MAX_WIDTH)
            .flat_map(|windows| (1..=threads).map(move |slices| Self { windows, slices }));
        let fallback = Self { windows: 16, slices: 1 };
        plans.min_by_key(|plan| plan.cost(terms, threads)).unwrap_or(fallback)
    }

    /// The additions made by the busiest thread. A bucket takes two to be weighted and saves
    /// one on its first point; it is charged for its cache misses too.
    fn cost(self, terms: usize, threads: usize) -> usize {
        let buckets = Window::split(self.windows).next_back().map_or(0, Window::largest_digit);
        let overhead = 2 * buckets + 10 * buckets.isqrt() + 100;
        (self.windows * self.slices).div_ceil(threads) * (terms.div_ceil(self.slices) + overhead)
    }
}

/// The sum of `scalars[i] * base(i)`.
pub(crate) fn msm<'a, F: Vectorized + 'a>(
    scalars: &[Signed],
    base: impl Fn(usize) -> &'a Affine<F> + Sync,
) -> F::Group {
    if scalars.is_empty() {
        return F::Group::identity();
    }
    let Plan { windows, slices } = Plan::best(scalars.len(), rayon::current_num_threads());
    let slice = |index: usize| index * scalars.len() / slices..(index + 1) * scalars.len() / slices;
    let windows: Vec<_> = Window::split(windows).collect();
    let task =
        |task: usize| window_sum(windows[task / slices], scalars, slice(task % slices), &base);
    let sums: Vec<_> =
        (0..windows.len() * slices).into_par_iter().with_max_len(1).map(task).collect();
    let highest_first = windows.iter().zip(sums.chunks(slices)).rev();
    highest_first.fold(F::Group::identity(), |total, (window, parts)| {
        doubled(total, window.width) + parts.iter().sum::<F::Group>()
    })
}

/// The sum over `terms` of each one's digit in `window` times its base.
fn window_sum<'a, F: Vectorized + 'a>(
    window: Window,
    scalars: &[Signed],
    terms: Range<usize>,
    base: &impl Fn(usize) -> &'a Affine<F>,
) -> F::Group {
    let mut buckets = Buckets::new(window.largest_digit() + 1);
    for term in terms {
        if let Some(coming) = scalars.get(term + LOOKAHEAD) {
            buckets.prefetch(coming.digit(window).size);
            prefetch(base(term + LOOKAHEAD));
        }
        let digit = scalars[term].digit(window);
        if digit.size != 0 {
            buckets.add_signed(digit.size, base(term), digit.negative);
        }
    }
    weighted_sum(&buckets.finish())
}

/// The sum of `i * points[i]`.
///
/// Running sums cannot share inversions. So a long list is laid out as a square, where
/// `i = row * width + column`, and only the sums of its rows and columns are weighted.
fn weighted_sum<F: Vectorized>(points: &[Affine<F>]) -> F::Group {
    if points.len() < 64 {
        let mut running = F::Group::identity();
        let mut total = F::Group::identity();
        for point in points.iter().skip(1).rev() {
            running += point.to_blstrs();
            total += running;
        }
        return total;
    }
    let log_width = points.len().ilog2() as usize / 2;
    let width = 1 << log_width;
    let mut lines = Buckets::new(width + points.len().div_ceil(width));
    for (index, point) in points.iter().enumerate() {
        lines.add(index % width, point);
        lines.add(width + index / width, point);
    }
    let lines = lines.finish();
    let (columns, rows) = lines.split_at(width);
    weighted_sum(columns) + doubled(weighted_sum(rows), log_width)
}

/// `2^times * point`.
pub(crate) fn doubled<G: Group>(point: G, times: usize) -> G {
    (0..times).fold(point, |point, _| point.double())
}
