//! Runs a backend on its own threads, behind the [`Prover`] interface.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rayon::ThreadPool;
use rayon::prelude::*;
use tracing::Span;

use super::prover::{LoadedKey, Prover};
use super::queue::{CallQueue, new_pool};
use crate::backend::{Backend, Device, DeviceMemory, Grouping, Node, Placement, Poseidon};
use crate::circuit::Shape;
use crate::error::{Error, Result};
use crate::groth16::{HostKey, Proof, ProvingKey, Task, only_plain_key_proves, prove_tasks};
use crate::keyfile::{Parameters, Prepared, VerifyingKey};
use crate::setup::{Destination, Progress, Trapdoor, generate, prepare};

/// The Groth16 prover on backend `B`.
///
/// One thread feeds the device, call after call. Another verifies, and a third does the host's
/// part of loading, so that the device starts on the next call at once. Dropping the prover
/// waits for the calls already made.
pub struct Groth16<B> {
    feeder: CallQueue,
    verifier: CallQueue,
    loader: CallQueue,
    backend: Arc<B>,
}

impl<B: Backend> Groth16<B> {
    /// A prover with a pool of its own, of rayon's default size, for its work on the host.
    pub fn new(backend: B) -> Result<Self> {
        Self::with_pool(backend, new_pool("cuzk-host", 0)?)
    }

    /// A prover whose backend works in `pool`, where nothing may block on the prover.
    /// Verification and loading each get another pool of the same size.
    pub fn with_pool(backend: B, pool: Arc<ThreadPool>) -> Result<Self> {
        // In one pool, a thread that waits inside a verification could pick up the next call,
        // and hold a finished proof back until that call ended.
        let threads = pool.current_num_threads();
        Ok(Self {
            feeder: CallQueue::spawn("cuzk-feeder", pool)?,
            verifier: CallQueue::spawn("cuzk-verifier", new_pool("cuzk-verify", threads)?)?,
            loader: CallQueue::spawn("cuzk-loader", new_pool("cuzk-load", threads)?)?,
            backend: Arc::new(backend),
        })
    }

    /// The backend. Its arithmetic may be called only while the prover has no call in progress.
    pub fn backend(&self) -> &B {
        &self.backend
    }

    /// Proves again without the prepared key, if that is why some of the tasks fail.
    async fn prove_all(
        &self,
        key: &Arc<dyn LoadedKey>,
        tasks: Vec<Task>,
    ) -> Result<Vec<Result<Proof>>> {
        let loaded = (key.clone() as Arc<dyn Any + Send + Sync>).downcast::<Loaded<B>>().ok();
        let loaded = loaded
            .filter(|loaded| Arc::ptr_eq(&loaded.backend, &self.backend))
            .ok_or_else(|| Error::Input("the key was loaded by another prover".to_owned()))?;
        let prepared = loaded.key.prepared();
        let mut proofs = self.prove_and_verify(&loaded, tasks.clone()).await?;
        if let Some(prepared) = prepared
            && let Some(fault) = self.fault_of(prepared, &loaded, &tasks, &proofs).await?
        {
            self.with_key(&loaded, |backend, key| key.do_without_prepared(backend, fault)).await?;
            let failed = proofs.iter_mut().zip(tasks).filter(|(proof, _)| proof.is_err());
            let (places, tasks): (Vec<_>, Vec<_>) = failed.unzip();
            let again = self.prove_and_verify(&loaded, tasks).await?;
            places.into_iter().zip(again).for_each(|(place, proof)| *place = proof);
        }
        Ok(proofs)
    }

    async fn prove_and_verify(
        &self,
        loaded: &Arc<Loaded<B>>,
        tasks: Vec<Task>,
    ) -> Result<Vec<Result<Proof>>> {
        let prove = |backend: &B, key: &_| Ok((prove_tasks(backend, key, &tasks), tasks));
        let (proofs, tasks) = self.with_key(loaded, prove).await?;
        let verifier = loaded.key.verifier.clone();
        let verify = move || {
            let span = Span::current();
            let verify = |(proof, task): (Result<Proof>, &Task)| {
                span.in_scope(|| verifier.verify(proof?, &task.witness))
            };
            Ok(proofs.into_par_iter().zip(&tasks).map(verify).collect())
        };
        self.verifier.run(verify).await
    }

    /// What is wrong with the prepared key, if that is why some of `proofs` failed.
    async fn fault_of(
        &self,
        prepared: Prepared,
        loaded: &Arc<Loaded<B>>,
        tasks: &[Task],
        proofs: &[Result<Proof>],
    ) -> Result<Option<Error>> {
        let mut errors = proofs.iter().filter_map(|proof| proof.as_ref().err());
        if let Some(fault) = errors.find(|error| matches!(error, Error::PreparedKey { .. })) {
            return Ok(Some(fault.clone()));
        }
        let is_invalid = |proof: &Result<Proof>| matches!(proof, Err(Error::InvalidProof));
        let Some(invalid) = proofs.iter().position(is_invalid) else { return Ok(None) };
        // A call that was ahead of this one may have found the fault meanwhile.
        if let Some(fault) = loaded.key.prepared_fault() {
            return Ok(Some(fault));
        }
        let file = prepared.clone();
        if let Some(fault) = self.loader.run(move || Ok(file.check_sum().err())).await? {
            return Ok(Some(fault));
        }
        // A file that was prepared from a damaged copy of the key has a good checksum.
        let fault = prepared.fault("its proofs do not verify, and those of the key itself do");
        let task = tasks[invalid].clone();
        self.with_key(loaded, move |backend, key| {
            Ok(only_plain_key_proves(backend, key, prepared, &task).then_some(fault))
        })
        .await
    }

    /// Runs `work` in its turn on the device.
    async fn with_backend<T: Send + 'static>(
        &self,
        work: impl FnOnce(&B) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let backend = self.backend.clone();
        self.feeder.run(move || work(&backend)).await
    }

    async fn with_key<T: Send + 'static>(
        &self,
        loaded: &Arc<Loaded<B>>,
        work: impl FnOnce(&B, &ProvingKey<B>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let loaded = loaded.clone();
        self.with_backend(move |backend| work(backend, &loaded.key)).await
    }
}

#[async_trait]
impl<B: Backend> Prover for Groth16<B> {
    fn device(&self) -> Device {
        self.backend.device()
    }

    fn memory(&self) -> Option<DeviceMemory> {
        self.backend.memory()
    }

    async fn load(&self, shape: Arc<Shape>, parameters: Parameters) -> Result<Arc<dyn LoadedKey>> {
        let host_key = self.loader.run(move || HostKey::open(shape, parameters)).await?;
        let is_wanted = self.feeder.is_wanted();
        let backend = self.backend.clone();
        let load = move || {
            let key = ProvingKey::load(&*backend, host_key, &is_wanted)?;
            Ok(Loaded { key, backend })
        };
        Ok(Arc::new(self.feeder.run(load).await?))
    }

    async fn prove(&self, key: &Arc<dyn LoadedKey>, tasks: Vec<Task>) -> Vec<Result<Proof>> {
        let count = tasks.len();
        self.prove_all(key, tasks).await.unwrap_or_else(|error| vec![Err(error); count])
    }

    async fn generate(
        &self,
        shape: Arc<Shape>,
        trapdoor: Trapdoor,
        destination: Destination,
        progress: Progress,
    ) -> Result<Parameters> {
        self.with_backend(move |backend| {
            generate(backend, &shape, &trapdoor, &destination, &progress)
        })
        .await
    }

    async fn prepare(
        &self,
        shape: Arc<Shape>,
        parameters: Parameters,
        trapdoor: Option<Trapdoor>,
        destination: Destination,
        progress: Progress,
    ) -> Result<Parameters> {
        self.with_backend(move |backend| {
            prepare(backend, &shape, &parameters, trapdoor, &destination, &progress)
        })
        .await
    }

    async fn hash(
        &self,
        poseidon: Arc<Poseidon>,
        grouping: Grouping,
        nodes: Arc<Vec<Node>>,
        mut digests: Vec<Node>,
    ) -> Result<Vec<Node>> {
        self.with_backend(move |backend| {
            backend.hash(&poseidon, grouping, &nodes, &mut digests)?;
            Ok(digests)
        })
        .await
    }

    async fn release_memory(&self) -> Result<()> {
        self.with_backend(B::release).await
    }

    async fn self_test(&self) -> Result<()> {
        self.with_backend(B::self_test).await
    }

    fn check_alive(&self, patience: Duration) -> Result<()> {
        self.backend.check_alive(patience)
    }
}

/// A key, with the backend that it is on.
struct Loaded<B: Backend> {
    key: ProvingKey<B>,
    backend: Arc<B>,
}

impl<B: Backend> LoadedKey for Loaded<B> {
    fn verifying_key(&self) -> &VerifyingKey {
        self.key.verifying_key()
    }

    fn placement(&self) -> Placement {
        self.key.placement(&self.backend)
    }

    fn is_prepared(&self) -> bool {
        self.key.prepared().is_some()
    }

    fn prepared_fault(&self) -> Option<Error> {
        self.key.prepared_fault()
    }

    fn disk_bytes(&self) -> u64 {
        self.key.disk_bytes()
    }
}
