//! The daemon under callers that are large, slow, silent or many.

use std::io::Read;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use tonic::Code;

use crate::grpc::{FAILED, Submit};
use crate::server::{SERVE, Server, Stall, eventually};
use crate::support::Scratch;
use crate::upload::{POREP, Sender, Unfinished, WINDOW_POST, start_of};

const MIB: usize = 1 << 20;

#[tokio::test]
async fn a_flood_of_large_messages_is_read_within_the_budget() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("memory.total_budget = '256MiB'\ndaemon.max_message_size = '24MiB'");
    let grpc = server.connect().await;
    let junk =
        |bytes| Submit { proof_kind: 3, vanilla_proofs: vec![vec![7; bytes]], ..Submit::default() };
    let outcomes = join_all((0..40).map(|_| grpc.prove(junk(10 * MIB)))).await;
    assert!(outcomes.into_iter().all(|outcome| outcome.unwrap().status == FAILED));
    assert!(server.memory("VmHWM") < 256 * MIB, "{} bytes", server.memory("VmHWM"));

    for (bytes, remedy) in [(23 * MIB, "memory.total_budget"), (25 * MIB, "max_message_size")] {
        let refusal = grpc.prove(junk(bytes)).await.unwrap_err();
        assert!(
            refusal.code() == Code::ResourceExhausted && refusal.message().contains(remedy),
            "{refusal}"
        );
    }
    grpc.until_only_keys_are_held().await;
}

#[tokio::test]
async fn a_post_overtakes_uploads_that_have_stalled() {
    let scratch = Scratch::with_key();
    for (kind, senders) in [(POREP, 11), (POREP, 262), (WINDOW_POST, 262)] {
        let server = scratch.serve("memory.total_budget = '4GiB'");
        let grpc = server.connect().await;
        let sender = Sender::connect(&server.address).await;
        let start = start_of(kind, 50 * MIB, 8 << 10);
        let mut stalled = join_all((0..senders).map(|_| sender.send(&start))).await;
        let is_held = async || grpc.metric("cuzk_memory_used_bytes").await > 100 * MIB as u64;
        eventually("the uploads", is_held).await;

        scratch.proves(&grpc, "wpost-2k").await;
        // In their order of arrival, every one of them would have had to end first.
        let is_open = |call: &mut Unfinished| (&mut call.reply).now_or_never().is_none();
        let open = stalled.iter_mut().map(is_open).filter(|&is_open| is_open).count();
        assert!(open > senders / 2, "{open} of {senders} calls of kind {kind} are left");
        let slow = "cuzk_calls_refused_total{cause=\"too_slow\"}";
        eventually("a stalled sender to be cut off", async || grpc.metric(slow).await > 0).await;
    }
}

#[tokio::test]
async fn unfinished_messages_stay_within_the_budget_and_are_counted() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("memory.total_budget = '256MiB'");
    let grpc = server.connect().await;
    let start = start_of(POREP, MIB / 2, MIB / 2 - 1);
    let mut unfinished = Vec::new();
    for _ in 0..3 {
        let sender = Sender::connect(&server.address).await;
        unfinished.push(join_all((0..1000).map(|_| sender.send(&start))).await);
    }
    let refused = || server.status()["counters"]["refused_calls"].as_u64().unwrap();
    eventually("refusals", async || refused() > 2700).await;
    scratch.proves(&grpc, "wpost-2k").await;
    assert!(grpc.metric("cuzk_memory_used_bytes").await > 60 * MIB as u64);
    assert!(server.memory("VmHWM") < 256 * MIB, "{} bytes", server.memory("VmHWM"));
    assert_eq!(server.health(), ["degraded", "refusing_jobs"]);
}

#[tokio::test]
async fn silent_connections_are_closed_and_keep_nobody_out() {
    let scratch = Scratch::with_key();
    scratch.configure("");
    let cuzk = scratch.command(&format!("serve {SERVE} --allow-dev-params"));
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 128 && exec \"$@\"", "sh"]).current_dir(scratch.path(""));
    let server = Server::start(limited.arg(cuzk.get_program()).args(cuzk.get_args()));
    let crowd = |address| (0..200).map(move |_| TcpStream::connect(address).unwrap());
    let silent: Vec<_> = crowd(&server.address).chain(crowd(&server.status_address)).collect();

    scratch.add_key("winning-2k");
    let grpc = server.connect().await;
    scratch.proves(&grpc, "winning-2k").await;
    assert_eq!(server.health(), ["ok"]);
    for mut connection in silent {
        connection.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let ended = connection.read_to_end(&mut Vec::new());
        assert!(!ended.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock));
    }
    grpc.until_metric("cuzk_connections_closed_total", 400).await;
}

#[tokio::test]
async fn a_log_that_nobody_reads_loses_lines_and_nothing_else() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("");
    let grpc = server.connect().await;
    let said = server.said.clone();
    let (resume, resumed) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || said.lock().map(|_held| resumed.recv()).is_ok());
    let bad = Submit { proof_kind: 3, ..Submit::default() };
    while grpc.metric("cuzk_log_lines_dropped_total").await == 0 {
        let outcomes = join_all((0..100).map(|_| grpc.prove(bad.clone()))).await;
        assert!(outcomes.into_iter().all(|outcome| outcome.unwrap().status == FAILED));
        assert!(grpc.metric("cuzk_proofs_failed_total").await < 100_000, "no line was dropped");
    }
    scratch.proves(&grpc, "wpost-2k").await;
    assert!(server.get("/metrics").contains("cuzk_proofs_completed_total 1\n"));
    server.terminate();
    drop(grpc);
    assert_eq!(server.exit_code().await, Some(0));
    drop(resume);
}

#[tokio::test]
async fn a_job_ends_when_its_time_is_up() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("scheduler.job_timeout = 1");
    let stall = Stall::new(&scratch, "snap-2k");
    let outcome = server.connect().await.prove(stall.job("")).await.unwrap();
    assert!(
        outcome.status == FAILED && outcome.error_message.contains("job_timeout"),
        "{outcome:?}"
    );
}
