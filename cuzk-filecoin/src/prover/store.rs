//! The keys of a folder, as a scheduler takes them.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use cuzk_batch::Key;
use cuzk_core::{Error, FileStamp, Parameters, Relation, Result};
use parking_lot::Mutex;
use tracing::{info, warn};

use crate::{CircuitId, KeyFolder, Kind, Provenance, Srs};

/// Changes whenever a circuit's `.params`, `.vk` or prepared file does.
pub type Stamp = [Option<FileStamp>; 3];

/// A key as the scheduler knows it. When its files change, a new edition takes its place.
#[derive(Clone)]
pub struct Edition {
    pub key: Key,
    /// The files as they were when it was last loaded.
    loaded: Arc<Mutex<Option<(Stamp, Provenance)>>>,
}

impl Edition {
    fn new(id: CircuitId, key: Key, loaded: Arc<Mutex<Option<(Stamp, Provenance)>>>) -> Self {
        let key = key.with_witness_bytes(id.witness_bytes());
        Self { key: if id.kind() == Kind::WinningPost { key.reserved() } else { key }, loaded }
    }

    /// Whose key it is, once it has been loaded.
    pub fn provenance(&self) -> Option<Provenance> {
        self.loaded.lock().map(|(_, provenance)| provenance)
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.loaded, &other.loaded)
    }

    fn is_older_than(&self, stamp: Stamp) -> bool {
        self.loaded.lock().is_some_and(|(loaded, _)| loaded != stamp)
    }
}

pub struct KeyStore {
    folder: KeyFolder,
    allow_development: bool,
    editions: Mutex<BTreeMap<CircuitId, Edition>>,
    srs: OnceLock<Arc<Srs>>,
}

impl KeyStore {
    pub fn new(folder: KeyFolder) -> Self {
        Self { folder, allow_development: false, editions: Mutex::default(), srs: OnceLock::new() }
    }

    /// A store with no folder, for keys that are given to [`KeyStore::pin`].
    pub fn pinned() -> Self {
        Self::new(KeyFolder::new(""))
    }

    pub fn allowing_development(self, allow_development: bool) -> Self {
        Self { allow_development, ..self }
    }

    /// Uses `key`, and `srs` if there is one, in place of the folder's.
    pub fn pin(&self, id: CircuitId, key: Key, srs: Option<Arc<Srs>>) {
        self.editions.lock().insert(id, Edition::new(id, key, Arc::default()));
        drop(srs.map(|srs| self.srs.set(srs)));
    }

    pub fn folder(&self) -> &KeyFolder {
        &self.folder
    }

    pub fn stamp(&self, id: CircuitId) -> Stamp {
        let folder = &self.folder;
        [folder.params_path(id), folder.vk_path(id), folder.prepared_path(id)]
            .map(|path| FileStamp::at(&path))
    }

    pub fn open(&self, id: CircuitId) -> Result<(Parameters, Provenance)> {
        self.vet(&id.to_string(), self.folder.open(id))
    }

    /// The present edition. It does not touch the disk, which may not answer.
    pub fn get(&self, id: CircuitId) -> Edition {
        self.editions.lock().entry(id).or_insert_with(|| self.edition(id)).clone()
    }

    /// Whether the present edition has ever been loaded. It starts none.
    pub fn has_been_loaded(&self, id: CircuitId) -> bool {
        self.editions.lock().get(&id).is_some_and(|edition| edition.provenance().is_some())
    }

    /// Starts a new edition if the files have changed since the present one was loaded.
    pub fn renew(&self, id: CircuitId, stamp: Stamp) {
        if let Some(edition) = self.editions.lock().get_mut(&id)
            && edition.is_older_than(stamp)
        {
            *edition = self.edition(id);
        }
    }

    /// The same for a caller that does not watch the folder. While a file is half written, the
    /// copy that is loaded is the better one.
    pub(super) fn refresh(&self, id: CircuitId) {
        let stamp = self.stamp(id);
        if self.get(id).is_older_than(stamp) && self.open(id).is_ok() {
            self.renew(id, stamp);
        }
    }

    pub fn srs(&self) -> Result<Arc<Srs>> {
        if let Some(srs) = self.srs.get() {
            return Ok(srs.clone());
        }
        let (srs, provenance) = self.vet("aggregation", self.folder.srs())?;
        provenance.warning().inspect(|warning| warn!("aggregation SRS: {warning}"));
        Ok(self.srs.get_or_init(|| Arc::new(srs)).clone())
    }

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

    fn edition(&self, id: CircuitId) -> Edition {
        // The key may outlive this store, so it is opened through another like it.
        let source = Self::new(self.folder.clone()).allowing_development(self.allow_development);
        let loaded = Arc::<Mutex<_>>::default();
        let same_loaded = loaded.clone();
        let parameters = move || {
            let stamp = source.stamp(id);
            let (parameters, provenance) = source.open(id)?;
            match parameters.prepared_path() {
                Some(path) => info!("loading the {id} key, with the prepared key {path:?}"),
                None => info!("loading the {id} key"),
            }
            provenance.warning().inspect(|warning| warn!("{id}: {warning}"));
            *same_loaded.lock() = Some((stamp, provenance));
            Ok(parameters)
        };
        let key = Key::new(id.to_string(), move || id.shape().map(Arc::new), parameters);
        Edition::new(id, key, loaded)
    }
}
