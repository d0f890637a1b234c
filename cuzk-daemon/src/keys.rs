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

pub struct Keys {
    pub store: Arc<KeyStore>,
    /// Those that `srs.preload` names, whose absence is a fault.
    pub named: Vec<CircuitId>,
    circuits: Mutex<BTreeMap<CircuitId, Circuit>>,
    looked_at: Mutex<Instant>,
}

struct Circuit {
    stamp: Stamp,
    /// Whether the files had changed at the last look, so that someone may still be writing them.
    is_changing: bool,
    files: Result<Provenance>,
    /// What a load or a proof found wrong since the files last changed.
    fault: Option<String>,
}

/// Whose a key is, or why it cannot be used.
pub type Verdict = Result<Provenance, String>;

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
            let (stamp, files) = (store.stamp(id), judge(&store, id));
            (id, Circuit { stamp, is_changing: false, files, fault: None })
        };
        Self {
            named: config.srs.preload.iter().map(|id| id.0).collect(),
            circuits: Mutex::new(CircuitId::all().map(circuit).collect()),
            looked_at: Mutex::new(Instant::now()),
            store,
        }
    }

    pub fn log(&self) {
        let (folder, usable) = (self.store.folder().path(), self.usable());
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
        let stamp = self.store.stamp(id);
        // The system's own errors, such as a lack of descriptors, pass with no change to the file.
        let (has_changed, had_error) = self.with(id, |circuit| {
            (circuit.stamp != stamp, matches!(circuit.files, Err(Error::Io { .. })))
        });
        let files = (has_changed || had_error).then(|| judge(&self.store, id));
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

    /// The keys that are there, or that `srs.preload` says should be.
    pub fn verdicts(&self) -> Vec<(CircuitId, Verdict)> {
        let verdict =
            |(&id, circuit): (&CircuitId, &Circuit)| match (&circuit.files, &circuit.fault) {
                (Err(Error::MissingKey { path }), _)
                    if *path == self.store.folder().params_path(id)
                        && !self.named.contains(&id) =>
                {
                    None
                }
                (Err(error), _) => Some((id, Err(error.to_string()))),
                (Ok(_), Some(fault)) => Some((id, Err(fault.clone()))),
                (&Ok(provenance), None) => Some((id, Ok(provenance))),
            };
        self.circuits.lock().iter().filter_map(verdict).collect()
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
            if self.store.get(id).is(edition) {
                circuit.fault = fault;
            }
        });
    }

    /// Spares a job the queue when its key plainly is not there, and never was.
    pub fn check_present(&self, id: CircuitId) -> Result<()> {
        let is_known = self.with(id, |circuit| circuit.files.is_ok())
            || self.store.get(id).provenance().is_some();
        let path = self.store.folder().params_path(id);
        if is_known || path.exists() { Ok(()) } else { Err(Error::MissingKey { path }) }
    }
}
