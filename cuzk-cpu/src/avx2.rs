//! Field arithmetic on AVX2's fused multiply-add, sixteen elements at a time.

mod limbs;
mod points;
mod scalars;

pub(crate) use self::points::{add_groups, decode_group};
pub(crate) use self::scalars::Avx2;

/// Four vectors: enough to hide a multiply-add's latency, and few enough to stay in registers.
pub(crate) const LANES: usize = 16;

pub(crate) fn is_present() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}
