//! Proves a chain of SHA-256 hashes that is written as repeated blocks, and times that beside the
//! same circuit written out.
//!
//! `cargo run --release --example sha_chain -- HASHES PROOFS [KEY]`. 160 hashes are about 2^22
//! rows. The key is saved in the file KEY, for other provers to be timed with.

use std::time::Instant;

use cuzk::bellperson::gadgets::boolean::{AllocatedBit, Boolean};
use cuzk::bellperson::gadgets::multipack::{bytes_to_bits, pack_into_inputs};
use cuzk::bellperson::gadgets::sha256::sha256;
use cuzk::bellperson::{ConstraintSystem, SynthesisError, Variable};
use cuzk::{Blocks, CircuitProver, Instance, Repeated, Scalar};
use sha2::{Digest, Sha256};

/// Makes public what a secret comes to after so many hashes.
#[derive(Clone, Copy)]
struct Chain {
    secret: Option<[u8; 32]>,
    hashes: usize,
}

impl Blocks for Chain {
    /// A digest, and the next.
    type Block = [Vec<AllocatedBit>; 2];

    /// The digests are computed here without gadgets, which is quick, so no block waits for another.
    fn header<CS: ConstraintSystem<Scalar>>(
        self,
        cs: &mut CS,
    ) -> Result<Vec<Self::Block>, SynthesisError> {
        let mut digest = self.secret;
        let mut digests = Vec::new();
        for index in 0..=self.hashes {
            let values = digest.map(|digest| bytes_to_bits(&digest));
            let bit = |at: usize| {
                let cs = cs.namespace(|| format!("digest {index}, bit {at}"));
                AllocatedBit::alloc(cs, values.as_ref().map(|values| values[at]))
            };
            digests.push((0..256).map(bit).collect::<Result<Vec<_>, _>>()?);
            digest = digest.map(|digest| Sha256::digest(digest).into());
        }
        pack_into_inputs(cs.namespace(|| "result"), &booleans(&digests[self.hashes]))?;
        Ok(digests.windows(2).map(|pair| [pair[0].clone(), pair[1].clone()]).collect())
    }

    /// The bits of both digests, which are other variables in each block.
    fn links(block: &Self::Block) -> Vec<Variable> {
        block.iter().flatten().map(AllocatedBit::get_variable).collect()
    }

    fn block<CS: ConstraintSystem<Scalar>>(
        cs: &mut CS,
        [digest, next]: &Self::Block,
    ) -> Result<(), SynthesisError> {
        let hash = sha256(cs.namespace(|| "hash"), &booleans(digest))?;
        for (at, (found, claimed)) in hash.iter().zip(booleans(next)).enumerate() {
            Boolean::enforce_equal(cs.namespace(|| format!("bit {at}")), found, &claimed)?;
        }
        Ok(())
    }
}

fn booleans(bits: &[AllocatedBit]) -> Vec<Boolean> {
    bits.iter().cloned().map(Boolean::from).collect()
}

/// Times the loading of the key, one proof, and `count` proofs. Each is verified.
fn time<C: Instance + 'static>(
    name: &str,
    write: fn(Chain) -> C,
    key: &CircuitProver,
    hashes: usize,
    count: u8,
) -> cuzk::Result<()> {
    let device = cuzk::open(cuzk::BackendChoice::Auto)?.value;
    let began = Instant::now();
    let blank = move || write(Chain { secret: None, hashes });
    let prover = CircuitProver::new(device, key.parameters().clone(), blank)?;
    let instance = |seed| write(Chain { secret: Some([seed; 32]), hashes });
    let loading = began.elapsed();
    let began = Instant::now();
    prover.prove(instance(0))?;
    let one = began.elapsed();
    let began = Instant::now();
    prover
        .prove_many((1..=count).map(instance))
        .into_iter()
        .try_for_each(|proof| proof.map(drop))?;
    println!(
        "{name}: load {loading:.2?}, one proof {one:.2?}, {count} proofs {:.2?}",
        began.elapsed()
    );
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |index, default: &str| std::env::args().nth(index).unwrap_or(default.to_owned());
    let hashes = argument(1, "8").parse()?;
    let count = argument(2, "4").parse()?;
    // One key serves both forms, since they are one circuit.
    let key = CircuitProver::generate(move || Repeated(Chain { secret: None, hashes }))?;
    if let Some(path) = std::env::args_os().nth(3) {
        key.parameters().save(path)?;
    }
    time("written out", |chain| Repeated(chain).written_out(), &key, hashes, count)?;
    Ok(time("repeated", Repeated, &key, hashes, count)?)
}
