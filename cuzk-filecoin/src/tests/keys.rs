//! Key names, key folders, and development keys against bellperson's.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use bellperson::groth16::generate_parameters;
use blstrs::Bls12;
use cuzk_core::{Destination, Groth16, Parameters, Progress, Prover, Relation, Result, Trapdoor};
use cuzk_cpu::Cpu;
use futures::executor::block_on;
use storage_proofs_core::parameter_cache::PARAMETERS;

use super::{alone, assert_refused, fields, fixture, id};
use crate::{CircuitId, KeyFolder, Provenance, Srs, reference};

fn generate(folder: &KeyFolder, name: &str, seed: Option<u64>) -> Result<Parameters> {
    let prover = Groth16::new(Cpu::default())?;
    block_on(folder.generate(&prover, id(name), seed, Progress::default()))
}

#[test]
fn the_names_are_those_of_the_manifest() {
    // The manifest also lists a Poseidon-only update circuit, which the chain does not use.
    let listed = PARAMETERS.keys().filter(|name| !name.contains("update-poseidon-"));
    let ours = |id: CircuitId| [id.params_file_name(), id.vk_file_name()];
    let names: BTreeSet<_> = CircuitId::all().flat_map(ours).collect();
    assert_eq!(names.len(), 40);
    assert_eq!(names, listed.cloned().collect());
    for id in CircuitId::all() {
        assert_eq!(PARAMETERS[&id.params_file_name()].sector_size, id.sector_size());
    }
    for (name, part) in [
        ("porep-32g", "replication-merkletree-poseidon_hasher-8-8-0-sha256_hasher-82a357d2"),
        ("winning-32g", "spacetime-fallback-merkletree-poseidon_hasher-8-8-0-559e581f"),
        ("wpost-64g", "spacetime-fallback-merkletree-poseidon_hasher-8-8-2-2627e400"),
        ("snap-2k", "empty-sector-update-merkletree-poseidon_hasher-8-0-0-fb9e095b"),
    ] {
        assert!(id(name).vk_file_name().contains(part), "{name}");
    }
}

#[test]
fn a_folder_checks_its_keys_and_never_overwrites_them() {
    let root = tempfile::tempdir().unwrap();
    let [folder, other] = ["new/keys", "other"].map(|name| KeyFolder::new(root.path().join(name)));
    let circuit = id("wpost-2k");
    assert_refused(folder.open(circuit), "there is no key file");
    assert_refused(folder.srs(), "there is no key file");

    let made = generate(&folder, "wpost-2k", Some(1)).unwrap();
    let (opened, provenance) = folder.open(circuit).unwrap();
    assert!(opened.to_bytes().unwrap() == made.to_bytes().unwrap());
    assert_eq!(provenance, Provenance::Development);
    assert!(provenance.warning().unwrap().contains("the chain will reject"));
    assert_refused(generate(&folder, "wpost-2k", Some(2)), "never overwritten");

    generate(&other, "wpost-2k", None).unwrap();
    fs::rename(other.vk_path(circuit), folder.vk_path(circuit)).unwrap();
    assert_refused(folder.open(circuit), "differs from the .vk");
    assert_refused(other.open(circuit), "there is no key file");

    // A lone .vk may be Filecoin's, so no .params is made beside it.
    fs::remove_file(folder.params_path(circuit)).unwrap();
    assert_refused(generate(&folder, "wpost-2k", None), "never overwritten");
    assert!(!folder.params_path(circuit).exists());
}

#[test]
fn a_damaged_srs_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let open = |bytes: &[u8]| {
        fs::write(root.path().join("v28-fil-inner-product-v1.srs"), bytes).unwrap();
        KeyFolder::new(root.path()).srs()
    };
    let good = Srs::development(1).to_bytes();
    let (srs, provenance) = open(&good).unwrap();
    assert!(srs.to_bytes() == good && provenance == Provenance::Development);
    for bytes in [&[][..], b"<html></html>", &good[..good.len() - 1]] {
        assert_refused(open(bytes), "it is truncated, or is not an SRS");
    }
    assert_refused(open(&[&[0, 0, 0, 9], &good[4..]].concat()), "it has 9 powers");
    assert_refused(open(&[&good[..60], &[0; 8], &good[68..]].concat()), "a bad point");
}

/// Filecoin's file is far longer than a development one.
#[test]
fn only_the_head_of_a_long_srs_is_read() {
    let rng = &mut crate::sparse::seeded_rng(id("porep-2k"), 0, 0);
    let write = |proofs| {
        let mut bytes = Vec::new();
        let srs =
            bellperson::groth16::aggregate::setup_fake_srs::<Bls12, _>(&mut rng.clone(), proofs);
        srs.write(&mut bytes).unwrap();
        bytes
    };
    assert!(Srs::read(&write(200)).unwrap().to_bytes() == write(128));
}

fn assert_key_is_bellpersons(name: &str) {
    let _alone = alone();
    let trapdoor = Trapdoor::from_seed(4);
    let prover = Groth16::new(Cpu::default()).unwrap();
    let shape = id(name).shape().unwrap();
    let ours = prover.generate(Arc::new(shape), trapdoor, Destination::Memory, Progress::default());
    let ours = block_on(ours).unwrap();

    let Trapdoor { g1, g2, alpha, beta, gamma, delta, tau } = trapdoor;
    let circuit = reference::circuit(&fields(&fixture(name)), 0).unwrap();
    let theirs = generate_parameters::<Bls12, _>(circuit, g1, g2, alpha, beta, gamma, delta, tau);
    let mut bytes = Vec::new();
    theirs.unwrap().write(&mut bytes).unwrap();
    assert!(ours.to_bytes().unwrap() == bytes);
}

macro_rules! key_tests {
    ($($test:ident: $name:literal,)*) => {$(
        #[test]
        #[ignore = "slow: bellperson's generator takes up to 13 minutes on two cores"]
        fn $test() {
            assert_key_is_bellpersons($name);
        }
    )*};
}

key_tests! {
    the_porep_key_is_bellpersons: "porep-2k",
    the_winning_post_key_is_bellpersons: "winning-2k",
    the_window_post_key_is_bellpersons: "wpost-2k",
    the_snap_key_is_bellpersons: "snap-2k",
}
