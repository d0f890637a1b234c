//! Prepared keys, and the benchmarks' other options.

use serde_json::Value;

use crate::support::{Scratch, id};

#[test]
fn a_prepared_key_is_made_used_shown_and_done_without_when_damaged() {
    let scratch = Scratch::new();
    scratch.succeeds("params generate wpost-2k --dir keys --seed 1 --prepared");
    scratch.succeeds("fixture wpost-2k --out request");
    let path = scratch.keys().prepared_path(id("wpost-2k"));
    assert!(scratch.succeeds("params list").out.contains(", prepared"));
    assert!(scratch.succeeds("params prepare wpost-2k").out.contains("already prepared"));
    let check = || scratch.run("params check", 1).out;
    assert!(check().contains("wpost-2k .prepared    ok"));

    assert!(
        scratch
            .succeeds("prove request --params keys --out proof")
            .err
            .contains("using the prepared key")
    );
    scratch.succeeds("verify request proof --reference");
    let server = scratch.serve("srs.preload = ['wpost-2k']");
    assert_eq!(server.status()["allocations"]["srs"][0]["prepared"], true);
    assert!(
        scratch.succeeds(&format!("status --daemon {}", server.address)).out.contains(", prepared")
    );
    drop(server);

    let mut bytes = scratch.read(&path);
    bytes[5000] ^= 1;
    scratch.write(&path, bytes);
    assert!(scratch.succeeds("params list").out.contains("cannot be used: its checksum is wrong"));
    assert!(check().contains("wpost-2k .prepared    cannot be used: its checksum is wrong"));
    let warnings = scratch.succeeds("prove request --params keys --out proof").err;
    assert!(
        warnings.contains("prepared") && !warnings.contains("using the prepared"),
        "{warnings}"
    );
    scratch.succeeds("verify request proof --reference");
    let server = scratch.serve("srs.preload = ['wpost-2k']");
    assert_eq!(server.health(), ["degraded", "key_file_bad"]);
    assert!(server.get("/health").contains(".prepared"));
    scratch.fails("bench wpost-2k --params keys --prepared", &["cuzk params prepare wpost-2k"]);
}

#[test]
fn a_size_stands_only_for_the_keys_that_gain() {
    let scratch = Scratch::with_key();
    assert!(scratch.succeeds("params prepare 2KiB").err.contains("wpost-2k key gains nothing"));
    assert!(!scratch.keys().prepared_path(id("wpost-2k")).exists());
    scratch.fails("params prepare 8MiB", &["no key of that size"]);
}

#[test]
#[ignore = "slow: transforms a key's points on the CPU"]
fn preparing_from_the_key_alone_gives_the_bytes_of_the_makers_shortcut() {
    let scratch = Scratch::with_key();
    let maker = Scratch::new();
    maker.succeeds("params generate wpost-2k --dir keys --seed 1 --prepared");
    let key = scratch.read(scratch.params_path());
    scratch.succeeds("params prepare wpost-2k --prepared-dir elsewhere");
    let path = scratch
        .keys()
        .with_prepared_folder(scratch.path("elsewhere"))
        .prepared_path(id("wpost-2k"));
    assert!(scratch.read(path) == maker.read(maker.keys().prepared_path(id("wpost-2k"))));
    assert!(scratch.read(scratch.params_path()) == key);
}

#[test]
#[ignore = "slow: makes a PoRep key"]
fn a_mixed_load_gives_proofs_of_each_kind_that_filecoin_accepts() {
    let printed = Scratch::new().succeeds("bench mixed 2KiB --sectors 1 --reference --json");
    let report: Value = serde_json::from_str(&printed.out).unwrap();
    let winning_posts = report["winning_posts"].as_u64().unwrap();
    assert_eq!(report["accepted_by_filecoin"], 1 + 2 + winning_posts);
    assert_eq!(report["window_post_seconds"].as_array().unwrap().len(), 2);
}
