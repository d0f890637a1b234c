//! Scalars on the device.

use blstrs::Scalar;
use cuzk_core::{Error, Result};
use ff::Field;
use rayon::prelude::*;

use crate::card::{Argument, Card};
use crate::driver::{Arg, Driver, Queue};
use crate::memory::Region;

pub(crate) const SCALAR_BYTES: usize = size_of::<Scalar>();

/// Kernels keep a sign in the top bit of an index.
const MAX_LEN: usize = 1 << 31;

/// Scalars on the device. A clone is the same memory.
pub(crate) struct Scalars<D: Driver> {
    /// Two halves if one buffer cannot hold it. OpenCL allows a buffer a quarter of the device.
    parts: Vec<Region<D>>,
    /// Each true value is the stored one times this. Constant factors, such as a transform's
    /// division by its size, gather here and cost the device nothing.
    pub scale: Scalar,
}

impl<D: Driver> Clone for Scalars<D> {
    fn clone(&self) -> Self {
        Self { parts: self.parts.clone(), scale: self.scale }
    }
}

impl<D: Driver> Scalars<D> {
    pub fn parts(&self) -> &[Region<D>] {
        &self.parts
    }

    pub fn count(&self) -> usize {
        self.parts.iter().map(Region::len).sum::<usize>() / SCALAR_BYTES
    }

    fn split(&self) -> usize {
        self.parts[0].len() / SCALAR_BYTES
    }

    /// Zeroes the scalars from `first` on, on the main queue.
    pub fn zero_from(&self, card: &Card<D>, first: usize) -> Result<()> {
        self.parts.iter().zip([first, first.saturating_sub(self.split())]).try_for_each(
            |(part, first)| card.zero(Queue::Main, part, first * SCALAR_BYTES..part.len()),
        )
    }
}

/// `VECTOR` in fr.h.
impl<D: Driver> Argument<D> for Scalars<D> {
    fn push_to<'a>(&'a self, args: &mut Vec<Arg<'a, D>>) {
        self.parts[0].push_to(args);
        self.parts[self.parts.len() - 1].push_to(args);
        args.push(Arg::Number(self.split() as u32));
    }
}

pub(crate) fn check_count(count: usize) -> Result<()> {
    if count <= MAX_LEN {
        Ok(())
    } else {
        Err(Error::Input(format!("{count} elements are more than the limit of {MAX_LEN}")))
    }
}

/// The Montgomery limbs of each scalar, which is how the kernels keep them too.
pub(crate) fn as_limbs(scalars: &[Scalar]) -> &[[u64; 4]] {
    const { assert!(size_of::<Scalar>() == 32 && align_of::<Scalar>() == align_of::<u64>()) };
    // SAFETY: `Scalar` is a transparent wrapper of `blst_fr`, a C struct of four `u64`.
    unsafe { std::slice::from_raw_parts(scalars.as_ptr().cast(), scalars.len()) }
}

pub(crate) fn limbs(scalar: &Scalar) -> [u64; 4] {
    as_limbs(std::slice::from_ref(scalar))[0]
}

impl<D: Driver> Argument<D> for Scalar {
    fn push_to<'a>(&'a self, args: &mut Vec<Arg<'a, D>>) {
        args.push(Arg::Scalar(limbs(self)));
    }
}

pub(crate) fn from_limbs(limbs: [u64; 4]) -> Scalar {
    blst::blst_fr { l: limbs }.into()
}

impl<D: Driver> Card<D> {
    /// The sizes of the regions that hold `count` scalars.
    pub fn part_bytes(&self, count: usize) -> Vec<usize> {
        let whole = count * SCALAR_BYTES <= self.memory.max_allocation()
            && self.options.chunk_points.is_none_or(|most| count <= most.max(1));
        let counts = if whole { vec![count] } else { vec![count.div_ceil(2), count / 2] };
        counts.into_iter().map(|count| count * SCALAR_BYTES).collect()
    }

    /// Scratch memory for `count` scalars.
    pub fn scalars(&self, count: usize) -> Result<Scalars<D>> {
        check_count(count)?;
        let parts = self.part_bytes(count).into_iter().map(|bytes| self.memory.scratch(bytes));
        Ok(Scalars { parts: parts.collect::<Result<_>>()?, scale: Scalar::ONE })
    }

    pub fn write_scalars(&self, scalars: &[Scalar]) -> Result<Scalars<D>> {
        let vector = self.scalars(scalars.len())?;
        for (part, limbs) in
            vector.parts.iter().zip(as_limbs(scalars).chunks(vector.split().max(1)))
        {
            self.fill(part, limbs)?;
        }
        Ok(vector)
    }

    pub fn read_scalars(&self, vector: &Scalars<D>) -> Result<Vec<Scalar>> {
        let mut stored = vec![[0; 4]; vector.count()];
        for (part, limbs) in vector.parts.iter().zip(stored.chunks_mut(vector.split().max(1))) {
            self.receive(part, limbs)?;
        }
        Ok(stored.into_par_iter().map(|limbs| from_limbs(limbs) * vector.scale).collect())
    }
}
