//! Native counterparts of the gadgets in Filecoin's circuits.
//!
//! Each function computes what its gadget does and appends the variables that the gadget
//! allocates, in the same order, without building any constraint. The order is fixed by
//! Filecoin's keys. Tests hold whole witnesses equal to those of the stock gadgets.

pub(crate) mod linear;
pub(crate) mod merkle;
pub(crate) mod poseidon;
pub(crate) mod sha256;

use std::iter::Sum;
use std::ops::{Add, Mul};

use blstrs::Scalar;
use cuzk_core::WitnessPart;

/// The number of bits that a field element is decomposed into.
pub(crate) const SCALAR_BITS: usize = 255;

/// Allocates `value`, and then a public input equal to it.
pub(crate) fn public(out: &mut WitnessPart, value: Scalar) {
    out.push(value);
    out.push_input(value);
}

pub(crate) fn allocate(out: &mut WitnessPart, values: &[Scalar]) {
    values.iter().for_each(|&value| out.push(value));
}

/// Allocates the bits of `value`, least significant first, and gives its bytes.
pub(crate) fn decompose(out: &mut WitnessPart, value: &Scalar) -> [u8; 32] {
    let bytes = value.to_bytes_le();
    for (limb, count) in bytes.as_chunks().0.iter().zip([64, 64, 64, 63]) {
        out.push_bits(u64::from_le_bytes(*limb), count);
    }
    bytes
}

/// An upper estimate of the variables that some gadgets allocate.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Variables {
    bits: usize,
    wide: usize,
}

impl Variables {
    pub const fn bits(bits: usize) -> Self {
        Self { bits, wide: 0 }
    }

    pub const fn wide(wide: usize) -> Self {
        Self { bits: 0, wide }
    }

    /// Every 64 variables take two words and a rank, and a wide one takes its value too.
    pub fn witness_bytes(self) -> u64 {
        let bits = self.bits as u64;
        let wide = self.wide as u64;
        // One more word holds the constant one.
        ((bits + wide).div_ceil(64) + 1) * 20 + wide * size_of::<Scalar>() as u64
    }
}

impl Add for Variables {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bits: self.bits + other.bits, wide: self.wide + other.wide }
    }
}

impl Mul<usize> for Variables {
    type Output = Self;

    fn mul(self, times: usize) -> Self {
        Self { bits: self.bits * times, wide: self.wide * times }
    }
}

impl Sum for Variables {
    fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
        items.fold(Self::default(), Add::add)
    }
}
