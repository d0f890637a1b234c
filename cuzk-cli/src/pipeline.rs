//! One key on one device, ready to turn requests into verified proofs.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use cuzk::batch::{Config, Job, Key, Scheduler, status};
use cuzk::filecoin::{CircuitId, KeyFolder, Provenance, Request, Srs};
use cuzk::{Progress, Prover, Relation, VerifyingKey};
use futures::executor::block_on;

use crate::terminal::{Activity, note, warn_if_unofficial};

pub struct Pipeline {
    pub prover: Arc<dyn Prover>,
    scheduler: Scheduler,
    key: Key,
    id: CircuitId,
}

impl Pipeline {
    /// Opens the device while the shape is recorded.
    pub fn from_folder(
        device: impl FnOnce() -> Result<Arc<dyn Prover>>,
        folder: &KeyFolder,
        id: CircuitId,
        config: Config,
    ) -> Result<Self> {
        let _activity = Activity::new(format!("Loading the {id} key"));
        let (prepared, folder) = (folder.prepared_path(id), folder.clone());
        let parameters = move || {
            let (parameters, provenance) = folder.open(id)?;
            warn_if_unofficial(provenance);
            Ok(parameters)
        };
        let key = Key::new(id.to_string(), move || id.shape().map(Arc::new), parameters);
        let same_key = key.clone();
        let (prover, ()) = beside(device, move || same_key.prepare())?;
        let pipeline = Self::load(prover, key, id, config)?;
        if pipeline.key_status()?.is_prepared {
            note(format_args!("note: using the prepared key {}", prepared.display()));
        }
        Ok(pipeline)
    }

    pub fn load(prover: Arc<dyn Prover>, key: Key, id: CircuitId, config: Config) -> Result<Self> {
        let key = key.with_witness_bytes(id.witness_bytes());
        let scheduler = Scheduler::new(config, [prover.clone()])?;
        block_on(scheduler.preload(&key)?)?;
        Ok(Self { prover, scheduler, key, id })
    }

    /// Where the key's points are now.
    pub fn key_status(&self) -> Result<status::Key> {
        key_status(&self.scheduler, self.id)
    }

    /// The verified bytes that the chain takes, and the key that checks them.
    pub fn prove(
        &self,
        request: &Arc<Request>,
        srs: Option<&Srs>,
        progress: Progress,
    ) -> Result<(Vec<u8>, Arc<VerifyingKey>)> {
        let mut job = Job::new(&self.key, request.clone());
        job.progress = progress;
        let proved = block_on(self.scheduler.submit(job)?)?;
        let proof = request.join(&proved.proofs, &proved.verifying_key, srs)?;
        Ok((proof, proved.verifying_key))
    }
}

pub fn key_status(scheduler: &Scheduler, id: CircuitId) -> Result<status::Key> {
    let found = scheduler.status().keys.into_iter().find(|key| key.name == id.to_string());
    found.with_context(|| format!("the {id} key is no longer loaded"))
}

/// Runs `work` on another thread while the device opens. A device's error does not wait for it.
pub fn beside<T: Send + 'static>(
    device: impl FnOnce() -> Result<Arc<dyn Prover>>,
    work: impl FnOnce() -> cuzk::Result<T> + Send + 'static,
) -> Result<(Arc<dyn Prover>, T)> {
    let work = thread::Builder::new().spawn(work)?;
    Ok((device()?, work.join().unwrap_or_else(|panic| resume_unwind(panic))?))
}

/// The folder's aggregation key, if the request needs one.
pub fn srs_for(request: &Request, folder: &KeyFolder) -> Result<Option<Srs>> {
    let srs = request.needs_srs().then(|| folder.srs()).transpose()?;
    if let Some((_, Provenance::Development)) = srs {
        note("warning: the aggregation SRS is not Filecoin's: the chain will reject its proofs");
    }
    Ok(srs.map(|(srs, _)| srs))
}
