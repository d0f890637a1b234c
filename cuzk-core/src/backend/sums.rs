//! A key's points on the device, and the sums of their multiples.

use super::circuits::Circuits;
use crate::algebra::Curve;
use crate::circuit::{Selection, Witness};
use crate::error::Result;
use crate::keyfile::Points;

/// Multi-scalar multiplication (MSM). Too few scalars for the bases, or a selection of another
/// size than theirs, give an [`Error::Input`](crate::Error::Input).
pub trait Sums: Circuits {
    /// Points, decoded on the device or ready to be streamed to it.
    type Bases<G: Curve>: Send + Sync;

    /// Loads as much of `points` as there is room for. A backend that can stream the rest loads
    /// no more once `stop` says so. A point that is not on the curve gives
    /// [`Points::damaged_at`], now or when it is streamed.
    fn load_bases<G: Curve>(
        &self,
        points: Points<G>,
        stop: &dyn Fn() -> bool,
    ) -> Result<Self::Bases<G>>;

    /// Where `bases` are now. Any thread may ask at any time.
    fn placement<G: Curve>(&self, bases: &Self::Bases<G>) -> Placement;

    /// How many of these witnesses, from the first and at least one, can share a pass over the bases.
    fn batch_size(&self, witnesses: &[&Witness]) -> usize;

    /// The sum of `scalars[i] * bases[i]`. There may be more scalars than bases.
    fn msm<G: Curve>(&self, bases: &Self::Bases<G>, scalars: Self::Vector) -> Result<G>;

    /// For each witness, the sum over `k` of base `k` times the value of the `k`-th selected
    /// variable. One pass over the bases serves all the witnesses.
    fn witness_msm<G: Curve>(
        &self,
        bases: &Self::Bases<G>,
        selection: &Selection,
        witnesses: &[Self::Witness],
    ) -> Result<Vec<G>>;
}

/// How a key's points are divided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// Decoded and kept where the arithmetic runs.
    pub resident_bytes: u64,
    /// Sent from the key's bytes on each pass.
    pub streamed_bytes: u64,
}

impl std::ops::AddAssign for Placement {
    fn add_assign(&mut self, other: Self) {
        self.resident_bytes += other.resident_bytes;
        self.streamed_bytes += other.streamed_bytes;
    }
}
