//! The kernels' typed arguments and constants.

pub(crate) use self::bindings::*;
use crate::card::Card;
use crate::driver::{Driver, Unit};

/// A module for each header, which the build script writes from it.
#[allow(dead_code, unused_imports, clippy::all, reason = "the host needs only some of a header")]
mod bindings {
    use blstrs::Scalar;

    use self::prelude::FR_LIMBS;
    use crate::card::{Argument, Launcher};
    use crate::driver::{Arg, Driver};
    use crate::memory::Region;
    use crate::scalars::Scalars;

    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

impl<D: Driver> Card<D> {
    /// The groups of a curve kernel that the device runs at once.
    pub fn curve_groups(&self) -> usize {
        buckets::GROUPS_PER_UNIT * self.compute_units()
    }

    /// Whether long sums start with rounds of affine pairs.
    pub fn adds_in_pairs(&self) -> bool {
        self.options.pair_rounds.map_or(self.driver.properties().fast_memory, |rounds| rounds > 0)
    }

    /// The threads of a curve kernel that the device runs at once.
    pub fn curve_threads(&self) -> usize {
        self.curve_groups() * self.group_size(Unit::G1)
    }
}
