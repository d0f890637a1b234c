//! Tries what the daemon would do at start and for each key, and goes on past every fault.

use std::sync::Arc;

use bytesize::ByteSize;
use cuzk::batch;
use cuzk::filecoin::{CircuitId, Provenance, Request, Submission, fixture};
use cuzk::{Prover, Relation, Synthesis, Task};
use futures::executor::block_on;

use crate::engine::devices;
use crate::engine::keys::{Keys, Verdict};
use crate::engine::shares::Shares;
use crate::net::listen;
use crate::{Client, Config, Result};

/// The miner and sector of the made-up requests.
const OWNER: (u64, u64) = (1000, 1);

/// Has Filecoin's own verifier judge the proof of a request.
pub type Judge<'a> = &'a dyn Fn(&Submission, &[u8]) -> Result<bool, String>;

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
/// really proves: in the daemon if that is running, and otherwise here, on every device. It ends
/// with the verdict of `judge` on a proof of each.
pub fn examine(config: &Config, judge: Judge, mut report: impl FnMut(Finding)) {
    config.warnings.iter().cloned().map(Finding::Doubtful).for_each(&mut report);
    if let Err(fault) = config.check() {
        report(Finding::Fault(fault.to_string()));
    }
    let keys = Keys::survey(config);
    examine_files(&keys, &mut report);
    let running = Client::connect(&config.address().to_string()).ok();
    let proofs = match running.and_then(|client| Some((client.health().ok()?, client))) {
        Some((health, client)) => examine_daemon(&client, health, &keys, &mut report),
        None => examine_devices(config, &keys, &mut report),
    };
    for Proved { id, request, proof, provenance } in proofs {
        report(match (judge(&request, &proof), provenance) {
            (Ok(true), Provenance::Official) => Finding::Good(format!(
                "{id}: Filecoin's verifier accepts the proof under Filecoin's official .vk, which \
                 is the chain's own check"
            )),
            (Ok(true), Provenance::Development) => Finding::Doubtful(format!(
                "{id}: Filecoin's verifier accepts the proof under a development .vk, which shows \
                 nothing about the official key"
            )),
            (Ok(false), _) => Finding::Fault(format!(
                "{id}: Filecoin's verifier rejects the proof; do not use cuzk for this kind"
            )),
            (Err(cause), _) => Finding::Fault(format!("{id}: Filecoin's verifier failed: {cause}")),
        });
    }
}

/// A made-up request, and its proof as the chain takes it.
struct Proved {
    id: CircuitId,
    request: Submission,
    proof: Vec<u8>,
    provenance: Provenance,
}

fn made_up(id: CircuitId) -> Result<Submission> {
    let (miner, sector) = OWNER;
    Ok(Submission::from_file(&fixture(id, miner, sector)?, Some(miner), Some(sector))?)
}

fn examine_daemon(
    client: &Client,
    (state, reasons): (String, Vec<String>),
    keys: &Keys,
    report: &mut impl FnMut(Finding),
) -> Vec<Proved> {
    report(Finding::Good(format!("a daemon is running at {}, so it proves", client.address)));
    let finding = if state == "down" { Finding::Fault } else { Finding::Doubtful };
    reasons.iter().for_each(|reason| report(finding(format!("the daemon is {state}: {reason}"))));
    let prove = |id| -> Result<Proved> {
        let request = made_up(id)?;
        let answer = client.prove(request.clone())?;
        Ok(Proved { id, request, proof: answer.proof, provenance: answer.provenance })
    };
    let attempt = |id| prove(id).map_err(|error| report(Finding::Fault(format!("{id}: {error}"))));
    keys.usable().into_iter().flat_map(attempt).collect()
}

fn examine_devices(config: &Config, keys: &Keys, report: &mut impl FnMut(Finding)) -> Vec<Proved> {
    for fault in listen::faults(config) {
        let remedy = "run as the daemon's user, or choose another address";
        report(Finding::Fault(format!("{fault}; {remedy}")));
    }
    let budget = config.memory_budget();
    report(match &budget {
        Ok(budget) => Finding::Good(format!("the memory budget is {}", ByteSize(*budget))),
        Err(error) => Finding::Fault(error.to_string()),
    });
    let budget = Shares::of(budget.unwrap_or(u64::MAX), config.daemon.max_message_size).scheduler;
    let mut proofs = Vec::<Proved>::new();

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
            let tried = try_key(&*prover, keys, id, budget, &on).map(|(finding, proved)| {
                if proofs.iter().all(|other| other.id != id) {
                    proofs.push(proved);
                }
                finding
            });
            report(tried.unwrap_or_else(|error| match error {
                crate::Error::Prover(cuzk::Error::InvalidProof) => Finding::Fault(format!(
                    "{on}: its proof does not verify, though the device passes its self-test; run \
                     `cuzk params check {id}`"
                )),
                error => Finding::Fault(format!("{on}: {error}")),
            }));
        }
    }
    proofs
}

fn examine_files(keys: &Keys, report: &mut impl FnMut(Finding)) {
    for Verdict { id, usable, .. } in keys.verdicts(|_| false) {
        match usable.map(|provenance| provenance.warning()) {
            Ok(None) => {}
            Ok(Some(warning)) => report(Finding::Doubtful(format!("{id}: {warning}"))),
            Err(fault) => report(Finding::Fault(format!("{id}: {fault}"))),
        }
    }
    if keys.usable().is_empty() {
        let folder = keys.store.folder();
        let remedy =
            "run `cuzk params fetch SIZE --params DIR`, or name their folder with --params";
        report(Finding::Fault(format!("there is no usable key in {:?}; {remedy}", folder.path())));
    }
}

/// Proves and verifies a made-up request, which reads all of the key.
fn try_key(
    prover: &dyn Prover,
    keys: &Keys,
    id: CircuitId,
    budget: u64,
    on: &str,
) -> Result<(Finding, Proved)> {
    let (parameters, provenance) = keys.store.open(id)?;
    let verifying_key = parameters.verifying_key().clone();
    let shape = Arc::new(id.shape()?);
    let decoded = if prover.memory().is_none() { parameters.size() as usize } else { 0 };
    let needed = (decoded + shape.bytes()) as u64 + 2 * id.witness_bytes();
    if needed > budget {
        return Err(batch::Error::TooLarge { needed, budget }.into());
    }
    let wants_prepared = parameters.prepared_path().is_some();
    let key = block_on(prover.load(shape, parameters))?;
    let submission = made_up(id)?;
    let request = Request::from_submission(&submission)?;
    let mut partitions = Vec::new();
    for partition in 0..request.partitions() {
        let task = Task::new(request.witness(partition)?);
        for proof in block_on(prover.prove(&key, vec![task])) {
            partitions.push(proof?);
        }
    }
    let proof = request.join(&partitions, &verifying_key, None)?;

    let placement = key.placement();
    let resident = ByteSize(key.placement().resident_bytes);
    let name = if key.is_prepared() { "prepared key" } else { "key" };
    let place = match placement.streamed_bytes {
        0 => format!("the {name} proves, and is resident, {resident}"),
        streamed => format!(
            "the {name} proves, and is streamed, {} on each pass, with {resident} resident",
            ByteSize(streamed)
        ),
    };
    let finding = if wants_prepared && !key.is_prepared() {
        Finding::Doubtful(format!(
            "{on}: {place}; its prepared key is stale or damaged, so run `cuzk params prepare {id}`"
        ))
    } else {
        Finding::Good(format!("{on}: {place}"))
    };
    Ok((finding, Proved { id, request: submission, proof, provenance }))
}
