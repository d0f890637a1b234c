//! Field and curve arithmetic, one element at a time.

pub(crate) mod affine;
pub(crate) mod field;
pub(crate) mod pairs;
pub(crate) mod poseidon;
mod powers;

pub(crate) use self::powers::reversed_powers;
