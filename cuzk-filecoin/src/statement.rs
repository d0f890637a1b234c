//! The trait that each kind of proof implements.

use blstrs::Scalar;
use cuzk_core::{Result, Witness};

use crate::CircuitId;
use crate::input::Checked;

/// What one kind of proof makes of a request.
pub(crate) trait Statement: Send + Sync {
    fn circuit(&self) -> CircuitId;

    /// For each partition, the inputs that Filecoin's verifier derives.
    fn public_inputs(&self) -> &[Vec<Scalar>];

    /// The witness of a partition that exists. Paths are hashed here, and so checked here.
    /// A prover verifies against a witness's own inputs, so they must be held to those above.
    fn witness(&self, partition: usize) -> Result<Witness>;

    /// What the aggregate is bound to, if the chain takes one in place of the partitions' proofs.
    fn transcript(&self) -> Option<[u8; 32]> {
        None
    }

    /// The verdict of Filecoin's own verifier.
    fn verify_by_reference(&self, proof: &[u8]) -> Checked<bool>;
}
