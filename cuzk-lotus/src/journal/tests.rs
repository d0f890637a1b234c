use super::*;

const ID: &str = "5a1d8c2e-0b7f-4c36-9e41-7d20c3b6f8a9";

fn journal() -> (tempfile::TempDir, Journal) {
    let state = tempfile::tempdir().unwrap();
    let journal = Journal::try_take(&state.path().join("1000-3456")).unwrap().unwrap();
    (state, journal)
}

fn entry(method: Method, number: u64) -> Entry {
    let sector = SectorId { miner: 1000, number };
    Entry { method, call: CallId { sector, id: ID.parse().unwrap() } }
}

#[test]
fn version_1_opens_and_other_files_are_left_alone() {
    let (_state, journal) = journal();
    let proved = r#"{"version":1,"method":"ProveReplicaUpdate2","call":{"Sector":{"Miner":1000,
        "Number":7},"ID":"5a1d8c2e-0b7f-4c36-9e41-7d20c3b6f8a9"},"proof":"AQID","error":null}"#;
    let open = r#"{"version":1,"method":"SealCommit2","call":{"Sector":{"Miner":1000,"Number":8},
        "ID":"5a1d8c2e-0b7f-4c36-9e41-7d20c3b6f8a9"},"proof":null,
        "error":{"Code":101,"Message":"the cuzk worker was restarted"}}"#;
    let later = proved.replace(r#""version":1"#, r#""version":3"#);
    let files = [("a", proved), ("b", open), ("later", &later), ("cut", &proved[..30])];
    for (name, text) in files {
        fs::write(journal.folder.join(format!("{name}.json")), text).unwrap();
    }
    let expected = [entry(Method::SealCommit2, 8), entry(Method::ProveReplicaUpdate2, 7)];
    for _restart in 0..2 {
        assert_eq!(journal.entries().unwrap(), expected);
        assert!(journal.read(expected[0], Part::Request).is_err());
        assert_eq!(journal.read(expected[1], Part::Proof).unwrap(), [1, 2, 3]);
    }
    expected.into_iter().for_each(|entry| journal.forget(entry));
    assert_eq!(fs::read_dir(&journal.folder).unwrap().count(), 2);
}

#[test]
fn version_2_opens() {
    let (_state, journal) = journal();
    // The digest of "abc", from appendix A of RFC 7693.
    let digest =
        "uoClP5gcTQ1qJ5e2nxL26UwhLxRoWsS3SxK7b9v/otF9h8U5Kqt5LcJS1d5FM8yVGNOKqNvxklq5I4bt1ACZIw==";
    let Bytes(digest) = serde_json::from_value(digest.into()).unwrap();
    let name = format!("SealCommit2_1000_7_{ID}.proof");
    fs::write(journal.folder.join(name), [&digest[..], b"abc"].concat()).unwrap();
    let entry = entry(Method::SealCommit2, 7);
    assert_eq!(journal.entries().unwrap(), [entry]);
    assert_eq!(journal.read(entry, Part::Proof).unwrap(), b"abc");
}

#[test]
fn any_flipped_bit_or_cut_is_noticed_and_the_call_is_still_known() {
    let (_state, journal) = journal();
    let entry = entry(Method::SealCommit2, 7);
    journal.write(entry, Part::Proof, b"a proof").unwrap();
    let path = journal.path(entry, Part::Proof);
    let whole = fs::read(&path).unwrap();
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        for damaged in [&flipped[..], &whole[..at]] {
            fs::write(&path, damaged).unwrap();
            assert!(journal.read(entry, Part::Proof).is_err(), "at {at}");
            assert_eq!(journal.entries().unwrap(), [entry]);
        }
    }
}

#[test]
fn it_has_one_owner_who_clears_half_written_files_away() {
    let (_state, first) = journal();
    let folder = first.folder.clone();
    fs::write(folder.join(format!("{DRAFT_PREFIX}x1Y2z3")), "half").unwrap();
    assert!(Journal::try_take(&folder).unwrap().is_none());
    drop(first);
    assert_eq!(Journal::try_take(&folder).unwrap().unwrap().entries().unwrap(), []);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
