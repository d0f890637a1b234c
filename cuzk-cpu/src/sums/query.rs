//! One list of a key's points, decoded, and the sums that a proof takes over it.

use blstrs::Scalar;
use cuzk_core::backend::{Curve, Points, Selection};
use cuzk_core::{Error, Result, Witness};
use group::prime::PrimeCurveAffine;
use rayon::prelude::*;

use super::buckets::Buckets;
use super::digits::Signed;
use super::msm::msm;
use crate::algebra::affine::Affine;
use crate::memory::with_room_for;
use crate::simd::POINTS_PER_GROUP;
use crate::simd::Vectorized;

/// Words of the bitmap of ones in one task: enough to fill dozens of batches.
const WORDS_PER_TASK: usize = 1 << 10;

/// The points that are read from the key and then decoded together.
const POINTS_PER_READ: usize = 1 << 18;

pub(crate) struct Query<F>(Vec<Affine<F>>);

impl<F: Vectorized> Query<F> {
    /// `G` is this query's group.
    pub fn decode<G: Curve>(source: &Points<G>) -> Result<Self> {
        let len = source.count() * G::POINT_BYTES;
        let mut points = with_room_for(source.count())?;
        let step = POINTS_PER_READ * G::POINT_BYTES;
        let mut bytes = Vec::new();
        for offset in (0..len).step_by(step) {
            bytes.resize(step.min(len - offset), 0);
            source.read(offset, &mut bytes)?;
            let first = points.len();
            points
                .par_extend(rayon::iter::repeat_n(Affine::default(), bytes.len() / G::POINT_BYTES));
            let groups = (points[first..].par_chunks_mut(POINTS_PER_GROUP))
                .zip(bytes.par_chunks(POINTS_PER_GROUP * G::POINT_BYTES));
            let damaged = groups.enumerate().find_map_first(|(group, (points, bytes))| {
                decode_group(bytes, points).err().map(|at| group * POINTS_PER_GROUP + at)
            });
            if let Some(index) = damaged {
                return Err(source.damaged_at(first + index));
            }
        }
        Ok(Self(points))
    }

    pub fn msm(&self, scalars: &[Scalar]) -> Result<F::Group> {
        let scalars = scalars.get(..self.0.len()).ok_or_else(|| self.mismatch(scalars.len()))?;
        let mut signed = with_room_for(scalars.len())?;
        signed.par_extend(scalars.par_iter().map(Signed::new));
        Ok(msm(&signed, |term| &self.0[term]))
    }

    pub fn witness_msm(&self, selection: &Selection, witness: &Witness) -> Result<F::Group> {
        if selection.count() != self.0.len() {
            return Err(self.mismatch(selection.count()));
        }
        let (ones, wide) = rayon::join(
            || self.sum_of_ones(selection, witness),
            || self.sum_of_wide(selection, witness),
        );
        Ok(ones + wide)
    }

    fn sum_of_ones(&self, selection: &Selection, witness: &Witness) -> F::Group {
        let tasks = witness.ones().words().par_chunks(WORDS_PER_TASK).enumerate();
        let sum = |(task, words): (usize, &[u64])| {
            let mut sum = Buckets::new(1);
            let ones = (words.iter().zip(task * WORDS_PER_TASK..)).flat_map(variables_in);
            for rank in ones.filter_map(|variable| selection.rank(variable)) {
                sum.add(0, &self.0[rank]);
            }
            sum.finish()[0].to_blstrs().to_curve()
        };
        tasks.map(sum).sum()
    }

    fn sum_of_wide(&self, selection: &Selection, witness: &Witness) -> F::Group {
        let words = witness.wide().bitmap().words().par_iter().enumerate();
        let term = |variable| {
            let rank = selection.rank(variable)?;
            Some((rank as u32, Signed::new(&witness.value(variable))))
        };
        let (ranks, scalars): (Vec<_>, Vec<_>) = words
            .flat_map_iter(|(index, word)| variables_in((word, index)))
            .filter_map(term)
            .unzip();
        msm(&scalars, |term| &self.0[ranks[term] as usize])
    }

    fn mismatch(&self, scalars: usize) -> Error {
        Error::Input(format!("{} points cannot be summed with {scalars} scalars", self.0.len()))
    }
}

/// Fills `points` from `bytes`, or gives the index of the first that is damaged.
fn decode_group<F: Vectorized>(bytes: &[u8], points: &mut [Affine<F>]) -> Result<(), usize> {
    if !F::decode_in_lanes(bytes, points) {
        let encodings = bytes.chunks(bytes.len() / points.len()).enumerate();
        for (point, (index, encoding)) in points.iter_mut().zip(encodings) {
            *point = Affine::decode(encoding).ok_or(index)?;
        }
    }
    Ok(())
}

/// The variables whose bits are set in word `index` of a bitmap.
fn variables_in((&word, index): (&u64, usize)) -> impl Iterator<Item = usize> + use<> {
    let mut rest = word;
    (0..word.count_ones()).map(move |_| {
        let bit = rest.trailing_zeros() as usize;
        rest &= rest - 1;
        64 * index + bit
    })
}
