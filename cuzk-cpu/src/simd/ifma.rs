//! Field arithmetic on AVX-512 IFMA, eight elements at a time.

mod limbs;
mod points;
mod poseidon;
mod scalars;

pub(crate) use self::points::{add_groups, decode_group};

pub(crate) const LANES: usize = 8;

/// Shows that the processor has IFMA.
#[derive(Clone, Copy)]
pub(crate) struct Ifma(());

impl Ifma {
    pub fn new() -> Option<Self> {
        is_x86_feature_detected!("avx512ifma").then_some(Self(()))
    }
}
