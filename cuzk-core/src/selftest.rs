//! The test of a device: it makes a key for a small circuit, and proofs that must verify.

use std::sync::Arc;

use bellperson::gadgets::num::AllocatedNum;
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Scalar;
use ff::Field;

use crate::backend::Backend;
use crate::key::{Key, Survey};
use crate::{
    Blinding, Destination, Error, Progress, Prover, Result, Shape, Task, Trapdoor, Witness,
    prepared, setup,
};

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

/// Fixed blinding makes a proof use every list of the key.
fn problem() -> Result<(Arc<Shape>, Trapdoor, Task)> {
    let blinding = Blinding { r: Scalar::ONE.double(), s: -Scalar::ONE };
    let task = Task::new(Witness::synthesize(Mixture)?).with_blinding(blinding);
    Ok((Arc::new(Shape::record(Mixture)?), Trapdoor::from_seed(1), task))
}

/// The device made the key too, so a fault in that is also the device's.
fn blame_device(error: Error) -> Error {
    match error {
        Error::InvalidProof | Error::DamagedKey { .. } | Error::Input(_) => {
            Error::Device("it gives a wrong answer in its self-test".to_owned())
        }
        other => other,
    }
}

/// The test for any prover, which verifies its own proofs.
pub(crate) async fn of_prover<P: Prover + ?Sized>(prover: &P) -> Result<()> {
    let (shape, trapdoor, task) = problem()?;
    let run = async {
        let key =
            prover.generate(shape.clone(), trapdoor, Destination::Memory, Progress::default());
        let key = prover.load(shape, key.await?).await?;
        prover.prove(&key, vec![task]).await.pop().unwrap_or(Err(Error::InvalidProof))
    };
    run.await.map(drop).map_err(blame_device)
}

/// Proves with the plain key as usual, and with the prepared key on the backend's rare paths.
pub(crate) fn of_backend<B: Backend>(backend: &Arc<B>) -> Result<()> {
    let ((shape, trapdoor, task), silent) = (problem()?, &Progress::default());
    let prove = |parameters| {
        let key = Key::load(backend.clone(), Survey::of(shape.clone(), parameters)?, &|| false)?;
        let proof = key.prove(std::slice::from_ref(&task)).pop();
        key.verifier.verify(proof.unwrap_or(Err(Error::InvalidProof))?, &task.witness).map(drop)
    };
    let run = || {
        let (device, memory) = (&**backend, &Destination::Memory);
        let plain = setup::generate(device, &shape, &trapdoor, memory, silent)?;
        let prepared = prepared::prepare(device, &shape, &plain, Some(trapdoor), memory, silent)?;
        prove(plain)?;
        backend.on_rare_paths(&|| prove(prepared.clone()))
    };
    run().map_err(blame_device)
}
