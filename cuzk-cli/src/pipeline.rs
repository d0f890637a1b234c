//! Starting a prover for one key on one device.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use cuzk::Prover;
use cuzk::batch::{Config, Scheduler, status};
use cuzk::filecoin::parts::KeyStore;
use cuzk::filecoin::{CircuitId, FilecoinProver, KeyFolder, Provenance, Request, Srs};

use crate::terminal::note;

/// A prover with the key of `id` loaded.
pub fn load(
    device: Arc<dyn Prover>,
    keys: Arc<KeyStore>,
    id: CircuitId,
    config: Config,
) -> Result<FilecoinProver> {
    let prover = FilecoinProver::with_store(Scheduler::new(config, [device])?, keys);
    prover.preload(id)?;
    Ok(prover)
}

/// Where a key's points are now.
pub fn key_status(prover: &FilecoinProver, id: CircuitId) -> Result<status::KeyStatus> {
    let mut keys = prover.scheduler().status().keys.into_iter();
    let found = keys.find(|key| key.name == id.to_string());
    found.with_context(|| format!("the {id} key is no longer loaded"))
}

/// Runs `work` on another thread while the device opens. A device's error does not wait for it.
pub fn beside<T: Send + 'static>(
    device: impl FnOnce() -> Result<Arc<dyn Prover>>,
    work: impl FnOnce() -> cuzk::Result<T> + Send + 'static,
) -> Result<(Arc<dyn Prover>, T)> {
    let work = thread::Builder::new().spawn(work)?;
    Ok((device()?, joined(work.join())?))
}

/// What a thread gave. Its panic goes on in this one.
pub fn joined<T>(outcome: thread::Result<T>) -> T {
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// The folder's aggregation key, if the request needs one.
pub fn srs_for(request: &Request, folder: &KeyFolder) -> Result<Option<Srs>> {
    let srs = request.needs_srs().then(|| folder.srs()).transpose()?;
    if let Some((_, Provenance::Development)) = srs {
        note("warning: the aggregation SRS is not Filecoin's: the chain will reject its proofs");
    }
    Ok(srs.map(|(srs, _)| srs))
}
