//! `prove` and `verify` on the files and printed proofs of `lotus-bench simple`.

use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk::filecoin::reference::seal_sector;

use crate::support::{MINER, Scratch, submission};

/// A `comm_r` as a CID in base 16, which has the same bytes as the usual one in base 32.
fn cid(comm_r: &[u8]) -> String {
    format!("f0182e20381e80220{}", hex::encode(comm_r))
}

#[test]
fn a_window_post_comes_from_a_sealed_sector_and_its_printed_proof_verifies() {
    let scratch = Scratch::with_key();
    let (folder, comm_r) = seal_sector(MINER, 4).unwrap();
    let folder = folder.path().display();
    let comm_r = cid(&comm_r);
    let claim = format!("--circuit wpost-2k --cache {folder}/cache --comm-r {comm_r}");
    scratch
        .succeeds(&format!("prove {folder}/replica {claim} --sector 4 --params keys --out proof"));
    let proof = scratch.read("proof");
    let digits = hex::encode(&proof);
    let letters = BASE64_STANDARD.encode(&proof);
    for printed in [
        format!("Vanilla 1ms (2 MiB/s)\nProof 80ms (25 KiB/s)\n{letters}\n"),
        format!("\u{feff}Commit2: 1s (2 KiB/s)\r\nproof: {digits}\r\n"),
        format!("ProveReplicaUpdate2 1s (2 KiB/s)\np: {letters}\n\n"),
        digits,
    ] {
        scratch.write("printed", printed);
        scratch
            .succeeds(&format!("verify {folder}/replica printed {claim} --sector 4 --reference"));
    }
    scratch.fails(&format!("verify {folder}/replica printed {claim} --sector 5"), &["not valid"]);
    scratch.fails(&format!("verify {folder}/gone printed {claim} --sector 4"), &["cannot read"]);
}

#[test]
fn a_raw_vanilla_proof_takes_its_public_values_from_flags() {
    let scratch = Scratch::with_key();
    let fields = submission("wpost-2k", 1);
    scratch.write("vanilla", &fields.vanilla_proofs[0]);
    let randomness = format!("--randomness {}", hex::encode(&fields.randomness));
    let prove = "prove vanilla --params keys --out proof";
    scratch.fails(prove, &["raw vanilla proof", "--circuit"]);
    scratch.fails(&format!("{prove} --circuit wpost-2k"), &["--randomness"]);
    scratch.fails(&format!("{prove} --circuit wpost-32g {randomness}"), &["are for wpost-2k"]);
    scratch.succeeds(&format!("{prove} --circuit wpost-2k {randomness}"));
    scratch.succeeds(&format!("verify vanilla proof --circuit wpost-2k {randomness} --reference"));
}

#[test]
fn what_winning_post_shows_is_both_a_request_and_a_proof() {
    let scratch = Scratch::new();
    let fields = submission("winning-2k", 1);
    scratch.add_key("winning-2k");
    let [rand, vp] = [&fields.randomness, &fields.vanilla_proofs[0]].map(hex::encode);
    let shown = format!(
        "GenerateWinningPoStWithVanilla info:\n wpt: 0\n mid: 1000\n rand: {rand}\n vp: {vp}\n"
    );
    scratch.write("shown", &shown);
    scratch.succeeds("prove shown --params keys --out proof");
    scratch.write("shown", format!("{shown} proof: {}\n", hex::encode(scratch.read("proof"))));
    scratch.succeeds("verify shown shown --reference");
}

#[test]
fn a_list_of_snapdeals_proofs_takes_its_commitments_from_flags() {
    let scratch = Scratch::new();
    let fields = submission("snap-2k", 1);
    let list: Vec<_> = fields.vanilla_proofs.iter().map(|it| BASE64_STANDARD.encode(it)).collect();
    scratch.write("list", serde_json::to_string(&list).unwrap());
    let old = cid(&fields.comm_r_old);
    let new = cid(&fields.comm_r_new);
    let data = hex::encode(&fields.comm_d_new);
    let prove = "prove list --params keys --out proof";
    scratch.fails(prove, &["--comm-r-old"]);
    let with =
        |old, new| format!("--circuit snap-2k --comm-r-old {old} --comm-r {new} --comm-d {data}");
    scratch.fails(&format!("{prove} {}", with(&new, &old)), &["other commitments"]);
    // The key is looked for only once the request has passed its checks.
    scratch
        .fails(&format!("{prove} {}", with(&old, &new)), &["no key file", "empty-sector-update"]);
}
