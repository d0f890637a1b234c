use std::fs;
use std::sync::Arc;

use cuzk_core::{
    Blame, Blinding, Destination, Error, Parameters, Proof, Prover, Result, Shape, Task, Witness,
    read_verifying_key, write_verifying_key,
};
use cuzk_tests::circuits::RandomCircuit;
use futures::executor::block_on;

use crate::{circuit, generate, key, key_bytes, prover, shape};

/// Saves `bytes` as a key file, and proves with it.
fn prove_with(bytes: &[u8]) -> Result<Proof> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("saved.params");
    fs::write(&path, bytes).unwrap();
    let prover = prover();
    let key = block_on(prover.load(shape(), Parameters::open(path)?))?;
    // Only fixed blinding reads B in G1.
    let blinding = Blinding { r: 3.into(), s: 5.into() };
    let task = Task::new(Witness::synthesize(circuit())?).with_blinding(blinding);
    block_on(prover.prove(&key, vec![task])).remove(0)
}

#[track_caller]
fn assert_damaged(bytes: &[u8], cause: &str) {
    let error = prove_with(bytes).unwrap_err();
    let message = error.to_string();
    assert!(matches!(error, Error::DamagedKey { .. }), "{message}");
    for part in ["saved.params", cause, "a good copy"] {
        assert!(message.contains(part), "{message:?} lacks {part:?}");
    }
}

/// Where each list's length field is.
fn length_offsets(key: &[u8]) -> [usize; 6] {
    let mut next = 864;
    [96, 96, 96, 96, 96, 192].map(|point_bytes| {
        let offset = next;
        next +=
            4 + point_bytes * u32::from_be_bytes(*key[offset..].first_chunk().unwrap()) as usize;
        offset
    })
}

#[test]
fn a_missing_key_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let absent = folder.path().join("absent.params");
    assert!(matches!(Parameters::open(&absent), Err(Error::MissingKey { path }) if path == absent));
    assert!(matches!(read_verifying_key(&absent), Err(Error::MissingKey { .. })));
    assert!(matches!(Parameters::open(folder.path()), Err(Error::Io { .. })));
}

#[test]
fn an_empty_key_is_called_empty() {
    assert_damaged(b"", "it is empty");
}

#[test]
fn a_web_page_is_called_one() {
    let page = format!("<!DOCTYPE html>\n<html><body>{}</body></html>", "Not found. ".repeat(500));
    let accented = "<html><title>Page non trouvée</title></html>";
    for page in [&page, &format!("\r\n\r\n{page}"), &format!("\u{feff}{page}"), "<html>", accented]
    {
        assert_damaged(page.as_bytes(), "web page");
    }
}

#[test]
fn a_key_cut_anywhere_is_called_truncated() {
    let bytes = &key_bytes();
    let near_lengths = length_offsets(bytes).into_iter().flat_map(|offset| offset - 1..offset + 6);
    for len in near_lengths.chain([1, 95, 500, bytes.len() / 2, bytes.len() - 1]) {
        assert_damaged(&bytes[..len], "truncated");
    }
}

#[test]
fn a_length_larger_than_the_file_names_its_section() {
    let key = key_bytes();
    let sections = ["IC", "H", "L", "A", "B (G1)", "B (G2)"];
    for (offset, section) in length_offsets(&key).into_iter().zip(sections) {
        let mut bytes = key.clone();
        bytes[offset..offset + 4].fill(0xff);
        assert_damaged(&bytes, &format!("the {section} section claims 4294967295 points"));
    }
}

#[test]
fn a_damaged_point_is_found_in_every_section() {
    let key = key_bytes();
    for (list, offset) in length_offsets(&key).into_iter().enumerate() {
        let mut bytes = key.clone();
        bytes[offset + 4 + 30] ^= 1;
        let in_query = format!("the point at byte {} ", offset + 4);
        assert_damaged(&bytes, if list == 0 { "its verifying key" } else { &in_query });
    }
    assert_damaged(&vec![0; key.len()], "its verifying key");
}

#[test]
fn a_key_with_delta_at_infinity_is_refused() {
    let mut bytes = key_bytes();
    bytes[576..672].fill(0);
    bytes[576] = 0x40;
    assert_damaged(&bytes, "delta");
}

#[test]
fn good_points_in_the_wrong_places_give_no_proof() {
    let mut bytes = key_bytes();
    let h = length_offsets(&bytes)[1] + 4;
    bytes[h..h + 192].rotate_left(96);
    assert!(matches!(prove_with(&bytes), Err(Error::InvalidProof)));
}

#[test]
fn a_key_for_another_circuit_is_refused_at_load() {
    let other = Shape::record(RandomCircuit { tail: 6, ..circuit() }).unwrap();
    let error = block_on(prover().load(Arc::new(other), key())).err().unwrap();
    assert!(matches!(error, Error::WrongKey { .. }), "{error}");
}

#[test]
fn bytes_after_the_last_section_are_ignored() {
    prove_with(&[key_bytes(), vec![0xff; 1001]].concat()).unwrap();
}

#[test]
fn a_seed_gives_the_same_key_in_a_file_as_in_memory() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new.params");
    generate(1, Destination::File(path.clone())).unwrap();
    assert_eq!(fs::read(&path).unwrap(), key_bytes());
    assert_ne!(generate(2, Destination::Memory).unwrap().to_bytes().unwrap(), key_bytes());
}

#[test]
fn a_saved_key_has_the_same_bytes_and_takes_no_files_place() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["first", "second"].map(|name| folder.path().join(name));
    key().save(&first).unwrap();
    let opened = Parameters::open(&first).unwrap();
    opened.save(&second).unwrap();
    assert!(fs::read(&second).unwrap() == key_bytes());
    assert!(matches!(opened.save(&first), Err(Error::KeyExists { .. })));
}

#[test]
fn a_lack_of_descriptors_is_the_hosts_fault_and_a_refusal_the_keys() {
    let blame = |code| Error::io("key".as_ref(), std::io::Error::from_raw_os_error(code)).blame();
    assert_eq!([24, 12, 13].map(blame), [Blame::Host, Blame::Host, Blame::Key]);
}

#[test]
fn a_vk_file_is_the_head_of_its_key() {
    let folder = tempfile::tempdir().unwrap();
    let key = key();
    let path = folder.path().join("new.vk");
    write_verifying_key(key.verifying_key(), &path).unwrap();
    let head = &key_bytes()[..length_offsets(&key_bytes())[1]];
    assert_eq!(fs::read(&path).unwrap(), head);
    assert!(read_verifying_key(&path).unwrap() == *key.verifying_key());

    fs::write(&path, &head[..head.len() - 1]).unwrap();
    assert!(matches!(read_verifying_key(&path), Err(Error::DamagedKey { .. })));
}

#[test]
fn no_file_is_overwritten_and_no_draft_is_left() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("precious");
    fs::write(&path, "from the ceremony").unwrap();
    assert!(matches!(generate(1, Destination::File(path.clone())), Err(Error::KeyExists { .. })));
    let refusal = write_verifying_key(key().verifying_key(), &path);
    assert!(matches!(refusal, Err(Error::KeyExists { .. })));
    assert_eq!(fs::read_to_string(&path).unwrap(), "from the ceremony");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_file_that_appears_during_setup_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("contested.params");
    let same_path = path.clone();
    let progress = cuzk_core::Progress::new(move |_, _| fs::write(&same_path, "first").unwrap());
    let trapdoor = cuzk_core::Trapdoor::from_seed(1);
    let file = Destination::File(path.clone());
    let outcome = block_on(prover().generate(shape(), trapdoor, file, progress));
    assert!(matches!(outcome, Err(Error::KeyExists { .. })));
    assert_eq!(fs::read_to_string(&path).unwrap(), "first");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}
