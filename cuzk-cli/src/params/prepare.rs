//! `cuzk params prepare`: derives the form of a key that proves with less arithmetic.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Instant;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use cuzk::filecoin::{CircuitId, KeyFolder, Kind};
use cuzk::{Destination, Error, Parameters, Prover, Relation, Shape, Trapdoor};
use futures::executor::block_on;

use super::digests::{recall, remember};
use super::generate;
use super::manifest::Circuits;
use crate::args::DeviceArgs;
use crate::files::Output;
use crate::pipeline::{beside, joined};
use crate::terminal::{Activity, note, say, seconds};
use crate::timeline::print_warnings;

/// Each row costs the CPU a few milliseconds.
const SLOW_ROWS: usize = 1 << 21;
/// What is remembered of a prepared key that has passed its check.
const SOUND: &str = "sound";

/// Prepares each of `circuits` that has no sound prepared key yet.
pub fn run(folder: &KeyFolder, circuits: &[Circuits], device: &DeviceArgs) -> Result<()> {
    print_warnings();
    let mut opened = None;
    for (id, key) in open_all(folder, circuits)? {
        let is_new = !folder.prepared_path(id).exists();
        if is_new {
            check_writable(folder, id)?;
        }
        let device = || opened.take().map_or_else(|| device.open(), Ok);
        let (prover, shape) = beside(device, move || id.shape())?;
        if is_new && prover.memory().is_none() && shape.rows() > SLOW_ROWS {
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
    let shape = joined(shape.join())?;
    write(prover, folder, id, shape, folder.open_plain(id)?.0, Some(Trapdoor::from_seed(seed)))
}

/// Opens every key first, so that a bad one is not found an hour later. A size stands for the keys
/// of that size that are there, since a host may serve only some kinds, and that gain.
fn open_all(folder: &KeyFolder, circuits: &[Circuits]) -> Result<Vec<(CircuitId, Parameters)>> {
    let mut keys = Vec::new();
    for circuit in circuits {
        let mut ids = circuit.0.clone();
        if ids.len() > 1 {
            ids.retain(|&id| folder.params_path(id).symlink_metadata().is_ok());
            let path = folder.path();
            ensure!(
                !ids.is_empty(),
                "{path:?} has no key of that size; name a folder with --params"
            );
            for id in ids.extract_if(.., |id| !gains(*id)) {
                note(format_args!("note: the {id} key gains nothing by being prepared"));
            }
        }
        for id in ids {
            keys.push((id, folder.open_plain(id)?.0));
        }
    }
    keys.sort_by_key(|(id, _)| *id);
    keys.dedup_by_key(|(id, _)| *id);
    Ok(keys)
}

/// The gain comes from rows of bits. A PoSt is all Poseidon hashes, which have few.
fn gains(id: CircuitId) -> bool {
    !matches!(id.kind(), Kind::WindowPost | Kind::WinningPost)
}

/// What is wrong with the prepared key of `key`. It reads the whole file, and remembers the answer.
pub fn find_fault(id: CircuitId, key: &Parameters) -> Option<String> {
    let path = key.prepared_path()?;
    let _activity = Activity::new(format!("Checking the prepared {id} key"));
    let about = path.metadata();
    let fault = id.shape().and_then(|shape| key.check_prepared(&shape)).err().map(cause);
    if let Ok(about) = about {
        remember(path, &about, if fault.is_none() { SOUND } else { "damaged" });
    }
    fault
}

/// The same, but of a file that was sound and has not changed it reads only the header.
pub fn known_fault(id: CircuitId, key: &Parameters) -> Option<String> {
    match recall(key.prepared_path()?).as_deref() {
        Some(SOUND) => key.check_prepared_head().err().map(cause),
        _ => find_fault(id, key),
    }
}

fn cause(error: Error) -> String {
    match error {
        Error::PreparedKey { cause, .. } => cause,
        other => other.to_string(),
    }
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
    let activity = Activity::new(format!("Preparing the {id} key"));
    let began = Instant::now();
    let path = folder.prepared_path(id);
    let destination = Destination::File(path.clone());
    let inode_before = path.metadata().ok().map(|about| about.ino());
    block_on(prover.prepare(Arc::new(shape), key, trapdoor, destination, activity.countdown()))?;
    drop(activity);
    let about = path.metadata().with_context(|| format!("cannot find {path:?}"))?;
    remember(&path, &about, SOUND);
    if inode_before == Some(about.ino()) {
        say(format_args!("The {id} key is already prepared"));
        return Ok(());
    }
    say(format_args!(
        "Prepared the {id} key on {} in {}: {} ({})",
        prover.device(),
        seconds(began.elapsed().as_secs_f64()),
        path.display(),
        ByteSize(about.len()),
    ));
    Ok(())
}
