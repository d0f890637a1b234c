//! The key folder as the daemon sees it: what it may prove, and with which keys.
//!
//! Other programs add, rewrite and remove keys at any time, so the folder is looked at again and
//! again. Only that looking and the loading of a key touch the disk, which may not answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk::filecoin::parts::{Edition, KeyStore, Stamp};
use cuzk::filecoin::{CircuitId, Provenance};
use cuzk::{Error, Result};
use parking_lot::Mutex;
use tracing::{info, warn};

use crate::Config;

/// A load that failed is tried again so often, while a caller wants the key.
const RETRY: Duration = Duration::from_secs(30);

pub struct Keys {
    pub store: Arc<KeyStore>,
    circuits: Mutex<BTreeMap<CircuitId, Circuit>>,
    looked_at: Mutex<Instant>,
}

struct Circuit {
    stamp: Stamp,
    /// Whether the files had changed at the last look, so that someone may still be writing them.
    is_changing: bool,
    files: Result<Provenance>,
    /// Whether the key had been loaded before the last look. If not, a job may since have found
    /// good files where `files` has a fault.
    was_loaded: bool,
    /// Whether `srs.preload` or a caller has named it, so that its absence is a fault.
    is_wanted: bool,
    load: Load,
    /// What a job found wrong with it since the files last changed.
    fault: Option<String>,
}

/// How the last load went that no job had asked for.
enum Load {
    NotTried,
    Running,
    Done,
    Failed { why: String, at: Instant },
}

pub struct Verdict {
    pub id: CircuitId,
    /// Whose key a job would get, or why it would get none.
    pub usable: Result<Provenance, String>,
    /// What is wrong with the files of a key that still proves from its loaded copy.
    pub file_fault: Option<String>,
}

impl Verdict {
    pub fn fault(&self) -> Option<&str> {
        self.usable.as_ref().err().map(String::as_str)
    }
}

/// Opening a pipe would wait for its writer, and no other key would be looked at meanwhile.
fn judge(store: &KeyStore, id: CircuitId) -> Result<Provenance> {
    let paths = [store.folder().params_path(id), store.folder().vk_path(id)];
    match paths.iter().find(|path| path.metadata().is_ok_and(|file| !file.is_file())) {
        Some(path) => Err(Error::Input(format!("{path:?} is not an ordinary file"))),
        None => Ok(store.open(id)?.1),
    }
}

impl Keys {
    /// Looks at every circuit's files.
    pub fn survey(config: &Config) -> Self {
        let store = KeyStore::new(config.key_folder());
        let store = Arc::new(store.allowing_development(config.allow_dev_params));
        let circuit = |id| {
            let circuit = Circuit {
                stamp: store.stamp(id),
                is_changing: false,
                files: judge(&store, id),
                was_loaded: false,
                is_wanted: config.srs.preload.iter().any(|named| named.0 == id),
                load: Load::NotTried,
                fault: None,
            };
            (id, circuit)
        };
        Self {
            circuits: Mutex::new(CircuitId::all().map(circuit).collect()),
            looked_at: Mutex::new(Instant::now()),
            store,
        }
    }

    pub fn log(&self) {
        let folder = self.store.folder().path();
        let usable = self.usable();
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
        *self.looked_at.lock() = Instant::now();
        settled
    }

    fn look_at(&self, id: CircuitId) -> bool {
        let was_loaded = self.store.has_been_loaded(id);
        let stamp = self.store.stamp(id);
        // The system's own errors, such as a lack of descriptors, pass with no change to the file.
        let (has_changed, had_error) = self.with(id, |circuit| {
            (circuit.stamp != stamp, matches!(circuit.files, Err(Error::Io { .. })))
        });
        let files = (has_changed || had_error).then(|| judge(&self.store, id));
        self.with(id, |circuit| {
            circuit.was_loaded = was_loaded;
            if let Some(files) = files {
                if circuit.files.is_ok() && files.is_err() && stamp[0].is_none() {
                    warn!("the {id} key has been removed");
                }
                circuit.stamp = stamp;
                circuit.files = files;
                circuit.is_changing = true;
                circuit.fault = None;
                if matches!(circuit.load, Load::Failed { .. }) {
                    circuit.load = Load::NotTried;
                }
                return false;
            }
            let has_settled = std::mem::take(&mut circuit.is_changing) && circuit.files.is_ok();
            if has_settled {
                self.store.renew(id, stamp);
            }
            has_settled
        })
    }

    fn with<T>(&self, id: CircuitId, work: impl FnOnce(&mut Circuit) -> T) -> T {
        work(self.circuits.lock().get_mut(&id).expect("every circuit has an entry"))
    }

    pub fn since_last_look(&self) -> Duration {
        self.looked_at.lock().elapsed()
    }

    /// The keys that are there or are wanted. `is_loaded` tells whether a device has a key now.
    pub fn verdicts(&self, is_loaded: impl Fn(CircuitId) -> bool) -> Vec<Verdict> {
        let verdict = |(&id, circuit): (&CircuitId, &Circuit)| {
            let loaded = is_loaded(id).then(|| self.store.get(id).provenance()).flatten();
            let file_fault = circuit.files.as_ref().err();
            let is_absent = matches!(file_fault, Some(Error::MissingKey { path })
                if *path == self.store.folder().params_path(id));
            if is_absent && !circuit.is_wanted && loaded.is_none() {
                return None;
            }
            let usable = match (&circuit.fault, &circuit.load, loaded) {
                (Some(fault), ..) => Err(fault.clone()),
                (None, _, Some(provenance)) => Ok(provenance),
                (None, Load::Failed { why, .. }, None) => Err(why.clone()),
                (None, _, None) => circuit.files.as_ref().copied().map_err(Error::to_string),
            };
            let file_fault = file_fault.filter(|_| usable.is_ok() && circuit.was_loaded);
            Some(Verdict { id, usable, file_fault: file_fault.map(Error::to_string) })
        };
        self.circuits.lock().iter().filter_map(verdict).collect()
    }

    /// The keys that could be loaded.
    pub fn usable(&self) -> Vec<CircuitId> {
        let verdicts = self.verdicts(|_| false).into_iter();
        verdicts.filter(|key| key.usable.is_ok()).map(|key| key.id).collect()
    }

    pub fn is_wanted(&self, id: CircuitId) -> bool {
        self.with(id, |circuit| circuit.is_wanted)
    }

    /// Marks a key as wanted. Says whether it is for this caller to load it.
    pub fn want(&self, id: CircuitId) -> bool {
        self.with(id, |circuit| {
            circuit.is_wanted = true;
            let is_due = match circuit.load {
                Load::NotTried => true,
                Load::Failed { at, .. } => at.elapsed() > RETRY,
                Load::Running | Load::Done => false,
            };
            let must_load = is_due && circuit.files.is_ok() && !circuit.is_changing;
            match &mut circuit.load {
                // It stays failed until it has been seen to load.
                Load::Failed { at, .. } if must_load => *at = Instant::now(),
                load if must_load => *load = Load::Running,
                _ => {}
            }
            must_load
        })
    }

    pub fn has_loaded(&self, id: CircuitId) -> bool {
        self.with(id, |circuit| matches!(circuit.load, Load::Done))
    }

    pub fn note_load(&self, id: CircuitId, outcome: Result<(), String>) {
        let failed = |why| Load::Failed { why, at: Instant::now() };
        self.with(id, |circuit| circuit.load = outcome.map_or_else(failed, |()| Load::Done));
    }

    /// Takes note of what a job found: a fault of the key, or that there is none.
    pub fn set_fault(&self, id: CircuitId, edition: &Edition, fault: Option<String>) {
        self.with(id, |circuit| {
            if self.store.get(id).is(edition) {
                circuit.fault = fault;
            }
        });
    }

    /// Spares a job the queue when its key plainly is not there, and never was.
    pub fn check_present(&self, id: CircuitId) -> Result<()> {
        let is_known =
            self.with(id, |circuit| circuit.files.is_ok()) || self.store.has_been_loaded(id);
        let path = self.store.folder().params_path(id);
        if is_known || path.exists() { Ok(()) } else { Err(Error::MissingKey { path }) }
    }
}
