//! The benchmark of a daemon. The memory reported is the daemon's.

use std::sync::{Arc, Once};

use anyhow::{Result, ensure};
use cuzk::filecoin::KeyFolder;
use cuzk_daemon::Client;
use parking_lot::Mutex;

use super::Bench;
use super::report::Report;
use super::run::{Measured, Subject, measure};
use super::workload::Workload;
use crate::pipeline::srs_for;
use crate::terminal::{Activity, warn_if_unofficial};
use crate::timeline::Timeline;

pub fn run(
    bench: &Bench,
    address: &str,
    workload: &Workload,
    timeline: &Timeline,
    report: &mut Report,
) -> Result<Measured> {
    let read_keys = |folder: KeyFolder| -> Result<_> {
        let (key, _) = folder.verifying_key(workload.id)?;
        Ok((Arc::new(key), srs_for(&workload.first, &folder)?))
    };
    let keys = bench.common.folder().map(read_keys).transpose()?;
    let client = Client::connect(address)?;
    report.device = format!("{} at {address}", client.devices()?.join(", "));
    report.set_batch(bench.settings.setup.batch.map_or(1, usize::from), &bench.settings);
    let activity = Activity::new(format!("Waiting for the daemon to load the {} key", workload.id));
    client.preload(workload.id)?;
    drop(activity);

    let times = Mutex::new(Vec::new());
    let warned = Once::new();
    let subject = Subject {
        prove: &|sector, _| {
            let answer = client.prove(workload.identity.submission(workload.file(sector))?)?;
            warned.call_once(|| warn_if_unofficial(answer.provenance));
            times.lock().push(answer.times);
            Ok(answer.proof)
        },
        sample: &|| client.memory().ok()?,
        free_vram: &|| None,
    };
    let (proofs, _) = measure(&subject, &bench.settings, timeline.origin, report)?;
    let times = times.into_inner();
    let times = &times[times.len() - proofs.len()..];
    let mean =
        |stage: usize| times.iter().map(|took| took[stage].1).sum::<f64>() / times.len() as f64;
    report.stage_seconds =
        (0..).zip(times[0]).map(|(stage, (name, _))| (name, mean(stage))).collect();

    if let Some((key, srs)) = &keys {
        for (sector, proof) in proofs.iter().enumerate() {
            let is_valid = workload.parse(sector)?.verify(proof, key, srs.as_ref())?;
            ensure!(is_valid, "the daemon's proof does not verify; is --params its key folder?");
        }
    }
    let (verifying_key, srs) = keys.unzip();
    Ok(Measured { proofs, verifying_key, srs: srs.flatten() })
}
