//! The test of a device: it makes a key for a small circuit, and proofs that must verify.

use std::sync::Arc;

use bellperson::gadgets::num::AllocatedNum;
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Scalar;
use ff::Field;

use super::key::{HostKey, ProvingKey};
use super::task::{Blinding, Task};
use super::tasks::prove_tasks;
use crate::backend::Backend;
use crate::circuit::{Shape, Witness};
use crate::error::{Blame, Error, Result};
use crate::keyfile::Parameters;
use crate::setup::{Destination, Progress, Trapdoor, generate, prepare};

/// So many give over 1,024 rows, which a card transforms in more than one pass.
const SQUARINGS: usize = 300;

/// Squares a number again and again, and takes every hundredth result apart into bits.
struct Mixture;

impl Circuit<Scalar> for Mixture {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let mut value = AllocatedNum::alloc(cs.namespace(|| "first"), || Ok(Scalar::from(3)))?;
        for round in 1..=SQUARINGS {
            value = value.square(cs.namespace(|| format!("square {round}")))?;
            if round % 100 == 0 {
                value.to_bits_le(cs.namespace(|| format!("bits {round}")))?;
            }
        }
        value.inputize(cs)
    }
}

/// A small key that a backend has made, and must be able to prove with.
///
/// A wrong answer at any step is an [`Error::Device`].
pub struct SelfTest<'a, B> {
    backend: &'a B,
    shape: Arc<Shape>,
    plain: Parameters,
    prepared: Parameters,
}

impl<'a, B: Backend> SelfTest<'a, B> {
    /// Makes the key and its prepared key on `backend`.
    pub fn new(backend: &'a B) -> Result<Self> {
        let shape = Arc::new(Shape::record(Mixture)?);
        let trapdoor = Trapdoor::from_seed(1);
        let silent = &Progress::default();
        let plain = generate(backend, &shape, &trapdoor, &Destination::Memory, silent)
            .map_err(blame_device)?;
        let prepared =
            prepare(backend, &shape, &plain, Some(trapdoor), &Destination::Memory, silent)
                .map_err(blame_device)?;
        Ok(Self { backend, shape, plain, prepared })
    }

    /// Proves with the key alone.
    pub fn prove_plain(&self) -> Result<()> {
        self.prove(&self.plain).map_err(blame_device)
    }

    /// Proves with the prepared key.
    pub fn prove_prepared(&self) -> Result<()> {
        self.prove(&self.prepared).map_err(blame_device)
    }

    fn prove(&self, parameters: &Parameters) -> Result<()> {
        let host_key = HostKey::open(self.shape.clone(), parameters.clone())?;
        let key = ProvingKey::load(self.backend, host_key, &|| false)?;
        key.prepared_fault().map_or(Ok(()), Err)?;
        // Fixed blinding makes a proof use every list of the key.
        let blinding = Blinding { r: Scalar::ONE.double(), s: -Scalar::ONE };
        let tasks = [Task::new(Witness::synthesize(Mixture)?).with_blinding(blinding)];
        let proof = prove_tasks(self.backend, &key, &tasks).remove(0)?;
        key.verifier.verify(proof, &tasks[0].witness).map(drop)
    }
}

/// The input is fixed and the device made the key, so a fault in either is the device's.
fn blame_device(error: Error) -> Error {
    match error.blame() {
        Blame::Input | Blame::Key => {
            Error::Device("it gives a wrong answer in its self-test".to_owned())
        }
        _ => error,
    }
}
