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

use crate::{circuit, generate, key, key_bytes, prover, shape};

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

/// The proof with fixed blinding, and what the key has against its prepared key afterwards.
fn prove(parameters: Parameters) -> (Proof, Option<String>) {
    let wants_prepared = parameters.prepared_path().is_some();
    let prover = prover();
    let key: Arc<dyn LoadedKey> = block_on(prover.load(shape(), parameters)).unwrap();
    let blinding = Blinding { r: 3.into(), s: 5.into() };
    let task = Task::new(Witness::synthesize(circuit()).unwrap()).with_blinding(blinding);
    let proof = block_on(prover.prove(&key, vec![task])).remove(0).unwrap();
    assert_eq!(key.is_prepared(), wants_prepared && key.prepared_fault().is_none());
    (proof, key.prepared_fault().map(|fault| fault.to_string()))
}

#[test]
fn a_stored_prepared_key_of_version_1_is_used_and_is_what_is_still_written() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/version-1.prepared");
    assert_eq!(prove(key().with_prepared(&stored)), prove(key()));
    assert!(prepared_bytes() == fs::read(stored).unwrap());
}

#[test]
fn a_bad_prepared_key_is_named_done_without_and_prepared_again() {
    let good = prepared_bytes();
    let expected = prove(key()).0;
    let changed = |change: &dyn Fn(&mut Vec<u8>)| {
        let mut bytes = good.clone();
        change(&mut bytes);
        bytes
    };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key.prepared");
    prepare(generate(2, Destination::Memory).unwrap(), &path, Progress::default()).unwrap();
    let swap =
        |bytes: &mut Vec<u8>| bytes[HEADER_BYTES..][..20 * POINT_BYTES].rotate_left(POINT_BYTES);
    let cases = [
        ("another key", fs::read(&path).unwrap()),
        ("not a prepared key", Vec::new()),
        ("not a prepared key", b"<html>".to_vec()),
        ("not a prepared key", changed(&|bytes| bytes[..HEADER_BYTES].fill(0))),
        ("another circuit", changed(&|bytes| bytes[72] ^= 1)),
        ("version 2", changed(&|bytes| bytes[16] = 2)),
        ("should have", changed(&|bytes| bytes.truncate(bytes.len() - 1))),
        ("should have", changed(&|bytes| bytes.truncate(40))),
        ("unfinished", changed(&|bytes| bytes[104] = 0)),
        ("checksum", changed(&|bytes| bytes[HEADER_BYTES + 50] ^= 1)),
        ("checksum", changed(&swap)),
    ];
    for (cause, bytes) in cases {
        fs::write(&path, bytes).unwrap();
        let message = key().with_prepared(&path).check_prepared(&shape()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
        let (proof, fault) = prove(key().with_prepared(&path));
        assert!(proof == expected && fault.unwrap().contains("key.prepared"), "{cause}");
        prepare(key(), &path, Progress::default()).unwrap();
        assert!(fs::read(&path).unwrap() == good, "{cause}");
    }
    let (proof, fault) = prove(key().with_prepared(folder.path().join("absent")));
    assert!(proof == expected && fault.is_some());
}

/// The key with the first two points of H swapped.
fn key_with_swapped_points() -> Parameters {
    let h = 864 + 4 + key().verifying_key().ic.len() * POINT_BYTES + 4;
    let mut bytes = key_bytes();
    bytes[h..][..2 * POINT_BYTES].rotate_left(POINT_BYTES);
    Parameters::from_bytes(bytes).unwrap()
}

#[test]
fn a_key_prepared_from_a_damaged_copy_is_named_done_without_and_prepared_again() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key.prepared");
    prepare(key_with_swapped_points(), &path, Progress::default()).unwrap();
    let (proof, fault) = prove(key().with_prepared(&path));
    assert!(proof == prove(key()).0 && fault.unwrap().contains("key.prepared"));
    prepare(key(), &path, Progress::default()).unwrap();
    assert!(fs::read(&path).unwrap() == prepared_bytes());
}

#[test]
fn a_prepared_key_is_not_blamed_while_the_key_itself_is_damaged() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key.prepared");
    let damaged = prepare(key_with_swapped_points(), &path, Progress::default()).unwrap();
    let prover = prover();
    let key = block_on(prover.load(shape(), damaged)).unwrap();
    let task = Task::new(Witness::synthesize(circuit()).unwrap());
    assert!(matches!(block_on(prover.prove(&key, vec![task]))[..], [Err(Error::InvalidProof)]));
    assert!(key.is_prepared() && key.prepared_fault().is_none());
}

#[test]
fn a_sound_prepared_key_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key.prepared");
    fs::write(&path, prepared_bytes()).unwrap();
    prepare(key(), &path, Progress::new(|_, _| panic!("it is prepared again"))).unwrap();
}

#[test]
fn a_partial_file_with_a_damaged_header_is_started_again() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key");
    let expected = prepared_bytes();
    let damages: [fn(&mut [u8]); 3] =
        [|header| header.fill(0), |header| header.fill(0xff), |header| header[72] ^= 1];
    for damage in damages {
        let mut bytes = expected.clone();
        damage(&mut bytes[..HEADER_BYTES]);
        fs::write(folder.path().join("key.partial"), bytes).unwrap();
        prepare(key(), &path, Progress::default()).unwrap();
        assert!(fs::read(&path).unwrap() == expected);
        fs::remove_file(&path).unwrap();
    }
}

#[test]
fn preparing_goes_on_from_wherever_it_was_stopped() {
    let folder = tempfile::tempdir().unwrap();
    let expected = prepared_bytes();
    let path = folder.path().join("prepared");
    // Each run is stopped at its first report of more than any run before it had done.
    let furthest = Arc::new(AtomicU64::new(0));
    let mut runs = 0;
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
    let path = folder.path().join("key");
    let partial = folder.path().join("key.partial");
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
    for (name, destination, bytes) in [
        ("key.params", "key.params", key_bytes()),
        ("misnamed.prepared", "misnamed.prepared", key_bytes()),
        ("misnamed.partial", "misnamed", key_bytes()),
        ("notes.txt", "notes.txt", b"from the ceremony".to_vec()),
    ] {
        fs::write(folder.path().join(name), &bytes).unwrap();
        let refusal = prepare(key(), &folder.path().join(destination), Progress::default());
        assert!(matches!(refusal, Err(Error::KeyExists { .. })), "{name}");
        assert!(fs::read(folder.path().join(name)).unwrap() == bytes);
    }

    let in_memory = |shape, trapdoor| {
        block_on(prover().prepare(shape, key(), trapdoor, Destination::Memory, Progress::default()))
    };
    assert!(matches!(in_memory(shape(), Some(Trapdoor::from_seed(2))), Err(Error::Input(_))));
    let other = Shape::record(RandomCircuit { tail: 6, ..circuit() }).unwrap();
    assert!(matches!(in_memory(Arc::new(other), None), Err(Error::WrongKey { .. })));
}
