//! The interface that applications, batching and the daemon prove through.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use blstrs::Scalar;

use crate::{
    Destination, Error, Parameters, Proof, Result, Shape, Trapdoor, VerifyingKey, Witness, selftest,
};

/// Makes verified proofs on one device.
///
/// The work runs on the prover's own threads, so the futures need no particular runtime. Proofs
/// are made in the order in which their calls are first polled. The stages are `tracing` spans.
///
/// ```
/// use bellperson::Circuit;
/// use cuzk_core::{Parameters, Proof, Prover, Result, Scalar, Shape, Task, Witness};
///
/// async fn prove<C: Circuit<Scalar>>(prover: &dyn Prover, blank: C, filled: C) -> Result<Proof> {
///     let key = prover.load(Shape::record(blank)?.into(), Parameters::open("my.params")?).await?;
///     prover.prove(&key, vec![Task::new(Witness::synthesize(filled)?)]).await.remove(0)
/// }
/// ```
#[async_trait]
pub trait Prover: Send + Sync {
    /// What the work runs on.
    fn device(&self) -> Device;

    /// The state of the device's own memory, if it has any.
    fn memory(&self) -> Option<DeviceMemory>;

    /// Checks that `parameters` fit `shape` and readies both. Dropping the key frees the device's copy.
    ///
    /// A card is filled with the key's points only as far as it is free, and only until another
    /// call waits. [`Error::OutOfDeviceMemory`] here means that the card is too small for the circuit.
    async fn load(&self, shape: Arc<Shape>, parameters: Parameters) -> Result<Arc<dyn LoadedKey>>;

    /// Proves each task with a key that this prover loaded, and verifies the proof.
    ///
    /// The results are in the tasks' order, and a bad or cancelled task fails no other.
    /// Where the key is streamed, tasks given together share passes over it.
    /// [`Error::OutOfDeviceMemory`] here means that another program holds the card for now.
    async fn prove(&self, key: &Arc<dyn LoadedKey>, tasks: Vec<Task>) -> Vec<Result<Proof>>;

    /// Makes a development key: whoever knows `trapdoor` can forge its proofs. The bytes
    /// are those that bellperson's `generate_parameters` gives.
    async fn generate(
        &self,
        shape: Arc<Shape>,
        trapdoor: Trapdoor,
        destination: Destination,
        progress: Progress,
    ) -> Result<Parameters>;

    /// Derives a prepared key, with which the same proofs take less work, and gives `parameters`
    /// with it attached. A development key's `trapdoor` is a shortcut to the same bytes.
    ///
    /// A file is written as `<destination>.partial`, from which a later call resumes, and is
    /// renamed once it is checked. It replaces a stale prepared key, and no other file.
    async fn prepare(
        &self,
        _shape: Arc<Shape>,
        _parameters: Parameters,
        _trapdoor: Option<Trapdoor>,
        _destination: Destination,
        _progress: Progress,
    ) -> Result<Parameters> {
        let cause = "this prover cannot prepare keys".to_owned();
        Err(Error::Unavailable { backend: self.device().backend, cause })
    }

    /// Gives back the device's memory. Keys stay loaded, and take it again when they are used.
    async fn release_memory(&self) -> Result<()> {
        Ok(())
    }

    /// Has the device make a small key and prove with it. A wrong answer is an [`Error::Device`].
    async fn self_test(&self) -> Result<()> {
        selftest::of_prover(self).await
    }

    /// Fails if the call in progress has not moved on for `patience`, and says what it waits for.
    /// It does not wait for the device, and a prover that cannot tell says that all is well.
    fn check_alive(&self, _patience: Duration) -> Result<()> {
        Ok(())
    }
}

/// A key and its circuit, ready on one prover.
///
/// ```
/// use bellperson::groth16::{prepare_verifying_key, verify_proof};
/// use cuzk_core::{LoadedKey, Proof, Result, Scalar};
///
/// fn is_valid(key: &dyn LoadedKey, proof: &Proof, inputs: &[Scalar]) -> Result<bool> {
///     Ok(verify_proof(&prepare_verifying_key(key.verifying_key()), proof, inputs)?)
/// }
/// ```
pub trait LoadedKey: Any + Send + Sync {
    /// The key that checks this key's proofs.
    fn verifying_key(&self) -> &VerifyingKey;

    /// Where the key's points are now.
    fn placement(&self) -> Placement;

    /// Whether proofs use a prepared key.
    fn is_prepared(&self) -> bool {
        false
    }

    /// How many of the streamed bytes come from the disk, for want of host memory to cache them.
    fn disk_bytes(&self) -> u64 {
        0
    }

    /// Whether other keys take this key's device memory as they need it, so that dropping the
    /// key makes no more room for them.
    fn is_elastic(&self) -> bool {
        false
    }
}

/// How a key's points are divided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// Decoded and kept where the arithmetic runs.
    pub resident_bytes: u64,
    /// Sent from the key's bytes on each pass.
    pub streamed_bytes: u64,
}

impl std::ops::AddAssign for Placement {
    fn add_assign(&mut self, other: Self) {
        self.resident_bytes += other.resident_bytes;
        self.streamed_bytes += other.streamed_bytes;
    }
}

/// The hardware behind a prover.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// `cpu`, `cuda` or `opencl`.
    pub backend: &'static str,
    /// The name that the driver gives.
    pub name: String,
    /// The position among the backend's devices.
    pub index: usize,
    /// Identifies a card across APIs and restarts, where the driver tells it.
    pub uuid: Option<[u8; 16]>,
    /// Whether it is a GPU that shares the host's memory. Beside a card with its own, it is
    /// used only when named.
    pub integrated: bool,
}

impl Device {
    /// A device with no UUID.
    pub fn new(backend: &'static str, name: impl Into<String>, index: usize) -> Self {
        Self { backend, name: name.into(), index, uuid: None, integrated: false }
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.backend, self.name)
    }
}

/// A device's memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceMemory {
    /// The size of the device.
    pub total: u64,
    /// What no process is using, by the driver's count where it has one.
    pub free: u64,
    /// What this prover has allocated.
    pub allocated: u64,
    /// Host memory that this prover has pinned for transfers.
    pub pinned_host: u64,
}

/// One proof to make.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Task {
    /// The values to prove.
    pub witness: Arc<Witness>,
    /// Drawn from the operating system if `None`.
    pub blinding: Option<Blinding>,
    /// Looked at before each stage. A cancelled task that is sent again with the same
    /// `Arc<Witness>` keeps the sums that it had.
    pub cancel: Cancel,
}

impl Task {
    /// A task with fresh blinding, which nothing cancels.
    pub fn new(witness: impl Into<Arc<Witness>>) -> Self {
        Self { witness: witness.into(), blinding: None, cancel: Cancel::default() }
    }

    /// Fixes the blinding. A proof whose blinding is known or reused does not hide its witness.
    pub fn with_blinding(self, blinding: Blinding) -> Self {
        Self { blinding: Some(blinding), ..self }
    }

    /// Lets `cancel` stop the task.
    pub fn with_cancel(self, cancel: Cancel) -> Self {
        Self { cancel, ..self }
    }
}

/// The two random scalars that hide a proof's witness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blinding {
    /// Blinds A.
    pub r: Scalar,
    /// Blinds B.
    pub s: Scalar,
}

/// A flag that stops the tasks that hold a clone of it.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// Stops the tasks at their next stage.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`Cancel::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Hears how far a long job has come. The default hears nothing.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<dyn Fn(u64, u64) + Send + Sync>>);

impl Progress {
    /// Calls `report(done, total)` as the work goes on, from any thread.
    pub fn new(report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(report)))
    }

    /// Tells the listener that `done` units of `total` are finished.
    pub fn report(&self, done: u64, total: u64) {
        if let Some(report) = &self.0 {
            report(done, total);
        }
    }
}
