//! The benchmark of a daemon. The memory reported is the daemon's.

use std::sync::{Arc, Once};
use std::time::Instant;

use anyhow::{Result, ensure};
use cuzk_daemon::Client;
use parking_lot::Mutex;

use super::Bench;
use super::report::Report;
use super::run::{Subject, measure};
use super::workload::{Answer, Workload};
use crate::pipeline::srs_for;
use crate::terminal::{Activity, warn_if_unofficial};
use crate::timeline::Timeline;

pub fn run(
    bench: &Bench,
    address: &str,
    workload: &mut Workload,
    timeline: &Timeline,
    report: &mut Report,
) -> Result<Vec<Answer>> {
    let mut verifying_key = None;
    if let Some(folder) = bench.common.folder() {
        verifying_key = Some(Arc::new(folder.verifying_key(workload.id)?.0));
        workload.srs = srs_for(&workload.first, &folder)?;
    }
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
            let began = Instant::now();
            let answer = client.prove(workload.identity.submission(workload.file(sector))?)?;
            let seconds = began.elapsed().as_secs_f64();
            warned.call_once(|| warn_if_unofficial(answer.provenance));
            times.lock().push(answer.times);
            Ok(Answer { proof: answer.proof, verifying_key: verifying_key.clone(), seconds })
        },
        sample: &|| client.memory().ok()?,
        free_vram: &|| None,
    };
    let (answers, _) = measure(&subject, &bench.settings, timeline.origin, report)?;
    let times = times.into_inner();
    let times = &times[times.len() - answers.len()..];
    let mean =
        |stage: usize| times.iter().map(|took| took[stage].1).sum::<f64>() / times.len() as f64;
    report.stage_seconds =
        (0..).zip(times[0]).map(|(stage, (name, _))| (name, mean(stage))).collect();

    if let Some(key) = &verifying_key {
        for (sector, Answer { proof, .. }) in answers.iter().enumerate() {
            let is_valid = workload.parse(sector)?.verify(proof, key, workload.srs.as_ref())?;
            ensure!(is_valid, "the daemon's proof does not verify; is --params its key folder?");
        }
    }
    Ok(answers)
}
