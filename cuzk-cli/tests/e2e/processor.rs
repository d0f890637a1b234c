//! `cuzk processor`, as Damocles drives it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::process::Stdio;

use cuzk::filecoin::Submission;
use serde_json::{Value, json};

use crate::support::{MINER, Scratch, submission};

fn commit_task(fields: &Submission) -> Value {
    use base64::prelude::*;
    let wrapper: Value = serde_json::from_slice(&fields.vanilla_proof).unwrap();
    let inner = BASE64_STANDARD.decode(wrapper["Phase1Out"].as_str().unwrap()).unwrap();
    let mut prover_id = [0; 32];
    prover_id[..2].copy_from_slice(&[0xe8, 0x07]);
    json!({
        "c1out": serde_json::from_slice::<Value>(&inner).unwrap(),
        "prover_id": prover_id, "sector_id": fields.sector_number, "miner_id": fields.miner_id,
    })
}

fn snap_task(fields: &Submission) -> Value {
    json!({
        "registered_proof": "StackedDrg2KiBV1", "vannilla_proofs": fields.vanilla_proofs,
        "comm_r_old": fields.comm_r_old, "comm_r_new": fields.comm_r_new, "comm_d_new": fields.comm_d_new,
    })
}

/// The answers, by id.
fn converse(scratch: &Scratch, arguments: &str, lines: &[String]) -> BTreeMap<u64, Value> {
    scratch.write("tasks", lines.join("\n"));
    let mut command = scratch.command(&format!("processor {arguments}"));
    let output = command.stdin(File::open(scratch.path("tasks")).unwrap()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let output = String::from_utf8(output.stdout).unwrap();
    let (ready, answers) = output.split_once('\n').unwrap();
    assert_eq!(ready, format!("{} processor ready", arguments.split(' ').next().unwrap()));
    let answers = answers.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    answers.map(|answer| (answer["id"].as_u64().unwrap(), answer)).collect()
}

#[test]
fn every_task_whose_id_can_be_read_gets_an_answer() {
    let scratch = Scratch::new();
    let task = commit_task(&submission("porep-2k", 4));
    let mut other_miner = task.clone();
    other_miner["miner_id"] = 7.into();
    let lines = [
        json!({ "id": 1, "task": task }).to_string(),
        format!(r#"{{"task": {other_miner}, "id": 2}}"#),
        r#"{"id": 3, "task": {"c1out": [1, "#.to_owned(),
        String::new(),
        "no id".to_owned(),
        r#"{"task": 1}"#.to_owned(),
        r#"{"id": 4}"#.to_owned(),
    ];
    let answers = converse(&scratch, "c2 --backend cpu", &lines);
    assert_eq!(answers.len(), 4);
    for (answer, cause) in answers.values().zip(["no key file", "miner 7", "malformed", "`task`"]) {
        assert!(answer["err_msg"].as_str().unwrap().contains(cause), "{answer}");
        assert!(answer["output"].is_null());
    }
    let line = json!({ "id": 5, "task": snap_task(&submission("snap-2k", 1)) }).to_string();
    let answer = &converse(&scratch, "snap_prove --backend cpu", &[line])[&5];
    assert!(answer["err_msg"].as_str().unwrap().contains("empty-sector-update"), "{answer}");
}

/// Called by the slow test that has the keys: one stage on its own daemon, and one through `daemon`.
pub fn proves_both_stages(scratch: &Scratch, daemon: &str) {
    let porep = submission("porep-2k", 4);
    let snap = submission("snap-2k", 4);
    for (arguments, fields, task, place) in [
        (format!("c2 --daemon {daemon}"), &porep, commit_task(&porep), "/output/proof"),
        (
            "snap_prove --backend cpu --allow-dev-params".to_owned(),
            &snap,
            snap_task(&snap),
            "/output",
        ),
    ] {
        let answer =
            &converse(scratch, &arguments, &[json!({ "id": 9, "task": task }).to_string()])[&9];
        assert!(answer["err_msg"].is_null(), "{answer}");
        let proof: Vec<u8> =
            serde_json::from_value(answer.pointer(place).unwrap().clone()).unwrap();
        scratch.write("proof", proof);
        scratch.write("request", fields.to_file());
        scratch.succeeds(&format!("verify request proof --miner {MINER} --reference"));
    }
}

#[test]
fn a_huge_field_is_not_echoed_whole() {
    let mut task = commit_task(&submission("porep-2k", 4));
    task["sector_id"] = "x".repeat(100 << 20).into();
    let line = json!({ "id": 1, "task": task }).to_string();
    let answer = &converse(&Scratch::new(), "c2 --backend cpu", &[line])[&1];
    assert!((1..2000).contains(&answer["err_msg"].as_str().unwrap().len()));
}

#[test]
fn damocless_cpus_and_numa_node_are_applied() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..).find(|&cpu| allowed.is_set(cpu)).unwrap();
    let scratch = Scratch::new();
    let mut command = scratch.command("processor window_post --backend cpu");
    command.env("VC_CG_CPUSET", format!("{cpu}-{cpu}")).env("VENUS_WORKER_NUMA_PREFERRED", "1000");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    for thread in fs::read_dir(format!("/proc/{}/task", child.id())).unwrap() {
        // A thread may end meanwhile.
        let Ok(status) = fs::read_to_string(thread.unwrap().path().join("status")) else {
            continue;
        };
        assert!(status.contains(&format!("Cpus_allowed_list:\t{cpu}\n")), "{status}");
    }
    let output = child.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("NUMA_PREFERRED is not applied"), "{said}");
}
