//! Proves knowledge of a cube root, on the fastest backend that the machine has.

use std::sync::Arc;

use bellperson::gadgets::num::AllocatedNum;
use bellperson::groth16::{prepare_verifying_key, verify_proof};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use cuzk::{BackendChoice, Destination, Progress, Scalar, Shape, Task, Trapdoor, Witness};

/// Makes public the cube of a secret.
struct Cube(Option<Scalar>);

impl Circuit<Scalar> for Cube {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let secret = || self.0.ok_or(SynthesisError::AssignmentMissing);
        let root = AllocatedNum::alloc(cs.namespace(|| "root"), secret)?;
        let square = root.square(cs.namespace(|| "square"))?;
        square.mul(cs.namespace(|| "cube"), &root)?.inputize(cs.namespace(|| "public"))
    }
}

fn main() -> cuzk::Result<()> {
    futures::executor::block_on(async {
        let prover = cuzk::open(BackendChoice::Auto)?.value;

        // Once for a circuit. A key from a ceremony comes from `Parameters::open` instead.
        let shape = Arc::new(Shape::record(Cube(None))?);
        let trapdoor = Trapdoor::random(rand::rngs::OsRng);
        let making =
            prover.generate(shape.clone(), trapdoor, Destination::Memory, Progress::default());
        let key = prover.load(shape, making.await?).await?;

        // Once for each proof.
        let witness = Witness::synthesize(Cube(Some(Scalar::from(3))))?;
        let proof = prover.prove(&key, vec![Task::new(witness)]).await.remove(0)?;

        let verifier = prepare_verifying_key(key.verifying_key());
        assert!(verify_proof(&verifier, &proof, &[Scalar::from(27)])?);
        println!("proved on {} that 27 has a cube root", prover.device());
        Ok(())
    })
}
