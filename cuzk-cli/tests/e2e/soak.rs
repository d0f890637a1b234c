//! Many jobs, while everything around the daemon goes wrong.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::time::{sleep, timeout};

use crate::grpc::{FAILED, Grpc, Submit};
use crate::server::{SERVE, Server, eventually};
use crate::support::{Scratch, id, submission};
use crate::upload::{POREP, Sender, WINDOW_POST, start_of};

const ROUNDS: u64 = 10;
const JOBS_PER_ROUND: u64 = 100;
const CIRCUITS: [&str; 3] = ["wpost-2k", "winning-2k", "snap-2k"];

struct Soak {
    scratch: Scratch,
    server: Server,
    grpc: Grpc,
    /// The answers of "bad key", after each of which the job was sent again.
    retries: Cell<usize>,
}

impl Soak {
    async fn job(&self, number: u64) {
        let circuit =
            CIRCUITS[if number % 50 == 49 { 2 } else { usize::from(number.is_multiple_of(3)) }];
        let fields = submission(circuit, 2 * number);
        let job = Submit::new(&format!("job {number}"), &fields);
        if number.is_multiple_of(10) {
            let bad = Submit { randomness: vec![0; 32], ..job.clone() };
            let outcome = self.grpc.prove(bad).await.unwrap();
            assert_eq!(outcome.status, FAILED);
            let cancelled = self.grpc.submit(Submit::new("", &fields)).await.unwrap();
            self.grpc.ask("CancelProof", &cancelled).await.unwrap();
            let caller = self.server.connect().await;
            let _dropped =
                timeout(Duration::from_millis(20), caller.prove(Submit::new("", &fields))).await;
        }
        let attempt = async || {
            let answer = timeout(Duration::from_secs(600), self.grpc.prove(job.clone())).await;
            let outcome = answer.expect("a job got no answer").unwrap();
            let met_a_rewrite = outcome.error_message.starts_with("bad key");
            match met_a_rewrite {
                true => self.retries.set(self.retries.get() + 1),
                false => self.scratch.check(&fields, &outcome),
            }
            !met_a_rewrite
        };
        eventually("a whole key", attempt).await;
    }

    /// One mishap, which lasts for `time`.
    async fn mishap(&self, kind: usize, time: Duration, rng: &mut ChaCha8Rng) {
        match kind {
            0 | 1 => {
                let path = self.scratch.keys().params_path(id(CIRCUITS[rng.gen_range(0..3)]));
                let key = fs::read(&path).unwrap();
                let (start, rest) = key.split_at(rng.gen_range(0..key.len()));
                let mut file = File::create(&path).unwrap();
                file.write_all(start).unwrap();
                sleep(time).await;
                file.write_all(rest).unwrap();
            }
            2 => {
                let sender = Sender::connect(&self.server.address).await;
                let start = start_of([POREP, WINDOW_POST][rng.gen_range(0..2)], 8 << 20, 1 << 20);
                let _stalled = join_all((0..30).map(|_| sender.send(&start))).await;
                sleep(time).await;
            }
            3 => {
                let said = self.server.said.clone();
                let block = move || said.lock().map(|_held| std::thread::sleep(4 * time)).is_ok();
                assert!(tokio::task::spawn_blocking(block).await.unwrap());
            }
            _ => {
                let connect = |_| TcpStream::connect(&self.server.address).unwrap();
                let _silent: Vec<_> = (0..50).map(connect).collect();
                self.server.signal("HUP");
                sleep(time).await;
            }
        }
    }

    /// The daemon's memory, descriptors and threads, once it has nothing to do.
    async fn at_rest(&self) -> [usize; 3] {
        for circuit in CIRCUITS {
            eventually("the key", async || self.grpc.ask("PreloadSRS", circuit).await.is_ok())
                .await;
        }
        self.grpc.until_only_keys_are_held().await;
        self.server.until_health(&["ok"]).await;
        // Tokio keeps a spare thread for 10 s.
        sleep(Duration::from_secs(12)).await;
        let count = |what| {
            fs::read_dir(format!("/proc/{}/{what}", self.server.process.0.id())).unwrap().count()
        };
        [self.server.memory("RssAnon") >> 20, count("fd"), count("task")]
    }
}

#[tokio::test]
#[ignore = "slow: run by `cargo xtask soak`"]
async fn soak_answers_every_job_and_leaves_memory_and_descriptors_flat() {
    let scratch = Scratch::new();
    CIRCUITS.into_iter().for_each(|circuit| scratch.add_key(circuit));
    scratch.configure("daemon.max_results = 50\nlogging.level = 'debug'");
    let server = scratch.start(&format!("serve {SERVE} --allow-dev-params"));
    let soak = Soak { grpc: server.connect().await, server, scratch, retries: Cell::new(0) };
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut mishaps = 0;
    let mut readings = Vec::new();
    for round in 0..ROUNDS {
        let is_done = Cell::new(false);
        let work = async {
            let numbers = stream::iter(round * JOBS_PER_ROUND..(round + 1) * JOBS_PER_ROUND);
            numbers.for_each_concurrent(4, |number| soak.job(number)).await;
            is_done.set(true);
        };
        let chaos = async {
            while !is_done.get() {
                soak.mishap(mishaps % 5, Duration::from_millis(rng.gen_range(100..2500)), &mut rng)
                    .await;
                mishaps += 1;
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::join!(work, chaos);
        let reading @ [mib, descriptors, threads] = soak.at_rest().await;
        let jobs = (round + 1) * JOBS_PER_ROUND;
        let retries = soak.retries.get();
        println!(
            "{jobs} jobs, {mishaps} mishaps, {retries} retries: {mib} MiB, {descriptors} descriptors, {threads} threads"
        );
        readings.push(reading);
    }
    for (measure, slack) in [(0, 32), (1, 0), (2, 0)] {
        let least =
            |part: &[[usize; 3]]| part.iter().map(|reading| reading[measure]).min().unwrap();
        assert!(least(&readings[7..]) <= least(&readings[1..4]) + slack, "{readings:?}");
    }
    assert_eq!(soak.grpc.metric("cuzk_job_records").await, 50);
    assert_eq!(soak.grpc.metric("cuzk_gpu_workers").await, 1);
}
