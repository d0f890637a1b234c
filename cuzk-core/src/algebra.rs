//! The groups and the evaluation domains of BLS12-381, and Poseidon over its scalars.

mod curve;
mod domain;
mod poseidon;

pub use self::curve::{Curve, GroupId};
pub use self::domain::{geometric_series, reversed, root_of_unity};
pub(crate) use self::domain::{inverse, lagrange_at};
pub use self::poseidon::{Poseidon, Radix, Schedule};
