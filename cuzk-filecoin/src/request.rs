//! One description of a request for every kind of proof.

use std::fmt;

use bellperson::groth16::{prepare_verifying_key, verify_proof};
use blstrs::{G1Projective, Scalar};
use cuzk_core::{Error, Proof, Result, Synthesis, VerifyingKey, Witness};
use rayon::prelude::*;
use tracing::info_span;

use crate::file::Outline;
use crate::input::{self, Checked};
use crate::statement::Statement;
use crate::{CircuitId, Kind, Srs, Submission, aggregate, porep, post, registry, snap};

/// A request of any kind, checked as far as it can be without hashing its Merkle paths.
///
/// [`Synthesis::witness`] hashes them, and refuses a bad one by name. So every witness that
/// it gives satisfies the circuit.
pub struct Request(pub(crate) Box<dyn Statement>);

impl Request {
    /// Reads a request file, on the current rayon pool.
    ///
    /// PoRep needs `miner`, and also `sector` unless the file is in the `lotus-bench` wrapper.
    /// The other kinds need neither.
    pub fn from_file(file: &[u8], miner: Option<u64>, sector: Option<u64>) -> Result<Self> {
        let _span = info_span!("parse").entered();
        let read = || {
            let outline = Outline::read("the request", file)?;
            if !outline.is_porep() {
                return Self::check(&Submission::from_outline(&outline, miner, sector)?);
            }
            let output = porep::CommitOutput::read(&outline)?;
            let (miner, sector) = outline.owner(miner, sector)?;
            Ok(Self(Box::new(porep::Porep::check(output, miner, sector, None)?)))
        };
        read().map_err(Error::Input)
    }

    /// Reads the fields that Curio sends, on the current rayon pool.
    pub fn from_submission(submission: &Submission) -> Result<Self> {
        let _span = info_span!("parse").entered();
        Self::check(submission).map_err(Error::Input)
    }

    fn check(fields: &Submission) -> Checked<Self> {
        input::check_size(fields.payload_bytes())?;
        let number = registry::position(fields.kind, fields.registered_proof)?;
        let check_sector_size = |circuit: CircuitId| match fields.sector_size {
            size if size == 0 || size == circuit.sector_size() => Ok(()),
            size => Err(format!(
                "sector_size is {size}, but the proof is for {circuit}; send the right size, or 0"
            )),
        };
        let circuit = CircuitId::numbered(fields.kind, number);
        Ok(Self(match fields.kind {
            Kind::Porep => {
                let outline = Outline::read("vanilla_proof", &fields.vanilla_proof)?;
                let porep = porep::Porep::check(
                    porep::CommitOutput::read(&outline)?,
                    fields.miner_id,
                    fields.sector_number,
                    Some(registry::SEAL_PROOFS[number]),
                )?;
                check_sector_size(porep.circuit())?;
                Box::new(porep)
            }
            Kind::WinningPost | Kind::WindowPost => {
                check_sector_size(circuit)?;
                Box::new(post::Post::check(circuit, registry::POST_PROOFS[number], fields)?)
            }
            Kind::Snap => {
                check_sector_size(circuit)?;
                Box::new(snap::Snap::check(circuit, fields)?)
            }
        }))
    }

    pub(crate) fn check_partition(&self, partition: usize) -> Result<()> {
        if partition < self.partitions() {
            return Ok(());
        }
        Err(Error::Input(format!("{self:?} has no partition {partition}")))
    }

    /// The circuit, and so the key, that proves each partition.
    pub fn circuit(&self) -> CircuitId {
        self.0.circuit()
    }

    /// For each partition, the public inputs that Filecoin's library derives.
    pub fn public_inputs(&self) -> &[Vec<Scalar>] {
        self.0.public_inputs()
    }

    /// Whether joining and verifying need an [`Srs`], as non-interactive PoRep does.
    pub fn needs_srs(&self) -> bool {
        self.0.transcript().is_some()
    }

    /// The bytes that the chain takes, from the verified proofs of the partitions in order.
    /// An aggregate is verified with `key` before it is returned.
    pub fn join(&self, proofs: &[Proof], key: &VerifyingKey, srs: Option<&Srs>) -> Result<Vec<u8>> {
        let _span = info_span!("join").entered();
        input::check_count("the list", proofs.len(), "proofs", self.partitions())
            .map_err(Error::Input)?;
        let Some(transcript) = self.0.transcript() else {
            let mut bytes = Vec::new();
            for proof in proofs {
                proof.write(&mut bytes).expect("writing to memory does not fail");
            }
            return Ok(bytes);
        };
        let bytes = aggregate::prove(required(srs)?, &transcript, proofs)?;
        if self.verify(&bytes, key, srs)? { Ok(bytes) } else { Err(Error::InvalidProof) }
    }

    /// Whether `proof`, as the chain takes it, proves this request under `key`. A key for
    /// another circuit, or a proof of the wrong length, is an error.
    pub fn verify(&self, proof: &[u8], key: &VerifyingKey, srs: Option<&Srs>) -> Result<bool> {
        let inputs = self.public_inputs();
        if key.ic.len() != inputs[0].len() + 1 {
            return Err(Error::WrongKey {
                origin: cuzk_core::Origin::Memory,
                cause: format!(
                    "its IC section has {} points, and {} needs {}",
                    key.ic.len(),
                    self.circuit(),
                    inputs[0].len() + 1
                ),
            });
        }
        let transcript = self.0.transcript();
        let length = match transcript {
            Some(_) => aggregate::length(inputs.len()),
            None => inputs.len() * Proof::size(),
        };
        if proof.len() != length {
            return Err(Error::Input(format!(
                "the proof has {} bytes, and one for this request has {length}; give the raw \
                 proof of this request",
                proof.len()
            )));
        }
        if let Some(transcript) = transcript {
            return Ok(aggregate::verify(required(srs)?, &transcript, key, inputs, proof));
        }
        let partitions = proof.par_chunks(Proof::size()).zip(inputs);
        Ok(partitions.all(|(proof, inputs)| verify_partition(key, inputs, proof)))
    }
}

fn required(srs: Option<&Srs>) -> Result<&Srs> {
    srs.ok_or_else(|| Error::Input("non-interactive PoRep needs the aggregation SRS".to_owned()))
}

/// bellperson prepares a table for each input, which takes seconds for WindowPoSt's 25,839.
/// So the inputs are folded into the key first.
fn verify_partition(key: &VerifyingKey, inputs: &[Scalar], proof: &[u8]) -> bool {
    let points: Vec<_> = key.ic[1..].iter().map(G1Projective::from).collect();
    let folded = G1Projective::multi_exp(&points, inputs) + key.ic[0];
    let prepared = prepare_verifying_key(&VerifyingKey { ic: vec![folded.into()], ..*key });
    Proof::read(proof).is_ok_and(|proof| verify_proof(&prepared, &proof, &[]).unwrap_or(false))
}

impl Synthesis for Request {
    fn partitions(&self) -> usize {
        self.public_inputs().len()
    }

    fn witness(&self, partition: usize) -> Result<Witness> {
        self.check_partition(partition)?;
        self.0.witness(partition)
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("circuit", &self.circuit())
            .field("partitions", &self.partitions())
            .finish_non_exhaustive()
    }
}
