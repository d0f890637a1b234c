//! Tries what the daemon would do at start and for each key, and goes on past every fault.

use std::sync::Arc;

use bytesize::ByteSize;
use cuzk::batch;
use cuzk::filecoin::CircuitId;
use cuzk::{Prover, Relation};
use futures::executor::block_on;

use crate::keys::Keys;
use crate::{Config, devices};

/// One thing that was looked at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// It works.
    Good(String),
    /// It works, but deserves a look.
    Doubtful(String),
    /// It does not. The text has the remedy.
    Fault(String),
}

/// Reports on the configuration, memory, devices and keys, as each is tried. Every key is
/// really loaded on every device, so this takes the cards' memory while it runs.
pub fn examine(config: &Config, mut report: impl FnMut(Finding)) {
    config.warnings.iter().cloned().map(Finding::Doubtful).for_each(&mut report);
    let budget = config.memory_budget();
    report(match &budget {
        Ok(budget) => Finding::Good(format!("the memory budget is {}", ByteSize(*budget))),
        Err(error) => Finding::Fault(error.to_string()),
    });

    let keys = Keys::survey(config.key_folder(), config.allow_dev_params);
    keys.faults().for_each(|(id, error)| report(Finding::Fault(format!("{id}: {error}"))));
    if keys.usable.is_empty() {
        let folder = config.key_folder();
        let remedy =
            "run `cuzk params fetch SIZE --params DIR`, or name their folder with --params";
        report(Finding::Fault(format!("there is no usable key in {:?}; {remedy}", folder.path())));
    }
    for (id, provenance) in &keys.usable {
        provenance
            .warning()
            .inspect(|warning| report(Finding::Doubtful(format!("{id}: {warning}"))));
    }

    let open = |device: &_| devices::options(&config.gpus, device).and_then(devices::tested);
    let tried = devices::open_each(&config.gpus, open);
    let tried = tried.inspect_err(|error| report(Finding::Fault(error.to_string())));
    for (device, outcome) in tried.unwrap_or_default() {
        let name = format!("device {}", devices::describe(&device));
        let prover = match outcome {
            Ok(prover) => prover,
            Err(error) => {
                report(Finding::Fault(format!("{name}: {error}; check the card and its driver")));
                continue;
            }
        };
        report(Finding::Good(format!("{name} passes its self-test")));
        if let Some(others) = devices::taken_by_others(prover.memory()).map(ByteSize) {
            report(Finding::Doubtful(format!("other programs hold {others} of {name}")));
        }
        for &id in keys.usable.keys() {
            let on = format!("{id} on device {}", device.index);
            let tried = try_key(&*prover, &keys, id, *budget.as_ref().unwrap_or(&u64::MAX), &on);
            report(tried.unwrap_or_else(|error| Finding::Fault(format!("{on}: {error}"))));
        }
    }
}

fn try_key(
    prover: &dyn Prover,
    keys: &Keys,
    id: CircuitId,
    budget: u64,
    on: &str,
) -> crate::Result<Finding> {
    let (parameters, shape) = (keys.open(id)?, Arc::new(id.shape()?));
    let decoded = if prover.memory().is_none() { parameters.as_bytes().len() } else { 0 };
    let needed = (decoded + shape.bytes()) as u64 + 2 * id.witness_bytes();
    if needed > budget {
        return Err(batch::Error::TooLarge { needed, budget }.into());
    }
    let wants_prepared = parameters.prepared_path().is_some();
    let key = block_on(prover.load(shape, parameters))?;
    let (placement, resident) = (key.placement(), ByteSize(key.placement().resident_bytes));
    let name = if key.is_prepared() { "prepared key" } else { "key" };
    let place = match placement.streamed_bytes {
        0 => format!("the {name} is resident, {resident}"),
        streamed => format!(
            "the {name} is streamed, {} on each pass, with {resident} resident",
            ByteSize(streamed)
        ),
    };
    Ok(if wants_prepared && !key.is_prepared() {
        Finding::Doubtful(format!(
            "{on}: {place}; its prepared key is stale or damaged, so run `cuzk params prepare {id}`"
        ))
    } else {
        Finding::Good(format!("{on}: {place}"))
    })
}
