//! What a prover needs to know of a circuit, and of one statement about it.

use bellperson::Circuit;
use blstrs::Scalar;

use super::naming::path_of;
use super::shape::Shape;
use super::witness::Witness;
use crate::error::Result;

/// A circuit as a value: any `bellperson::Circuit`, or a [`Repeated`](crate::Repeated) one.
pub trait Instance {
    /// Its constraints. Its values are never asked for.
    fn record(self) -> Result<Shape>;

    /// Its values.
    fn witness(self) -> Result<Witness>;

    /// The namespaces and name of one constraint. Its values are never asked for.
    fn constraint_name(self, row: usize) -> Option<String>;
}

impl<C: Circuit<Scalar>> Instance for C {
    fn record(self) -> Result<Shape> {
        Shape::record(self)
    }

    fn witness(self) -> Result<Witness> {
        Witness::synthesize(self)
    }

    fn constraint_name(self, row: usize) -> Option<String> {
        path_of(row, |cs| self.synthesize(cs))
    }
}

/// A circuit's constraints, apart from any values. One key serves one relation.
///
/// ```
/// use cuzk_core::{Relation, Result, Synthesis};
///
/// /// Finds a broken constraint without a key or a prover.
/// fn check(relation: &dyn Relation, statement: &dyn Synthesis) -> Result<()> {
///     relation.shape()?.check(&statement.witness(0)?)
/// }
/// ```
pub trait Relation: Send + Sync {
    /// Records the constraints. This can take seconds, so callers keep the result.
    fn shape(&self) -> Result<Shape>;
}

/// The source of the witnesses of one job, which takes one proof for each partition.
///
/// ```
/// use bellperson::Circuit;
/// use cuzk_core::{Result, Scalar, Synthesis, Witness};
///
/// /// Several statements about one circuit, proved as one job.
/// struct Statements<C>(Vec<C>);
///
/// impl<C: Circuit<Scalar> + Clone + Send + Sync> Synthesis for Statements<C> {
///     fn partitions(&self) -> usize {
///         self.0.len()
///     }
///
///     fn witness(&self, partition: usize) -> Result<Witness> {
///         Witness::synthesize(self.0[partition].clone())
///     }
/// }
/// ```
pub trait Synthesis: Send + Sync {
    /// The number of proofs in the job.
    fn partitions(&self) -> usize;

    /// Computes the witness of one partition, on the current rayon pool.
    fn witness(&self, partition: usize) -> Result<Witness>;
}
