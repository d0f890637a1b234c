//! The key folder as the daemon sees it: what it may prove, and with which keys.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use cuzk::batch::Key;
use cuzk::filecoin::{CircuitId, KeyFolder, Kind, Provenance, Srs};
use cuzk::{Error, Parameters, Relation, Result};
use tracing::{info, warn};

pub struct Keys {
    source: Source,
    circuits: BTreeMap<CircuitId, (Key, PathBuf)>,
    srs: OnceLock<Arc<Srs>>,
    /// What was usable at start. A key that arrives later is still found when a job needs it.
    pub usable: BTreeMap<CircuitId, Provenance>,
    /// Why each of the others was not.
    unusable: BTreeMap<CircuitId, Error>,
}

#[derive(Clone)]
struct Source {
    folder: KeyFolder,
    allow_development: bool,
    /// The circuits whose key was Filecoin's when it was last loaded.
    official: Arc<Mutex<BTreeSet<CircuitId>>>,
}

impl Source {
    fn vet<T>(&self, what: &str, opened: Result<(T, Provenance)>) -> Result<(T, Provenance)> {
        let opened = opened?;
        if opened.1 != Provenance::Official && !self.allow_development {
            return Err(Error::Input(format!(
                "the {what} key in {:?} is not Filecoin's official one, so the chain would reject \
                 its proofs; fetch the official key or, for tests, pass --allow-dev-params",
                self.folder.path()
            )));
        }
        Ok(opened)
    }

    fn official(&self) -> MutexGuard<'_, BTreeSet<CircuitId>> {
        self.official.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn open(&self, id: CircuitId) -> Result<(Parameters, Provenance)> {
        self.vet(&id.to_string(), self.folder.open(id))
    }

    fn key(&self, id: CircuitId) -> Key {
        let source = self.clone();
        let parameters = move || {
            let (parameters, provenance) = source.open(id)?;
            match parameters.prepared_path() {
                Some(path) => info!("loading the {id} key, with the prepared key {path:?}"),
                None => info!("loading the {id} key"),
            }
            if let Some(warning) = provenance.warning() {
                warn!("{id}: {warning}");
                source.official().remove(&id);
            } else {
                source.official().insert(id);
            }
            Ok(parameters)
        };
        let key = Key::new(id.to_string(), move || id.shape().map(Arc::new), parameters);
        let key = key.with_witness_bytes(id.witness_bytes());
        if id.kind() == Kind::WinningPost { key.reserved() } else { key }
    }
}

impl Keys {
    /// Looks at every circuit's files, and logs what it finds.
    pub fn survey(folder: KeyFolder, allow_development: bool) -> Self {
        let source = Source { folder, allow_development, official: Arc::default() };
        let (mut usable, mut unusable) = (BTreeMap::new(), BTreeMap::new());
        for id in CircuitId::all() {
            match source.open(id) {
                Ok((_, provenance)) => drop(usable.insert(id, provenance)),
                Err(error) => drop(unusable.insert(id, error)),
            }
        }
        let entry = |id| (id, (source.key(id), source.folder.params_path(id)));
        let (circuits, srs) = (CircuitId::all().map(entry).collect(), OnceLock::new());
        let keys = Self { circuits, srs, usable, unusable, source };
        keys.log();
        keys
    }

    /// A provider has sectors of one size, and needs all four kinds at that size. So a missing
    /// key is a fault only where there is another of its size.
    pub fn faults(&self) -> impl Iterator<Item = (&CircuitId, &Error)> {
        self.unusable.iter().filter(|(id, error)| {
            !matches!(error, Error::MissingKey { .. })
                || self.usable.keys().any(|other| other.sector_size() == id.sector_size())
        })
    }

    fn log(&self) {
        let folder = self.source.folder.path();
        if self.usable.is_empty() {
            warn!("there is no usable key in {folder:?}, so every job will fail until one arrives");
        } else {
            info!("can prove {} with the keys in {folder:?}", list(self.usable.keys()));
        }
        if !self.unusable.is_empty() {
            info!("no key for {}", list(self.unusable.keys()));
        }
        self.faults().for_each(|(id, error)| warn!("cannot prove {id}: {error}"));
    }

    pub fn get(&self, id: CircuitId) -> &Key {
        &self.circuits[&id].0
    }

    pub fn open(&self, id: CircuitId) -> Result<Parameters> {
        Ok(self.source.open(id)?.0)
    }

    pub fn is_official(&self, id: CircuitId) -> bool {
        self.source.official().contains(&id)
    }

    /// Spares a job the queue when its key plainly is not there.
    pub fn check_present(&self, id: CircuitId) -> Result<()> {
        let path = &self.circuits[&id].1;
        if self.usable.contains_key(&id) || path.exists() {
            Ok(())
        } else {
            Err(Error::MissingKey { path: path.clone() })
        }
    }

    pub fn srs(&self) -> Result<Arc<Srs>> {
        if let Some(srs) = self.srs.get() {
            return Ok(srs.clone());
        }
        let (srs, provenance) = self.source.vet("aggregation", self.source.folder.srs())?;
        provenance.warning().inspect(|warning| warn!("aggregation: {warning}"));
        Ok(self.srs.get_or_init(|| Arc::new(srs)).clone())
    }
}

fn list<'a>(ids: impl Iterator<Item = &'a CircuitId>) -> String {
    ids.map(CircuitId::to_string).collect::<Vec<_>>().join(", ")
}
