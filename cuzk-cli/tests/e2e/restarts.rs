//! A worker or a processor, and the daemon beneath it, as each comes and goes.

use std::path::Path;

use serde_json::json;

use crate::front::{ON_THE_CPU, Protocol};
use crate::server::{SERVE, eventually, signal};
use crate::support::Scratch;

async fn until_gone(process: u32) {
    let status = format!("/proc/{process}/status");
    let is_gone =
        async || std::fs::read_to_string(&status).ok().is_none_or(|it| it.contains("zombie"));
    eventually("the daemon to end", is_gone).await;
}

#[tokio::test]
async fn a_task_outlives_the_killing_of_its_daemon_which_ends_with_its_caller() {
    for protocol in [Protocol::Lotus, Protocol::Damocles] {
        let scratch = Scratch::with_key();
        let front = scratch.front(protocol, "", ON_THE_CPU).start().await;
        front.until_proved().await;
        let first = front.daemon().unwrap();
        let kill = async {
            eventually("the job", async || front.log().matches("queued").count() > 1).await;
            signal(first, "KILL");
        };
        assert_eq!(tokio::join!(front.window_post(), kill).0, Ok(()));

        eventually("a new daemon", async || front.daemon().is_some_and(|it| it != first)).await;
        let second = front.daemon().unwrap();
        front.signal("KILL");
        until_gone(second).await;
    }
}

#[tokio::test]
async fn a_processor_waits_for_a_named_daemon_that_restarts() {
    let scratch = Scratch::with_key();
    scratch.configure("");
    let serve = format!("serve {SERVE} --allow-dev-params --listen unix://cuzk.sock");
    let first = scratch.start(&serve);
    let front = scratch.front(Protocol::Damocles, "", "--daemon unix://cuzk.sock").start().await;
    front.window_post().await.unwrap();
    drop(first);
    let restart = async {
        front.until_logged("waiting for the daemon").await;
        scratch.start(&serve)
    };
    assert_eq!(tokio::join!(front.window_post(), restart).0, Ok(()));
}

#[tokio::test]
async fn callers_with_the_same_settings_share_one_daemon_which_outlives_its_starter() {
    let scratch = Scratch::with_key();
    let mut first = scratch.front(Protocol::Damocles, "", ON_THE_CPU).start().await;
    first.window_post().await.unwrap();
    let daemon = first.daemon().unwrap();
    let same = format!("{ON_THE_CPU} --status-listen {}", first.status_port());
    let second = scratch.front(Protocol::Lotus, "", &same).start().await;
    second.until_proved().await;
    assert_eq!(second.daemon(), None);

    drop(first.process.0.stdin.take());
    assert_eq!(first.exit_code().await, Some(0));
    second.window_post().await.unwrap();
    assert!(Path::new(&format!("/proc/{daemon}")).exists());
    assert!(first.get("/metrics").contains("cuzk_proofs_completed_total 3\n"));
    assert!(scratch.succeeds("status").out.contains("3 proved"));
    drop(second);
    until_gone(daemon).await;
}

#[tokio::test]
async fn a_processor_whose_answers_nobody_reads_stops_and_fails() {
    let scratch = Scratch::with_key();
    let mut front = scratch.front(Protocol::Damocles, "", ON_THE_CPU).start().await;
    assert_eq!(front.next_line().await, "window_post processor ready");
    front.stop_reading();
    front.send_task();
    assert_eq!(front.exit_code().await, Some(1));
    assert!(front.log().contains("stopped reading the answers"));
}

#[tokio::test]
async fn a_worker_shows_its_name_and_card_and_tells_health_of_a_miner_that_is_away() {
    let scratch = Scratch::with_key();
    let mut setup = scratch.front(Protocol::Lotus, "", ON_THE_CPU);
    setup.command.env("LOTUS_WORKER_NAME", "rig-1").env("BELLMAN_NO_GPU", "1");
    let front = setup.start().await;
    front.until_proved().await;
    let info = front.miner.call_worker("Info", json!([])).await.unwrap();
    assert_eq!(info["Hostname"], "rig-1");
    assert!(info["Resources"]["GPUs"][0].as_str().unwrap().contains("cpu"), "{info}");
    assert!(front.log().contains("BELLMAN_NO_GPU is ignored"));

    let check = format!("doctor lotus-worker --windowpost --commit --state state {ON_THE_CPU}");
    let mut doctor = scratch.command(&format!("{check} --listen 127.0.0.1:0 --config front.toml"));
    doctor.env("MINER_API_INFO", &front.miner.api_info);
    let output = tokio::task::spawn_blocking(move || doctor.output()).await.unwrap().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    for line in ["ok       it can reach", "ok       the wpost-2k key", "FAULT    porep-2k: "] {
        assert!(report.contains(line) && output.status.code() == Some(1), "{report}");
    }

    front.miner.stop();
    front.until_health("miner_not_served").await;
}
