//! Times bellperson on the circuit of cuzk's `sha_chain` example, with the key that it saved.

use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use bellperson::gadgets::boolean::{AllocatedBit, Boolean};
use bellperson::gadgets::multipack::{bytes_to_bits, compute_multipacking, pack_into_inputs};
use bellperson::gadgets::sha256::sha256;
use bellperson::groth16::{VerifyingKey, create_proof_batch, prepare_verifying_key, verify_proof};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use clap::Parser;
use cuzk_peer::{Log, name, open_key};
use sha2::{Digest, Sha256};

/// Times one proof, and then a batch. Each proof is verified, outside the time.
#[derive(Parser)]
struct Options {
    /// The length of the chain
    hashes: usize,
    /// The size of the batch
    proofs: u8,
    /// The .params file
    key: PathBuf,
}

/// Each digest is the hash of the one before, and the last is public.
#[derive(Clone)]
struct Chain(Vec<[u8; 32]>);

impl Chain {
    fn new(seed: u8, hashes: usize) -> Self {
        let next = |digest: &[u8; 32]| Some(Sha256::digest(digest).into());
        Self(std::iter::successors(Some([seed; 32]), next).take(hashes + 1).collect())
    }

    fn inputs(&self) -> Vec<Scalar> {
        compute_multipacking(&bytes_to_bits(&self.0[self.0.len() - 1]))
    }
}

impl Circuit<Scalar> for Chain {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let bit = |bit| AllocatedBit::alloc(cs.namespace(|| "bit"), Some(bit)).map(Boolean::from);
        let bits = bytes_to_bits(self.0.as_flattened()).into_iter().map(bit);
        let bits = bits.collect::<Result<Vec<_>, _>>()?;
        let digests: Vec<_> = bits.chunks(256).collect();
        pack_into_inputs(cs.namespace(|| "result"), digests[digests.len() - 1])?;
        for [digest, next] in digests.array_windows() {
            for (found, claimed) in sha256(cs.namespace(|| "hash"), digest)?.iter().zip(*next) {
                Boolean::enforce_equal(cs.namespace(|| "same"), found, claimed)?;
            }
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let log = Log::start()?;
    let began = Instant::now();
    let key = open_key(&options.key)?;
    let loading = began.elapsed();
    let verifier = prepare_verifying_key(&VerifyingKey::<Bls12>::read(File::open(&options.key)?)?);
    let time = |count: u8| {
        let began = Instant::now();
        let chains: Vec<_> = (1..=count).map(|seed| Chain::new(seed, options.hashes)).collect();
        let [r, s] = [3, 5].map(|value| vec![Scalar::from(value); chains.len()]);
        let proofs = create_proof_batch(chains.clone(), &key, r, s)?;
        let time = began.elapsed();
        for (proof, chain) in proofs.iter().zip(&chains) {
            let is_good = verify_proof(&verifier, proof, &chain.inputs())?;
            ensure!(is_good, "a proof does not verify; is the key for {} hashes?", options.hashes);
        }
        Ok(time)
    };
    // The first proof pays for opening the card, which cuzk counts as loading.
    let first = time(1)?;
    let one = time(1)?;
    let many = time(options.proofs)?;
    log.check_no_warning()?;
    println!(
        "{}: load {loading:.2?}, first proof {first:.2?}, one proof {one:.2?}, {} proofs {many:.2?}",
        name(),
        options.proofs
    );
    Ok(())
}
