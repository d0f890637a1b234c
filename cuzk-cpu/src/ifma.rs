//! Field arithmetic on AVX-512 IFMA, eight elements at a time.

mod limbs;
mod points;
mod scalars;

pub(crate) use self::points::{add_groups, decode_group};
pub(crate) use self::scalars::Ifma;

pub(crate) const LANES: usize = 8;

pub(crate) fn is_present() -> bool {
    is_x86_feature_detected!("avx512ifma")
}
