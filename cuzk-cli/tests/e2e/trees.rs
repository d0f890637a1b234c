//! The commands that build trees, as miners run them and on disks that go wrong.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Output, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk::filecoin::api::RegisteredSealProof::{self, StackedDrg2KiBV1_1, StackedDrg8MiBV1_1};
use cuzk::filecoin::reference::{Files, Labelled, Sector, Staged};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::fakes::Fake;
use crate::support::Scratch;

fn labelled(proof: RegisteredSealProof) -> Labelled {
    Labelled::new(proof, &mut ChaCha8Rng::seed_from_u64(1)).unwrap()
}

/// `cuzk COMMAND` with the sector's two paths.
fn by_hand(scratch: &Scratch, command: &str, sector: &Sector) -> Command {
    let mut command = scratch.command(command);
    command.arg("--cache").arg(sector.cache()).arg("--sealed").arg(sector.replica());
    command
}

fn precommit2(scratch: &Scratch, options: &str, labelled: &Labelled) -> Command {
    scratch.write("phase1.json", json!(labelled.phase1).to_string());
    by_hand(scratch, &format!("precommit2 --phase1 phase1.json {options}"), &labelled.sector)
}

fn said(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", said(&output));
    said(&output)
}

#[track_caller]
fn fails(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    assert!(output.status.code() == Some(1) && said(&output).contains(cause), "{}", said(&output));
}

#[test]
fn lotus_needs_nothing_but_its_own_variables() {
    let Labelled { sector, phase1, comm_r, sealed_files } = labelled(StackedDrg2KiBV1_1);
    // As if phase 1 had run on another host, with the field that Lotus adds.
    let elsewhere = json!(phase1).to_string().replace(sector.cache().to_str().unwrap(), "/gone");
    let phase1 = elsewhere.replacen('{', r#"{"_lotus_SealRandomness":"AAAA","#, 1);
    let mut lotus = Command::new("/bin/sh");
    lotus.args(["-c", concat!(env!("CARGO_BIN_EXE_cuzk"), " precommit2 --backend cpu")]);
    lotus.env_clear().env("EXTSEAL_PC2_PC1OUT", BASE64_STANDARD.encode(phase1));
    lotus.env("EXTSEAL_PC2_CACHE", sector.cache()).env("EXTSEAL_PC2_SEALED", sector.replica());
    fails(lotus.env("EXTSEAL_PC2_SECTOR_SIZE", "8388608"), "phase 1 was for 2048 bytes");

    let said = succeeds(lotus.env("EXTSEAL_PC2_SECTOR_SIZE", "2048"));
    assert!(said.contains(&hex::encode(comm_r)) && said.contains("100%"), "{said}");
    assert_eq!(sector.files().unwrap(), sealed_files);
    fails(lotus.env("EXTSEAL_PC2_PC1OUT", "{}"), "is not base64");
    fails(lotus.env_remove("EXTSEAL_PC2_PC1OUT"), "--phase1");
}

#[test]
fn the_cpu_unasked_and_settings_that_cannot_work_are_refused_at_once() {
    let scratch = Scratch::new();
    let labelled = labelled(StackedDrg2KiBV1_1);
    fails(&mut precommit2(&scratch, "", &labelled), "--backend cpu");
    fails(&mut precommit2(&scratch, "--backend cpu --vram-limit 1GiB", &labelled), "2GiB or more");
    fails(&mut scratch.command("processor pc2"), "--backend cpu");
    fails(
        &mut scratch.command("processor snap_encode --daemon unix:///none"),
        "leave out --daemon",
    );
}

#[test]
fn filecoins_setting_decides_the_rows_that_are_kept_and_t_aux_remembers_it() {
    let scratch = Scratch::new();
    let labelled = labelled(StackedDrg8MiBV1_1);
    let sector = &labelled.sector;
    let tree = "sc-02-data-tree-r-last.dat";
    let usual = &labelled.sealed_files[tree];
    let mut command = precommit2(&scratch, "--backend cpu", &labelled);
    fails(command.env("FIL_PROOFS_ROWS_TO_DISCARD", "many"), "give a number");
    succeeds(command.env("FIL_PROOFS_ROWS_TO_DISCARD", "1"));
    let files = sector.files().unwrap();
    assert_eq!(files[tree].0, usual.0 + (8 << 20) / 64);

    let mut rebuild = by_hand(&scratch, "rebuild-tree --backend cpu", sector);
    fs::remove_file(sector.cache().join(tree)).unwrap();
    succeeds(&mut rebuild);
    assert_eq!(sector.files().unwrap(), files);
    fs::remove_file(sector.cache().join("t_aux")).unwrap();
    succeeds(&mut rebuild);
    assert_eq!(&sector.files().unwrap()[tree], usual);
}

#[test]
#[ignore = "needs PoCL"]
fn trees_are_built_on_opencl() {
    let scratch = Scratch::with_cards();
    let labelled = labelled(StackedDrg8MiBV1_1);
    let said = succeeds(&mut precommit2(&scratch, "--backend opencl", &labelled));
    assert!(said.contains("on opencl"), "{said}");
    assert_eq!(labelled.sector.files().unwrap(), labelled.sealed_files);
}

#[test]
#[ignore = "needs PoCL"]
fn on_opencl_a_card_that_hangs_fails_the_task() {
    let scratch = Scratch::with_cards();
    let Labelled { sector, phase1, .. } = labelled(StackedDrg2KiBV1_1);
    let task =
        json!({ "pc1out": phase1, "cache_dir": sector.cache(), "sealed_file": sector.replica() });
    scratch.write("task", json!({ "id": 1, "task": task }).to_string());
    scratch.configure("gpus.hang_timeout = '1s'");
    // This holds the run back once it has opened the card.
    let other_run = File::create(sector.cache().join("t_aux.partial.dat")).unwrap();
    other_run.lock().unwrap();
    let mut command = scratch.command("processor pc2 --config cuzk.toml --backend opencl");
    command.stdin(File::open(scratch.path("task")).unwrap());
    let mut processor = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(processor.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("waits for it")));

    scratch.driver().set("hanging", 0b11);
    other_run.unlock().unwrap();
    let answer = said(&processor.wait_with_output().unwrap());
    assert!(answer.contains("has not answered for 1 s"), "{answer}");
    assert!(!sector.cache().join("p_aux").exists());
}

/// Stops `command` at each of its writes, syncs and renames in turn, by a kill and by a full disk.
/// It must say that it failed, and then run again to the `expected` files.
fn check_every_stop(
    command: impl Fn() -> Command,
    reset: impl Fn(),
    sector: &Sector,
    expected: &Files,
) {
    let disk = Fake::disk();
    let run = || {
        let output = command().env("LD_PRELOAD", &disk.library).output().unwrap();
        // A processor answers with its error, and lives on.
        let said = said(&output);
        (output.status.success() && !said.contains(r#""output":null"#), said)
    };
    let finish = || {
        disk.reset();
        let (is_success, said) = run();
        assert!(is_success && !said.contains("UNSYNCED"), "{said}");
        assert_eq!(&sector.files().unwrap(), expected);
        let counts = said.lines().filter_map(|line| line.strip_prefix("disk calls: "));
        counts.map(|count| count.parse::<i64>().unwrap()).max().unwrap()
    };
    reset();
    let calls = finish();
    assert!(calls >= 5, "only {calls} calls were seen");
    for (setting, call) in
        ["killed_at", "full_at"].into_iter().flat_map(|it| (1..=calls).map(move |call| (it, call)))
    {
        reset();
        disk.set(setting, call);
        let (is_success, said) = run();
        assert!(!is_success, "{setting} {call}: {said}");
        assert!(setting == "killed_at" || said.contains("No space left"), "{call}: {said}");
        finish();
    }
}

fn check_every_stop_of_each_job(proof: RegisteredSealProof, update_proof: &str) {
    let scratch = Scratch::new();
    let labelled = labelled(proof);
    let old = &labelled.sector;
    let seal = || precommit2(&scratch, "--backend cpu", &labelled);
    check_every_stop(seal, || old.undo_trees().unwrap(), old, &labelled.sealed_files);

    let rebuild = || by_hand(&scratch, "rebuild-tree --backend cpu", old);
    let lose_tree = || fs::remove_file(old.cache().join("sc-02-data-tree-r-last.dat")).unwrap();
    check_every_stop(rebuild, lose_tree, old, &labelled.sealed_files);

    let Staged { sector: new, encoded_files, .. } =
        Staged::new(old, &mut ChaCha8Rng::seed_from_u64(2)).unwrap();
    let task = json!({
        "registered_proof": update_proof, "piece_infos": new.pieces, "staged_data_path": new.data(),
        "new_replica_path": new.replica(), "new_cache_path": new.cache(),
        "sector_path": old.replica(), "sector_cache_path": old.cache(),
    });
    scratch.write("task", json!({ "id": 1, "task": task }).to_string());
    let encode = || {
        let mut command = scratch.command("processor snap_encode --backend cpu");
        command.stdin(File::open(scratch.path("task")).unwrap());
        command
    };
    let reset = || {
        new.undo_trees().unwrap();
        fs::remove_file(new.cache().join("sc-02-data-tree-d.dat")).unwrap();
    };
    check_every_stop(encode, reset, &new, &encoded_files);
}

#[test]
fn a_job_that_stops_at_any_write_or_rename_can_be_run_again() {
    check_every_stop_of_each_job(StackedDrg2KiBV1_1, "StackedDrg2KiBV1");
}

#[test]
#[ignore = "takes minutes"]
fn a_job_of_several_chunks_that_stops_anywhere_can_be_run_again() {
    check_every_stop_of_each_job(StackedDrg8MiBV1_1, "StackedDrg8MiBV1");
}

#[test]
fn the_benchmark_hashes_a_whole_sector() {
    let scratch = Scratch::new();
    let report = scratch.succeeds("bench trees 8MiB --backend cpu --json").out;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["sector_bytes"], 8 << 20);
    scratch.fails("bench trees 32GB --backend cpu", &["no sector has 32000000000 bytes"]);
}
