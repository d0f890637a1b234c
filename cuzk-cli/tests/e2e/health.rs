//! What the daemon tells its operator, its proxy and systemd.

use std::os::unix::net::UnixDatagram;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::grpc::{FAILED, Grpc, Submit};
use crate::server::{SERVE, Server, Stall, eventually};
use crate::support::{MINER, Scratch, id, submission};

/// Waits for a verdict, and then finds the same one everywhere.
async fn is_everywhere(scratch: &Scratch, server: &Server, grpc: &Grpc, expected: &[&str]) {
    server.until_health(expected).await;
    let state = expected[0];
    let codes = &expected[1..];
    let is_up = expected[0] != "down";
    eventually("gRPC health", async || grpc.is_serving().await.unwrap() == is_up).await;
    let health = server.status()["health"].clone();
    let reply = server.get("/health");
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    assert!(head.contains(if is_up { " 200 " } else { " 503 " }), "{head}");
    assert_eq!(serde_json::from_str::<Value>(body).unwrap(), health);

    let metrics = server.get("/metrics");
    let raised =
        metrics.lines().filter(|line| line.starts_with("cuzk_health") && line.ends_with(" 1"));
    let mut raised: Vec<_> = raised.map(|line| line.split('"').nth(1).unwrap()).collect();
    raised[1..].sort_by_key(|code| codes.iter().position(|other| other == code));
    assert_eq!(raised, expected);

    let printed = scratch.succeeds(&format!("status --daemon {}", server.address)).out;
    assert!(printed.lines().any(|line| line.split_whitespace().eq(["health", state])), "{printed}");
    for reason in health["reasons"].as_array().unwrap() {
        assert!(printed.contains(reason["text"].as_str().unwrap()), "{printed}");
    }
}

#[tokio::test]
async fn there_is_one_verdict_from_start_to_stop() {
    let scratch = Scratch::new();
    let server = scratch.serve("daemon.drain_timeout = '10m'");
    let grpc = server.connect().await;
    is_everywhere(&scratch, &server, &grpc, &["down", "no_usable_key"]).await;
    scratch.add_key("wpost-2k");
    is_everywhere(&scratch, &server, &grpc, &["ok"]).await;
    scratch.write(scratch.keys().params_path(id("porep-2k")), "<html>");
    is_everywhere(&scratch, &server, &grpc, &["degraded", "key_unusable"]).await;

    std::fs::remove_file(scratch.keys().params_path(id("porep-2k"))).unwrap();
    grpc.submit(Stall::new(&scratch, "snap-2k").job("")).await.unwrap();
    server.terminate();
    is_everywhere(&scratch, &server, &grpc, &["down", "draining", "key_unusable"]).await;
    eventually("an old job", async || grpc.metric("cuzk_oldest_job_seconds").await > 0).await;
}

#[tokio::test]
async fn a_job_can_be_traced_in_the_log_and_a_failure_is_remembered() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("logging.format = 'json'\ndaemon.result_retention = 0");
    let grpc = server.connect().await;
    let name = "a \"job\"\nof ours";
    grpc.prove(Submit::new(name, &submission("wpost-2k", 1))).await.unwrap();
    for sector in [7, 8] {
        let job = Submit { sector_number: sector, ..Submit::new("", &submission("snap-2k", 1)) };
        let job = Submit { miner_id: MINER, ..job };
        assert_eq!(grpc.prove(job).await.unwrap().status, FAILED);
    }
    server.until_logged("\"sector\":8").await;

    let lines: Vec<Value> =
        server.log().lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let line = |message| {
        lines.iter().map(|line| &line["fields"]).find(|line| line["message"] == message).unwrap()
    };
    for line in [line("queued"), line("proved")] {
        assert_eq!([&line["job"], &line["miner"]], [&json!(name), &json!(MINER)]);
        assert!(line["caller"].as_str().unwrap().starts_with("127.0.0.1:"), "{line}");
    }
    for stage in ["upload", "parse", "queue", "key", "witness", "device_wait", "device", "total"] {
        assert!(line("proved")[format!("{stage}_ms")].is_u64(), "{stage}");
    }
    assert_eq!(
        [&line("failed")["sector"], &line("failed")["cause"]],
        [&json!(7), &json!("bad_key")]
    );

    assert_eq!(grpc.metric("cuzk_job_records").await, 0);
    let failures = &server.status()["recent_failures"];
    assert_eq!([&failures[0]["sector"], &failures[1]["sector"]], [8, 7]);
    assert_eq!(failures[0]["miner"], MINER);
    assert!(failures[0]["reason"].as_str().unwrap().contains("no key file"));
    let by_cause = "cuzk_job_failures_total{cause=\"bad_key\",proof_kind=\"snap_update\"}";
    assert_eq!(grpc.metric(by_cause).await, 2);
}

#[tokio::test]
async fn a_key_that_proves_as_soon_as_it_arrives_is_not_called_bad() {
    let scratch = Scratch::with_key();
    // Made beforehand, so that the key and its job can both come between two looks at the folder.
    Scratch::new().add_key("wpost-8m");
    let job = Submit::new("", &submission("wpost-8m", 1));
    let server = scratch.serve("");
    let grpc = server.connect().await;
    scratch.add_key("wpost-8m");
    grpc.prove(job).await.unwrap();
    assert_eq!(server.health(), ["ok"]);
}

#[tokio::test]
async fn failures_in_a_row_are_a_verdict_and_each_names_its_sectors() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("");
    let grpc = server.connect().await;
    let good = Submit::new("", &submission("wpost-2k", 5));
    for _ in 0..3 {
        assert_eq!(server.health(), ["ok"]);
        grpc.prove(Submit { randomness: vec![1], ..good.clone() }).await.unwrap();
    }
    is_everywhere(&scratch, &server, &grpc, &["degraded", "jobs_failing"]).await;
    grpc.prove(good).await.unwrap();
    assert_eq!(server.health(), ["ok"]);

    grpc.prove(Submit::new("", &submission("snap-2k", 1))).await.unwrap();
    let failures = &server.status()["recent_failures"];
    assert!(failures[0]["sector"].is_null(), "an update that names no sector has none");
    assert_eq!(
        [&failures[1]["partition"], &failures[1]["first_sectors"]],
        [&json!(0), &json!([5, 6])]
    );
}

#[tokio::test]
async fn a_job_behind_others_shows_its_wait_for_the_device() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("srs.preload = ['wpost-2k']");
    let grpc = server.connect().await;
    let jobs = [1, 3, 5].map(|sector| Submit::new("", &submission("wpost-2k", sector)));
    futures::future::try_join_all(jobs.map(|job| grpc.prove(job))).await.unwrap();
    let status = server.status();
    let [last, _, first] = [0, 1, 2].map(|at| &status["recent_jobs"][at]["times_ms"]);
    let time = |job: &Value, stage: &str| job[stage].as_u64().unwrap();
    assert!(time(last, "device_wait") > time(first, "device_wait"), "{first} {last}");
    let stages = ["parse", "queue", "witness", "device_wait", "device"];
    assert!(stages.map(|stage| time(last, stage)).iter().sum::<u64>() <= time(last, "total"));
}

#[test]
fn systemd_hears_of_readiness_life_and_the_end() {
    let scratch = Scratch::with_key();
    scratch.configure("");
    let systemd = UnixDatagram::bind(scratch.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    // Read from the start, as systemd does, since a full socket makes the daemon wait.
    let (heard, messages) = mpsc::channel();
    thread::spawn(move || {
        let mut message = [0; 1024];
        while let Ok(len) = systemd.recv(&mut message) {
            let _ = heard.send(String::from_utf8_lossy(&message[..len]).trim().to_owned());
        }
    });
    let mut command = scratch.command(&format!("serve {SERVE} --allow-dev-params"));
    command.env("NOTIFY_SOCKET", scratch.path("notify")).env("WATCHDOG_USEC", "60000000");
    let server = Server::start(command.env_remove("WATCHDOG_PID"));
    let hears_in_any_order = |expected: &[&str]| {
        let mut missing = expected.to_vec();
        let is_last = |message: String| {
            missing.retain(|&other| other != message);
            missing.is_empty()
        };
        assert!(messages.iter().take(1000).any(is_last), "no {missing:?}");
    };
    // Two tasks send these, and either may be first.
    hears_in_any_order(&["READY=1", "STATUS=ok"]);
    hears_in_any_order(&["WATCHDOG=1"]);
    hears_in_any_order(&["WATCHDOG=1"]);
    server.terminate();
    hears_in_any_order(&["STOPPING=1"]);
}

#[test]
fn the_shipped_alerts_and_dashboard_name_only_metrics_that_exist() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("");
    scratch.succeeds(&format!("prove request --out proof --daemon {}", server.address));
    let metrics = server.get("/metrics");
    let dashboard = include_str!("../../../deploy/grafana.json");
    assert!(serde_json::from_str::<Value>(dashboard).unwrap()["panels"].is_array());
    for text in [include_str!("../../../deploy/alerts.yml"), dashboard] {
        let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let names: Vec<_> = words.filter(|word| word.starts_with("cuzk_")).collect();
        assert!(names.len() > 5);
        // The CPU has no card memory.
        for name in names.into_iter().filter(|&name| name != "cuzk_vram_free_bytes") {
            assert!(
                metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(name)),
                "{name}"
            );
        }
    }
}
