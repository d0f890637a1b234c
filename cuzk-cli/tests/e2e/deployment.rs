//! The daemon among other people's programs.

use std::fs::File;
use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuzk::filecoin::reference::{Sample, seal};
use futures::{StreamExt, stream};

use crate::grpc::{Grpc, Submit};
use crate::server::{Running, SERVE, eventually};
use crate::support::{MINER, Scratch, submission};

#[test]
#[ignore = "slow: makes a key of each kind, and needs Debian's python3-grpcio"]
fn pythons_grpc_gets_a_proof_of_each_kind_that_filecoin_accepts() {
    let scratch = Scratch::with_key();
    for circuit in ["winning-2k", "snap-2k", "porep-2k"] {
        scratch.succeeds(&format!("params generate {circuit} --dir keys"));
    }
    let server = scratch.serve("");
    let client = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/curio.py");
    for sample in [Sample::WinningPost, Sample::WindowPost, Sample::Snap, Sample::Porep] {
        scratch.write("request", seal(sample, MINER, 3).unwrap());
        let mut python = Command::new("/usr/bin/python3");
        python.args([client, &server.address, &MINER.to_string(), "request", "proof"]);
        assert!(python.current_dir(scratch.path("")).status().unwrap().success(), "{sample:?}");
        scratch.succeeds(&format!("verify request proof --miner {MINER} --reference"));
    }
    crate::processor::proves_both_stages(&scratch, &server.address);
    let urgent = "cuzk_partitions_proved_total{backend=\"cpu\",ordinal=\"0\",role=\"urgent\"} 1\n";
    assert!(server.get("/metrics").contains(urgent));
}

#[tokio::test]
#[ignore = "slow: needs Debian's haproxy"]
async fn a_pool_behind_haproxy_loses_no_job_to_a_killed_daemon_or_one_with_no_keys() {
    let scratch = Scratch::with_key();
    let [doomed, survivor] = [(); 2].map(|()| scratch.serve(""));
    let empty = Scratch::new();
    let keyless = empty.serve("");
    let front = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut config = include_str!("../../../docs/haproxy.cfg").replace("10.0.0.10:9820", &front);
    for (host, server) in (11..).zip([&doomed, &survivor, &keyless]) {
        let port = server.status_address.rsplit_once(':').unwrap().1;
        let line = format!("{} port {port}", server.address);
        config = config.replace(&format!("10.0.0.{host}:9820 port 9821"), &line);
    }
    assert!(!config.contains("10.0.0."), "{config}");
    scratch.write("haproxy.cfg", config);
    let mut haproxy = Command::new("/usr/sbin/haproxy");
    haproxy.arg("-f").arg(scratch.path("haproxy.cfg"));
    haproxy.stderr(File::create(scratch.path("haproxy.log")).unwrap());
    let _haproxy = Running(haproxy.spawn().unwrap());
    // HAProxy takes each server to be up until its first check.
    let log = || String::from_utf8(scratch.read("haproxy.log")).unwrap();
    eventually("HAProxy's first checks", async || log().contains("gpu3 is DOWN")).await;

    // One connection for every call, as Curio has.
    let pool = Grpc::connect(&front).await.unwrap();
    let retries = AtomicUsize::new(0);
    let prove = async |sector: u64| {
        let fields = submission("wpost-2k", 10 * sector);
        let attempt = async || {
            let outcome = pool.prove(Submit::new("one id", &fields)).await;
            retries.fetch_add(outcome.is_err().into(), Ordering::Relaxed);
            outcome.is_ok_and(|outcome| {
                scratch.check(&fields, &outcome);
                true
            })
        };
        eventually("a proof", attempt).await;
    };
    let kill = async {
        let grpc = doomed.connect().await;
        let is_mid_job = async || {
            grpc.metric("cuzk_proofs_completed_total").await > 0
                && grpc.metric("cuzk_running_jobs").await > 1
        };
        eventually("work on both daemons", is_mid_job).await;
        drop(doomed);
    };
    tokio::join!(stream::iter(0..16).for_each_concurrent(6, prove), kill);
    assert!(retries.into_inner() > 0, "the kill should have cost some calls");
    assert_eq!(keyless.status()["counters"]["total_failed"], 0);
}

#[tokio::test]
async fn a_stored_configuration_of_version_1_serves_with_no_warning_about_its_keys() {
    let scratch = Scratch::with_key();
    let stored = include_str!("../stored/version-1.toml");
    let with_port = stored.replace(r#"status_listen = """#, r#"status_listen = "127.0.0.1:0""#);
    scratch.write("cuzk.toml", with_port.replace(r#"margin = "5GiB""#, "margin = 0"));
    let server = scratch.start(&format!("serve {SERVE} --listen 127.0.0.1:0 --allow-dev-params"));
    scratch.proves(&server.connect().await, "wpost-2k").await;
    let log = server.log();
    assert!(
        log.lines().all(|line| !line.contains("WARN") || line.contains("development key")),
        "{log}"
    );
}
