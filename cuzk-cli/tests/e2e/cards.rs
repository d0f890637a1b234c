//! The daemon on OpenCL devices that are small, full, hung or lost.

use std::fs::File;

use serde_json::Value;

use crate::fakes::Fake;
use crate::grpc::Submit;
use crate::keys::is_refused_for_its_key;
use crate::server::{Server, eventually};
use crate::support::{Scratch, submission};

pub const OUT_OF_RESOURCES: i64 = -5;
/// Enough for points to be resident beside the 1 GiB that they leave for other programs.
const ROOMY_KIB: i64 = 4 << 20;

impl Scratch {
    pub fn driver(&self) -> &Fake {
        self.opencl.as_ref().unwrap()
    }

    /// Serves once the key is loaded. PoCL compiles each kernel at its first launch, which could
    /// pass for a hang, so `doctor` launches them all beforehand.
    pub fn serve_on_cards(&self, settings: &str) -> Server {
        self.configure("gpus.devices = [0]");
        self.succeeds(
            "doctor --config cuzk.toml --params keys --allow-dev-params --backend opencl",
        );
        self.configure(&format!("srs.preload = ['wpost-2k']\n{settings}"));
        self.start("serve --config cuzk.toml --params keys --allow-dev-params --backend opencl")
    }
}

fn key_of(server: &Server) -> Value {
    server.status()["allocations"]["srs"][0].clone()
}

#[tokio::test]
#[ignore = "needs PoCL"]
async fn on_opencl_a_streamed_key_may_be_cut_short_and_written_again() {
    let scratch = Scratch::with_cards();
    let server = scratch.serve_on_cards("gpus.devices = [0]\ngpus.vram_limit = '24MiB'");
    let grpc = server.connect().await;
    scratch.proves(&grpc, "wpost-2k").await;
    assert_ne!(key_of(&server)["streamed_bytes"], 0);

    File::create(scratch.params_path()).unwrap();
    is_refused_for_its_key(&grpc, "wpost-2k", "").await;
    scratch.add_key("wpost-2k");
    scratch.proves(&grpc, "wpost-2k").await;
    server.until_health(&["ok"]).await;
}

#[tokio::test]
#[ignore = "needs PoCL"]
async fn on_opencl_a_hung_card_is_set_aside_and_the_last_one_ends_the_daemon() {
    let scratch = Scratch::with_cards();
    let server = scratch.serve_on_cards("gpus.hang_timeout = '15s'");
    let grpc = server.connect().await;
    scratch.driver().set("hanging", 0b01);
    scratch.proves(&grpc, "wpost-2k").await;
    assert_eq!(server.health(), ["degraded", "device_set_aside"]);
    let devices = &server.status()["devices"];
    assert!(devices[0]["set_aside"].as_str().unwrap().contains("not answered for 15 s"));
    assert!(devices[1]["set_aside"].is_null());

    scratch.driver().set("hanging", 0b11);
    let outcome = grpc.prove(Submit::new("", &submission("wpost-2k", 1))).await.unwrap();
    assert!(outcome.error_message.starts_with("bad device"), "{outcome:?}");
    drop(grpc);
    assert_eq!(server.exit_code().await, Some(1));
}

#[tokio::test]
#[ignore = "needs PoCL"]
async fn on_opencl_a_quiet_card_is_given_back_and_a_job_waits_while_it_is_full() {
    let scratch = Scratch::with_cards();
    scratch.driver().set("free_kib", ROOMY_KIB);
    let server = scratch.serve_on_cards("gpus.devices = [0]\ngpus.release_after = 1");
    let grpc = server.connect().await;
    let post = submission("wpost-2k", 1);
    let is_released = async || key_of(&server)["streamed_bytes"] == key_of(&server)["bytes"];
    eventually("the release", is_released).await;

    scratch.driver().set("free_kib", 1);
    let job = grpc.submit(Submit::new("", &post)).await.unwrap();
    server.until_health(&["degraded", "card_full"]).await;
    scratch.driver().set("free_kib", ROOMY_KIB);
    scratch.check(&post, &grpc.wait(&job, 0).await.unwrap());
    assert_eq!(server.health(), ["ok"]);
    assert_eq!(server.log().matches("loading the wpost-2k key").count(), 1);
}
