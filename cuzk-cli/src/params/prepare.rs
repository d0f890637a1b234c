//! `cuzk params prepare`: derives the form of a key that proves with less arithmetic.

use std::sync::Arc;
use std::time::Instant;
use std::{fs, slice, thread};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use cuzk::filecoin::{CircuitId, KeyFolder};
use cuzk::{Destination, Error, Parameters, Prover, Relation, Shape, Trapdoor};
use futures::executor::block_on;

use super::generate;
use super::manifest::Circuits;
use crate::args::DeviceArgs;
use crate::files::Output;
use crate::pipeline::beside;
use crate::terminal::{Activity, note, say, seconds};
use crate::timeline::print_warnings;

/// Each row costs the CPU a few milliseconds.
const SLOW_ROWS: usize = 1 << 21;

/// Prepares each of `circuits` that has no sound prepared key yet.
pub fn run(folder: &KeyFolder, circuits: &[Circuits], device: &DeviceArgs) -> Result<()> {
    print_warnings();
    let mut opened = None;
    for (id, key) in open_all(folder, circuits)? {
        if is_prepared(folder, id) {
            continue;
        }
        check_writable(folder, id)?;
        let device = || opened.take().map_or_else(|| device.open(), Ok);
        let (prover, shape) = beside(device, move || id.shape())?;
        if prover.memory().is_none() && shape.rows() > SLOW_ROWS {
            note(format_args!("warning: on the CPU, preparing the {id} key takes many core-hours"));
        }
        write(&*prover, folder, id, shape, key, None)?;
        opened = Some(prover);
    }
    Ok(())
}

/// Makes a development key, and then its prepared key from the same trapdoor.
pub fn generate_both(
    prover: &dyn Prover,
    folder: &KeyFolder,
    id: CircuitId,
    seed: Option<u64>,
) -> Result<()> {
    folder.check_not_production()?;
    KeyFolder::new(folder.prepared_path(id)).check_not_production()?;
    check_writable(folder, id)?;
    let seed = seed.unwrap_or_else(rand::random);
    let shape = thread::Builder::new().spawn(move || id.shape())?;
    generate(prover, folder, id, Some(seed))?;
    let shape = shape.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    write(prover, folder, id, shape, folder.open_plain(id)?.0, Some(Trapdoor::from_seed(seed)))
}

/// Opens every key first, so that a bad one is not found an hour later. A size stands for
/// the keys of that size that are there, since a host may serve only some kinds.
fn open_all(folder: &KeyFolder, circuits: &[Circuits]) -> Result<Vec<(CircuitId, Parameters)>> {
    let mut keys = Vec::new();
    for circuit in circuits {
        let (ids, before) = (Circuits::named(slice::from_ref(circuit)), keys.len());
        for &id in &ids {
            match folder.open_plain(id) {
                Err(Error::MissingKey { path })
                    if ids.len() > 1 && path == folder.params_path(id) =>
                {
                    note(format_args!("note: there is no {id} key to prepare"));
                }
                opened => keys.push((id, opened?.0)),
            }
        }
        let path = folder.path();
        ensure!(
            keys.len() > before,
            "{path:?} has no key of that size; name a folder with --params"
        );
    }
    keys.sort_by_key(|(id, _)| *id);
    keys.dedup_by_key(|(id, _)| *id);
    Ok(keys)
}

fn is_prepared(folder: &KeyFolder, id: CircuitId) -> bool {
    if folder.prepared_path(id).symlink_metadata().is_err() {
        return false;
    }
    let _activity = Activity::new(format!("Checking the prepared {id} key"));
    let checked = folder.open(id).and_then(|(key, _)| key.check_prepared());
    match &checked {
        Ok(()) => say(format_args!("The {id} key is already prepared")),
        Err(cause) => note(format_args!("note: preparing the {id} key again: {cause}")),
    }
    checked.is_ok()
}

/// Makes the folder of a prepared file, and tries it before the long work.
fn check_writable(folder: &KeyFolder, id: CircuitId) -> Result<()> {
    let path = folder.prepared_path(id);
    let parent = path.parent().unwrap_or(&path);
    let tried = fs::create_dir_all(parent).map_err(Into::into).and_then(|()| Output::new(&path));
    tried.map(drop).with_context(|| {
        format!("cannot keep prepared keys in {parent:?} (--prepared-dir names another folder)")
    })
}

fn write(
    prover: &dyn Prover,
    folder: &KeyFolder,
    id: CircuitId,
    shape: Shape,
    key: Parameters,
    trapdoor: Option<Trapdoor>,
) -> Result<()> {
    let (activity, began) = (Activity::new(format!("Preparing the {id} key")), Instant::now());
    let path = folder.prepared_path(id);
    let destination = Destination::File(path.clone());
    block_on(prover.prepare(Arc::new(shape), key, trapdoor, destination, activity.countdown()))?;
    drop(activity);
    say(format_args!(
        "Prepared the {id} key on {} in {}: {} ({})",
        prover.device(),
        seconds(began.elapsed().as_secs_f64()),
        path.display(),
        ByteSize(path.metadata().with_context(|| format!("cannot find {path:?}"))?.len()),
    ));
    Ok(())
}
