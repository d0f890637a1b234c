//! The benchmark on a device of this process.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use cuzk::filecoin::parts::KeyStore;
use cuzk::filecoin::{FilecoinProver, Request, Srs};
use cuzk::{Prover, Synthesis};

use super::Settings;
use super::keys::Source;
use super::memory::{sample_here, warn_if_shared};
use super::report::Report;
use super::run::{Subject, measure};
use super::settings::Setup;
use super::workload::{Answer, Workload};
use crate::pipeline::{beside, key_status, load};
use crate::terminal::Activity;
use crate::timeline::Timeline;

/// What one run leaves for the next.
pub struct Local {
    source: Arc<Source>,
    loaded: Option<Loaded>,
}

struct Loaded {
    setup: Setup,
    device: Arc<dyn Prover>,
    prover: FilecoinProver,
}

impl Local {
    pub fn new(source: Arc<Source>) -> Self {
        Self { source, loaded: None }
    }

    pub fn run(
        &mut self,
        settings: &Settings,
        is_last: bool,
        workload: &mut Workload,
        timeline: &Timeline,
        report: &mut Report,
    ) -> Result<Vec<Answer>> {
        let setup = &settings.setup;
        workload.srs = self.source.srs(&workload.first)?;
        // A prover that was set up otherwise is dropped first, and gives the card back.
        let loaded = match self.loaded.take().filter(|loaded| loaded.setup == *setup) {
            Some(loaded) => loaded,
            None => self.start(setup, workload.srs.clone(), timeline, report)?,
        };
        let Loaded { device, prover, .. } = &loaded;
        if is_last {
            self.source.forget();
        }
        let key = self.source.status(prover, setup)?;
        report.device = device.device().to_string();
        report.set_batch(key.batch_size, settings);

        let subject = Subject {
            prove: &|sector, progress| workload.prove(prover, sector, progress),
            sample: &|| sample_here(device.memory()),
            free_vram: &|| device.memory().map(|memory| memory.free),
        };
        let (answers, since) = measure(&subject, settings, timeline.origin, report)?;
        let per_sector = |(name, time)| (name, time / answers.len() as f64);
        report.stage_seconds = timeline.stages(since).into_iter().map(per_sector).collect();
        report.key = (&key_status(prover, self.source.id)?).into();
        self.loaded = Some(loaded);
        Ok(answers)
    }

    /// Brings the key onto the device, from its folder or from nothing.
    fn start(
        &self,
        setup: &Setup,
        srs: Option<Srs>,
        timeline: &Timeline,
        report: &mut Report,
    ) -> Result<Loaded> {
        let id = self.source.id;
        let key = self.source.key(setup);
        let began = Instant::now();
        let _activity = Activity::new(format!("Loading the {id} key"));
        let device = || setup.device.open().inspect(|prover| warn_if_shared(prover.memory()));
        let source = self.source.clone();
        let same_key = key.clone();
        let (device, ()) = beside(device, move || source.ready(&same_key))?;
        let making = self.source.make(&*device, setup)?;
        let keys = Arc::new(KeyStore::pinned());
        keys.pin(id, key, srs.map(Arc::new));
        let prover = load(device.clone(), keys, id, setup.config())?;

        report.key_seconds = making.key;
        report.prepare_seconds = making.prepared;
        let making: f64 = making.key.into_iter().chain(making.prepared).sum();
        report.ready_seconds = Some(began.elapsed().as_secs_f64() - making);
        let stages =
            ["open_device", "shape", "load_key"].map(|name| (name, timeline.total(name, began)));
        report.ready_stage_seconds = stages.into();
        Ok(Loaded { setup: setup.clone(), device, prover })
    }
}

pub fn single_core_witness(request: &Request) -> Result<f64> {
    let _activity = Activity::new("Making one witness on one core");
    rayon::ThreadPoolBuilder::new().num_threads(1).build()?.install(|| {
        let began = Instant::now();
        let _witness = request.witness(0)?;
        Ok(began.elapsed().as_secs_f64())
    })
}
