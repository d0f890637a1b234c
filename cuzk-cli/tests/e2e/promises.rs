//! What the daemon promises, held against each of the three commands that serve a miner.

use std::io::Write;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::cards::OUT_OF_RESOURCES;
use crate::front::{ON_THE_CPU, Protocol};
use crate::support::{Scratch, limit_open_files};

macro_rules! for_each_protocol {
    ($($(#[$attribute:meta])* $promise:ident,)*) => {$(
        mod $promise {
            use super::Protocol;

            #[tokio::test]
            $(#[$attribute])*
            async fn curio() {
                super::$promise(Protocol::Curio).await;
            }

            #[tokio::test]
            $(#[$attribute])*
            async fn lotus() {
                super::$promise(Protocol::Lotus).await;
            }

            #[tokio::test]
            $(#[$attribute])*
            async fn damocles() {
                super::$promise(Protocol::Damocles).await;
            }
        }
    )*};
}

for_each_protocol! {
    the_cpu_is_not_taken_unasked,
    a_development_key_is_not_used_unasked,
    the_memory_budget_holds,
    a_key_may_come_late_go_bad_and_be_mended,
    a_log_that_nobody_reads_stops_nothing,
    silent_connections_keep_nobody_out,
    health_and_metrics_tell_of_its_work,
    #[ignore = "needs PoCL"]
    on_opencl_a_lost_card_gets_a_new_process,
}

async fn the_cpu_is_not_taken_unasked(protocol: Protocol) {
    let scratch = Scratch::with_key();
    let mut front = scratch.front(protocol, "", "--allow-dev-params").start().await;
    assert_eq!(front.exit_code().await, Some(1));
    let log = front.log();
    let (_, error) = log.split_once("error: ").unwrap();
    assert!(
        ["no usable GPU", "opencl", "--backend cpu"].iter().all(|it| error.contains(it)),
        "{log}"
    );
    assert!(!front.miner.has_worker());
}

async fn a_development_key_is_not_used_unasked(protocol: Protocol) {
    let scratch = Scratch::with_key();
    let front = scratch.front(protocol, "", "--backend cpu").start().await;
    front.until_refused("--allow-dev-params").await;
    assert!(!front.miner.has_worker());
}

async fn the_memory_budget_holds(protocol: Protocol) {
    let scratch = Scratch::with_key();
    let front = scratch.front(protocol, "memory.total_budget = '8MiB'", ON_THE_CPU).start().await;
    front.until_refused("memory.total_budget").await;
    front.until_health("memory.total_budget").await;
}

async fn a_key_may_come_late_go_bad_and_be_mended(protocol: Protocol) {
    let scratch = Scratch::new();
    let front = scratch.front(protocol, "", ON_THE_CPU).start().await;
    front.until_refused("no key file").await;
    scratch.add_key("wpost-2k");
    front.until_proved().await;

    scratch.write(scratch.params_path(), scratch.subtly_wrong_key());
    front.until_refused("does not verify").await;
    scratch.add_key("wpost-2k");
    front.until_proved().await;
}

async fn a_log_that_nobody_reads_stops_nothing(protocol: Protocol) {
    let (_unread, mut full) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while full.write(b"full\n").is_ok() {}
    full.set_nonblocking(false).unwrap();

    let scratch = Scratch::with_key();
    let mut setup = scratch.front(protocol, "", ON_THE_CPU);
    setup.command.stderr(OwnedFd::from(full));
    let mut front = setup.start().await;
    front.until_proved().await;
    match protocol {
        Protocol::Damocles => drop(front.process.0.stdin.take()),
        _ => front.signal("TERM"),
    }
    assert_eq!(front.exit_code().await, Some(0));
}

async fn silent_connections_keep_nobody_out(protocol: Protocol) {
    let scratch = Scratch::with_key();
    let mut setup = scratch.front(protocol, "", ON_THE_CPU);
    limit_open_files(&mut setup.command, 128);
    let front = setup.start().await;
    front.until_proved().await;

    let ports = front.port().into_iter().chain([front.status_port()]);
    let crowd = |port: String| (0..120).map(move |_| TcpStream::connect(&port).unwrap());
    let _silent: Vec<_> = ports.flat_map(crowd).collect();
    front.window_post().await.unwrap();
    assert!(front.get("/health").contains(" 200 "));
}

async fn health_and_metrics_tell_of_its_work(protocol: Protocol) {
    let scratch = Scratch::with_key();
    let front = scratch.front(protocol, "", ON_THE_CPU).start().await;
    front.until_proved().await;
    front.until_health(r#""state":"ok""#).await;
    let metrics = front.get("/metrics");
    assert!(metrics.contains("cuzk_proofs_completed{proof_kind=\"window_post\"} 1\n"), "{metrics}");

    let version = scratch.succeeds("--version").out;
    let number = version.trim().trim_start_matches("cuzk ");
    assert!(metrics.contains(&format!("cuzk_build_info{{version=\"{number}\"}} 1")), "{metrics}");
    assert!(front.log().lines().next().unwrap().ends_with(version.trim()), "{}", front.log());

    // The loaded copy goes on proving, and the verdict says so.
    std::fs::remove_file(scratch.params_path()).unwrap();
    front.until_health("key_file_bad").await;
    assert!(front.get("/health").contains(r#""state":"degraded""#));
    front.window_post().await.unwrap();
}

async fn on_opencl_a_lost_card_gets_a_new_process(protocol: Protocol) {
    let scratch = Scratch::with_cards();
    let flags = "--backend opencl --device 0 --allow-dev-params";
    let mut front = scratch.front(protocol, "", flags).start().await;
    front.until_logged("wpost-2k: ").await;
    front.until_proved().await;
    scratch.driver().set("clWaitForEvents", OUT_OF_RESOURCES);
    if protocol == Protocol::Curio {
        assert!(front.window_post().await.unwrap_err().starts_with("bad device"));
        assert_eq!(front.exit_code().await, Some(1), "its supervisor starts it again");
        return;
    }
    let mend = async {
        front.until_logged("the daemon has failed").await;
        scratch.driver().reset();
    };
    assert_eq!(tokio::join!(front.window_post(), mend).0, Ok(()));
}
