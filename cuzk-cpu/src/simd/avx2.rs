//! Field arithmetic on AVX2's fused multiply-add, sixteen elements at a time.

mod limbs;
mod points;
mod poseidon;
mod scalars;

pub(crate) use self::points::{add_groups, decode_group};

/// Four vectors: enough to hide a multiply-add's latency, and few enough to stay in registers.
pub(crate) const LANES: usize = 16;

/// Shows that the processor has AVX2 and FMA.
#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub fn new() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(Self(()))
    }
}
