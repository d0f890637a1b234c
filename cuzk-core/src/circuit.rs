//! A circuit as the prover sees it: its constraints are a [`Shape`], and its values a [`Witness`].

mod bitmap;
mod fingerprint;
mod instance;
mod naming;
mod products;
mod recording;
mod repeated;
mod shape;
mod synthesis;
mod witness;

pub use self::bitmap::{Bitmap, Selection};
pub(crate) use self::fingerprint::fingerprint;
pub use self::instance::{Instance, Relation, Synthesis};
pub use self::recording::{Extent, Recording};
pub use self::repeated::{Blocks, Repeated};
pub use self::shape::{Matrix, Section, Shape, SparseRows, Term};
pub use self::witness::{Witness, WitnessPart};
