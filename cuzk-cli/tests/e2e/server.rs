//! A daemon in a child process.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cuzk::filecoin::{Request, Submission};

use crate::grpc::{COMPLETED, Grpc, Outcome, Submit};
use crate::support::{Scratch, id, submission};

pub const SERVE: &str = "--config cuzk.toml --backend cpu --params keys";

/// Waits for something that must happen, however slow the machine is.
pub async fn eventually(what: &str, is_so: impl AsyncFn() -> bool) {
    let began = Instant::now();
    while !is_so().await {
        assert!(began.elapsed() < Duration::from_secs(120), "still waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// A child that does not outlive its test.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Server {
    pub process: Running,
    pub address: String,
    pub status_address: String,
    /// What it has said. Nothing reads its log while this is locked.
    pub said: Arc<Mutex<String>>,
}

impl Scratch {
    /// `settings` are TOML lines with dotted keys.
    pub fn configure(&self, settings: &str) {
        let fixed = "daemon.listen = '127.0.0.1:0'\ndaemon.status_listen = '127.0.0.1:0'";
        self.write("cuzk.toml", format!("{fixed}\nmemory.safety_margin = 0\n{settings}\n"));
    }

    pub fn serve(&self, settings: &str) -> Server {
        self.configure(settings);
        self.start(&format!("serve {SERVE} --allow-dev-params"))
    }

    pub fn start(&self, line: &str) -> Server {
        Server::start(&mut self.command(line))
    }

    #[track_caller]
    pub fn check(&self, fields: &Submission, outcome: &Outcome) {
        assert_eq!(outcome.status, COMPLETED, "{}", outcome.error_message);
        let request = Request::from_submission(fields).unwrap();
        let (key, _) = self.keys().verifying_key(request.circuit()).unwrap();
        assert!(request.verify(&outcome.proof, &key, None).unwrap());
    }

    /// Sends a job, and verifies its proof.
    pub async fn proves(&self, grpc: &Grpc, circuit: &str) {
        let fields = submission(circuit, 1);
        self.check(&fields, &grpc.prove(Submit::new("", &fields)).await.unwrap());
    }
}

/// A job that lasts until it is released, because its key is a pipe with no writer.
pub struct Stall<'a>(&'a Scratch, &'a str);

impl<'a> Stall<'a> {
    pub fn new(scratch: &'a Scratch, circuit: &'a str) -> Self {
        let pipe = scratch.keys().params_path(id(circuit));
        assert!(Command::new("mkfifo").arg(pipe).status().unwrap().success());
        Self(scratch, circuit)
    }

    pub fn job(&self, request_id: &str) -> Submit {
        Submit::new(request_id, &submission(self.1, 1))
    }

    pub fn release(&self) {
        fs::write(self.0.keys().params_path(id(self.1)), "").unwrap();
    }
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let mut process = Running(command.stderr(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(process.0.stderr.take().unwrap());
        let mut log = String::new();
        while !log.contains("ready on ") {
            assert!(lines.read_line(&mut log).unwrap() > 0, "the daemon ended:\n{log}");
        }
        let after = |words, ends: &[char]| {
            log.split_once(words).unwrap().1.split(ends).next().unwrap().to_owned()
        };
        let address = after("ready on ", &['\n', '"']);
        let status_address = after("http://", &['/']);
        let said = Arc::new(Mutex::new(log));
        let same = said.clone();
        let keep = move |line: String| same.lock().unwrap().push_str(&(line + "\n"));
        std::thread::spawn(move || lines.lines().map_while(Result::ok).for_each(keep));
        Self { process, address, status_address, said }
    }

    pub fn log(&self) -> String {
        self.said.lock().unwrap().clone()
    }

    pub async fn until_logged(&self, words: &str) {
        eventually(words, async || self.log().contains(words)).await;
    }

    /// The state, and then the code of each reason.
    pub fn health(&self) -> Vec<String> {
        let health = &self.status()["health"];
        let codes = health["reasons"].as_array().unwrap().iter().map(|reason| &reason["code"]);
        [&health["state"]].into_iter().chain(codes).map(|it| it.as_str().unwrap().into()).collect()
    }

    pub async fn until_health(&self, expected: &[&str]) {
        eventually(&expected.join(" "), async || self.health() == expected).await;
    }

    /// A figure in bytes from the process's status, such as `VmHWM`.
    pub fn memory(&self, name: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id())).unwrap();
        let kib = status.split_once(name).unwrap().1.split_whitespace().nth(1).unwrap();
        kib.parse::<usize>().unwrap() << 10
    }

    pub async fn connect(&self) -> Grpc {
        Grpc::connect(&self.address).await.unwrap()
    }

    pub fn get(&self, path: &str) -> String {
        http_get(&self.status_address, path)
    }

    pub fn status(&self) -> serde_json::Value {
        serde_json::from_str(self.get("/status").split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    /// Waits on another thread, so that this one's connections can close.
    pub async fn exit_code(self) -> Option<i32> {
        let mut process = self.process;
        tokio::task::spawn_blocking(move || process.0.wait().unwrap().code()).await.unwrap()
    }

    pub fn terminate(&self) {
        self.signal("TERM");
    }

    pub fn signal(&self, name: &str) {
        signal(self.process.0.id(), name);
    }
}

pub fn signal(process: u32, name: &str) {
    let kill = format!("kill -{name} {process}");
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// The whole reply, which is empty if there is no server or it hangs up.
pub fn http_get(address: &str, path: &str) -> String {
    let mut reply = String::new();
    if let Ok(mut stream) = TcpStream::connect(address) {
        let _ = write!(stream, "GET {path} HTTP/1.0\r\n\r\n");
        let _ = stream.read_to_string(&mut reply);
    }
    reply
}
