//! Bad requests are refused by name, and harmless differences change nothing.

use cuzk_core::{Result, Synthesis, Witness};
use serde_json::{Value, json};

use super::{MINER, SECTOR, assert_refused, fields, fixture, id, read, sealed};
use crate::file::{Outline, to_json, wrap};
use crate::reference::{self, Sample};
use crate::registry::POST_PROOFS;
use crate::sparse::seeded_rng;
use crate::{CircuitId, Kind, MAX_REQUEST_BYTES, Request, Submission, post};

fn bare(file: &[u8]) -> Value {
    serde_json::from_slice(&Outline::read("", file).unwrap().commit_output().unwrap()).unwrap()
}

fn porep_witness(file: &[u8]) -> Result<Witness> {
    Request::from_file(file, Some(MINER), Some(SECTOR))?.witness(0)
}

fn witness(fields: &Submission) -> Result<Witness> {
    Request::from_submission(fields)?.witness(0)
}

/// `good` with one change.
fn changed(good: &Submission, change: impl FnOnce(&mut Submission)) -> Submission {
    let mut fields = good.clone();
    change(&mut fields);
    fields
}

#[test]
fn circuit_ids_are_read_as_written() {
    assert_eq!(CircuitId::all().count(), 20);
    assert!(CircuitId::all().all(|circuit| id(&circuit.to_string()) == circuit));
    assert_eq!(
        (id("wpost-32g").kind(), id("wpost-32g").sector_size()),
        (Kind::WindowPost, 32 << 30)
    );
    for name in ["", "porep", "porep-16g", "post-2k"] {
        assert_refused(name.parse::<CircuitId>(), "as in porep-32g");
    }
}

#[test]
fn the_spelling_of_a_file_changes_nothing() {
    let respell = |mut value: Value| {
        value["Miner"] = json!("f01001");
        value["randomness"] = json!("");
        // `Value` sorts the keys, as Go does.
        let pretty = serde_json::to_string_pretty(&value).unwrap();
        format!("\u{feff}{}\r\n", pretty.replace('\n', "\r\n").replace('/', "\\/")).into_bytes()
    };
    let file = sealed(Sample::Porep);
    let expected = read(&file).witness(0).unwrap();
    let inner = respell(bare(&file));
    let wrapper = respell(serde_json::from_slice(&wrap(&inner, SECTOR, 2048)).unwrap());
    for file in [inner, wrapper] {
        assert_eq!(porep_witness(&file).unwrap(), expected);
    }

    let file = sealed(Sample::Snap);
    assert_eq!(fields(&respell(serde_json::from_slice(&file).unwrap())), fields(&file));
}

#[test]
fn damaged_files() {
    let file = fixture("porep-2k");
    let inner = to_json(&bare(&file));
    let cases: [(&[u8], &str); 12] = [
        (br#"{"registered_proof":0,"randomness":"","vanilla_proofs":[]}"#, "proof_kind is missing"),
        (b" \n", "the request is empty"),
        (b"<html>", "malformed JSON"),
        (b"\xff\xfe{\0}\0", "save it as UTF-8"),
        (b"7", "expected a JSON object"),
        (b"{}", "missing field `registered_proof`"),
        (&[b'['; 100_000], "the request"),
        (&file[..file.len() / 2], "the request is truncated"),
        (&wrap(&inner[..inner.len() / 2], SECTOR, 2048), "commit phase 1 is truncated"),
        (br#"{"SectorNum":7,"Phase1Out":"e30!"}"#, "Phase1Out is not standard base64"),
        (br#"{"proof_kind":"seal\n","registered_proof":0,"vanilla_proofs":[]}"#, "proof_kind"),
        (&vec![0; MAX_REQUEST_BYTES + 1], "the limit is"),
    ];
    for (file, words) in cases {
        assert_refused(porep_witness(file), words);
    }
}

#[test]
fn the_wrong_miner_or_sector() {
    let file = sealed(Sample::Porep);
    assert_refused(Request::from_file(&file, Some(1001), None), "miner 1001, sector 7");
    assert_refused(Request::from_file(&file, Some(MINER), Some(8)), "miner 1000, sector 8");
    assert_refused(Request::from_file(&file, None, None), "give the miner");
    let inner = to_json(&bare(&file));
    assert_refused(Request::from_file(&inner, Some(MINER), None), "give the sector number");
    assert_refused(Request::from_file(&fixture("wpost-2k"), Some(1), None), "miner_id is 1000");
    assert_refused(read(&file).witness(1), "no partition 1");
}

#[test]
fn bad_porep_fields() {
    let good = bare(&fixture("porep-2k"));
    let pop = |value: &mut Value| drop(value.as_array_mut().unwrap().pop());
    let overflow = |value: &mut Value| value[31] = json!(255);
    let flip = |value: &mut Value| value[0] = json!(value[0].as_u64().unwrap() ^ 1);
    let eight = |value: &mut Value| *value = json!(8);
    let rename = |value: &mut Value| *value = json!("Stacked\n".repeat(1000));
    type Change = fn(&mut Value);
    let cases: [(&str, Change, &str); 20] = [
        ("/registered_proof", rename, "unknown variant"),
        ("/comm_r", overflow, "comm_r holds a value outside"),
        ("/comm_r", flip, "other commitments"),
        ("/comm_d", overflow, "replica id"),
        ("/ticket", flip, "replica id"),
        ("/seed", flip, "other randomness"),
        ("/seed", pop, "invalid length 31"),
        ("/P", pop, "a list is empty"),
        ("/P/0", pop, "vanilla_proofs[0] has 1 challenges"),
        ("/C/comm_d_proofs/S", pop, "[0][1]: comm_d_proofs has 5 levels"),
        ("/C/comm_d_proofs/S/2/hashes/0", flip, "[0][1]: comm_d_proofs does not hash"),
        ("/C/comm_r_last_proof/S/1/hashes", pop, "comm_r_last_proof has 6 hashes"),
        ("/C/comm_r_last_proof/S/1/hashes/3", flip, "comm_r_last_proof, from the encoded node"),
        ("/C/comm_r_last_proof/S/1/index", eight, "the index 8"),
        ("/C/comm_r_last_proof/D/root", flip, "another root"),
        ("/C/R/exp_parents", pop, "exp_parents has 7 columns"),
        ("/C/R/drg_parents/2/column/rows", pop, "drg_parents[2]: column has 1 rows"),
        ("/C/R/drg_parents/2/column/rows/0", overflow, "drg_parents[2]: column holds a value"),
        ("/C/R/exp_parents/3/column/rows/1", flip, "exp_parents[3]: the column's inclusion_proof"),
        ("/C/R/c_x/inclusion_proof/S/0/hashes/0", flip, "c_x, from the computed labels"),
    ];
    for (place, change, words) in cases {
        let pointer = (place.replace("/S", "/D/path/path"))
            .replace("/D", "/data/Single")
            .replace("/R", "/replica_column_proofs")
            .replace("/C", "/P/0/1")
            .replace("/P", "/vanilla_proofs/StackedDrg2KiBV1");
        let mut output = good.clone();
        change(output.pointer_mut(&pointer).unwrap());
        assert_refused(porep_witness(&to_json(&output)), words);
    }
}

#[test]
fn a_mislabelled_porep_takes_its_type_from_the_number() {
    let file = sealed(Sample::SyntheticPorep);
    let mut output = bare(&file);
    output["registered_proof"] = json!("StackedDrg32GiBV1_1");
    let mut fields = Submission { vanilla_proof: to_json(&output), ..fields(&file) };
    assert_refused(witness(&fields), "replica id");
    fields.registered_proof = 10;
    assert_eq!(witness(&fields).unwrap(), read(&file).witness(0).unwrap());
}

#[test]
fn numbers_and_sizes_of_another_proof() {
    for (name, number) in [("porep-2k", 20), ("winning-2k", 5), ("wpost-2k", 4), ("snap-2k", 5)] {
        let good = fields(&fixture(name));
        witness(&changed(&good, |f| f.sector_size = 2048)).unwrap();
        assert_refused(witness(&changed(&good, |f| f.sector_size = 8 << 20)), "sector_size");
        for number in [number, u64::MAX] {
            let bad = changed(&good, |f| f.registered_proof = number);
            assert_refused(witness(&bad), &format!("registered_proof {number} is not"));
        }
    }
}

type Change = fn(&mut Submission);

/// Offsets in the bincode of a PoSt sector whose tree is a single one.
const CHALLENGE_COUNT: usize = 48;
const FIRST_SIBLING: usize = 140;

#[test]
fn bad_window_post_fields() {
    let good = fields(&sealed(Sample::WindowPost));
    let cases: [(Change, &str); 19] = [
        (
            |f| {
                f.vanilla_proofs[0][8] ^= 1;
                f.vanilla_proofs[1][FIRST_SIBLING] ^= 1;
            },
            "also bad: sector 8",
        ),
        (|f| f.vanilla_proofs.iter_mut().for_each(|p| p[FIRST_SIBLING] ^= 1), "also bad: sector 8"),
        (|f| f.vanilla_proofs.clear(), "vanilla_proofs is empty"),
        (
            |f| f.vanilla_proofs.extend_from_within(..),
            "has 4 sectors, and wpost-2k takes at most 2",
        ),
        (|f| f.vanilla_proofs.reverse(), "sector 7 after sector 8"),
        (|f| f.vanilla_proofs[1] = f.vanilla_proofs[0].clone(), "sector 7 after sector 7"),
        (|f| f.randomness.truncate(31), "randomness has 31 bytes"),
        (|f| f.randomness[31] = 0xff, "randomness holds a value outside"),
        (|f| f.randomness[0] ^= 1, "other randomness"),
        (|f| f.randomness[0] ^= 1, "(also bad: sector 8)"),
        (|f| f.registered_proof = 5, "sector 8: inclusion_proofs[0]: the path opens node"),
        (|f| f.registered_proof = 11, "the vanilla proofs are for wpost-2k"),
        (
            |f| f.vanilla_proofs[1] = fields(&fixture("wpost-8m")).vanilla_proofs.remove(1),
            "the path has 6 levels",
        ),
        (|f| f.vanilla_proofs[1][8] ^= 1, "sector 8: comm_r is not the hash"),
        (|f| f.vanilla_proofs[1].truncate(999), "sector 8: the bincode is truncated"),
        (|f| f.vanilla_proofs[1].truncate(7), "vanilla_proofs[1]: the bincode is truncated"),
        (
            |f| f.vanilla_proofs[0][FIRST_SIBLING - 1] = 0x7f,
            "sector 7: the bincode is truncated, or a length",
        ),
        (
            |f| f.vanilla_proofs[1][FIRST_SIBLING + 31] = 0xff,
            "sector 8: inclusion_proofs[0]: the path holds",
        ),
        (
            |f| f.vanilla_proofs[1][FIRST_SIBLING] ^= 1,
            "sector 8: inclusion_proofs[0]: the path does not hash",
        ),
    ];
    for (change, words) in cases {
        assert_refused(witness(&changed(&good, change)), words);
    }
}

#[test]
fn bad_winning_post_fields() {
    let good = fields(&sealed(Sample::WinningPost));
    let cases: [(Change, &str); 5] = [
        (|f| f.vanilla_proofs.extend_from_within(..), "takes at most 1"),
        (
            |f| f.vanilla_proofs = fields(&sealed(Sample::ShortWindowPost)).vanilla_proofs,
            "has 10 challenges where the circuit needs 66",
        ),
        (|f| f.vanilla_proofs[0][CHALLENGE_COUNT + 7] = 0x7f, "sector 7: the bincode"),
        (|f| f.vanilla_proofs[0][CHALLENGE_COUNT + 8] = 3, "the bincode is malformed"),
        (|f| f.vanilla_proofs[0][FIRST_SIBLING] ^= 1, "sector 7: inclusion_proofs[0]"),
    ];
    for (change, words) in cases {
        assert_refused(witness(&changed(&good, change)), words);
    }
}

/// V1 numbers challenges by a sector's place among all partitions, and V1_2 does not.
#[test]
fn only_window_post_v1_depends_on_the_partition_index() {
    let later = |sample| changed(&fields(&sealed(sample)), |f| f.partition_index = 3);
    witness(&later(Sample::WindowPost)).unwrap();
    witness(&later(Sample::WinningPost)).unwrap();
    assert_refused(witness(&later(Sample::WindowPostV1)), "other randomness");

    let v1 = POST_PROOFS[5];
    let rng = &mut seeded_rng(id("wpost-2k"), MINER, SECTOR);
    let file = post::fixture(id("wpost-2k"), v1, 3, MINER, SECTOR, rng).unwrap();
    let plain = Witness::synthesize(reference::circuit(&fields(&file), 0).unwrap()).unwrap();
    assert_eq!(read(&file).witness(0).unwrap(), plain);
}

#[test]
fn bad_snap_fields() {
    const FIRST_APEX_NODE: usize = 40;
    let good = fields(&fixture("snap-8m"));
    let cases: [(Change, &str); 11] = [
        (|f| f.vanilla_proofs.truncate(3), "has 3 partitions where the circuit needs 4"),
        (
            |f| f.vanilla_proofs.swap(1, 2),
            "vanilla_proofs[1]: challenge_proofs[0]: proof_r_old opens",
        ),
        (|f| f.comm_r_old.clear(), "comm_r_old has 0 bytes"),
        (|f| f.comm_r_new[31] = 0xff, "comm_r_new holds a value outside"),
        (|f| f.comm_r_old[0] ^= 1, "comm_r_old is not the hash"),
        (|f| f.comm_r_new[0] ^= 1, "comm_r_new is not the hash"),
        (|f| f.comm_d_new[0] ^= 1, "proof_d_new has another root"),
        (|f| f.vanilla_proofs[2].truncate(9000), "vanilla_proofs[2]: the bincode is truncated"),
        (|f| f.vanilla_proofs[3][FIRST_APEX_NODE - 1] = 0x7f, "a length in it claims"),
        (|f| f.vanilla_proofs[0][FIRST_APEX_NODE] ^= 1, "apex_leafs does not hash"),
        (
            |f| (f.registered_proof, f.vanilla_proofs) = (0, f.vanilla_proofs[..1].to_vec()),
            "the vanilla proofs are for snap-8m",
        ),
    ];
    for (change, words) in cases {
        assert_refused(witness(&changed(&good, change)), words);
    }
}
