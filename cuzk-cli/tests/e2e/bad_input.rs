//! Each bad input gets one message with its cause and remedy, a failing exit and no output file.

use std::fs;

use serde_json::Value;

use crate::support::{Scratch, id, submission};

const PROVE: &str = "prove request --params keys --out proof --backend cpu";

#[test]
fn a_missing_or_damaged_key() {
    let scratch = Scratch::with_key();
    let whole = scratch.read(scratch.params_path());
    let mut overlong = whole.clone();
    overlong[scratch.read(scratch.vk_path()).len()..][..4].fill(0xff);
    let mut off_curve = whole.clone();
    off_curve[whole.len() - 1] ^= 1;
    for (bytes, cause) in [
        (&b""[..], "empty"),
        (&whole[..100], "truncated"),
        (&whole[..whole.len() - 1], "truncated"),
        (b"<!DOCTYPE html>\n<html><body>504 Gateway Time-out</body></html>", "web page"),
        (&overlong, "claims 4294967295 points"),
        (&off_curve, "not on the curve"),
    ] {
        scratch.write(scratch.params_path(), bytes);
        scratch.fails(PROVE, &[".params", cause, "cuzk params fetch wpost-2k"]);
    }
    scratch.write(scratch.params_path(), whole);
    for (path, name) in [(scratch.vk_path(), ".vk"), (scratch.params_path(), ".params")] {
        fs::remove_file(path).unwrap();
        scratch.fails(PROVE, &["no key file", name, "cuzk params fetch wpost-2k"]);
    }
    assert_eq!(fs::read_dir(scratch.path("keys")).unwrap().count(), 0, "no key is made unasked");
}

#[test]
fn a_key_for_another_circuit() {
    let scratch = Scratch::with_key();
    let other = id("wpost-8m");
    fs::rename(scratch.params_path(), scratch.keys().params_path(other)).unwrap();
    fs::rename(scratch.vk_path(), scratch.keys().vk_path(other)).unwrap();
    scratch.write("request", submission("wpost-8m", 1).to_file());
    scratch.fails(PROVE, &["another circuit", "use the key made for this circuit"]);
}

#[test]
fn a_missing_malformed_or_truncated_request() {
    let scratch = Scratch::new();
    let prove = format!("{PROVE} --miner 1000");
    scratch.fails(&prove, &["cannot read the request", "No such file"]);
    let whole = submission("porep-2k", 1).to_file();
    for bytes in [&b""[..], b"{not json}", b"[1, 2]", b"\xff\xfe", &whole[..whole.len() / 2]] {
        scratch.write("request", bytes);
        scratch.fails(&prove, &["\"request\"", "; "]);
    }
    fs::File::create(scratch.path("request")).unwrap().set_len(1 << 40).unwrap();
    scratch.fails(&prove, &["which no request is"]);
}

/// There is no PoRep key here, so the replica id is checked before any key is looked for.
#[test]
fn a_file_of_circom() {
    let scratch = Scratch::new();
    scratch.write("witness.wtns", b"wtns\x02\0\0\0\x02\0\0\0");
    scratch.fails("prove witness.wtns --out proof", &["circom's files", "does not read"]);
}

#[test]
fn the_wrong_miner_or_sector() {
    let scratch = Scratch::new();
    scratch.succeeds("fixture porep-2k --out request --miner 1001 --sector 7");
    scratch.fails(&format!("{PROVE} --miner 1000"), &["miner 1000", "replica"]);
    scratch.fails(&format!("{PROVE} --miner 1001 --sector 8"), &["sector 8", "replica"]);
    scratch.fails(PROVE, &["give the miner"]);
    scratch.fails(&format!("{PROVE} --miner f01001"), &["no key file"]);
}

#[test]
fn a_request_whose_witness_would_fail_a_constraint() {
    let scratch = Scratch::with_key();
    let mut fields = submission("wpost-2k", 41);
    // The low byte of a sibling in the first path.
    fields.vanilla_proofs[0][140] ^= 1;
    scratch.write("request", fields.to_file());
    scratch.fails(PROVE, &["sector 41"]);
}

#[test]
fn a_backend_that_is_not_there() {
    let scratch = Scratch::with_key();
    let remedy = if cfg!(feature = "cuda") { "driver" } else { "--features cuda" };
    for command in ["prove request --out proof", "params generate wpost-2k --dir new", "bench msm"]
    {
        scratch.fails(
            &format!("{command} --backend cuda"),
            &["cuda backend is not available", remedy],
        );
    }
    scratch.fails("prove request --out proof --backend opencl", &["opencl backend is not"]);
    scratch.fails(&format!("{PROVE} --device 3"), &["no device 3"]);
}

#[test]
fn nothing_of_the_users_is_overwritten() {
    let scratch = Scratch::with_key();
    let files = || [scratch.path("request"), scratch.params_path()].map(|path| scratch.read(path));
    let before = files();
    scratch.fails("params generate wpost-2k --dir keys --backend cpu", &["never overwritten"]);
    scratch.fails("prove request --out ./request", &["names the request"]);
    let onto_key = format!("prove request --out keys/{}", id("wpost-2k").params_file_name());
    scratch.fails(&onto_key, &["names a key"]);
    scratch.fails("prove request --out keys", &["is a folder"]);
    scratch.fails("prove request --out absent/proof", &["cannot write"]);
    assert!(files() == before);
}

#[test]
fn key_order_extra_keys_and_whitespace_change_nothing() {
    let scratch = Scratch::with_key();
    let mut request: Value = serde_json::from_slice(&scratch.read("request")).unwrap();
    request["comment"] = "an extra key".into();
    scratch.write("reworded", format!("\u{feff}{request:#}\n").replace('\n', "\r\n"));
    scratch.succeeds("prove reworded --params keys --out proof");
    scratch.succeeds("verify request proof");
}
