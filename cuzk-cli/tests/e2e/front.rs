//! The three commands that serve a miner, behind one interface: ask for a WindowPoSt.

use std::io::{BufRead, BufReader, Write};
use std::net::Ipv4Addr;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk::filecoin::api::{PrivateReplicaInfo, RegisteredPoStProof, post};
use cuzk::filecoin::{Kind, Request, Submission, reference};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::grpc::{COMPLETED, Grpc, Submit};
use crate::miner::Miner;
use crate::server::{Running, eventually, http_get, signal};
use crate::support::{MINER, Scratch};

pub const RANDOMNESS: [u8; 32] = [7; 32];
pub const WINDOW: RegisteredPoStProof = RegisteredPoStProof::StackedDrgWindow2KiBV1_2;
pub const ON_THE_CPU: &str = "--backend cpu --allow-dev-params";

/// A really sealed sector, and what Filecoin's library reads from it.
pub struct Sector {
    folder: TempDir,
    pub comm_r: [u8; 32],
    pub leaves: Vec<u64>,
    pub vanilla: Vec<u8>,
}

impl Sector {
    fn seal() -> Self {
        let (folder, comm_r) = reference::seal_sector(MINER, 1).unwrap();
        let challenges =
            post::generate_fallback_sector_challenges(WINDOW, &RANDOMNESS, &[1.into()], [0; 32]);
        let leaves = challenges.unwrap().into_values().next().unwrap();
        let [cache, file] = ["cache", "replica"].map(|name| folder.path().join(name));
        let replica = PrivateReplicaInfo::new(WINDOW, comm_r, cache, file);
        let vanilla = post::generate_single_vanilla_proof(WINDOW, 1.into(), &replica, &leaves);
        Self { folder, comm_r, leaves, vanilla: vanilla.unwrap() }
    }

    fn submission(&self) -> Submission {
        let mut fields = Submission::new(Kind::WindowPost);
        fields.registered_proof = WINDOW as u64;
        fields.miner_id = MINER;
        fields.randomness = RANDOMNESS.into();
        fields.vanilla_proofs = vec![self.vanilla.clone()];
        fields
    }

    fn damocles_task(&self) -> Value {
        let [cache, file] = ["cache", "replica"].map(|name| self.folder.path().join(name));
        let replica = json!({ "sector_id": 1, "comm_r": self.comm_r, "cache_dir": cache, "sealed_file": file });
        json!({ "miner_id": MINER, "proof_type": WINDOW, "replicas": [replica], "seed": RANDOMNESS })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Curio,
    Lotus,
    Damocles,
}

/// A command that has yet to be started.
pub struct Setup<'a> {
    scratch: &'a Scratch,
    protocol: Protocol,
    /// A loopback address of its own, so that its ports are known beforehand.
    host: Ipv4Addr,
    pub command: Command,
}

pub struct Front<'a> {
    scratch: &'a Scratch,
    protocol: Protocol,
    host: Ipv4Addr,
    sector: Sector,
    pub miner: Miner,
    pub process: Running,
    answers: Arc<Mutex<Option<BufReader<ChildStdout>>>>,
    log: String,
}

impl Scratch {
    /// `settings` are TOML lines with dotted keys. With `--daemon` among `flags` they are not used.
    pub fn front(&self, protocol: Protocol, settings: &str, flags: &str) -> Setup<'_> {
        static COUNT: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        let host = Ipv4Addr::new(127, high | 1, low, COUNT.fetch_add(1, Ordering::Relaxed));
        self.write("front.toml", format!("memory.safety_margin = 0\n{settings}\n"));
        let start = match protocol {
            Protocol::Curio => format!("serve --listen {host}:9820"),
            Protocol::Lotus => {
                format!("lotus-worker --windowpost --listen {host}:9820 --state state")
            }
            Protocol::Damocles => "processor window_post".to_owned(),
        };
        let own = match flags.contains("--daemon") {
            true => String::new(),
            false if flags.contains("--status-listen") => "--config front.toml".to_owned(),
            false => format!("--config front.toml --status-listen {host}:9821"),
        };
        let mut command = self.command(&format!("{start} {own} {flags}"));
        command.stderr(std::fs::File::create(self.path(format!("{host}.log"))).unwrap());
        Setup { scratch: self, protocol, host, command }
    }
}

impl<'a> Setup<'a> {
    pub async fn start(mut self) -> Front<'a> {
        let sector = Sector::seal();
        let miner = Miner::start(&sector).await;
        self.command.env("MINER_API_INFO", &miner.api_info);
        let mut child = self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Front {
            scratch: self.scratch,
            protocol: self.protocol,
            host: self.host,
            sector,
            miner,
            answers: Arc::new(Mutex::new(child.stdout.take().map(BufReader::new))),
            process: Running(child),
            log: format!("{}.log", self.host),
        }
    }
}

impl Front<'_> {
    pub fn log(&self) -> String {
        String::from_utf8(self.scratch.read(&self.log)).unwrap()
    }

    pub async fn until_logged(&self, words: &str) {
        eventually(words, async || self.log().contains(words)).await;
    }

    /// Where its miner calls it, if that is over TCP.
    pub fn port(&self) -> Option<String> {
        (self.protocol != Protocol::Damocles).then(|| format!("{}:9820", self.host))
    }

    pub fn status_port(&self) -> String {
        format!("{}:9821", self.host)
    }

    pub fn get(&self, path: &str) -> String {
        http_get(&self.status_port(), path)
    }

    pub async fn until_health(&self, words: &str) {
        eventually(words, async || self.get("/health").contains(words)).await;
    }

    /// The daemon that this process has started and not yet collected.
    pub fn daemon(&self) -> Option<u32> {
        let parent = format!("PPid:\t{}\n", self.process.0.id());
        let is_child = |id: &u32| {
            std::fs::read_to_string(format!("/proc/{id}/status"))
                .is_ok_and(|it| it.contains(&parent))
        };
        let names = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| name.to_str()?.parse().ok()).find(is_child)
    }

    pub fn signal(&self, name: &str) {
        signal(self.process.0.id(), name);
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        let process = Mutex::new(&mut self.process.0);
        eventually("the end", async || process.lock().unwrap().try_wait().unwrap().is_some()).await;
        self.process.0.wait().unwrap().code()
    }

    pub fn send_task(&self) {
        let task = json!({ "id": 1, "task": self.sector.damocles_task() });
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{task}").unwrap();
    }

    pub fn stop_reading(&self) {
        self.answers.lock().unwrap().take();
    }

    pub async fn next_line(&self) -> String {
        let answers = self.answers.clone();
        let read = move || answers.lock().unwrap().as_mut().unwrap().lines().next();
        let line = tokio::task::spawn_blocking(read).await.unwrap();
        line.unwrap_or_else(|| panic!("the processor has ended:\n{}", self.log())).unwrap()
    }

    async fn ask_processor(&self) -> Result<Vec<u8>, String> {
        self.send_task();
        let mut line = self.next_line().await;
        if line == "window_post processor ready" {
            line = self.next_line().await;
        }
        let answer: Value = serde_json::from_str(&line).unwrap();
        if let Some(reason) = answer["err_msg"].as_str() {
            return Err(reason.to_owned());
        }
        assert_eq!(answer["output"]["faults"], json!([]), "a sound sector is blamed");
        Ok(BASE64_STANDARD.decode(answer["output"]["proofs"][0].as_str().unwrap()).unwrap())
    }

    async fn ask_daemon(&self) -> Result<Vec<u8>, String> {
        let call = async {
            let grpc = Grpc::connect(&self.port().unwrap()).await?;
            grpc.prove(Submit::new("", &self.sector.submission())).await
        };
        match call.await.map_err(|status| status.message().to_owned())? {
            outcome if outcome.status == COMPLETED => Ok(outcome.proof),
            outcome => Err(outcome.error_message),
        }
    }

    /// Asks once, and verifies the proof.
    pub async fn window_post(&self) -> Result<(), String> {
        let proof = match self.protocol {
            Protocol::Curio => self.ask_daemon().await,
            Protocol::Lotus => self.miner.window_post(&self.sector).await,
            Protocol::Damocles => self.ask_processor().await,
        }?;
        let request = Request::from_submission(&self.sector.submission()).unwrap();
        let (key, _) = self.scratch.keys().verifying_key(request.circuit()).unwrap();
        assert!(request.verify(&proof, &key, None).unwrap());
        Ok(())
    }

    pub async fn until_proved(&self) {
        eventually("a proof", async || self.window_post().await.is_ok()).await;
    }

    /// Waits until the miner gets no proof, for a reason that has these words. Lotus is not
    /// offered the task, so its reason is in the log.
    pub async fn until_refused(&self, words: &str) {
        let is_refused = async || match self.window_post().await {
            Ok(()) => false,
            Err(_) if self.protocol == Protocol::Lotus => {
                let is_reason =
                    |line: &str| line.contains("taking no wpost") && line.contains(words);
                self.log().lines().any(is_reason)
                    && self.miner.call_worker("Session", json!([])).await.is_err()
            }
            Err(reason) => reason.contains(words),
        };
        eventually(words, is_refused).await;
    }
}

impl Drop for Front<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}
