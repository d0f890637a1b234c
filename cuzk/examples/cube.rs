//! Proves knowledge of a cube root, on the fastest backend that the machine has.

use cuzk::bellperson::gadgets::num::AllocatedNum;
use cuzk::bellperson::groth16::{prepare_verifying_key, verify_proof};
use cuzk::bellperson::{Circuit, ConstraintSystem, SynthesisError};
use cuzk::{CircuitProver, Scalar};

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
    // A key from a ceremony comes from `CircuitProver::open(path, || Cube(None))` instead.
    let prover = CircuitProver::generate(|| Cube(None))?;
    let proof = prover.prove(Cube(Some(Scalar::from(3))))?;

    let verifier = prepare_verifying_key(prover.verifying_key());
    assert!(verify_proof(&verifier, &proof, &[Scalar::from(27)])?);
    println!("proved on {} that 27 has a cube root", prover.device());
    Ok(())
}
