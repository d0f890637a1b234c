//! `cuzk serve`, over its sockets.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use futures::future::join_all;
use serde_json::{Value, json};
use tonic::Code;

use crate::grpc::{CANCELLED, FAILED, Grpc, Submit, TIMEOUT};
use crate::server::{Running, SERVE, Stall, eventually};
use crate::support::{Scratch, submission};

#[tokio::test]
async fn the_commands_work_through_a_unix_socket() {
    let scratch = Scratch::with_key();
    scratch
        .configure("srs.preload = ['wpost-2k']\npipeline.slot_size = 1\nlogging.format = 'json'");
    let socket = format!("unix://{}", scratch.path("run/cuzk.sock").display());
    let server = scratch.start(&format!("{SERVE} --allow-dev-params --listen {socket}"));
    assert!(server.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    for words in ["can prove wpost-2k", "slot_size", "chain will reject"] {
        assert!(server.log().contains(words), "{words} in {}", server.log());
    }

    let proved = scratch.succeeds(&format!("prove request --out proof --daemon {socket}"));
    assert!(proved.err.contains("the chain will reject"));
    scratch.succeeds("verify request proof --reference");
    let bench = format!("bench wpost-2k --sectors 1 --json --params keys --daemon {socket}");
    let report: Value = serde_json::from_str(&scratch.succeeds(&bench).out).unwrap();
    let key_bytes = server.connect().await.metric("cuzk_memory_keys_bytes").await;
    assert!(report["anonymous_and_pinned_bytes"]["average"].as_u64().unwrap() > key_bytes);
    let status = scratch.succeeds(&format!("status --daemon {socket}")).out;
    assert!(status.contains("2 proved, 0 failed") && status.contains("key wpost-2k"), "{status}");

    let status = server.status();
    assert_eq!(status["counters"]["completed_by_kind"]["window-post"], 2);
    assert_eq!(status["pipelines"][0]["partitions"][0]["state"], "done");
    assert_eq!(status["circuits"], json!([{ "circuit_id": "wpost-2k", "official": false }]));
    assert!(
        server.get("/metrics").contains("cuzk_proofs_completed{proof_kind=\"window_post\"} 2\n")
    );
    assert!(server.get("/other").contains(" 404 "));
    drop(server);
    scratch.fails(&format!("status --daemon {socket}"), &["cannot reach", "cuzk serve"]);
}

#[tokio::test]
async fn calls_share_a_result_only_when_their_contents_match() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("synthesis.threads = 1\ngpus.gpu_threads = 1");
    let grpc = server.connect().await;
    let work = [1, 5, 1].map(|sector| submission("wpost-2k", sector));
    let calls = work.iter().map(|fields| grpc.prove(Submit::new("wdpost-1000-0-[1 2]", fields)));
    let outcomes: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
    work.iter().zip(&outcomes).for_each(|(fields, outcome)| scratch.check(fields, outcome));
    assert_ne!(outcomes[0].job_id, outcomes[1].job_id);
    assert_eq!(
        (&outcomes[0].job_id, &outcomes[0].proof),
        (&outcomes[2].job_id, &outcomes[2].proof)
    );
    assert_eq!(grpc.wait(&outcomes[1].job_id, 0).await.unwrap().proof, outcomes[1].proof);
    assert_eq!(grpc.metric("cuzk_proofs_completed_total").await, 2);
}

#[tokio::test]
async fn cancelled_timed_out_and_dropped_jobs_leave_nothing_behind() {
    let scratch = Scratch::with_key();
    let server =
        scratch.serve("scheduler.max_jobs = 2\ndaemon.max_results = 1\nsrs.preload = ['wpost-2k']");
    let grpc = server.connect().await;
    let stall = Stall::new(&scratch, "snap-2k");
    assert_eq!(grpc.submit(stall.job("first")).await.unwrap(), "first");
    assert_eq!(grpc.wait("first", 20).await.unwrap().status, TIMEOUT);

    let caller = grpc.clone();
    let job = stall.job("second");
    let call = tokio::spawn(async move { caller.prove(job).await });
    grpc.until_metric("cuzk_job_records", 2).await;
    let refusal = grpc.submit(stall.job("third")).await.unwrap_err();
    assert_eq!(
        (refusal.code(), refusal.message().contains("full")),
        (Code::ResourceExhausted, true)
    );
    let post = submission("wpost-2k", 1);
    scratch.check(&post, &grpc.prove(Submit::new("post", &post)).await.unwrap());
    assert_eq!(grpc.ask("EvictSRS", "snap-2k").await.unwrap_err().code(), Code::FailedPrecondition);

    call.abort();
    assert_eq!(grpc.wait("second", 0).await.unwrap().status, CANCELLED);
    assert!(grpc.ask("CancelProof", "first").await.unwrap());
    assert!(!grpc.ask("CancelProof", "first").await.unwrap());
    assert_eq!(grpc.wait("first", 0).await.unwrap().status, CANCELLED);
    assert_eq!(grpc.wait("second", 0).await.unwrap_err().code(), Code::NotFound);

    stall.release();
    assert!(grpc.ask("PreloadSRS", "wpost-2k").await.unwrap());
    assert!(grpc.ask("EvictSRS", "wpost-2k").await.unwrap());
    assert!(!grpc.ask("EvictSRS", "wpost-2k").await.unwrap());
    grpc.until_metric("cuzk_memory_used_bytes", 0).await;
    assert_eq!(grpc.metric("cuzk_job_records").await, 1);
    assert!(!grpc.ask("PreloadSRS", "wpost-2k").await.unwrap());
}

#[tokio::test]
async fn failures_say_whose_fault_they_are() {
    let scratch = Scratch::with_key();
    scratch.configure("");
    let server = scratch.start(&format!("serve {SERVE}"));
    let grpc = server.connect().await;
    let good = Submit::new("", &submission("wpost-2k", 1));
    for (job, words) in [
        (Submit { randomness: vec![1], ..good.clone() }, ["bad input", "randomness"]),
        (Submit::new("", &submission("snap-2k", 1)), ["bad key", "no key file"]),
        (good.clone(), ["bad key", "--allow-dev-params"]),
    ] {
        let outcome = grpc.prove(job).await.unwrap();
        assert_eq!((outcome.status, outcome.proof.len()), (FAILED, 0));
        assert!(words.iter().all(|word| outcome.error_message.contains(word)), "{outcome:?}");
    }
    for job in
        [Submit { proof_kind: 9, ..good.clone() }, Submit { request_id: "x".repeat(300), ..good }]
    {
        assert_eq!(grpc.prove(job).await.unwrap_err().code(), Code::InvalidArgument);
    }
    assert_eq!(grpc.ask("PreloadSRS", "porep-1g").await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(grpc.metric("cuzk_proofs_failed_total").await, 3);
}

#[tokio::test]
async fn sigterm_finishes_the_work_in_hand_and_takes_no_more() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("daemon.drain_timeout = '10m'");
    let grpc = server.connect().await;
    let stall = Stall::new(&scratch, "snap-2k");
    let post = submission("wpost-2k", 1);
    assert!(grpc.is_serving().await.unwrap());
    grpc.submit(stall.job("stalled")).await.unwrap();
    grpc.submit(Submit::new("post", &post)).await.unwrap();

    server.terminate();
    eventually("the drain", async || !grpc.is_serving().await.unwrap()).await;
    assert_eq!(
        grpc.submit(Submit::new("late", &post)).await.unwrap_err().code(),
        Code::Unavailable
    );
    scratch.check(&post, &grpc.wait("post", 0).await.unwrap());
    stall.release();
    assert_eq!(server.exit_code().await, Some(0));
}

#[tokio::test]
async fn jobs_that_outlast_the_drain_are_cancelled() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("daemon.drain_timeout = 0");
    let grpc = server.connect().await;
    let stall = Stall::new(&scratch, "snap-2k");
    let (outcome, ()) = tokio::join!(grpc.prove(stall.job("stalled")), async {
        grpc.until_metric("cuzk_job_records", 1).await;
        server.terminate();
    });
    assert_eq!(outcome.unwrap().status, CANCELLED);
    assert_eq!(server.exit_code().await, Some(0));
}

#[test]
fn a_live_socket_is_refused_and_a_stale_one_reclaimed() {
    let scratch = Scratch::with_key();
    scratch.configure("");
    let serve = format!("serve {SERVE} --listen unix://cuzk.sock");
    let first = scratch.start(&serve);
    scratch.fails(&serve, &["another daemon"]);
    drop(first);
    assert!(scratch.path("cuzk.sock").exists());
    let mut second = scratch.start(&serve);
    second.terminate();
    assert!(second.process.0.wait().unwrap().success() && !scratch.path("cuzk.sock").exists());
    scratch.fails(&format!("serve {SERVE} --listen unix://request"), &["not a socket"]);
}

#[tokio::test]
async fn both_ports_hang_up_on_other_networks() {
    let server = Scratch::with_key().serve("daemon.allow_from = ['127.0.0.2']");
    assert!(async { Grpc::connect(&server.address).await?.is_serving().await }.await.is_err());
    assert_eq!(server.get("/status"), "");
}

#[test]
fn a_daemon_that_cannot_do_as_it_is_told_does_not_start() {
    let scratch = Scratch::with_key();
    let serve = format!("serve {SERVE}");
    scratch.fails(&serve, &["cuzk.toml", "No such file"]);
    for (settings, words) in [
        ("memory.total_budget = 'plenty'", ["line 4", "not a size"]),
        ("synthesis.cores = [1000]", ["CPU 1000", "cores"]),
        ("logging.level = 'loud'", ["loud", "log level"]),
    ] {
        scratch.configure(settings);
        scratch.fails(&serve, &words);
    }
    scratch.configure("gpus.cpu_fallback = true");
    scratch.fails("serve --config cuzk.toml", &["no usable GPU", "--backend cpu"]);
}

#[tokio::test]
async fn sighup_loses_no_job() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("");
    let grpc = server.connect().await;
    let work = [1, 3, 5].map(|at| submission("wpost-2k", at));
    let jobs = join_all(work.iter().map(|fields| grpc.submit(Submit::new("", fields)))).await;
    server.signal("HUP");
    for (fields, job) in work.iter().zip(jobs) {
        scratch.check(fields, &grpc.wait(&job.unwrap(), 0).await.unwrap());
    }
}

#[test]
fn prove_gives_up_on_a_frozen_daemon() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("");
    server.signal("STOP");
    let address = &server.address;
    scratch.fails(&format!("prove request --out proof --daemon {address}"), &["cannot reach"]);
}

#[test]
fn addresses_and_log_levels_are_taken_as_people_type_them() {
    let scratch = Scratch::with_key();
    scratch.configure("");
    let serve = format!("serve {SERVE} --allow-dev-params --listen localhost:0");
    let server = scratch.start(&serve);
    let port = server.address.rsplit_once(':').unwrap().1;
    for address in [format!("tcp://{}", server.address), format!("localhost:{port}")] {
        assert!(scratch.succeeds(&format!("status --daemon {address}")).out.contains("0 proved"));
    }
    scratch.fails("status --daemon ftp://localhost:1", &["neither HOST:PORT"]);
    scratch.fails(&format!("status --daemon {}", server.status_address), &["daemon.listen"]);

    let mut quiet = scratch.command(&format!("serve {SERVE}"));
    let mut quiet =
        Running(quiet.env("RUST_LOG", "warning").stderr(Stdio::piped()).spawn().unwrap());
    let first = BufReader::new(quiet.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(first.contains("WARN") && first.contains("no usable key"), "{first}");
}
