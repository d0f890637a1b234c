//! The commands that look a machine and its keys over.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::{Value, json};
use storage_proofs_core::parameter_cache::PARAMETERS;

use crate::server::SERVE;
use crate::support::{Scratch, id};

#[test]
fn memcheck_gives_the_daemons_budget_even_with_no_gpu() {
    let scratch = Scratch::new();
    scratch.write("cuzk.toml", "memory.safety_margin = '1MiB'");
    let printed = scratch.succeeds("memcheck --json --config cuzk.toml");
    let report: Value = serde_json::from_str(&printed.out).unwrap();
    let memory = &report["memory"];
    let limit = memory["cgroup_limit_bytes"].as_u64().or(memory["host_bytes"].as_u64()).unwrap();
    assert_eq!(memory["budget_bytes"], limit - (1 << 20));
    assert_eq!((&report["gpus"], &report["can_pin"]), (&json!([]), &json!(false)));
    assert!(report.get("memlock_limit_bytes").is_some());
    assert!(scratch.succeeds("memcheck --config cuzk.toml").out.contains("can pin         no"));
}

#[test]
fn a_setting_that_no_job_passes_is_refused_and_a_misspelt_one_is_named() {
    let scratch = Scratch::new();
    scratch.write("cuzk.toml", "memory.totl_budget = '64GiB'");
    let warning = scratch.succeeds("memcheck --config cuzk.toml").err;
    assert!(warning.contains("did you mean \"memory.total_budget\""), "{warning}");
    scratch.write("cuzk.toml", "memory.total_budget = 64");
    for command in ["memcheck", "serve --listen 127.0.0.1:0", "processor c2"] {
        scratch
            .fails(&format!("{command} --config cuzk.toml"), &["memory.total_budget is 64 bytes"]);
    }
}

#[test]
fn prove_takes_a_development_key_only_if_it_is_asked_to() {
    let scratch = Scratch::with_key();
    scratch.fails("prove request --out proof", &["the chain would reject", "--allow-dev-params"]);
    for asking in ["--params keys", "--allow-dev-params"] {
        scratch.succeeds(&format!("prove request --out proof {asking}"));
    }
}

#[test]
fn list_tells_usable_keys_from_missing_and_damaged_ones() {
    let scratch = Scratch::with_key();
    scratch.write(scratch.keys().params_path(id("snap-32g")), "<html>");
    let list = scratch.succeeds("params list").out;
    let line = |id| list.lines().find(|line| line.trim().starts_with(id)).unwrap();
    assert!(line("wpost-2k").contains("development, 11.0 MiB"), "{list}");
    assert!(line("porep-32g").ends_with("missing") && line("snap-32g").contains("web page"));
}

#[test]
fn check_hashes_a_file_once_and_again_when_it_changes() {
    let scratch = Scratch::new();
    scratch.fails("params check", &["no key files", "--params"]);
    fs::create_dir(scratch.path("keys")).unwrap();
    scratch.write(scratch.vk_path(), "abc");
    // From appendix A of RFC 7693.
    let digest = "ba80a53f981c4d0d6a2797b69f12f6e9";
    assert!(scratch.run("params check", 1).out.contains(digest));

    // Makes the memo say that the file is Filecoin's, which only a new hash would gainsay.
    let memo = "cache/cuzk/digests-1.json";
    let official = &PARAMETERS[&id("wpost-2k").vk_file_name()].digest;
    scratch.write(memo, String::from_utf8(scratch.read(memo)).unwrap().replace(digest, official));
    assert!(scratch.succeeds("params check").out.ends_with("ok\n"));
    assert!(scratch.run("params check wpost-2k", 1).out.contains("missing"));
    scratch.write(scratch.vk_path(), "abd");
    assert!(scratch.run("params check", 1).out.contains("not Filecoin's"));
    scratch.write(memo, "{ damaged");
    assert!(scratch.run("params check", 1).out.contains("not Filecoin's"));
}

#[test]
fn fetch_asks_the_gateway_by_cid_and_keeps_nothing_that_is_wrong() {
    let scratch = Scratch::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let gateway = format!("http://{}/ipfs/", listener.local_addr().unwrap());
    let (asked, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            asked.send(lines[0].clone()).unwrap();
            let _ = write!(stream, "HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\nbusy");
        }
    });
    let output = scratch.command("params fetch 32GiB").env("IPFS_GATEWAY", gateway).output();
    let error = String::from_utf8(output.unwrap().stderr).unwrap();
    assert!(error.contains("porep-32g .vk") && error.contains("not Filecoin's file"), "{error}");
    let requests: Vec<_> = requests.try_iter().collect();
    let cid = &PARAMETERS[&id("porep-32g").vk_file_name()].cid;
    // The sizes of four keys, their .vk files and the SRS come first.
    assert_eq!(requests[9..], [format!("GET /ipfs/{cid} HTTP/1.1")]);
    assert_eq!(fs::read_dir(scratch.path("keys")).unwrap().count(), 1, "only the lock");

    scratch.fails("params fetch 2k", &["\"none\"", "URL"]);
    assert!(scratch.run("params fetch 31GiB", 2).err.contains("32GiB"));
}

#[test]
fn fetch_does_not_replace_a_development_key() {
    Scratch::with_key().fails("params fetch wpost-2k", &["development key", "--params"]);
}

#[test]
fn doctor_goes_on_past_a_fault_and_gives_its_remedy() {
    let scratch = Scratch::with_key();
    let has = |report: &str, start: &str, words: &str| {
        assert!(
            report.lines().any(|line| line.starts_with(start) && line.contains(words)),
            "{report}"
        );
    };
    let doctor = format!("doctor {SERVE} --allow-dev-params");
    scratch.configure("colour = 1");
    // A host may be meant for one kind alone.
    let report = scratch.succeeds(&doctor).out;
    has(&report, "warning", "\"colour\" is unknown");
    has(&report, "ok", "passes its self-test");
    has(&report, "ok       wpost-2k on device 0", "resident");
    assert!(!report.contains("32g"));
    has(
        report.lines().last().unwrap(),
        "warning  wpost-2k: Filecoin's verifier accepts",
        "development",
    );

    // Not even root can make a file there.
    let report = scratch.run(&format!("{doctor} --listen unix:///proc/cuzk/cuzk.sock"), 1).out;
    has(&report, "FAULT    cannot listen on unix:///proc/cuzk", "the daemon's user");

    let server = scratch.serve("");
    let report = scratch.succeeds(&format!("{doctor} --listen {}", server.address)).out;
    has(&report, "warning  wpost-2k: Filecoin's verifier accepts", "development");
    assert_eq!(server.status()["counters"]["total_completed"], 1, "the running daemon proves");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    scratch.configure("srs.preload = ['winning-2k']");
    scratch.write(scratch.params_path(), scratch.subtly_wrong_key());
    let report = scratch.run(&format!("{doctor} --listen {address}"), 1).out;
    has(&report, "FAULT", &address);
    has(&report, "FAULT    winning-2k", "download or generate");
    has(&report, "FAULT    wpost-2k on device 0", "does not verify");

    scratch.configure(
        "logging.level = 'inof'\nmemory.total_budget = '900TiB'\ngpus.vram_limit = 12\nsrs.prepared_dir = 'nowhere'",
    );
    let report = scratch.run(&doctor.replace("keys", "kyes"), 1).out;
    has(&report, "FAULT    logging.level", "inof");
    has(&report, "warning  memory.total_budget", "auto");
    has(&report, "FAULT    gpus.vram_limit", "12 bytes");
    has(&report, "warning  there is no key folder", "kyes");
    has(&report, "warning  there is no folder of prepared keys", "srs.prepared_dir");

    scratch.configure("memory.total_budget = '1MiB'");
    let report = scratch.run(&doctor, 1).out;
    has(&report, "FAULT    wpost-2k on device 0", "raise the budget");
    let report = scratch.run("doctor --config cuzk.toml", 1).out;
    has(&report, "FAULT    there is no usable GPU", "opencl backend");
    has(&report, "FAULT    wpost-2k", "official");
}

#[test]
fn completions_know_the_commands() {
    let script = Scratch::new().succeeds("completions bash").out;
    assert!(script.contains("memcheck") && script.contains("--vram-limit"));
}
