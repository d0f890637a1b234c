//! Checks each proof before anyone gets it, and says what is to blame for a bad one.

use std::iter::once;
use std::sync::Arc;

use bellperson::groth16::{prepare_verifying_key, verify_proof};
use blstrs::{G1Projective, Scalar};
use ff::Field;
use tracing::info_span;

use super::task::Proof;
use crate::circuit::{Shape, Witness};
use crate::error::{Error, Result};
use crate::keyfile::{Parameters, VerifyingKey};

/// The host's part of a key.
pub(crate) struct Verifier {
    pub shape: Arc<Shape>,
    pub parameters: Parameters,
}

impl Verifier {
    pub fn verify(&self, proof: Proof, witness: &Witness) -> Result<Proof> {
        let _span = info_span!("verify").entered();
        if self.accepts(&proof, witness.public_inputs()) {
            return Ok(proof);
        }
        // The host decides whether the input is to blame, since the device is a suspect itself.
        self.shape.check(witness)?;
        self.parameters.storage.check_unchanged()?;
        Err(Error::InvalidProof)
    }

    fn accepts(&self, proof: &Proof, inputs: &[Scalar]) -> bool {
        // bellperson would make a table for each input, 600 MiB for WindowPoSt. So the inputs
        // are summed into the key's constant term first.
        let key = self.parameters.verifying_key();
        let points: Vec<_> = key.ic.iter().map(G1Projective::from).collect();
        let scalars: Vec<_> = once(Scalar::ONE).chain(inputs.iter().copied()).collect();
        let ic = vec![G1Projective::multi_exp(&points, &scalars).into()];
        let key = prepare_verifying_key(&VerifyingKey { ic, ..*key });
        // A verifier checks subgroups when it decodes a proof; the pairing alone would not.
        let mut bytes = Vec::new();
        proof.write(&mut bytes).is_ok()
            && Proof::read(&bytes[..])
                .is_ok_and(|decoded| verify_proof(&key, &decoded, &[]).unwrap_or(false))
    }
}
