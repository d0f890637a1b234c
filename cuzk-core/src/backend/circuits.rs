//! A circuit's matrices and witnesses on the device.

use std::sync::Arc;

use super::transforms::{Evaluations, Transforms};
use crate::circuit::{Matrix, Shape, Witness};
use crate::error::Result;

/// The products of a circuit's matrices with a witness.
pub trait Circuits: Transforms {
    /// A shape, ready for [`Circuits::multiply`].
    type Matrices: Send + Sync;
    /// A witness on the device.
    type Witness;

    /// Loads a shape, and reserves the memory that its proofs work in. Called before the
    /// key's bases are loaded, so that they take only what is left.
    fn load_matrices(&self, shape: &Arc<Shape>) -> Result<Self::Matrices>;

    /// Takes the memory that proofs of this shape work in, from other keys if need be. Called
    /// before each batch of proofs.
    fn make_room(&self, matrices: &Self::Matrices) -> Result<()>;

    /// Sends a witness to the device.
    fn upload(&self, witness: &Arc<Witness>) -> Result<Self::Witness>;

    /// `matrix` times `witness`, padded with zeros to the size of the domain.
    fn multiply(
        &self,
        matrices: &Self::Matrices,
        matrix: Matrix,
        witness: &Self::Witness,
    ) -> Result<Evaluations<Self::Vector>>;

    /// The scalars of a prepared key: `(a - a0) * D(b) + b * D(a)`, row by row.
    ///
    /// Here `a` and `b` are A and B times the witness, and `a0` is [`Shape::constant_term`]. `D`
    /// takes the values of a polynomial `p` on the domain to those of `x * p'(x)`.
    fn derivative_form(
        &self,
        matrices: &Self::Matrices,
        witness: &Self::Witness,
    ) -> Result<Self::Vector>;
}
