//! Arithmetic on the processor's vector instructions, where it has them.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod four_step;
#[cfg(target_arch = "x86_64")]
mod ifma;
#[cfg(target_arch = "x86_64")]
mod lanes;

#[cfg(target_arch = "x86_64")]
pub(crate) use self::lanes::{hash, transform};
use crate::algebra::affine::Affine;
use crate::algebra::field::{Coordinate, Fp, Fp2};
use crate::algebra::pairs::Pair;

/// As many points as vector instructions decode at once.
pub(crate) const POINTS_PER_GROUP: usize = 16;

/// A field, with whatever vector instructions can do for its points.
pub(crate) trait Vectorized: Coordinate {
    /// Sets `p` to `p + q` in as many of the first pairs as it can, and says how many that was.
    fn add_in_lanes(_pairs: &mut [Pair<Self>]) -> usize {
        0
    }

    /// Fills `points` from `bytes` if it can, and says whether it did.
    fn decode_in_lanes(_bytes: &[u8], _points: &mut [Affine<Self>]) -> bool {
        false
    }
}

impl Vectorized for Fp {
    #[cfg(target_arch = "x86_64")]
    fn add_in_lanes(pairs: &mut [Pair<Self>]) -> usize {
        lanes::add_pairs(pairs)
    }

    #[cfg(target_arch = "x86_64")]
    fn decode_in_lanes(bytes: &[u8], points: &mut [Affine<Self>]) -> bool {
        lanes::decode(bytes).map(|group| points.copy_from_slice(&group)).is_some()
    }
}

impl Vectorized for Fp2 {}
