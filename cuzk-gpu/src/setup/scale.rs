//! Multiples of G1 points and their sums, from which prepared keys are derived.

use blstrs::{G1Projective as G1, Scalar};
use cuzk_core::Result;
use cuzk_core::backend::{Curve, Points, SparseRows, Term};
use rayon::prelude::*;

use super::{export, normalize};
use crate::card::{Card, Grid};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::scale::{
    SCALE_GROUPS, SPLIT_SCALAR_BYTES, ScalePoints, TABLE_ENTRIES, TABLE_ENTRY_ELEMENTS,
};
use crate::kernels::tasks::{NEGATIVE, ZERO_DIGIT};
use crate::memory::Region;
use crate::scalars::check_count;
use crate::sums::adding::Adder;
use crate::sums::bases::{ALIGNED_POINTS, decode_all};
use crate::sums::buckets::{Buckets, xyzz_bytes};
use crate::sums::plan::{Load, SortPlan};
use crate::sums::sort::{Digits, Sorter, Terms};
use crate::sums::windows::Windows;

/// The magnitude of BLS12-381's parameter. The scalar modulus is `z^4 - z^2 + 1`.
const Z: u128 = 0xd201_0000_0001_0000;
/// Adding this turns digits from -8 to 7 into nibbles.
const BIAS: u128 = u128::MAX / 15 * 8;

/// `scalar` as `low + high * z^2`, in the form that scale.h takes.
fn split(scalar: &Scalar) -> [u128; 2] {
    const { assert!(size_of::<[u128; 2]>() == SPLIT_SCALAR_BYTES) };
    let mut limbs: [u64; 4] = bytemuck::cast(scalar.to_bytes_le());
    let mut divide = || {
        limbs.iter_mut().rev().fold(0, |remainder, limb| {
            let dividend = remainder << 64 | u128::from(*limb);
            *limb = (dividend / Z) as u64;
            dividend % Z
        })
    };
    let mut low = divide() + Z * divide();
    let square = Z * Z;
    let mut high = u128::from(limbs[1]) << 64 | u128::from(limbs[0]);
    // With the bias added, a half fits its 128 bits only if it lies within z^2 / 2 of zero.
    if low > square / 2 {
        (low, high) = (low.wrapping_sub(square), high + 1);
    }
    if high > square / 2 {
        // Takes off the modulus, which is (z^2 - 1) * z^2 + 1.
        (low, high) = (low.wrapping_sub(1), high.wrapping_sub(square - 1));
    }
    [low, high].map(|half| half.wrapping_add(BIAS))
}

pub(super) fn upload_split<D: Driver>(card: &Card<D>, scalars: &[Scalar]) -> Result<Region<D>> {
    card.upload(&scalars.par_iter().map(split).collect::<Vec<_>>())
}

/// The threads for `count` multiples, and their tables.
pub(super) fn tables<D: Driver>(card: &Card<D>, count: usize) -> Result<(usize, Region<D>)> {
    let group = card.group_size(Unit::G1);
    let threads = count.div_ceil(group).min(SCALE_GROUPS * card.compute_units()) * group;
    let table_bytes = TABLE_ENTRIES * TABLE_ENTRY_ELEMENTS * G1::POINT_BYTES / 2;
    Ok((threads, card.memory.scratch(threads * table_bytes)?))
}

/// Terms with a coefficient other than 1 and -1 are multiplied out first, and their products
/// put after the points. The sums are then the buckets of a sort.
pub(crate) fn combine_points<D: Driver>(
    card: &Card<D>,
    source: &Points<G1>,
    rows: &SparseRows,
    coefficients: &[Scalar],
    count: usize,
) -> Result<Vec<u8>> {
    source.check_rows(rows, coefficients, count)?;
    let terms = rows.terms.len();
    let first_product = source.count().next_multiple_of(ALIGNED_POINTS);
    check_count((first_product + terms).max(2 * count))?;
    let mut digits = Vec::with_capacity(terms);
    let mut list = Vec::with_capacity(terms);
    let mut products = Vec::new();
    for (point, ends) in (0..).zip(rows.offsets.windows(2)) {
        for term in &rows.terms[ends[0] as usize..ends[1] as usize] {
            let is_negative = term.coefficient == Term::MINUS_ONE;
            digits.push(term.column | if is_negative { NEGATIVE as u32 } else { 0 });
            if is_negative || term.coefficient == Term::ONE {
                list.push(point);
            } else {
                list.push((first_product + products.len()) as u32);
                products.push([point, term.coefficient]);
            }
        }
    }
    let points = &card.memory.scratch((first_product + products.len()) * G1::POINT_BYTES)?;
    decode_all(card, source, points)?;
    if !products.is_empty() {
        let scaled = scale(card, points, &products, coefficients)?;
        normalize::<D, G1>(
            card,
            &points.part(first_product * G1::POINT_BYTES..points.len()),
            &scaled,
        )?;
    }

    let digits = &card.upload(&digits)?;
    let list = &card.upload(&list)?;
    let windows = Windows::single(count.next_power_of_two().ilog2() as usize);
    let plan = SortPlan::without_pairs(card, windows, Load { terms, filled: terms });
    let buckets = Buckets::<D, G1>::empty(card, windows)?;
    let mut sorter = Sorter::new::<G1>(card, plan)?;
    let adder = Adder::new(card, &[plan.pairing])?;
    card.order(Queue::Main, Queue::Side)?;
    let digits = Digits::Given { digits, nothing: ZERO_DIGIT, log_run: 31, bits: 0 };
    let terms = Terms { count: terms, points, first_point: 0, list: Some(list), digits };
    // SAFETY: the rows were checked to name only these sums and points.
    unsafe { sorter.add(&terms, &adder, &buckets) }?;
    drop((sorter, adder));

    let sums = card.memory.scratch(count * G1::POINT_BYTES)?;
    let mut bytes = vec![0; count * G1::POINT_BYTES];
    normalize::<D, G1>(card, &sums, &buckets.region)?;
    export::<D, G1>(card, &sums, &mut bytes).map(|()| bytes)
}

/// Each pair's point times its coefficient, both of which exist, in XYZZ.
pub(super) fn scale<D: Driver>(
    card: &Card<D>,
    points: &Region<D>,
    pairs: &[[u32; 2]],
    coefficients: &[Scalar],
) -> Result<Region<D>> {
    let count = pairs.len();
    let list = &card.upload(pairs)?;
    let scalars = &upload_split(card, coefficients)?;
    let out = card.memory.scratch(count * xyzz_bytes::<G1>())?;
    let (threads, tables) = tables(card, count)?;
    let kernel = ScalePoints { out: &out, points, list, scalars, tables: &tables, count, threads };
    // SAFETY: the caller has checked the pairs, and there is a table for each thread.
    unsafe { card.launch(Queue::Main, Unit::G1, Grid::Threads(threads), kernel) }?;
    Ok(out)
}

#[cfg(test)]
mod tests {
    use ff::{Field, PrimeField};

    use super::*;

    #[test]
    fn the_digits_of_a_split_scalar_add_up_to_it() {
        let square = Scalar::from_u128(Z * Z);
        let half = Scalar::from_u128(Z * Z / 2);
        let value = |nibbles: u128| Scalar::from_u128(nibbles) - Scalar::from_u128(BIAS);
        let centres =
            [Scalar::ZERO, half, square, half * square, half * square + half, Scalar::TWO_INV];
        let edges = centres.into_iter().flat_map(|centre| [centre, -centre]);
        let near = edges.flat_map(|edge| [edge - Scalar::ONE, edge, edge + Scalar::ONE]);
        for scalar in near.chain((1..200).map(|power| Scalar::ROOT_OF_UNITY.pow_vartime([power]))) {
            let [low, high] = split(&scalar).map(value);
            assert_eq!(low + high * square, scalar);
        }
    }
}
