//! Keys that are bad, come late, change or go while the daemon runs.

use std::fs;

use crate::grpc::{FAILED, Grpc, Submit};
use crate::server::eventually;
use crate::support::{Scratch, id, submission};

pub async fn is_refused_for_its_key(grpc: &Grpc, circuit: &str, words: &str) {
    let outcome = grpc.prove(Submit::new("", &submission(circuit, 1))).await.unwrap();
    let message = &outcome.error_message;
    assert!(message.starts_with("bad key") && message.contains(words), "{outcome:?}");
    assert_eq!((outcome.status, outcome.proof.len()), (FAILED, 0));
}

#[tokio::test]
async fn a_damaged_or_absent_key_costs_only_its_own_kind() {
    let scratch = Scratch::with_key();
    scratch.add_key("winning-2k");
    let path = scratch.keys().params_path(id("winning-2k"));
    let mut key = scratch.read(&path);
    *key.last_mut().unwrap() ^= 1;
    scratch.write(&path, key);

    let server = scratch.serve("srs.preload = ['porep-32g']");
    let grpc = server.connect().await;
    assert_eq!(server.health(), ["degraded", "key_unusable", "key_unusable"]);
    scratch.proves(&grpc, "wpost-2k").await;
    is_refused_for_its_key(&grpc, "winning-2k", "curve").await;

    scratch.add_key("winning-2k");
    server.until_health(&["degraded", "key_unusable"]).await;
    scratch.proves(&grpc, "winning-2k").await;
}

#[tokio::test]
async fn a_late_key_is_readied_on_the_urgent_prover_before_any_job_asks() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("");
    let grpc = server.connect().await;
    let urgent = "cuzk_partitions_proved_total{backend=\"cpu\",ordinal=\"0\",role=\"urgent\"}";
    scratch.add_key("winning-2k");
    let is_readied = |line: &str| line.contains("winning-2k: ") && line.contains(" resident, ");
    eventually("the rehearsal", async || server.log().lines().any(is_readied)).await;
    assert_eq!(grpc.metric(urgent).await, 0, "a rehearsal is no work");
    scratch.proves(&grpc, "winning-2k").await;
    assert_eq!(grpc.metric(urgent).await, 1);
    assert_eq!(server.status()["recent_jobs"][0]["times_ms"]["key"], 0);
}

#[tokio::test]
async fn a_deleted_key_counts_as_usable_for_as_long_as_it_is_loaded() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("srs.preload = ['wpost-2k']");
    let grpc = server.connect().await;
    let usable = "cuzk_usable_keys{proof_kind=\"window_post\"}";
    fs::remove_file(scratch.params_path()).unwrap();
    server.until_health(&["degraded", "key_file_bad"]).await;
    assert_eq!(grpc.metric(usable).await, 1);
    scratch.proves(&grpc, "wpost-2k").await;

    assert!(grpc.ask("EvictSRS", "wpost-2k").await.unwrap());
    assert_eq!(grpc.metric(usable).await, 0);
    assert_eq!(server.health(), ["down", "no_usable_key", "key_unusable"]);
    is_refused_for_its_key(&grpc, "wpost-2k", "no key file").await;
}

#[tokio::test]
async fn a_rewritten_key_is_blamed_and_not_the_device_even_if_its_time_is_kept() {
    let scratch = Scratch::with_key();
    let server = scratch.serve("");
    let grpc = server.connect().await;
    let path = scratch.params_path();
    scratch.proves(&grpc, "wpost-2k").await;
    // As `cp -p` and `rsync --inplace` leave it.
    let written = path.metadata().unwrap().modified().unwrap();
    scratch.write(&path, scratch.subtly_wrong_key());
    fs::File::open(&path).unwrap().set_modified(written).unwrap();
    server.until_logged("found a new wpost-2k key").await;

    is_refused_for_its_key(&grpc, "wpost-2k", "does not verify").await;
    assert_eq!(server.health(), ["down", "no_usable_key", "key_unusable"]);
    assert_eq!(grpc.metric("cuzk_gpu_workers").await, 1);

    scratch.add_key("wpost-2k");
    eventually("the good key", async || server.log().matches("found a new").count() > 1).await;
    scratch.proves(&grpc, "wpost-2k").await;
    assert_eq!(server.health(), ["ok"]);
}
