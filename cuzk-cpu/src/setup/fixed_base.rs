//! Many multiples of one point, each the sum of one table entry for each window.

use blstrs::Scalar;
use cuzk_core::backend::Curve;
use group::Curve as _;
use rayon::prelude::*;

use crate::algebra::affine::Affine;
use crate::memory::prefetch;
use crate::simd::Vectorized;
use crate::sums::buckets::{BATCH, Buckets};
use crate::sums::digits::{Signed, Window};
use crate::sums::msm::doubled;

/// The tables then take at most 90 MiB in G1.
const MAX_WIDTH: usize = 17;
/// How many scalars ahead a table entry is fetched.
const LOOKAHEAD: usize = 8;
const SCALARS_PER_TASK: usize = 2 * BATCH;

/// Writes `scalars[i] * base` to `out`, which has room for exactly that.
pub(crate) fn multiples<F: Vectorized>(
    base: F::Group,
    scalars: &[Scalar],
    out: &mut [u8],
    advance: &(dyn Fn(usize) + Sync),
) {
    let additions = |&count: &usize| {
        Window::split(count).map(|window| scalars.len() + window.largest_digit()).sum::<usize>()
    };
    let count = Window::counts(MAX_WIDTH).min_by_key(additions).unwrap_or(16);
    let mut power = base;
    let powers: Vec<_> = Window::split(count)
        .map(|window| {
            let next = doubled(power, window.width);
            (window, std::mem::replace(&mut power, next))
        })
        .collect();
    let tables: Vec<_> =
        powers.into_par_iter().map(|(window, power)| (window, table::<F>(window, power))).collect();

    let point_bytes = F::Group::POINT_BYTES;
    let outs = out.par_chunks_mut(SCALARS_PER_TASK * point_bytes);
    scalars.par_chunks(SCALARS_PER_TASK).zip(outs).for_each(|(scalars, out)| {
        let products = look_up(&tables, scalars);
        products.iter().zip(out.chunks_mut(point_bytes)).for_each(|(point, out)| point.encode(out));
        advance(scalars.len());
    });
}

/// `digit * base` for every size of digit, from zero up.
fn table<F: Vectorized>(window: Window, base: F::Group) -> Vec<Affine<F>> {
    let mut table = Vec::with_capacity(window.largest_digit() + 1);
    table.extend([Affine::default(), Affine::<F>::from_blstrs(&base.to_affine())]);
    while table.len() <= window.largest_digit() {
        let known = table.len() - 1;
        let mut next = Buckets::new(known);
        for (bucket, point) in table[1..].iter().enumerate() {
            next.add(bucket, point);
            next.add(bucket, &table[known]);
        }
        table.extend(next.finish());
    }
    table
}

fn look_up<F: Vectorized>(
    tables: &[(Window, Vec<Affine<F>>)],
    scalars: &[Scalar],
) -> Vec<Affine<F>> {
    let scalars: Vec<_> = scalars.iter().map(Signed::new).collect();
    let mut products = Buckets::new(scalars.len());
    for (window, table) in tables {
        for (index, scalar) in scalars.iter().enumerate() {
            if let Some(coming) = scalars.get(index + LOOKAHEAD) {
                prefetch(&table[coming.digit(*window).size]);
            }
            let digit = scalar.digit(*window);
            products.add_signed(index, &table[digit.size], digit.negative);
        }
    }
    products.finish()
}
