//! Joined proofs, judged by our verifier and by Filecoin's.

use std::env;
use std::process::Command;
use std::sync::Arc;

use bellperson::groth16::{self, create_random_proof, generate_random_parameters};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::{Bls12, Scalar};
use cuzk_core::{Groth16, Progress, Proof, Prover, Relation, Synthesis, Task, write_verifying_key};
use cuzk_cpu::Cpu;
use futures::executor::block_on;
use rand_chacha::ChaCha8Rng;

use super::{MINER, SECTOR, alone, assert_refused, id, read, sealed};
use crate::reference::{self, Sample};
use crate::sparse::seeded_rng;
use crate::{KeyFolder, Kind, Srs, aggregate};

/// A circuit of public inputs alone. A verifier cannot tell its key from a real circuit's, and
/// it takes no time to prove.
struct Inputs<'a>(&'a [Scalar]);

impl Circuit<Scalar> for Inputs<'_> {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        for &value in self.0 {
            let input = cs.alloc_input(|| "", || Ok(value))?;
            let copy = cs.alloc(|| "", || Ok(value))?;
            cs.enforce(|| "", |lc| lc + input, |lc| lc + CS::one(), |lc| lc + copy);
        }
        Ok(())
    }
}

fn rng(inputs: usize) -> ChaCha8Rng {
    seeded_rng(id("porep-2k"), 0, inputs as u64)
}

/// The key depends only on the number of inputs.
fn prove_inputs(partitions: &[Vec<Scalar>]) -> (groth16::VerifyingKey<Bls12>, Vec<Proof>) {
    let rng = &mut rng(partitions[0].len());
    let key = generate_random_parameters::<Bls12, _, _>(Inputs(&partitions[0]), rng).unwrap();
    let prove = |inputs: &Vec<_>| create_random_proof(Inputs(inputs), &key, rng).unwrap();
    let proofs = partitions.iter().map(prove).collect();
    (key.vk, proofs)
}

/// Runs the test `name` again in a child process, where Filecoin's library takes its keys from
/// a new folder. Gives that folder in the child, and nothing in the parent.
fn in_child_process(name: &str) -> Option<KeyFolder> {
    if env::var_os("CUZK_TEST_CHILD").is_some() {
        return Some(KeyFolder::from_env());
    }
    let folder = tempfile::tempdir().unwrap();
    let child = Command::new(env::current_exe().unwrap())
        .args(["--include-ignored", "--exact", &format!("tests::proofs::{name}")])
        .env("CUZK_TEST_CHILD", "1")
        .env("FIL_PROOFS_PARAMETER_CACHE", folder.path())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&child.stdout);
    assert!(child.status.success() && report.contains(" 1 passed"), "{report}");
    None
}

/// Both verifiers accept `proofs` for `sample`, and reject them for another sector.
fn assert_verdicts(folder: &KeyFolder, sample: Sample, proofs: &[Proof]) {
    let request = read(&sealed(sample));
    let (key, _) = folder.verifying_key(request.circuit()).unwrap();
    let srs = request.needs_srs().then(|| folder.srs().unwrap().0);
    let bytes = request.join(proofs, &key, srs.as_ref()).unwrap();
    assert_eq!(bytes.len(), if request.needs_srs() { 14_164 } else { 192 });

    let other = read(&reference::seal(sample, MINER, SECTOR + 1).unwrap());
    for (request, verdict) in [(request, true), (other, false)] {
        assert_eq!(request.verify(&bytes, &key, srs.as_ref()).unwrap(), verdict, "{sample:?}");
        assert_eq!(reference::verify(&request, &bytes).unwrap(), verdict, "{sample:?}");
    }
}

#[test]
fn filecoin_agrees_on_inputs_and_aggregates() {
    let Some(folder) = in_child_process("filecoin_agrees_on_inputs_and_aggregates") else { return };
    for seed in [1, 2] {
        folder.add_srs(&Srs::development(seed)).unwrap();
    }
    assert!(folder.srs().unwrap().0.to_bytes() == Srs::development(1).to_bytes());
    for sample in Sample::ALL {
        let (key, proofs) = prove_inputs(read(&sealed(sample)).public_inputs());
        let path = folder.vk_path(sample.circuit());
        if !path.exists() {
            write_verifying_key(&key, path).unwrap();
        }
        assert_verdicts(&folder, sample, &proofs);
    }
}

#[test]
#[ignore = "slow: four keys and twenty proofs of the real circuits on the CPU"]
fn filecoin_accepts_real_proofs() {
    let _alone = alone();
    let Some(folder) = in_child_process("filecoin_accepts_real_proofs") else { return };
    let prover = Groth16::new(Cpu::default()).unwrap();
    for kind in Kind::ALL {
        let circuit = id(&format!("{kind}-2k"));
        let key = block_on(folder.generate(&prover, circuit, None, Progress::default())).unwrap();
        let key = block_on(prover.load(Arc::new(circuit.shape().unwrap()), key)).unwrap();
        for sample in Sample::ALL.into_iter().filter(|sample| sample.circuit() == circuit) {
            let request = read(&sealed(sample));
            let tasks = (0..request.partitions()).map(|k| Task::new(request.witness(k).unwrap()));
            let proofs = block_on(prover.prove(&key, tasks.collect()));
            let proofs: Vec<_> = proofs.into_iter().map(Result::unwrap).collect();
            assert_verdicts(&folder, sample, &proofs);
        }
    }
}

#[test]
fn bad_proofs_and_keys() {
    let request = read(&super::fixture("snap-8m"));
    let (key, mut proofs) = prove_inputs(request.public_inputs());
    let bytes = request.join(&proofs, &key, None).unwrap();
    assert!(request.verify(&bytes, &key, None).unwrap());
    assert!(!request.verify(&[0; 768], &key, None).unwrap());
    assert_refused(request.verify(&bytes[..576], &key, None), "has 576 bytes");
    assert_refused(request.join(&proofs[1..], &key, None), "has 3 proofs");
    proofs.swap(2, 3);
    assert!(!request.verify(&request.join(&proofs, &key, None).unwrap(), &key, None).unwrap());

    let request = read(&sealed(Sample::NonInteractivePorep));
    assert_refused(request.verify(&bytes, &key, None), "for another circuit");
    let (key, mut proofs) = prove_inputs(request.public_inputs());
    let srs = Srs::development(1);
    assert_refused(request.join(&proofs, &key, None), "needs the aggregation SRS");
    let bytes = request.join(&proofs, &key, Some(&srs)).unwrap();
    assert!(!request.verify(&bytes, &key, Some(&Srs::development(2))).unwrap());
    // The first commitment, the number of proofs, a round, and the last opening.
    for at in [0, 1488, 5000, bytes.len() - 1] {
        let mut bytes = bytes.clone();
        bytes[at] ^= 1;
        assert!(!request.verify(&bytes, &key, Some(&srs)).unwrap(), "{at}");
    }
    assert!(!request.verify(&vec![0; bytes.len()], &key, Some(&srs)).unwrap());
    proofs.swap(0, 1);
    assert_refused(request.join(&proofs, &key, Some(&srs)), "does not verify");
}

#[test]
fn the_partitions_of_a_large_sector_aggregate() {
    let inputs: Vec<_> = (0..126).map(|partition| vec![Scalar::from(partition)]).collect();
    let (key, proofs) = prove_inputs(&inputs);
    let srs = Srs::development(1);
    let bytes = aggregate::prove(&srs, b"sector", &proofs).unwrap();
    assert_eq!((bytes.len(), aggregate::length(126)), (23_092, 23_092));
    assert!(aggregate::verify(&srs, b"sector", &key, &inputs, &bytes));
    assert!(!aggregate::verify(&srs, b"another", &key, &inputs, &bytes));
}
