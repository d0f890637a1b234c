//! Stages of a transform on G1 points.
//!
//! Nearly all the time goes into multiplying by twiddles. Two stages together need three such
//! products for four points, and one by a fourth root of one. That root is the cube of the curve's
//! parameter, so once it is split it has only 64 bits, of which six are set.

use blstrs::{G1Projective as G1, Scalar};
use cuzk_core::Result;
use cuzk_core::backend::{Curve, Points};
use ff::Field;
use rayon::prelude::*;

use super::scale::{scale, tables, upload_split};
use super::{export, normalize};
use crate::card::{Card, Grid};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::scale::PointButterflies;
use crate::sums::bases::decode_all;

/// One or two stages, as `point_butterflies` in scale.h takes them.
struct Pass {
    parts: usize,
    twiddles: Vec<Scalar>,
    ratio: Scalar,
}

impl Pass {
    fn of_one(stage: &[Scalar]) -> Self {
        Self { parts: 2, twiddles: stage.to_vec(), ratio: Scalar::ONE }
    }

    /// Both stages, if the second halves each block and its twiddles pair up in one ratio.
    fn of_two(first: &[Scalar], second: &[Scalar]) -> Option<Self> {
        let pairs = Some(second.as_chunks().0).filter(|pairs| pairs.len() == first.len())?;
        let &[lower, upper] = pairs.first()?;
        let ratio = upper * lower.invert().into_option()?;
        let of_block = |(whole, [lower, upper]): (&Scalar, &[Scalar; 2])| {
            (lower * ratio == *upper).then(|| [*lower, *whole, lower * whole])
        };
        let twiddles: Vec<_> = first.par_iter().zip(pairs).map(of_block).collect::<Option<_>>()?;
        Some(Self { parts: 4, twiddles: twiddles.into_flattened(), ratio })
    }

    /// An odd stage out goes first, where a transform's twiddle is often one.
    fn next(stages: &[Vec<Scalar>]) -> Option<Self> {
        let (first, rest) = stages.split_first()?;
        let two = rest.first().filter(|_| stages.len().is_multiple_of(2));
        Some(
            two.and_then(|second| Self::of_two(first, second))
                .unwrap_or_else(|| Self::of_one(first)),
        )
    }
}

pub(crate) fn butterflies<D: Driver>(
    card: &Card<D>,
    source: &Points<G1>,
    factors: &[Scalar],
    mut stages: &[Vec<Scalar>],
) -> Result<Vec<u8>> {
    source.check_stages(factors, stages)?;
    let count = source.count();
    let affine = &card.memory.scratch(count * G1::POINT_BYTES)?;
    decode_all(card, source, affine)?;
    let with_factor = |point: usize| [point, point % factors.len()].map(|index| index as u32);
    let pairs: Vec<_> = (0..count).into_par_iter().map(with_factor).collect();
    let points = &scale(card, affine, &pairs, factors)?;
    let (threads, tables) = &tables(card, count / 2)?;
    while let Some(Pass { parts, twiddles, ratio }) = Pass::next(stages) {
        let log_run = (count / parts / stages[0].len()).ilog2() as usize;
        let twiddles = &upload_split(card, &twiddles)?;
        let ratio = &upload_split(card, &[ratio])?;
        let threads = *threads;
        let kernel =
            PointButterflies { points, twiddles, ratio, tables, count, parts, log_run, threads };
        // SAFETY: each stage was checked to cut the points into a block for each twiddle.
        unsafe { card.launch(Queue::Main, Unit::G1, Grid::Threads(threads), kernel) }?;
        stages = &stages[parts.ilog2() as usize..];
    }
    normalize::<D, G1>(card, affine, points)?;
    // The card is still at work, so taking the pages now costs no time.
    let mut bytes: Vec<_> = rayon::iter::repeat_n(0, affine.len()).collect();
    export::<D, G1>(card, affine, &mut bytes).map(|()| bytes)
}
