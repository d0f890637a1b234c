//! One circuit's key on one device, behind blocking calls.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use cuzk_core::{
    Destination, Error, Instance, LoadedKey, Parameters, Progress, Proof, Prover, Result, Shape,
    Task, Trapdoor, VerifyingKey,
};
use futures::executor::block_on;
use parking_lot::Mutex;

use crate::BackendChoice;

/// How long a proof waits while other programs leave it no room on the card.
const ROOM_WAIT: Duration = Duration::from_secs(600);
const ROOM_RETRY: Duration = Duration::from_secs(1);

/// Proves instances of one circuit. Calls block, and may come from many threads at once.
///
/// Each constructor takes `blank`, which builds the circuit without its values. It is called once
/// to record the constraints, and again only to name one that a witness fails.
pub struct CircuitProver {
    // Dropped before its prover.
    key: Arc<dyn LoadedKey>,
    prover: Arc<dyn Prover>,
    parameters: Parameters,
    name_of: Box<dyn Fn(usize) -> Option<String> + Send + Sync>,
    has_proved: AtomicBool,
}

impl CircuitProver {
    /// Loads the `.params` file at `path` on the fastest device that works.
    pub fn open<C: Instance>(
        path: impl AsRef<Path>,
        blank: impl Fn() -> C + Send + Sync + 'static,
    ) -> Result<Self> {
        let parameters = Parameters::open(path)?;
        Self::new(crate::open(BackendChoice::Auto)?.value, parameters, blank)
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
        let key = block_on(prover.load(shape, parameters.clone()))?;
        let name_of = Box::new(move |row| blank().constraint_name(row));
        Ok(Self { key, prover, parameters, name_of, has_proved: false.into() })
    }

    /// Makes a development key in memory, on the fastest device that works. Its secrets are random
    /// and are not kept, but nobody else can know that, so a real deployment needs a ceremony.
    pub fn generate<C: Instance>(blank: impl Fn() -> C + Send + Sync + 'static) -> Result<Self> {
        let (prover, shape) =
            (crate::open(BackendChoice::Auto)?.value, Arc::new(blank().record()?));
        let trapdoor = Trapdoor::random(rand::rngs::OsRng);
        let making =
            prover.generate(shape.clone(), trapdoor, Destination::Memory, Progress::default());
        Self::with_shape(prover.clone(), block_on(making)?, shape, blank)
    }

    /// The key. [`Parameters::as_bytes`] gives the contents of its `.params` file.
    pub fn parameters(&self) -> &Parameters {
        &self.parameters
    }

    /// The key that checks this prover's proofs.
    pub fn verifying_key(&self) -> &VerifyingKey {
        self.key.verifying_key()
    }

    /// Computes the witness on this thread, proves it, and verifies the proof. If other programs
    /// have filled the card, it waits for up to ten minutes.
    pub fn prove(&self, circuit: impl Instance) -> Result<Proof> {
        let (task, began) = (Task::new(circuit.witness()?), Instant::now());
        loop {
            let proofs = block_on(self.prover.prove(&self.key, vec![task.clone()]));
            match proofs.into_iter().next().unwrap_or(Err(Error::Cancelled)) {
                Err(Error::OutOfDeviceMemory { .. })
                    if self.prover.memory().is_some() && began.elapsed() < ROOM_WAIT =>
                {
                    thread::sleep(ROOM_RETRY)
                }
                Err(error) => return Err(self.explain(error)),
                Ok(proof) => {
                    self.has_proved.store(true, Ordering::Relaxed);
                    return Ok(proof);
                }
            }
        }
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

    fn explain(&self, error: Error) -> Error {
        match error {
            Error::Unsatisfied { row } => {
                (self.name_of)(row).map_or(error, |path| Error::UnsatisfiedAt { row, path })
            }
            Error::InvalidProof if !self.has_proved.load(Ordering::Relaxed) => {
                Error::KeyNeverWorked
            }
            other => other,
        }
    }
}
