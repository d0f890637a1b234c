//! The keys of a benchmark, from a folder or made in memory, kept from one run to the next.

use std::sync::{Arc, Once, OnceLock};
use std::time::Instant;

use anyhow::{Result, ensure};
use cuzk::batch::{Key, status};
use cuzk::filecoin::{CircuitId, FilecoinProver, KeyFolder, Provenance, Request, Srs};
use cuzk::{Destination, Parameters, Prover, Relation, Shape, Trapdoor};
use futures::executor::block_on;
use parking_lot::Mutex;
use tracing::info_span;

use super::settings::Setup;
use crate::pipeline::{key_status, srs_for};
use crate::terminal::{Activity, warn_if_unofficial};

/// One seed for every run, so that the files kept by several can share a folder.
const SEED: u64 = 1;

/// One circuit's key.
pub struct Source {
    pub id: CircuitId,
    folder: Option<KeyFolder>,
    shape: OnceLock<Arc<Shape>>,
    made: Mutex<Made>,
    warned: Once,
}

#[derive(Default)]
struct Made {
    plain: Option<Parameters>,
    prepared: Option<Parameters>,
}

/// The seconds that a run spent on making a key in memory.
#[derive(Clone, Copy, Default)]
pub struct Making {
    pub key: Option<f64>,
    pub prepared: Option<f64>,
}

impl Source {
    /// The key in `folder`, or else a development key that is made when it is first needed.
    pub fn new(id: CircuitId, folder: Option<KeyFolder>) -> Arc<Self> {
        let (shape, made) = Default::default();
        Arc::new(Self { id, folder, shape, made, warned: Once::new() })
    }

    /// The key as a scheduler takes it. [`Source::make`] must come before it is loaded.
    pub fn key(self: &Arc<Self>, setup: &Setup) -> Key {
        let first = self.clone();
        let second = self.clone();
        let setup = setup.clone();
        Key::new(self.id.to_string(), move || first.shape(), move || second.open(&setup))
    }

    /// Does the part of the work that needs no device.
    pub fn ready(&self, key: &Key) -> cuzk::Result<()> {
        match self.folder {
            Some(_) => key.prepare(),
            None => info_span!("shape").in_scope(|| self.shape().map(drop)),
        }
    }

    /// Makes what `setup` needs of a key in memory, unless an earlier run has.
    pub fn make(&self, prover: &dyn Prover, setup: &Setup) -> Result<Making> {
        let id = self.id;
        let trapdoor = Trapdoor::from_seed(SEED);
        let mut making = Making::default();
        if self.folder.is_some() {
            return Ok(making);
        }
        let shape = self.shape()?;
        let mut made = self.made.lock();
        let plain = match &made.plain {
            Some(plain) => plain.clone(),
            None => {
                let activity = Activity::new(format!("Making the {id} key"));
                let began = Instant::now();
                let progress = activity.progress();
                let key = prover.generate(shape.clone(), trapdoor, Destination::Memory, progress);
                let key = made.plain.insert(block_on(key)?).clone();
                making.key = Some(began.elapsed().as_secs_f64());
                warn_if_unofficial(Provenance::Development);
                key
            }
        };
        if setup.prepared && made.prepared.is_none() {
            let activity = Activity::new(format!("Preparing the {id} key"));
            let began = Instant::now();
            let progress = activity.progress();
            let key = prover.prepare(shape, plain, Some(trapdoor), Destination::Memory, progress);
            made.prepared = Some(block_on(key)?);
            making.prepared = Some(began.elapsed().as_secs_f64());
        }
        Ok(making)
    }

    /// Lets go of a key in memory after its last load, so that the host holds only what the
    /// prover needs.
    pub fn forget(&self) {
        *self.made.lock() = Made::default();
    }

    /// The key as it was loaded. Refuses to time the plain path where the prepared one was asked for.
    pub fn status(&self, prover: &FilecoinProver, setup: &Setup) -> Result<status::KeyStatus> {
        let id = self.id;
        let loaded = key_status(prover, id)?;
        ensure!(
            loaded.is_prepared || !setup.prepared,
            "there is no usable prepared key for {id}; run `cuzk params prepare {id}`, or leave \
             out --prepared"
        );
        Ok(loaded)
    }

    pub fn srs(&self, request: &Request) -> Result<Option<Srs>> {
        match &self.folder {
            Some(folder) => srs_for(request, folder),
            None => Ok(request.needs_srs().then(|| Srs::development(SEED))),
        }
    }

    fn shape(&self) -> cuzk::Result<Arc<Shape>> {
        if let Some(shape) = self.shape.get() {
            return Ok(shape.clone());
        }
        let shape = Arc::new(self.id.shape()?);
        Ok(self.shape.get_or_init(|| shape).clone())
    }

    fn open(&self, setup: &Setup) -> cuzk::Result<Parameters> {
        let Some(folder) = &self.folder else {
            let made = self.made.lock();
            let key = if setup.prepared { &made.prepared } else { &made.plain };
            let gone = || cuzk::Error::Input("a key made in memory is loaded only once".to_owned());
            return key.clone().ok_or_else(gone);
        };
        let (key, provenance) =
            if setup.plain { folder.open_plain(self.id) } else { folder.open(self.id) }?;
        self.warned.call_once(|| warn_if_unofficial(provenance));
        Ok(key)
    }
}
