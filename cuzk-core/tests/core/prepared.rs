use std::fs;
use std::panic::resume_unwind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cuzk_core::{
    Blinding, Destination, Error, LoadedKey, Parameters, Progress, Proof, Prover, Result, Shape,
    Task, Trapdoor, Witness,
};
use cuzk_tests::circuits::RandomCircuit;
use futures::executor::block_on;

use crate::{circuit, generate, key, prover, shape};

const HEADER_BYTES: usize = 4096;
const POINT_BYTES: usize = 96;

fn prepare(key: Parameters, path: &Path, progress: Progress) -> Result<Parameters> {
    block_on(prover().prepare(shape(), key, None, Destination::File(path.to_owned()), progress))
}

fn prepared_bytes() -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    prepare(key(), &folder.path().join("prepared"), Progress::default()).unwrap();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "no scratch file is left");
    fs::read(folder.path().join("prepared")).unwrap()
}

/// The proof with fixed blinding, and whether the key still counts as prepared afterwards.
fn prove(parameters: Parameters) -> (Proof, bool) {
    let prover = prover();
    let key: Arc<dyn LoadedKey> = block_on(prover.load(shape(), parameters)).unwrap();
    let blinding = Blinding { r: 3.into(), s: 5.into() };
    let task = Task::new(Witness::synthesize(circuit()).unwrap()).with_blinding(blinding);
    (block_on(prover.prove(&key, vec![task])).remove(0).unwrap(), key.is_prepared())
}

#[test]
fn a_stored_prepared_key_of_version_1_is_used_and_is_what_is_still_written() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/version-1.prepared");
    assert_eq!(prove(key().with_prepared(&stored)), (prove(key()).0, true));
    assert!(prepared_bytes() == fs::read(stored).unwrap());
}

#[test]
fn a_bad_prepared_key_gives_the_plain_path_and_the_same_proof() {
    let (good, expected) = (prepared_bytes(), prove(key()).0);
    let changed = |change: &dyn Fn(&mut Vec<u8>)| {
        let mut bytes = good.clone();
        change(&mut bytes);
        bytes
    };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("prepared");
    prepare(generate(2, Destination::Memory).unwrap(), &path, Progress::default()).unwrap();
    let swap =
        |bytes: &mut Vec<u8>| bytes[HEADER_BYTES..][..20 * POINT_BYTES].rotate_left(POINT_BYTES);
    let cases = [
        ("another key", fs::read(&path).unwrap()),
        ("not a prepared key", Vec::new()),
        ("not a prepared key", b"<html>".to_vec()),
        ("version 2", changed(&|bytes| bytes[16] = 2)),
        ("should have", changed(&|bytes| bytes.truncate(bytes.len() - 1))),
        ("should have", changed(&|bytes| bytes.truncate(40))),
        ("unfinished", changed(&|bytes| bytes[104] = 0)),
        ("checksum", changed(&|bytes| bytes[HEADER_BYTES + 50] ^= 1)),
        ("checksum", changed(&swap)),
    ];
    for (cause, bytes) in cases {
        fs::write(&path, bytes).unwrap();
        let message = key().with_prepared(&path).check_prepared().unwrap_err().to_string();
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
        assert_eq!(prove(key().with_prepared(&path)), (expected.clone(), false), "{cause}");
    }
    assert_eq!(prove(key().with_prepared(folder.path().join("absent"))), (expected, false));
}

#[test]
fn a_prepared_key_for_another_circuit_is_not_used() {
    let (folder, mut bytes) = (tempfile::tempdir().unwrap(), prepared_bytes());
    // The shape's fingerprint.
    bytes[72] ^= 1;
    fs::write(folder.path().join("prepared"), bytes).unwrap();
    assert!(!prove(key().with_prepared(folder.path().join("prepared"))).1);
}

#[test]
fn preparing_goes_on_from_wherever_it_was_stopped() {
    let (folder, expected) = (tempfile::tempdir().unwrap(), prepared_bytes());
    let path = folder.path().join("prepared");
    // Each run is stopped at its first report of more than any run before it had done.
    let (furthest, mut runs) = (Arc::new(AtomicU64::new(0)), 0);
    let went_back = Arc::new(AtomicU64::new(0));
    let same_went_back = went_back.clone();
    let stop = Progress::new(move |done, _| {
        let before = furthest.fetch_max(done, Ordering::Relaxed);
        same_went_back.fetch_max(before.saturating_sub(done), Ordering::Relaxed);
        if before < done {
            resume_unwind(Box::new(()));
        }
    });
    while prepare(key(), &path, stop.clone()).is_err() {
        assert!(!path.exists());
        runs += 1;
        assert!(runs < 200, "it starts again each time");
    }
    assert!(runs > 30, "it was stopped only {runs} times");
    assert_eq!(went_back.load(Ordering::Relaxed), 0, "finished work was reported again");
    assert!(fs::read(path).unwrap() == expected);
}

#[test]
fn scratch_space_that_was_spoiled_meanwhile_is_found_before_the_key_is_put_in_place() {
    let folder = tempfile::tempdir().unwrap();
    let (path, partial) = (folder.path().join("key"), folder.path().join("key.partial"));
    let stop = Progress::new(|done, total| {
        if 2 * done > total {
            resume_unwind(Box::new(()));
        }
    });
    assert!(prepare(key(), &path, stop).is_err());
    let mut bytes = fs::read(&partial).unwrap();
    bytes[HEADER_BYTES..][..2 * POINT_BYTES].rotate_left(POINT_BYTES);
    fs::write(&partial, bytes).unwrap();
    let message = prepare(key(), &path, Progress::default()).unwrap_err().to_string();
    assert!(message.contains("came out wrong") && !path.exists() && !partial.exists(), "{message}");
}

#[test]
fn preparing_overwrites_no_other_file_and_refuses_a_wrong_trapdoor_or_circuit() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key.params");
    let saved = generate(1, Destination::File(path.clone())).unwrap();
    assert!(matches!(prepare(saved, &path, Progress::default()), Err(Error::KeyExists { .. })));
    assert!(fs::read(&path).unwrap() == key().as_bytes());

    let in_memory = |shape, trapdoor| {
        block_on(prover().prepare(shape, key(), trapdoor, Destination::Memory, Progress::default()))
    };
    assert!(matches!(in_memory(shape(), Some(Trapdoor::from_seed(2))), Err(Error::Input(_))));
    let other = Shape::record(RandomCircuit { tail: 6, ..circuit() }).unwrap();
    assert!(matches!(in_memory(Arc::new(other), None), Err(Error::WrongKey { .. })));
}
