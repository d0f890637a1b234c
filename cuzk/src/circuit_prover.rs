//! One circuit's key on one device, behind blocking calls.

use std::path::Path;
use std::sync::Arc;
use std::thread;

use cuzk_batch::{Config, Job, Key, Scheduler};
use cuzk_core::{
    Destination, Device, Error, Instance, Parameters, Progress, Proof, Prover, Result, Scalar,
    Shape, Synthesis, Trapdoor, VerifyingKey, Witness,
};
use futures::executor::block_on;
use parking_lot::Mutex;
use rayon::ThreadPoolBuilder;

use crate::select::{BackendChoice, open};

/// Proves instances of one circuit. Calls block, and may come from many threads at once.
///
/// Each constructor takes `blank`, which builds the circuit without its values. It is called once
/// to record the constraints, and again only to name one that a witness fails.
pub struct CircuitProver {
    scheduler: Scheduler,
    key: Key,
    parameters: Parameters,
    device: Device,
    passed_over: Vec<Error>,
    name_of: Box<dyn Fn(usize) -> Option<String> + Send + Sync>,
}

impl CircuitProver {
    /// Loads the `.params` file at `path` on the fastest device that works.
    pub fn open<C: Instance>(
        path: impl AsRef<Path>,
        blank: impl Fn() -> C + Send + Sync + 'static,
    ) -> Result<Self> {
        let parameters = Parameters::open(path)?;
        let chosen = open(BackendChoice::Auto)?;
        Ok(Self { passed_over: chosen.passed_over, ..Self::new(chosen.value, parameters, blank)? })
    }

    /// Loads any key on a prover of your choice, from [`open`](crate::open).
    pub fn new<C: Instance>(
        prover: Arc<dyn Prover>,
        parameters: Parameters,
        blank: impl Fn() -> C + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::with_shape(prover, parameters, blank().record()?.into(), blank)
    }

    fn with_shape<C: Instance>(
        prover: Arc<dyn Prover>,
        parameters: Parameters,
        shape: Arc<Shape>,
        blank: impl Fn() -> C + Send + Sync + 'static,
    ) -> Result<Self> {
        let device = prover.device();
        let scheduler = Scheduler::new(config()?, [prover]).map_err(cause_of)?;
        let same_parameters = parameters.clone();
        let key =
            Key::new("circuit", move || Ok(shape.clone()), move || Ok(same_parameters.clone()));
        scheduler.preload(&key).and_then(block_on).map_err(cause_of)?;
        let name_of = Box::new(move |row| blank().constraint_name(row));
        Ok(Self { scheduler, key, parameters, device, passed_over: Vec::new(), name_of })
    }

    /// Makes a development key in memory, on the fastest device that works. Its secrets are random
    /// and are not kept, but nobody else can know that, so a real deployment needs a ceremony.
    pub fn generate<C: Instance>(blank: impl Fn() -> C + Send + Sync + 'static) -> Result<Self> {
        let chosen = open(BackendChoice::Auto)?;
        let shape = Arc::new(blank().record()?);
        let trapdoor = Trapdoor::random(rand::rngs::OsRng);
        let making = chosen.value.generate(
            shape.clone(),
            trapdoor,
            Destination::Memory,
            Progress::default(),
        );
        let parameters = block_on(making)?;
        let prover = Self::with_shape(chosen.value, parameters, shape, blank)?;
        Ok(Self { passed_over: chosen.passed_over, ..prover })
    }

    /// The key. [`Parameters::save`] writes its `.params` file.
    pub fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    /// The key that checks this prover's proofs.
    pub fn verifying_key(&self) -> &VerifyingKey {
        self.parameters.verifying_key()
    }

    /// The device that it proves on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Why each faster backend was not used. It is empty if the device was given to [`Self::new`].
    pub fn passed_over(&self) -> &[Error] {
        &self.passed_over
    }

    /// Computes the witness on this thread, proves it, and verifies the proof.
    ///
    /// A proof that fails for no fault of the witness is tried three times. If other programs
    /// have filled the card, it waits for up to ten minutes.
    pub fn prove(&self, circuit: impl Instance) -> Result<Proof> {
        self.prove_with_inputs(circuit).map(|(proof, _)| proof)
    }

    /// The same, and also gives the public inputs, in the order in which a verifier takes them.
    pub fn prove_with_inputs(&self, circuit: impl Instance) -> Result<(Proof, Vec<Scalar>)> {
        let witness = circuit.witness()?;
        let inputs = witness.public_inputs().to_vec();
        let job = Job::new(&self.key, Arc::new(Computed(Mutex::new(Some(witness)))));
        let proved = self.scheduler.submit(job).and_then(block_on);
        Ok((proved.map_err(|error| self.explain(error))?.proofs.remove(0), inputs))
    }

    /// Proves each instance, in their order. One that fails costs no other.
    ///
    /// Witnesses are computed on every core while the device proves. An instance is taken only when
    /// a core is free for it, so memory does not grow with their number.
    pub fn prove_many<I>(&self, circuits: I) -> Vec<Result<Proof>>
    where
        I: IntoIterator<Item: Instance, IntoIter: Send>,
    {
        let queue = Mutex::new(circuits.into_iter().fuse().enumerate());
        let work = || {
            let next = || queue.lock().next();
            Vec::from_iter(std::iter::from_fn(next).map(|(at, circuit)| (at, self.prove(circuit))))
        };
        let mut proofs = thread::scope(|scope| {
            // With this thread that is one more than there are cores, for the one that waits on the device.
            let helper = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (0..rayon::current_num_threads()).filter_map(helper).collect();
            let mut proofs = work();
            for helper in helpers {
                proofs
                    .extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            proofs
        });
        proofs.sort_by_key(|(at, _)| *at);
        proofs.into_iter().map(|(_, proof)| proof).collect()
    }

    fn explain(&self, error: cuzk_batch::Error) -> Error {
        match cause_of(error) {
            Error::Unsatisfied { row, .. } => Error::Unsatisfied { row, path: (self.name_of)(row) },
            // The scheduler gives this only for a key that has never given a good proof.
            Error::InvalidProof => Error::KeyNeverWorked,
            other => other,
        }
    }
}

/// Callers compute the witnesses, so the scheduler needs only one thread to hand them on.
fn config() -> Result<Config> {
    let pool = ThreadPoolBuilder::new().num_threads(1).build().map_err(Error::no_thread)?;
    let mut config = Config::default();
    config.synthesis_pool = Some(Arc::new(pool));
    config.critical_pool = config.synthesis_pool.clone();
    config.max_jobs = usize::MAX;
    Ok(config)
}

/// A witness that is ready. A scheduler with no memory budget asks for it only once.
struct Computed(Mutex<Option<Witness>>);

impl Synthesis for Computed {
    fn partitions(&self) -> usize {
        1
    }

    fn witness(&self, _partition: usize) -> Result<Witness> {
        self.0.lock().take().ok_or(Error::Cancelled)
    }
}

fn cause_of(error: cuzk_batch::Error) -> Error {
    use cuzk_batch::Error::{Device, Host, Input, Key, NoDevice, Panic};
    match error {
        Input { cause, .. } | Key { cause, .. } | Device { cause, .. } | Host(cause) => cause,
        Panic => Error::Panic,
        NoDevice => Error::Device(error.to_string()),
        other => Error::Host(other.to_string()),
    }
}
