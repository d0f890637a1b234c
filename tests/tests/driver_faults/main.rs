//! The scheduler over OpenCL cards, one of which goes wrong at the nth call of a load and proof.

#![allow(unsafe_code)]

mod sharing;
mod wrapper;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bellperson::groth16::create_proof;
use blstrs::Bls12;
use cuzk_batch::{Config, Error, Job, Key, Proved, Scheduler};
use cuzk_core::backend::{Grouping, Node, Poseidon};
use cuzk_core::{
    Blinding, Destination, Device, DeviceMemory, Groth16, LoadedKey, Parameters, Progress, Proof,
    Prover, Result, Shape, Synthesis, Task, Trapdoor, Witness,
};
use cuzk_cpu::Cpu;
use cuzk_gpu::driver::{Driver, Properties, Unit};
use cuzk_gpu::{Gpu, Options};
use cuzk_opencl::OpenClDriver;
use cuzk_tests::circuits::RandomCircuit;
use futures::executor::block_on;
use wrapper::{Calls, Controls, Fault, Faulty};

const PARTITIONS: usize = 2;
/// Most of a trial is spent waiting for the scheduler's clock, so several run at once.
const RIGS: usize = 6;

/// A card whose silence counts as a hang only while it really hangs, however slow the machine is.
struct Card {
    prover: Groth16<Gpu<Faulty<OpenClDriver>>>,
    controls: Arc<Controls>,
}

impl Card {
    fn open(index: usize) -> Arc<Self> {
        Self::open_with(Arc::default(), |properties| properties.device.index = index)
    }

    fn open_with(controls: Arc<Controls>, change: impl FnOnce(&mut Properties)) -> Arc<Self> {
        let options = Options::default();
        let driver = cuzk_opencl::open_driver(0, &options).unwrap();
        let mut properties = driver.properties().clone();
        properties.fast_memory = true;
        // A real card's context takes memory too.
        properties.overhead = 64 << 20;
        change(&mut properties);
        let gpu = Gpu::new(Faulty::new(driver, properties, controls.clone()), &options).unwrap();
        Arc::new(Self { prover: Groth16::new(gpu).unwrap(), controls })
    }

    fn allocated_when_released(&self) -> usize {
        block_on(self.prover.release_memory()).unwrap();
        self.controls.allocated_bytes.load(Ordering::Relaxed)
    }
}

#[async_trait]
impl Prover for Card {
    fn device(&self) -> Device {
        self.prover.device()
    }

    fn memory(&self) -> Option<DeviceMemory> {
        self.prover.memory()
    }

    async fn load(&self, shape: Arc<Shape>, parameters: Parameters) -> Result<Arc<dyn LoadedKey>> {
        self.prover.load(shape, parameters).await
    }

    async fn prove(&self, key: &Arc<dyn LoadedKey>, tasks: Vec<Task>) -> Vec<Result<Proof>> {
        self.prover.prove(key, tasks).await
    }

    async fn generate(
        &self,
        shape: Arc<Shape>,
        trapdoor: Trapdoor,
        destination: Destination,
        progress: Progress,
    ) -> Result<Parameters> {
        self.prover.generate(shape, trapdoor, destination, progress).await
    }

    async fn prepare(
        &self,
        shape: Arc<Shape>,
        parameters: Parameters,
        trapdoor: Option<Trapdoor>,
        destination: Destination,
        progress: Progress,
    ) -> Result<Parameters> {
        self.prover.prepare(shape, parameters, trapdoor, destination, progress).await
    }

    async fn hash(
        &self,
        poseidon: Arc<Poseidon>,
        grouping: Grouping,
        nodes: Arc<Vec<Node>>,
        digests: Vec<Node>,
    ) -> Result<Vec<Node>> {
        self.prover.hash(poseidon, grouping, nodes, digests).await
    }

    async fn release_memory(&self) -> Result<()> {
        self.prover.release_memory().await
    }

    async fn self_test(&self) -> Result<()> {
        self.prover.self_test().await
    }

    fn check_alive(&self, _: Duration) -> Result<()> {
        if self.controls.is_hanging() { self.prover.check_alive(Duration::ZERO) } else { Ok(()) }
    }
}

struct Statement;

fn circuit(partition: usize) -> RandomCircuit {
    let values = partition as u64;
    RandomCircuit { header: 40, tail: 10, bit_percent: 50, values, ..RandomCircuit::default() }
}

impl Synthesis for Statement {
    fn partitions(&self) -> usize {
        PARTITIONS
    }

    fn witness(&self, partition: usize) -> Result<Witness> {
        Witness::synthesize(circuit(partition))
    }
}

/// Some cards, of which the first is the one to go wrong, and the proofs that they must give.
struct Rig {
    cards: Vec<Arc<Card>>,
    idle_bytes: usize,
    shape: Arc<Shape>,
    parameters: Parameters,
    blinding: Blinding,
    expected: Vec<Proof>,
}

/// What a trial came to.
struct Trial {
    calls: Calls,
    was_noticed: bool,
}

impl Rig {
    fn new(cards: usize) -> Self {
        let shape = Arc::new(Shape::record(circuit(0)).unwrap());
        let cpu = Groth16::new(Cpu::default()).unwrap();
        let trapdoor = Trapdoor::from_seed(1);
        let making =
            cpu.generate(shape.clone(), trapdoor, Destination::Memory, Progress::default());
        let parameters = block_on(making).unwrap();
        let bytes = parameters.to_bytes().unwrap();
        let stock = bellperson::groth16::Parameters::<Bls12>::read(&bytes[..], false).unwrap();
        let blinding = Blinding { r: 3.into(), s: 5.into() };
        let prove = |part| create_proof(circuit(part), &stock, blinding.r, blinding.s).unwrap();
        let expected = (0..PARTITIONS).map(prove).collect();
        let cards: Vec<_> = (0..cards).map(Card::open).collect();
        let idle_bytes = cards[0].allocated_when_released();
        Self { cards, idle_bytes, shape, parameters, blinding, expected }
    }

    fn job(&self) -> Job {
        let shape = self.shape.clone();
        let parameters = self.parameters.clone();
        let key = Key::new("key", move || Ok(shape.clone()), move || Ok(parameters.clone()));
        let mut job = Job::new(&key, Arc::new(Statement));
        job.blinding = Some(self.blinding);
        job
    }

    fn load_and_prove(&self, scheduler: &Scheduler) -> Result<Proved, Error> {
        let job = self.job();
        block_on(scheduler.preload(&job.key)?)?;
        block_on(scheduler.submit(job)?)
    }

    fn try_with(&self, fault: Option<(usize, Fault)>) -> Trial {
        let case = format!("{fault:?} with {} cards", self.cards.len());
        let provers = self.cards.iter().map(|card| card.clone() as Arc<dyn Prover>);
        let scheduler = Scheduler::new(Config::default(), provers).unwrap();
        let controls = &self.cards[0].controls;
        controls.arm(fault);
        let outcome = self.load_and_prove(&scheduler);
        let status = scheduler.status();
        let has_hung = controls.is_hanging();
        let calls = controls.arm(None);
        match outcome {
            Ok(proved) => assert_eq!(proved.proofs, self.expected, "{case}"),
            Err(Error::Device { .. } | Error::NoDevice) if has_hung && self.cards.len() == 1 => {}
            Err(error) => panic!("{case}: {error}"),
        }
        for (index, worker) in status.workers.iter().enumerate() {
            // One fault is enough only if it is a hang.
            let may_be = index == 0 && has_hung;
            assert!(may_be || worker.set_aside.is_none(), "{case}: {:?}", worker.set_aside);
        }
        drop(scheduler);
        // What a hung call held is dropped by a thread that nobody waits for.
        let began = Instant::now();
        while self.cards.iter().any(|card| card.allocated_when_released() != self.idle_bytes) {
            assert!(began.elapsed() < Duration::from_secs(60), "{case}: card memory has leaked");
            thread::sleep(Duration::from_millis(10));
        }
        Trial { calls, was_noticed: status.retries > 0 || has_hung }
    }
}

/// Tries each fault at every `stride`th call, on one card and on two.
fn try_faults(stride: usize) {
    for cards in [1, 2] {
        let rigs: Vec<_> = (0..RIGS).map(|_| Rig::new(cards)).collect();
        let calls = rigs[0].try_with(None).calls;
        // The kinds are mixed, so that one rig computes while others wait for the clock.
        let mut faults = Vec::new();
        for fault in Fault::ALL {
            // Few calls carry data, so a sample can afford more of them.
            let stride = if fault == Fault::Corruption { stride.div_ceil(8) } else { stride };
            faults.extend((0..calls.open_to(fault)).step_by(stride).map(|place| (place, fault)));
        }
        faults.sort_by_key(|&(place, _)| place);
        let next = AtomicUsize::new(0);
        let noticed = Fault::ALL.map(|_| AtomicUsize::new(0));
        let work = |rig: &Rig| {
            while let Some(&(place, fault)) = faults.get(next.fetch_add(1, Ordering::Relaxed)) {
                let trial = rig.try_with(Some((place, fault)));
                noticed[fault as usize].fetch_add(trial.was_noticed.into(), Ordering::Relaxed);
            }
        };
        thread::scope(|scope| rigs.iter().for_each(|rig| drop(scope.spawn(|| work(rig)))));
        for (fault, noticed) in Fault::ALL.into_iter().zip(noticed.map(AtomicUsize::into_inner)) {
            let calls = calls.open_to(fault);
            println!("{cards} cards, {calls} calls, {fault:?}: {noticed} retried or hung");
            assert!(noticed > 0 || fault == Fault::NoMemory, "{fault:?} changed nothing");
        }
    }
}

#[test]
#[ignore = "needs an OpenCL device"]
fn a_sample_of_faults_costs_no_job_and_gives_no_wrong_proof() {
    try_faults(23);
}

#[test]
#[ignore = "slow: needs an OpenCL device, and tries every call"]
fn every_fault_costs_no_job_and_gives_no_wrong_proof() {
    try_faults(1);
}

#[test]
#[ignore = "needs an OpenCL device"]
fn a_crowded_card_says_exactly_how_much_more_a_proof_needs() {
    let rig = Rig::new(1);
    let card = &rig.cards[0];
    let key = block_on(card.load(rig.shape.clone(), rig.parameters.clone())).unwrap();
    let prove_in = |room| {
        card.allocated_when_released();
        *card.controls.room.lock().unwrap() = Some(room);
        let mut task = Task::new(Arc::new(Statement.witness(0).unwrap()));
        task.blinding = Some(rig.blinding);
        block_on(card.prove(&key, vec![task])).remove(0)
    };
    let least_room = |room| match prove_in(room) {
        Err(cuzk_core::Error::OutOfDeviceMemory { needed, free }) => room + needed - free,
        other => panic!("{room} bytes gave {other:?}"),
    };
    // Not even the shape fits in the first, and only the workspace is short in the second.
    let least = least_room(rig.idle_bytes as u64);
    assert_eq!(least_room(least - 1), least);
    assert_eq!(prove_in(least).unwrap(), rig.expected[0]);
}

#[test]
#[ignore = "needs an OpenCL device"]
fn the_self_test_runs_every_kernel_that_a_proof_can() {
    let card = Card::open(0);
    block_on(card.self_test()).unwrap();
    let launched = card.controls.launched.lock().unwrap();
    let all = Unit::ALL.into_iter().flat_map(Unit::kernels);
    let unused: HashSet<_> = all.filter(|kernel| !launched.contains(kernel)).collect();
    // These serve the tests of the arithmetic, trees, and the deriving of prepared keys.
    let elsewhere = ["probe", "hash_nodes", "make_matrices", "scale_points", "point_butterflies"];
    let is_elsewhere = |name: &str| elsewhere.iter().any(|start| name.starts_with(start));
    assert!(unused.iter().all(|kernel| is_elsewhere(kernel.name)), "{unused:?}");
}
