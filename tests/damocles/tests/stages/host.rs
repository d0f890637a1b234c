//! A folder in which processors run, and in which Filecoin's library seals sectors and judges proofs.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;
use vc_processors::core::Task;
use vc_processors::core::ext::{BoxedFinalizeHook, BoxedPrepareHook, ProducerBuilder};

use crate::tasks::{Commitment, Post, Replica, TreeTasks};

pub const MINER: u64 = 1000;
/// Only a test that has failed waits so long.
pub const PATIENCE: Duration = Duration::from_secs(600);
const SEED: [u8; 32] = [7; 32];

/// A PoSt's name in Filecoin's library, and its number on the chain.
pub struct PostType(&'static str, u64);
pub const WINDOW: PostType = PostType("StackedDrgWindow2KiBV1_2", 10);
pub const WINNING: PostType = PostType("StackedDrgWinning2KiBV1", 0);

type Parent<T> = ProducerBuilder<BoxedPrepareHook<T>, BoxedFinalizeHook<T>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Sector {
    pub number: u64,
    comm_r: Commitment,
    folder: PathBuf,
}

impl Sector {
    pub fn replica(&self) -> PathBuf {
        self.folder.join("replica")
    }
}

pub fn post(proof: &PostType, sectors: &[Sector]) -> Post {
    let replica = |sector: &Sector| Replica {
        sector_id: sector.number,
        comm_r: sector.comm_r,
        cache_dir: sector.folder.join("cache"),
        sealed_file: sector.replica(),
    };
    let replicas = sectors.iter().map(replica).collect();
    Post { miner_id: MINER, proof_type: proof.0.to_owned(), replicas, seed: SEED }
}

pub fn decode(base64: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(base64.as_str().unwrap()).unwrap()
}

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run `cargo xtask callers`"))
}

pub struct Host(TempDir);

impl Host {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // With a key folder of their own, its processors share their daemon with no others.
        symlink(setting("FIL_PROOFS_PARAMETER_CACHE"), folder.path().join("keys")).unwrap();
        Self(folder)
    }

    /// Damocles's side of a processor with `inherit_envs = false`. Damocles now clears the
    /// environment for that, which the released crate does not, so `env` does it here.
    pub fn parent<T: Task>(&self) -> Parent<T> {
        let arguments = [
            "--ignore-environment",
            &format!("{}/cuzk", setting("CUZK_PROGRAMS")),
            "processor",
            T::STAGE,
            "--backend=cpu",
            "--allow-dev-params",
            &format!("--params={}/keys", self.0.path().display()),
        ];
        Parent::new("env".into(), arguments.map(String::from).into()).stable_timeout(PATIENCE)
    }

    fn library<T: DeserializeOwned>(&self, call: Value) -> T {
        let mut command = Command::new(format!("{}/cuzk-ffi", setting("CUZK_PROGRAMS")));
        command.env("TMPDIR", self.0.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        serde_json::to_writer(child.stdin.take().unwrap(), &call).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success());
        serde_json::from_slice(&output.stdout).unwrap()
    }

    pub fn seal(&self, count: u64) -> Vec<Sector> {
        (1..=count).map(|number| self.library(json!({ "seal": { "number": number } }))).collect()
    }

    pub fn tree_tasks(&self) -> TreeTasks {
        self.library(json!({ "tree_tasks": {} }))
    }

    /// The request file of a sector that has been taken as far as its `commit` or its `update`.
    pub fn request(&self, step: &str, sector: u64) -> Value {
        let file = self.library(json!({ step: { "number": sector } }));
        serde_json::from_slice(&decode(&file)).unwrap()
    }

    pub fn accepts(&self, request: &Value, proof: &[u8]) -> bool {
        let file = BASE64_STANDARD.encode(request.to_string());
        let bytes = BASE64_STANDARD.encode(proof);
        self.library(json!({ "verify_file": { "file": file, "bytes": bytes } }))
    }

    pub fn accepts_post(&self, proof: &PostType, sectors: &[Sector], proofs: &[String]) -> bool {
        let [bytes] = proofs else { panic!("Damocles expects one proof, and got {proofs:?}") };
        let call =
            json!({ "proof": proof.1, "randomness": SEED, "sectors": sectors, "bytes": bytes });
        self.library(json!({ "verify_post": call }))
    }
}
