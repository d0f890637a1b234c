//! The key folder as the daemon sees it: what it may prove, and with which keys.
//!
//! Other programs add, rewrite and remove keys at any time, so the folder is looked at again and
//! again. Only that looking and the loading of a key touch the disk, which may not answer.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use cuzk::batch::Key;
use cuzk::filecoin::{CircuitId, KeyFolder, Kind, Provenance, Srs};
use cuzk::{Error, Parameters, Relation, Result};
use tracing::{info, warn};

use crate::{Config, lock};

/// The identity, length and last change of a circuit's `.params`, `.vk` and prepared files.
type Stamp = [Option<(u64, u64, i64, i64)>; 3];

pub struct Keys {
    source: Source,
    /// Those that `srs.preload` names, whose absence is a fault.
    pub named: Vec<CircuitId>,
    circuits: Mutex<BTreeMap<CircuitId, Circuit>>,
    looked_at: Mutex<Instant>,
    srs: OnceLock<Arc<Srs>>,
}

struct Circuit {
    edition: Edition,
    stamp: Stamp,
    /// Whether the files had changed at the last look, so that someone may still be writing them.
    is_changing: bool,
    files: Result<Provenance>,
    /// What a load or a proof found wrong since the files last changed.
    fault: Option<String>,
}

/// A key as the scheduler knows it. When its files change, a new edition takes its place.
#[derive(Clone)]
pub struct Edition {
    pub key: Key,
    /// The files as they were when it was last loaded.
    loaded: Arc<Mutex<Option<(Stamp, Provenance)>>>,
}

impl Edition {
    pub fn is_official(&self) -> bool {
        matches!(*lock(&self.loaded), Some((_, Provenance::Official)))
    }
}

/// Whose a key is, or why it cannot be used.
pub type Verdict = Result<Provenance, String>;

#[derive(Clone)]
struct Source {
    folder: KeyFolder,
    allow_development: bool,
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

    fn stamp(&self, id: CircuitId) -> Stamp {
        let folder = &self.folder;
        [folder.params_path(id), folder.vk_path(id), folder.prepared_path(id)].map(|path| {
            let file = path.metadata().ok()?;
            Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        })
    }

    fn open(&self, id: CircuitId) -> Result<(Parameters, Provenance)> {
        self.vet(&id.to_string(), self.folder.open(id))
    }

    /// Opening a pipe would wait for its writer, and no other key would be looked at meanwhile.
    fn judge(&self, id: CircuitId) -> Result<Provenance> {
        let paths = [self.folder.params_path(id), self.folder.vk_path(id)];
        match paths.iter().find(|path| path.metadata().is_ok_and(|file| !file.is_file())) {
            Some(path) => Err(Error::Input(format!("{path:?} is not an ordinary file"))),
            None => Ok(self.open(id)?.1),
        }
    }

    fn edition(&self, id: CircuitId) -> Edition {
        let (source, loaded) = (self.clone(), Arc::<Mutex<_>>::default());
        let same_loaded = loaded.clone();
        let parameters = move || {
            let stamp = source.stamp(id);
            let (parameters, provenance) = source.open(id)?;
            match parameters.prepared_path() {
                Some(path) => info!("loading the {id} key, with the prepared key {path:?}"),
                None => info!("loading the {id} key"),
            }
            provenance.warning().inspect(|warning| warn!("{id}: {warning}"));
            *lock(&same_loaded) = Some((stamp, provenance));
            Ok(parameters)
        };
        let key = Key::new(id.to_string(), move || id.shape().map(Arc::new), parameters);
        let key = key.with_witness_bytes(id.witness_bytes());
        Edition { key: if id.kind() == Kind::WinningPost { key.reserved() } else { key }, loaded }
    }
}

impl Keys {
    /// Looks at every circuit's files.
    pub fn survey(config: &Config) -> Self {
        let source =
            Source { folder: config.key_folder(), allow_development: config.allow_dev_params };
        let circuit = |id| {
            let (stamp, files) = (source.stamp(id), source.judge(id));
            (
                id,
                Circuit {
                    edition: source.edition(id),
                    stamp,
                    is_changing: false,
                    files,
                    fault: None,
                },
            )
        };
        Self {
            named: config.srs.preload.iter().map(|id| id.0).collect(),
            circuits: Mutex::new(CircuitId::all().map(circuit).collect()),
            looked_at: Mutex::new(Instant::now()),
            srs: OnceLock::new(),
            source,
        }
    }

    pub fn log(&self) {
        let (folder, usable) = (self.source.folder.path(), self.usable());
        if usable.is_empty() {
            warn!("there is no usable key in {folder:?}, so every job will fail until one arrives");
        } else {
            let ids: Vec<_> = usable.iter().map(CircuitId::to_string).collect();
            info!("can prove {} with the keys in {folder:?}", ids.join(", "));
        }
    }

    /// Looks at the files again. Gives the keys that have changed, have since been left alone,
    /// and can be used.
    pub fn look(&self) -> Vec<CircuitId> {
        let settled = CircuitId::all().filter(|&id| self.look_at(id)).collect();
        *lock(&self.looked_at) = Instant::now();
        settled
    }

    fn look_at(&self, id: CircuitId) -> bool {
        let stamp = self.source.stamp(id);
        // The system's own errors, such as a lack of descriptors, pass with no change to the file.
        let (has_changed, had_error) = self.with(id, |circuit| {
            (circuit.stamp != stamp, matches!(circuit.files, Err(Error::Io { .. })))
        });
        let files = (has_changed || had_error).then(|| self.source.judge(id));
        self.with(id, |circuit| {
            if let Some(files) = files {
                if circuit.files.is_ok() && files.is_err() && stamp[0].is_none() {
                    warn!("the {id} key has been removed");
                }
                (circuit.stamp, circuit.files) = (stamp, files);
                (circuit.is_changing, circuit.fault) = (true, None);
                return false;
            }
            let has_settled = std::mem::take(&mut circuit.is_changing) && circuit.files.is_ok();
            let is_outdated =
                lock(&circuit.edition.loaded).is_some_and(|(loaded, _)| loaded != stamp);
            if has_settled && is_outdated {
                circuit.edition = self.source.edition(id);
            }
            has_settled
        })
    }

    fn with<T>(&self, id: CircuitId, work: impl FnOnce(&mut Circuit) -> T) -> T {
        work(lock(&self.circuits).get_mut(&id).expect("every circuit has an entry"))
    }

    pub fn since_last_look(&self) -> Duration {
        lock(&self.looked_at).elapsed()
    }

    /// The keys that are there, or that `srs.preload` says should be.
    pub fn verdicts(&self) -> Vec<(CircuitId, Verdict)> {
        let verdict =
            |(&id, circuit): (&CircuitId, &Circuit)| match (&circuit.files, &circuit.fault) {
                (Err(Error::MissingKey { path }), _)
                    if *path == self.source.folder.params_path(id) && !self.named.contains(&id) =>
                {
                    None
                }
                (Err(error), _) => Some((id, Err(error.to_string()))),
                (Ok(_), Some(fault)) => Some((id, Err(fault.clone()))),
                (&Ok(provenance), None) => Some((id, Ok(provenance))),
            };
        lock(&self.circuits).iter().filter_map(verdict).collect()
    }

    pub fn usable(&self) -> Vec<CircuitId> {
        self.verdicts()
            .into_iter()
            .filter_map(|(id, verdict)| verdict.is_ok().then_some(id))
            .collect()
    }

    /// Takes note of what a load or proof found: a fault of the key, or that there is none.
    pub fn set_fault(&self, id: CircuitId, edition: &Edition, fault: Option<String>) {
        self.with(id, |circuit| {
            if Arc::ptr_eq(&circuit.edition.loaded, &edition.loaded) {
                circuit.fault = fault;
            }
        });
    }

    pub fn get(&self, id: CircuitId) -> Edition {
        self.with(id, |circuit| circuit.edition.clone())
    }

    pub fn open(&self, id: CircuitId) -> Result<Parameters> {
        Ok(self.source.open(id)?.0)
    }

    /// Spares a job the queue when its key plainly is not there, and never was.
    pub fn check_present(&self, id: CircuitId) -> Result<()> {
        let is_known = self
            .with(id, |circuit| circuit.files.is_ok() || lock(&circuit.edition.loaded).is_some());
        let path = self.source.folder.params_path(id);
        if is_known || path.exists() { Ok(()) } else { Err(Error::MissingKey { path }) }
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
