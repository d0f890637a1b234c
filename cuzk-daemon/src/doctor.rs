//! Tries what the daemon would do at start and for each key, and goes on past every fault.

use std::sync::Arc;

use bytesize::ByteSize;
use cuzk::batch;
use cuzk::filecoin::{CircuitId, Request, fixture};
use cuzk::{Prover, Relation, Synthesis, Task};
use futures::executor::block_on;

use crate::keys::Keys;
use crate::shares::Shares;
use crate::{Config, devices, listen};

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

/// Reports on the configuration, addresses, memory, devices and keys, as each is tried. Every key
/// really proves on every device, so this takes the cards' memory while it runs.
pub fn examine(config: &Config, mut report: impl FnMut(Finding)) {
    config.warnings.iter().cloned().map(Finding::Doubtful).for_each(&mut report);
    for fault in listen::faults(config) {
        let remedy = "stop the daemon if it is running, or choose another address";
        report(Finding::Fault(format!("{fault}; {remedy}")));
    }
    let budget = config.memory_budget();
    report(match &budget {
        Ok(budget) => Finding::Good(format!("the memory budget is {}", ByteSize(*budget))),
        Err(error) => Finding::Fault(error.to_string()),
    });
    let budget =
        Shares::of(budget.unwrap_or(u64::MAX), config.daemon.max_message_size.0.0).scheduler;
    let keys = Keys::survey(config);
    examine_files(config, &keys, &mut report);

    let open = |device: &_| {
        let options = devices::options(&config.gpus, device)?;
        let (prover, verdict) = devices::open_and_test(options, config.gpus.hang_timeout())?;
        verdict.map(|()| prover)
    };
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
        for id in keys.usable() {
            let on = format!("{id} on device {}", device.index);
            report(try_key(&*prover, &keys, id, budget, &on).unwrap_or_else(|error| match error {
                crate::Error::Prover(cuzk::Error::InvalidProof) => Finding::Fault(format!(
                    "{on}: its proof does not verify, though the device passes its self-test; run \
                     `cuzk params check {id}`"
                )),
                error => Finding::Fault(format!("{on}: {error}")),
            }));
        }
    }
}

fn examine_files(config: &Config, keys: &Keys, report: &mut impl FnMut(Finding)) {
    for (id, verdict) in keys.verdicts() {
        match verdict.map(|provenance| provenance.warning()) {
            Ok(None) => {}
            Ok(Some(warning)) => report(Finding::Doubtful(format!("{id}: {warning}"))),
            Err(fault) => report(Finding::Fault(format!("{id}: {fault}"))),
        }
    }
    if keys.usable().is_empty() {
        let folder = config.key_folder();
        let remedy =
            "run `cuzk params fetch SIZE --params DIR`, or name their folder with --params";
        report(Finding::Fault(format!("there is no usable key in {:?}; {remedy}", folder.path())));
    }
}

/// Proves and verifies one partition of a made-up request, which reads all of the key.
fn try_key(
    prover: &dyn Prover,
    keys: &Keys,
    id: CircuitId,
    budget: u64,
    on: &str,
) -> crate::Result<Finding> {
    let (parameters, shape) = (keys.store.open(id)?.0, Arc::new(id.shape()?));
    let decoded = if prover.memory().is_none() { parameters.as_bytes().len() } else { 0 };
    let needed = (decoded + shape.bytes()) as u64 + 2 * id.witness_bytes();
    if needed > budget {
        return Err(batch::Error::TooLarge { needed, budget }.into());
    }
    let wants_prepared = parameters.prepared_path().is_some();
    let key = block_on(prover.load(shape, parameters))?;
    let witness = Request::from_file(&fixture(id, 1000, 1)?, Some(1000), Some(1))?.witness(0)?;
    block_on(prover.prove(&key, vec![Task::new(witness)]))
        .into_iter()
        .try_for_each(|proof| proof.map(drop))?;

    let (placement, resident) = (key.placement(), ByteSize(key.placement().resident_bytes));
    let name = if key.is_prepared() { "prepared key" } else { "key" };
    let place = match placement.streamed_bytes {
        0 => format!("the {name} proves, and is resident, {resident}"),
        streamed => format!(
            "the {name} proves, and is streamed, {} on each pass, with {resident} resident",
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
