//! SnarkPack aggregation of the partitions of a non-interactive PoRep, through bellperson.

use bellperson::groth16::aggregate::{
    AggregateProof, AggregateVersion, GenericSRS, aggregate_proofs, setup_fake_srs,
    verify_aggregate_proof,
};
use bellperson::groth16::prepare_verifying_key;
use blstrs::{Bls12, Scalar};
use cuzk_core::{Proof, Result, VerifyingKey};
use group::GroupEncoding;
use rand::SeedableRng;
use rand::rngs::OsRng;
use rand_chacha::ChaCha20Rng;
use rayon::prelude::*;

use crate::input::Checked;

/// The 126 partitions of the largest request, padded to a power of two.
const MAX_PROOFS: usize = 128;
const POWERS: usize = 2 * MAX_PROOFS;

/// The reference string that aggregates up to 128 proofs.
#[derive(Clone)]
pub struct Srs(GenericSRS<Bls12>);

impl Srs {
    /// A string whose secrets follow from `seed`. The chain rejects aggregates made with it.
    pub fn development(seed: u64) -> Self {
        let mut rng = ChaCha20Rng::seed_from_u64(seed);
        // Stream 0 gives the trapdoor of a key with the same seed.
        rng.set_stream(1);
        Self(setup_fake_srs(&mut rng, MAX_PROOFS))
    }

    /// Decodes the head of each of the four lists in an `.srs` file. bellperson's readers
    /// decode far more than is needed, and the faster one panics on a truncated file.
    pub(crate) fn read(mut file: &[u8]) -> Checked<Self> {
        Ok(Self(GenericSRS {
            g_alpha_powers: read_powers(&mut file)?,
            g_beta_powers: read_powers(&mut file)?,
            h_alpha_powers: read_powers(&mut file)?,
            h_beta_powers: read_powers(&mut file)?,
        }))
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.0.write(&mut bytes).expect("writing to memory does not fail");
        bytes
    }
}

impl std::fmt::Debug for Srs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Srs").finish_non_exhaustive()
    }
}

fn read_powers<G: GroupEncoding + Send>(file: &mut &[u8]) -> Checked<Vec<G>> {
    const TRUNCATED: &str = "it is truncated, or is not an SRS";
    let point_bytes = G::Repr::default().as_ref().len();
    let (count, rest) = file.split_first_chunk().ok_or(TRUNCATED)?;
    let count = u32::from_be_bytes(*count) as usize;
    let points;
    (points, *file) = rest.split_at_checked(count.saturating_mul(point_bytes)).ok_or(TRUNCATED)?;
    if count < POWERS {
        return Err(format!("it has {count} powers, and {MAX_PROOFS} proofs need {POWERS}"));
    }
    let decode = |bytes: &[u8]| {
        let mut encoded = G::Repr::default();
        encoded.as_mut().copy_from_slice(bytes);
        G::from_bytes(&encoded).into_option().ok_or_else(|| "it has a bad point".to_owned())
    };
    points.par_chunks(point_bytes).take(POWERS).map(decode).collect()
}

/// `items`, and copies of the last up to a power of two.
fn padded<T: Clone>(items: &[T]) -> Vec<T> {
    let count = items.len().next_power_of_two();
    items.iter().chain(items.last().into_iter().cycle()).take(count).cloned().collect()
}

/// The size of the aggregate of `proofs` proofs.
pub(crate) fn length(proofs: usize) -> usize {
    const G1: usize = 48;
    const G2: usize = 96;
    const GT: usize = 288;
    let rounds = proofs.next_power_of_two().ilog2() as usize;
    5 * GT + 7 * G1 + 5 * G2 + size_of::<u32>() + rounds * (10 * GT + 2 * G1)
}

pub(crate) fn prove(srs: &Srs, transcript: &[u8], proofs: &[Proof]) -> Result<Vec<u8>> {
    let proofs = padded(proofs);
    let key = srs.0.specialize_prover(proofs.len());
    let aggregate = aggregate_proofs(&key, transcript, &proofs, AggregateVersion::V2)?;
    let mut bytes = Vec::new();
    aggregate.write(&mut bytes).expect("writing to memory does not fail");
    Ok(bytes)
}

pub(crate) fn verify(
    srs: &Srs,
    transcript: &[u8],
    key: &VerifyingKey,
    inputs: &[Vec<Scalar>],
    proof: &[u8],
) -> bool {
    let inputs = padded(inputs);
    AggregateProof::read(proof).is_ok_and(|proof| {
        let srs = srs.0.specialize_vk(inputs.len());
        let key = prepare_verifying_key(key);
        verify_aggregate_proof(&srs, &key, OsRng, &inputs, &proof, transcript, AggregateVersion::V2)
            .unwrap_or(false)
    })
}
