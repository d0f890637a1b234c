//! `FilecoinProver`'s typed calls, on really sealed sectors.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk_core::{Groth16, Progress, Prover};
use cuzk_cpu::Cpu;
use cuzk_filecoin::api::RegisteredPoStProof::{self, *};
use cuzk_filecoin::api::{
    PartitionProofBytes, PrivateReplicaInfo, PublicReplicaInfo, RegisteredUpdateProof, SectorId,
    post,
};
use cuzk_filecoin::reference::{self, Sample};
use cuzk_filecoin::{FilecoinProver, KeyFolder, ProofError, Request, Submission, fixture};
use futures::executor::block_on;
use tempfile::TempDir;

const MINER: u64 = 1000;
const PROVER: [u8; 32] = {
    let mut id = [0; 32];
    id[0] = 0xe8;
    id[1] = 7;
    id
};
const RANDOMNESS: [u8; 32] = [7; 32];
const WINDOW: RegisteredPoStProof = StackedDrgWindow2KiBV1_2;
const WINNING: RegisteredPoStProof = StackedDrgWinning2KiBV1;

fn cpu() -> Arc<dyn Prover> {
    Arc::new(Groth16::new(Cpu::default()).unwrap())
}

fn on_the_cpu(keys: KeyFolder) -> FilecoinProver {
    FilecoinProver::new(cpu(), keys).unwrap().allowing_development_keys()
}

struct Sectors(BTreeMap<SectorId, (TempDir, [u8; 32])>);

impl Sectors {
    fn seal(count: u64) -> Self {
        let seal = |number: u64| (number.into(), reference::seal_sector(MINER, number).unwrap());
        Self((1..=count).map(seal).collect())
    }

    fn replica(&self, number: u64) -> std::path::PathBuf {
        self.0[&number.into()].0.path().join("replica")
    }

    fn private(&self, proof: RegisteredPoStProof) -> BTreeMap<SectorId, PrivateReplicaInfo> {
        let info = |(folder, comm_r): &(TempDir, _)| {
            let [cache, replica] = ["cache", "replica"].map(|name| folder.path().join(name));
            PrivateReplicaInfo::new(proof, *comm_r, cache, replica)
        };
        self.0.iter().map(|(&number, sector)| (number, info(sector))).collect()
    }

    fn public(&self, proof: RegisteredPoStProof) -> BTreeMap<SectorId, PublicReplicaInfo> {
        self.0.iter().map(|(&number, it)| (number, PublicReplicaInfo::new(proof, it.1))).collect()
    }

    fn vanilla(&self, proof: RegisteredPoStProof) -> Vec<Vec<u8>> {
        let numbers = Vec::from_iter(self.0.keys().copied());
        let replicas = self.private(proof);
        let leaves =
            post::generate_fallback_sector_challenges(proof, &RANDOMNESS, &numbers, PROVER);
        let read = |(number, leaves): (_, Vec<_>)| {
            post::generate_single_vanilla_proof(proof, number, &replicas[&number], &leaves).unwrap()
        };
        leaves.unwrap().into_iter().map(read).collect()
    }
}

fn faults<T: std::fmt::Debug>(outcome: Result<T, ProofError>) -> BTreeMap<u64, String> {
    match outcome {
        Err(ProofError::FaultySectors(faults)) => {
            faults.into_iter().map(|(sector, why)| (sector.into(), why)).collect()
        }
        other => panic!("{other:?}"),
    }
}

fn with_window_key(folder: &TempDir, seed: u64) -> KeyFolder {
    let keys = KeyFolder::new(folder.path());
    let id = "wpost-2k".parse().unwrap();
    block_on(keys.generate(&*cpu(), id, Some(seed), Progress::default())).unwrap();
    keys
}

#[test]
fn one_call_names_every_sector_that_is_missing_corrupt_or_on_a_dead_disk() {
    let sectors = Sectors::seal(7);
    let folder = tempfile::tempdir().unwrap();
    let prover = on_the_cpu(with_window_key(&folder, 1));
    let prover = prover.with_read_limit(Duration::from_secs(8));
    let mut vanilla = sectors.vanilla(WINDOW);
    [0, 5].into_iter().for_each(|index| vanilla[index][200] ^= 1);
    let outcome = prover.generate_window_post_with_vanilla(WINDOW, &RANDOMNESS, PROVER, &vanilla);
    assert!(faults(outcome).into_keys().eq([1, 6]));

    fs::write(sectors.replica(5), [0; 2048]).unwrap();
    fs::remove_file(sectors.replica(2)).unwrap();
    // Opening a pipe waits for a writer. There are as many as rayon has threads on a small host.
    for number in [3, 7] {
        let file = sectors.replica(number).with_file_name("cache").join("p_aux");
        fs::remove_file(&file).unwrap();
        assert!(Command::new("mkfifo").arg(file).status().unwrap().success());
    }
    let mut replicas = sectors.private(WINDOW);
    for _ in 0..2 {
        let faults = faults(prover.generate_window_post(WINDOW, &RANDOMNESS, &replicas, PROVER));
        assert!(faults.keys().eq(&[2, 3, 5, 7]), "{faults:?}");
        assert!(faults[&3].contains("no answer for 8s"), "{faults:?}");
    }
    replicas.retain(|&number, _| [1, 4, 6].contains(&u64::from(number)));
    let proofs = prover.generate_window_post(WINDOW, &RANDOMNESS, &replicas, PROVER).unwrap();
    assert_eq!((proofs[0].0, proofs[0].1.len()), (WINDOW, 2 * 192));
}

#[test]
fn a_mistake_of_the_callers_blames_no_sector() {
    let sectors = Sectors::seal(3);
    let folder = tempfile::tempdir().unwrap();
    let prover = on_the_cpu(KeyFolder::new(folder.path()));
    let vanilla = sectors.vanilla(WINDOW);
    let prove = |proof, randomness, vanilla: &[_]| {
        prover.generate_window_post_with_vanilla(proof, &randomness, PROVER, vanilla).unwrap_err()
    };
    let backwards: Vec<_> = vanilla.iter().rev().cloned().collect();
    for (error, words) in [
        (
            prove(StackedDrgWindow32GiBV1_2, RANDOMNESS, &vanilla),
            "for wpost-2k; give the proof number of their size, which is 10",
        ),
        (prove(StackedDrgWinning2KiBV1, RANDOMNESS, &vanilla), "not a WindowPoSt"),
        (prove(WINDOW, [0xff; 32], &vanilla), "randomness"),
        (prove(WINDOW, [8; 32], &vanilla), "made for other randomness"),
        (
            prover
                .generate_window_post(WINDOW, &RANDOMNESS, &sectors.private(WINNING), PROVER)
                .unwrap_err(),
            "is not for StackedDrgWindow2KiBV1_2",
        ),
        (prove(WINDOW, RANDOMNESS, &backwards), "ascending order"),
        (prove(WINDOW, RANDOMNESS, &[]), "no sectors"),
    ] {
        assert!(
            matches!(error, ProofError::Input(_)) && error.to_string().contains(words),
            "{error}"
        );
    }
    assert!(matches!(prove(WINDOW, RANDOMNESS, &vanilla), ProofError::Key(_)));

    let mut snap =
        Submission::from_file(&fixture("snap-2k".parse().unwrap(), MINER, 1).unwrap(), None, None)
            .unwrap();
    snap.registered_proof = 3;
    let error = Request::from_submission(&snap).unwrap_err().to_string();
    assert!(error.contains("is for snap-32g, but the vanilla proofs are for snap-2k"), "{error}");
}

#[test]
fn a_key_that_is_replaced_is_loaded_again() {
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let keys = with_window_key(&folders[0], 1);
    let other = with_window_key(&folders[1], 2);
    let prover = on_the_cpu(keys.clone());
    let id = "wpost-2k".parse().unwrap();
    let request = || Request::from_file(&fixture(id, MINER, 1).unwrap(), None, None).unwrap();
    let is_valid = |key| request().verify(&prover.prove(request()).unwrap(), key, None).unwrap();
    let [first, second] = [&keys, &other].map(|keys| keys.verifying_key(id).unwrap().0);
    assert!(is_valid(&first));
    fs::rename(other.params_path(id), keys.params_path(id)).unwrap();
    assert!(is_valid(&first), "half a key must not take the place of a whole one");
    fs::rename(other.vk_path(id), keys.vk_path(id)).unwrap();
    assert!(is_valid(&second));
}

#[test]
#[ignore = "run by `cargo xtask callers`, which makes the keys"]
fn filecoins_verifier_accepts_each_typed_call() {
    let prover = on_the_cpu(KeyFolder::from_env());
    let sectors = Sectors::seal(5);
    for kind in [WINDOW, StackedDrgWindow2KiBV1] {
        let vanilla = sectors.vanilla(kind);
        let private = sectors.private(kind);
        let partition = |(index, sectors)| {
            prover
                .generate_single_window_post_with_vanilla(kind, &RANDOMNESS, PROVER, sectors, index)
                .unwrap()
                .0
        };
        for proof in [
            prover.generate_window_post(kind, &RANDOMNESS, &private, PROVER).unwrap().remove(0).1,
            prover
                .generate_window_post_with_vanilla(kind, &RANDOMNESS, PROVER, &vanilla)
                .unwrap()
                .remove(0)
                .1,
            vanilla.chunks(2).enumerate().flat_map(partition).collect(),
        ] {
            assert!(
                post::verify_window_post(
                    &RANDOMNESS,
                    &[(kind, &proof)],
                    &sectors.public(kind),
                    PROVER
                )
                .unwrap()
            );
        }
    }

    let kind = StackedDrgWinning2KiBV1;
    let sector = Sectors::seal(1);
    for proofs in [
        prover.generate_winning_post(kind, &RANDOMNESS, &sector.private(kind), PROVER),
        prover.generate_winning_post_with_vanilla(kind, &RANDOMNESS, PROVER, &sector.vanilla(kind)),
    ] {
        assert!(
            post::verify_winning_post(
                &RANDOMNESS,
                &proofs.unwrap()[0].1,
                &sector.public(kind),
                PROVER
            )
            .unwrap()
        );
    }

    let accepts = |file: &[u8], proof: &[u8]| {
        reference::verify(&Request::from_file(file, Some(MINER), None).unwrap(), proof).unwrap()
    };
    let file = reference::seal(Sample::Porep, MINER, 9).unwrap();
    let wrapper: serde_json::Value = serde_json::from_slice(&file).unwrap();
    let phase1 = BASE64_STANDARD.decode(wrapper["Phase1Out"].as_str().unwrap()).unwrap();
    let output =
        prover.seal_commit_phase2(serde_json::from_slice(&phase1).unwrap(), PROVER, 9.into());
    assert!(accepts(&file, &output.unwrap().proof));

    let file = reference::seal(Sample::Snap, MINER, 9).unwrap();
    let fields = Submission::from_file(&file, None, None).unwrap();
    let [old, new, data] =
        [fields.comm_r_old, fields.comm_r_new, fields.comm_d_new].map(|it| it.try_into().unwrap());
    let kind = RegisteredUpdateProof::StackedDrg2KiBV1;
    let vanilla = fields.vanilla_proofs.into_iter().map(PartitionProofBytes);
    let output = prover.generate_empty_sector_update_proof_with_vanilla(
        kind,
        vanilla.collect(),
        old,
        new,
        data,
    );
    assert!(accepts(&file, &output.unwrap().0));
}

#[test]
fn a_development_key_is_refused_unless_it_is_asked_for() {
    let folder = tempfile::tempdir().unwrap();
    let prover = FilecoinProver::new(cpu(), with_window_key(&folder, 1)).unwrap();
    let id = "wpost-2k".parse().unwrap();
    let refusal = prover.preload(id).unwrap_err();
    assert!(matches!(refusal, ProofError::Key(_)), "{refusal}");
    assert!(refusal.to_string().contains("the chain would reject"), "{refusal}");
    prover.allowing_development_keys().preload(id).unwrap();
}
