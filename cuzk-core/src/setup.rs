//! Making keys: development keys from a trapdoor, and prepared keys from any key.

mod generate;
mod options;
mod polynomials;
mod prepare;

pub(crate) use self::generate::generate;
pub use self::options::{Destination, Progress, Trapdoor};
pub(crate) use self::prepare::prepare;
