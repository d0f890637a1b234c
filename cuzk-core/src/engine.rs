//! Runs a backend on its own threads, behind the [`Prover`] interface.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rayon::ThreadPool;
use rayon::prelude::*;
use tracing::Span;

use crate::backend::Backend;
use crate::key::{Key, Survey};
use crate::prepared::{self, Prepared};
use crate::worker::{Worker, new_pool};
use crate::{
    Destination, Device, DeviceMemory, Error, LoadedKey, Parameters, Progress, Proof, Prover,
    Result, Shape, Task, Trapdoor, selftest, setup,
};

/// The Groth16 prover on backend `B`.
///
/// One thread feeds the device, call after call. Another verifies, and a third does the host's
/// part of loading, so that the device starts on the next call at once. Dropping the prover
/// waits for the calls already made.
pub struct Groth16<B> {
    feeder: Worker,
    verifier: Worker,
    loader: Worker,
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
            feeder: Worker::spawn("cuzk-feeder", pool)?,
            verifier: Worker::spawn("cuzk-verifier", new_pool("cuzk-verify", threads)?)?,
            loader: Worker::spawn("cuzk-loader", new_pool("cuzk-load", threads)?)?,
            backend: Arc::new(backend),
        })
    }

    /// The backend. Its arithmetic may be called only while the prover has no call in progress.
    pub fn backend(&self) -> &B {
        &self.backend
    }

    async fn prove_all(
        &self,
        key: &Arc<dyn LoadedKey>,
        tasks: Vec<Task>,
    ) -> Result<Vec<Result<Proof>>> {
        let key = (key.clone() as Arc<dyn Any + Send + Sync>).downcast::<Key<B>>().ok();
        let key = key
            .filter(|key| Arc::ptr_eq(&key.backend, &self.backend))
            .ok_or_else(|| Error::Input("the key was loaded by another prover".to_owned()))?;
        let prepared = key.form().prepared.clone();
        let mut proofs = self.prove_and_verify(&key, tasks.clone()).await?;
        if let Some(prepared) = prepared
            && let Some(fault) = self.fault_of(prepared, &proofs).await?
        {
            let falling_back = key.clone();
            self.feeder.run(move || falling_back.do_without_prepared(&fault)).await?;
            let failed = proofs.iter_mut().zip(tasks).filter(|(proof, _)| proof.is_err());
            let (places, tasks): (Vec<_>, Vec<_>) = failed.unzip();
            let again = self.prove_and_verify(&key, tasks).await?;
            places.into_iter().zip(again).for_each(|(place, proof)| *place = proof);
        }
        Ok(proofs)
    }

    async fn prove_and_verify(
        &self,
        key: &Arc<Key<B>>,
        tasks: Vec<Task>,
    ) -> Result<Vec<Result<Proof>>> {
        let (key, verifier) = (key.clone(), key.verifier.clone());
        let (proofs, tasks) = self.feeder.run(move || Ok((key.prove(&tasks), tasks))).await?;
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
        proofs: &[Result<Proof>],
    ) -> Result<Option<Error>> {
        let mut errors = proofs.iter().filter_map(|proof| proof.as_ref().err());
        if let Some(error) = errors.clone().find(|error| prepared.is_named_in(error)) {
            return Ok(Some(error.clone()));
        }
        if !errors.any(|error| matches!(error, Error::InvalidProof)) {
            return Ok(None);
        }
        self.loader.run(move || Ok(prepared.check_sum().err())).await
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
        let survey = self.loader.run(move || Survey::of(shape, parameters)).await?;
        let (backend, is_wanted) = (self.backend.clone(), self.feeder.is_wanted());
        Ok(Arc::new(self.feeder.run(move || Key::load(backend, survey, &is_wanted)).await?))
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
        let backend = self.backend.clone();
        self.feeder
            .run(move || setup::generate(&*backend, &shape, &trapdoor, &destination, &progress))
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
        let backend = self.backend.clone();
        let prepare = move || {
            prepared::prepare(&*backend, &shape, &parameters, trapdoor, &destination, &progress)
        };
        self.feeder.run(prepare).await
    }

    async fn release_memory(&self) -> Result<()> {
        let backend = self.backend.clone();
        self.feeder.run(move || backend.release()).await
    }

    async fn self_test(&self) -> Result<()> {
        let backend = self.backend.clone();
        self.feeder.run(move || selftest::of_backend(&backend)).await
    }

    fn check_alive(&self, patience: Duration) -> Result<()> {
        self.backend.check_alive(patience)
    }
}
