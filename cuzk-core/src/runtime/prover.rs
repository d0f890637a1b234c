//! The interface that applications, batching and the daemon prove through.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::backend::{Device, DeviceMemory, Grouping, Node, Placement, Poseidon};
use crate::circuit::Shape;
use crate::error::{Error, Result};
use crate::groth16::{Proof, Task};
use crate::keyfile::{Parameters, VerifyingKey};
use crate::setup::{Destination, Progress, Trapdoor};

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
    /// renamed once it is checked. A prepared key that is there already is checked against the
    /// key's points, and kept if it is right. Any other file is replaced only if its name ends in
    /// `.prepared`, and a proving key never is.
    async fn prepare(
        &self,
        shape: Arc<Shape>,
        parameters: Parameters,
        trapdoor: Option<Trapdoor>,
        destination: Destination,
        progress: Progress,
    ) -> Result<Parameters>;

    /// Does [`Hashes::hash`](crate::backend::Hashes::hash) in its turn among the proofs, and gives
    /// `digests` back filled. Nothing checks them.
    async fn hash(
        &self,
        poseidon: Arc<Poseidon>,
        grouping: Grouping,
        nodes: Arc<Vec<Node>>,
        digests: Vec<Node>,
    ) -> Result<Vec<Node>>;

    /// Gives back the device's memory. Keys stay loaded, and take it again when they are used.
    async fn release_memory(&self) -> Result<()>;

    /// Has the device make a small key and prove with it. A wrong answer is an [`Error::Device`].
    async fn self_test(&self) -> Result<()>;

    /// Fails if the call in progress has not moved on for `patience`, and says what it waits for.
    /// It does not wait for the device, and a prover that cannot tell says that all is well.
    fn check_alive(&self, patience: Duration) -> Result<()>;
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
    fn is_prepared(&self) -> bool;

    /// Why proofs do without the prepared key that it was given. Some faults show only in a proof.
    fn prepared_fault(&self) -> Option<Error>;

    /// How many of the streamed bytes come from the disk, for want of host memory to cache them.
    fn disk_bytes(&self) -> u64;
}
