//! Each stage of `cuzk processor`, started and called by the code that damocles-worker uses, on
//! really sealed 2 KiB sectors. Filecoin's library judges every proof.

mod host;
mod tasks;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::value::RawValue;
use vc_processors::core::Processor;

use self::host::{Host, MINER, PATIENCE, WINDOW, WINNING, decode, post};
use self::tasks::{C2, Pc2, SnapEncode, SnapProve, WindowPost, WinningPost};

const SECTOR: u64 = 9;

#[test]
fn pc2_and_snap_encode_give_the_librarys_commitments() {
    let host = Host::new();
    let tasks = host.tree_tasks();
    let processor = host.parent().spawn::<Pc2>().unwrap();
    let lost = Pc2 { cache_dir: "/lost".into(), ..tasks.pc2.clone() };
    let refusal = processor.process(lost).unwrap_err().to_string();
    assert!(refusal.contains("/lost"), "{refusal}");
    assert_eq!(processor.process(tasks.pc2).unwrap(), tasks.pc2_output);

    let processor = host.parent().spawn::<SnapEncode>().unwrap();
    assert_eq!(processor.process(tasks.snap_encode).unwrap(), tasks.snap_encode_output);
}

#[test]
fn c2_proves_a_sector_and_refuses_it_under_another_number() {
    let host = Host::new();
    let request = host.request("commit", SECTOR);
    let commit_phase_1 = String::from_utf8(decode(&request["Phase1Out"])).unwrap();
    // The miner's number, in LEB128.
    let mut prover_id = [0; 32];
    prover_id[..2].copy_from_slice(&[0xe8, 7]);
    let task = |sector_id| {
        let c1out = RawValue::from_string(commit_phase_1.clone()).unwrap();
        C2 { c1out, prover_id, sector_id, miner_id: MINER }
    };

    let processor = host.parent().spawn::<C2>().unwrap();
    let refusal = processor.process(task(10)).unwrap_err().to_string();
    assert!(refusal.contains("sector 10"), "{refusal}");
    assert!(host.accepts(&request, &processor.process(task(SECTOR)).unwrap().proof));
}

#[test]
fn snap_prove_proves_an_update() {
    let host = Host::new();
    let request = host.request("update", SECTOR);
    let commitment = |name| decode(&request[name]).try_into().unwrap();
    let task = SnapProve {
        registered_proof: "StackedDrg2KiBV1".to_owned(),
        vanilla_proofs: request["vanilla_proofs"].as_array().unwrap().iter().map(decode).collect(),
        comm_r_old: commitment("comm_r_old"),
        comm_r_new: commitment("comm_r_new"),
        comm_d_new: commitment("comm_d_new"),
    };
    let processor = host.parent().spawn::<SnapProve>().unwrap();
    assert!(host.accepts(&request, &processor.process(task).unwrap()));
}

#[test]
fn window_post_names_the_bad_sectors_and_then_proves_the_rest() {
    let host = Host::new();
    let mut sectors = host.seal(5);
    fs::remove_file(sectors[1].replica()).unwrap();
    fs::write(sectors[3].replica(), [0; 2048]).unwrap();

    let processor = host.parent().spawn::<WindowPost>().unwrap();
    let output = processor.process(WindowPost(post(&WINDOW, &sectors))).unwrap();
    assert_eq!(output.faults, [2, 4]);
    assert!(output.proofs.is_empty());

    sectors.retain(|sector| !output.faults.contains(&sector.number));
    let output = processor.process(WindowPost(post(&WINDOW, &sectors))).unwrap();
    assert!(output.faults.is_empty());
    assert!(host.accepts_post(&WINDOW, &sectors, &output.proofs));
}

#[test]
fn winning_post_gives_each_of_several_callers_its_own_proof() {
    let host = Host::new();
    let sectors = host.seal(3);
    let processor = host.parent().spawn::<WinningPost>().unwrap();
    thread::scope(|scope| {
        for sector in sectors.chunks(1) {
            scope.spawn(|| {
                let output = processor.process(WinningPost(post(&WINNING, sector))).unwrap();
                assert!(host.accepts_post(&WINNING, sector, &output.proofs));
            });
        }
    });
}

/// The parent learns of the death only when the pipe closes, so no child of the processor may hold it.
#[test]
fn a_processor_that_is_killed_is_started_again_and_proves() {
    let host = Host::new();
    let sectors = host.seal(1);
    let processor = host.parent().auto_restart(true).spawn::<WindowPost>().unwrap();
    let prove = || processor.process(WindowPost(post(&WINDOW, &sectors))).unwrap().proofs;
    assert!(host.accepts_post(&WINDOW, &sectors, &prove()));

    let first = processor.child_pid();
    assert!(Command::new("kill").args(["-KILL", &first.to_string()]).status().unwrap().success());
    let killed_at = Instant::now();
    while processor.child_pid() == first {
        assert!(killed_at.elapsed() < PATIENCE, "the parent did not notice");
        thread::sleep(Duration::from_millis(100));
    }
    assert!(host.accepts_post(&WINDOW, &sectors, &prove()));
}
