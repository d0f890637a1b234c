use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Barrier};
use std::thread::{self, ThreadId};

use bellperson::gadgets::num::AllocatedNum;
use bellperson::groth16::{create_proof, prepare_verifying_key, verify_proof};
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Bls12;
use cuzk_core::{
    Blinding, Destination, Groth16, Parameters, Progress, Prover, Scalar, Shape, Synthesis,
    Trapdoor, Witness, WitnessPart,
};
use futures::executor::block_on;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::faulty::{Fault, Faulty};
use crate::{Config, Error, Job, Key, Priority, Proved, Scheduler, Ticket};

/// Squares a secret so many times, and makes the result public.
#[derive(Clone, Copy)]
struct Squarings {
    count: usize,
    secret: u64,
}

impl Circuit<Scalar> for Squarings {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let mut value = AllocatedNum::alloc(cs.namespace(|| "secret"), || Ok(self.secret.into()))?;
        for round in 0..self.count {
            value = value.square(cs.namespace(|| round.to_string()))?;
        }
        value.inputize(cs)
    }
}

/// Partition `i` has the secret `first + i`.
#[derive(Clone, Copy)]
struct Statement {
    first: Squarings,
    partitions: usize,
}

impl Statement {
    fn new(count: usize, secret: u64, partitions: usize) -> Self {
        Self { first: Squarings { count, secret }, partitions }
    }

    fn circuit(&self, partition: usize) -> Squarings {
        Squarings { secret: self.first.secret + partition as u64, ..self.first }
    }

    fn check(&self, proved: &Proved) {
        assert_eq!(proved.proofs.len(), self.partitions);
        let key = prepare_verifying_key(&proved.verifying_key);
        for (partition, proof) in proved.proofs.iter().enumerate() {
            let Squarings { count, secret } = self.circuit(partition);
            let public = (0..count).fold(Scalar::from(secret), |value, _| value * value);
            assert!(verify_proof(&key, proof, &[public]).unwrap());
        }
    }
}

impl Synthesis for Statement {
    fn partitions(&self) -> usize {
        self.partitions
    }

    fn witness(&self, partition: usize) -> cuzk_core::Result<Witness> {
        Witness::synthesize(self.circuit(partition))
    }
}

struct Single<F>(F);

impl<F: Fn() -> cuzk_core::Result<Witness> + Send + Sync> Synthesis for Single<F> {
    fn partitions(&self) -> usize {
        1
    }

    fn witness(&self, _: usize) -> cuzk_core::Result<Witness> {
        self.0()
    }
}

fn pool(threads: usize) -> Arc<ThreadPool> {
    Arc::new(ThreadPoolBuilder::new().num_threads(threads).build().unwrap())
}

pub fn development_key(shape: Shape) -> (Key, Parameters) {
    let name = format!("{shape:?}");
    let shape = Arc::new(shape);
    let prover = Groth16::new(Faulty::default()).unwrap();
    let trapdoor = Trapdoor::from_seed(1);
    let making = prover.generate(shape.clone(), trapdoor, Destination::Memory, Progress::default());
    let parameters = block_on(making).unwrap();
    let copy = parameters.clone();
    (Key::new(name, move || Ok(shape.clone()), move || Ok(copy.clone())), parameters)
}

fn key_and_parameters(count: usize) -> (Key, Parameters) {
    development_key(Shape::record(Squarings { count, secret: 0 }).unwrap())
}

pub fn scheduler(backend: Faulty, threads: usize, max_batch_size: usize) -> Scheduler {
    let prover: Arc<dyn Prover> = Arc::new(Groth16::with_pool(backend, pool(threads)).unwrap());
    let config =
        Config { synthesis_pool: Some(pool(threads)), max_batch_size, ..Config::default() };
    Scheduler::new(config, [prover]).unwrap()
}

fn prove(scheduler: &Scheduler, key: &Key, job: impl Synthesis + 'static) -> crate::Result<Proved> {
    block_on(scheduler.submit(Job::new(key, Arc::new(job)))?)
}

#[test]
fn thirty_two_mixed_jobs_finish_on_one_thread_and_on_two() {
    let circuits = [3, 9, 20].map(|count| (count, key_and_parameters(count).0));
    for (threads, is_streamed) in [(1, false), (2, true)] {
        let scheduler = scheduler(Faulty { is_streamed, ..Faulty::default() }, threads, 3);
        let submit = |number: usize| {
            let (count, key) = &circuits[number % 3];
            let statement = Statement::new(*count, 10 * number as u64 + 2, 1 + number % 2);
            let mut job = Job::new(key, Arc::new(statement));
            job.priority =
                [Priority::Low, Priority::Normal, Priority::High, Priority::Critical][number % 4];
            job.request_bytes = 100;
            (statement, scheduler.submit(job).unwrap())
        };
        let tickets: Vec<_> = (0..32).map(submit).collect();
        tickets.into_iter().for_each(|(job, ticket)| job.check(&block_on(ticket).unwrap()));
        let status = scheduler.status();
        assert_eq!((status.jobs.len(), status.memory.used() - status.memory.keys), (0, 0));
    }
}

#[test]
fn batched_and_unbatched_proofs_are_bellpersons() {
    let (key, parameters) = key_and_parameters(5);
    let stock =
        bellperson::groth16::Parameters::<Bls12>::read(&parameters.to_bytes().unwrap()[..], false)
            .unwrap();
    let [r, s] = [11, 13].map(Scalar::from);
    for (is_streamed, max_batch_size) in [(false, 1), (true, 4)] {
        let scheduler = scheduler(Faulty { is_streamed, ..Faulty::default() }, 2, max_batch_size);
        let tickets = [10, 20, 30, 40].map(|secret| {
            let statement = Statement::new(5, secret, 2);
            let mut job = Job::new(&key, Arc::new(statement));
            job.blinding = Some(Blinding { r, s });
            (statement, scheduler.submit(job).unwrap())
        });
        for (statement, ticket) in tickets {
            let expected =
                [0, 1].map(|i| create_proof(statement.circuit(i), &stock, r, s).unwrap());
            assert_eq!(block_on(ticket).unwrap().proofs, expected);
        }
    }
}

#[test]
fn a_fault_at_any_backend_call_is_redone_and_never_reaches_the_caller() {
    let key = key_and_parameters(4).0;
    let statement = Statement::new(4, 3, 1);
    let backend = Faulty::default();
    let calls = backend.calls.clone();
    prove(&scheduler(backend, 1, 1), &key, statement).unwrap();
    let calls = calls.load(Ordering::Relaxed);
    for fault in [Fault::Error, Fault::Panic, Fault::Corruption] {
        let mut retries = 0;
        for call in 0..calls {
            let scheduler =
                scheduler(Faulty { fault: Some((call, fault)), ..Faulty::default() }, 1, 1);
            statement.check(&prove(&scheduler, &key, statement).unwrap());
            retries += scheduler.status().retries;
        }
        assert!(retries >= 18, "{fault:?} was noticed at {retries} of {calls} calls");
    }
}

#[test]
fn errors_tell_bad_input_from_a_bad_key() {
    let (key, parameters) = key_and_parameters(1);
    let scheduler = scheduler(Faulty::default(), 1, 1);
    let unsatisfied = Single(|| {
        let mut part = WitnessPart::default();
        [3, 10].into_iter().for_each(|value| part.push(Scalar::from(value)));
        part.push_input(Scalar::from(10));
        Ok(Witness::from_parts(vec![part]))
    });
    let error = prove(&scheduler, &key, unsatisfied).unwrap_err();
    assert!(matches!(
        error,
        Error::Input { cause: cuzk_core::Error::Unsatisfied { row: 0, path: None }, .. }
    ));
    let panicking = Single(|| std::panic::resume_unwind(Box::new(())));
    assert!(matches!(prove(&scheduler, &key, panicking), Err(Error::Input { .. })));

    let other = || Shape::record(Squarings { count: 2, secret: 0 }).map(Arc::new);
    let wrong = Key::new("wrong", other, move || Ok(parameters.clone()));
    let error = prove(&scheduler, &wrong, Statement::new(2, 3, 1)).unwrap_err();
    assert!(matches!(error, Error::Key { cause: cuzk_core::Error::WrongKey { .. }, .. }));

    let good = Statement::new(1, 3, 1);
    good.check(&prove(&scheduler, &key, good).unwrap());
    assert_eq!(scheduler.status().retries, 0);
}

#[test]
fn dropping_a_ticket_cancels_its_job() {
    let key = key_and_parameters(1).0;
    let scheduler = scheduler(Faulty::default(), 1, 1);
    assert!(!block_on(scheduler.preload(&key).unwrap()).unwrap().already);
    assert!(block_on(scheduler.preload(&key).unwrap()).unwrap().already);

    let gate = Arc::new(Barrier::new(2));
    let statement = Statement::new(1, 3, 1);
    let running = hold_the_witness_thread(&scheduler, &key, statement, &gate);
    let made = Arc::new(AtomicUsize::new(0));
    let queue = |_| {
        let made = made.clone();
        let counted = Single(move || {
            made.fetch_add(1, Ordering::Relaxed);
            statement.witness(0)
        });
        scheduler.submit(Job::new(&key, Arc::new(counted))).unwrap()
    };
    drop((0..250).map(queue).collect::<Vec<_>>());
    drop(running);
    gate.wait();
    statement.check(&prove(&scheduler, &key, statement).unwrap());
    let status = scheduler.status();
    assert_eq!((status.workers[0].proved, status.jobs.len()), (1, 0));
    assert_eq!(made.load(Ordering::Relaxed), 0, "a cancelled job got a witness");
}

/// A job whose witness has begun, and goes on when `gate` is next passed.
fn hold_the_witness_thread(
    scheduler: &Scheduler,
    key: &Key,
    statement: Statement,
    gate: &Arc<Barrier>,
) -> Ticket<Proved> {
    let same_gate = gate.clone();
    let held = Single(move || {
        same_gate.wait();
        same_gate.wait();
        statement.witness(0)
    });
    let ticket = scheduler.submit(Job::new(key, Arc::new(held))).unwrap();
    gate.wait();
    ticket
}

#[test]
fn a_second_key_of_one_name_takes_the_place_of_the_first() {
    let scheduler = scheduler(Faulty::default(), 1, 1);
    let [first, second] = [1, 2].map(|count| {
        let mut key = key_and_parameters(count).0;
        key.name.given = "same".into();
        key
    });
    let gate = Arc::new(Barrier::new(2));
    let running = hold_the_witness_thread(&scheduler, &first, Statement::new(1, 3, 1), &gate);
    let statement = Statement::new(2, 3, 1);
    let next = scheduler.submit(Job::new(&second, Arc::new(statement))).unwrap();
    gate.wait();
    Statement::new(1, 3, 1).check(&block_on(running).unwrap());
    statement.check(&block_on(next).unwrap());
    assert_eq!(scheduler.status().keys.len(), 1);
}

/// When it is dropped it says on which thread, and then waits to be let go.
struct SlowToDrop {
    dropped_on: Sender<ThreadId>,
    gate: Arc<Barrier>,
    submitter: ThreadId,
}

impl Drop for SlowToDrop {
    fn drop(&mut self) {
        let thread = thread::current().id();
        self.dropped_on.send(thread).unwrap();
        if thread != self.submitter {
            self.gate.wait();
        }
    }
}

#[test]
fn submit_neither_drops_nor_waits_for_a_key_that_it_evicts() {
    let scheduler = scheduler(Faulty::default(), 1, 1);
    let (next, parameters) = key_and_parameters(1);
    let (dropped_on, dropper) = channel();
    let gate = Arc::new(Barrier::new(2));
    let submitter = thread::current().id();
    let slow = SlowToDrop { dropped_on, gate: gate.clone(), submitter };
    let shape = || Shape::record(Squarings { count: 1, secret: 0 }).map(Arc::new);
    let first = Key::new(&*next.name.given, shape, move || {
        let _held = &slow;
        Ok(parameters.clone())
    });
    block_on(scheduler.preload(&first).unwrap()).unwrap();
    drop(first);

    let statement = Statement::new(1, 3, 1);
    let ticket = scheduler.submit(Job::new(&next, Arc::new(statement))).unwrap();
    assert_ne!(dropper.recv().unwrap(), submitter);
    statement.check(&block_on(ticket).unwrap());
    gate.wait();
}

#[test]
fn an_urgent_job_evicts_a_key_that_is_in_use_where_the_budget_holds_one() {
    let [(sealing, _), (post, _)] = [3000, 3001].map(key_and_parameters);
    let alone = scheduler(Faulty::default(), 1, 1);
    block_on(alone.preload(&post).unwrap()).unwrap();
    let memory_budget = alone.status().memory.keys * 17 / 10;
    let prover: Arc<dyn Prover> = Arc::new(Groth16::new(Faulty::default()).unwrap());
    let scheduler =
        Scheduler::new(Config { memory_budget, ..Config::default() }, [prover]).unwrap();
    block_on(scheduler.preload(&sealing).unwrap()).unwrap();

    // The sector cannot end before the PoSt has, since its witness waits for that.
    let gate = Arc::new(Barrier::new(2));
    let sector = Statement::new(3000, 3, 1);
    let sealed = hold_the_witness_thread(&scheduler, &sealing, sector, &gate);
    let urgent = Statement::new(3001, 3, 1);
    let mut job = Job::new(&post, Arc::new(urgent));
    job.priority = Priority::High;
    urgent.check(&block_on(scheduler.submit(job).unwrap()).unwrap());
    gate.wait();
    sector.check(&block_on(sealed).unwrap());
}
