//! Proofs on a card that is too small for the key, against bellperson's.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use cuzk_core::{Error, LoadedKey, Parameters, Proof, Prover, Task};
use futures::executor::block_on;

use super::Needs::OwnMemory;
use super::proofs::{Reference, same_proof};
use super::{Case, Context};
use crate::backends::Weight::Medium;
use crate::circuits::RandomCircuit;
use crate::subject::Subject;

/// A vector of its domain takes 1 MiB, and its key about 14.
const CIRCUIT: RandomCircuit = RandomCircuit {
    seed: 0,
    values: 0,
    header: 100,
    block: 12_000,
    copies: 2,
    tail: 10,
    bit_percent: 90,
    long_row: 20,
    extensible: false,
    spoiled_row: None,
};

pub(super) fn cases() -> Vec<Case> {
    type Check = fn(&Trial, &dyn Subject) -> Result<()>;
    let checks: [(&str, Check); 3] = [
        ("least", least),
        ("partly-resident", partly_resident),
        ("shrink-and-grow", shrink_and_grow),
    ];
    let case = |(name, check): (&str, Check)| {
        Case::new(format!("memory/{name}"), Medium, OwnMemory, move |context| {
            let trial = Trial::new(context)?;
            Ok(move |subject: &dyn Subject| check(&trial, subject))
        })
    };
    checks.map(case).into_iter().chain([crowded_batch()]).collect()
}

/// More witnesses than may stay on the card, so that each pass over the key sends the rest again.
fn crowded_batch() -> Case {
    Case::new("memory/crowded-batch".to_owned(), Medium, OwnMemory, |context| {
        let circuit = RandomCircuit { seed: context.seed, block: 4000, bit_percent: 0, ..CIRCUIT };
        let reference = Reference::with_key_from(context.fastest, circuit)?;
        let proved = [reference.proved(1)?, reference.proved(2)?, reference.proved(3)?];
        Ok(move |subject: &dyn Subject| {
            let prover = subject.prover();
            let key = block_on(prover.load(reference.shape.clone(), reference.plain()?))?;
            let batch = || proved.iter().cycle().take(14);
            let tasks = batch().map(|(task, _)| task.clone()).collect();
            let mut proofs = block_on(prover.prove(&key, tasks)).into_iter().zip(batch());
            proofs.try_for_each(|(found, (_, expected))| same_proof(found, expected))
        })
    })
}

struct Trial {
    reference: Reference,
    /// The plain key, then the prepared one.
    keys: [Parameters; 2],
    task: Task,
    proof: Proof,
}

impl Trial {
    fn new(context: &Context) -> Result<Self> {
        let circuit = RandomCircuit { seed: context.seed, ..CIRCUIT };
        let reference = Reference::with_key_from(context.fastest, circuit)?;
        let (task, proof) = reference.proved(1)?;
        Ok(Self {
            keys: [reference.plain()?, reference.prepared(context.fastest)?],
            reference,
            task,
            proof,
        })
    }

    fn load(&self, prover: &dyn Prover, key: &Parameters) -> cuzk_core::Result<Arc<dyn LoadedKey>> {
        block_on(prover.load(self.reference.shape.clone(), key.clone()))
    }

    fn prove(&self, prover: &dyn Prover, key: &Arc<dyn LoadedKey>) -> Result<()> {
        same_proof(block_on(prover.prove(key, vec![self.task.clone()])).remove(0), &self.proof)
    }

    /// The limit that the backend's refusals lead to: first that of opening, then that of loading.
    fn least_limit(&self, subject: &dyn Subject) -> Result<u64> {
        let to_open = needed(subject.with_memory_limit(0))?;
        needed(self.load(&*subject.with_memory_limit(to_open)?, &self.keys[0]))
    }

    /// A prover with room for two vectors, and for about `tenths` tenths of the key.
    fn prover_for(&self, subject: &dyn Subject, tenths: u64) -> Result<Box<dyn Prover>> {
        let points = self.keys[0].size() * tenths / 10;
        Ok(subject.with_memory_limit(self.least_limit(subject)? + (3 << 19) + points)?)
    }
}

fn needed<T>(outcome: cuzk_core::Result<T>) -> Result<u64> {
    match outcome {
        Err(Error::OutOfDeviceMemory { needed, .. }) => Ok(needed),
        Err(other) => Err(other.into()),
        Ok(_) => bail!("too little memory was not refused"),
    }
}

/// The figure in a refusal is exact, and with it one vector has to wait on the host.
fn least(trial: &Trial, subject: &dyn Subject) -> Result<()> {
    let limit = trial.least_limit(subject)?;
    let short = needed(trial.load(&*subject.with_memory_limit(limit - 1)?, &trial.keys[0]))?;
    ensure!(short == limit, "one refusal asks for {limit} bytes, and another for {short}");
    for parameters in &trial.keys {
        let prover = &*subject.with_memory_limit(limit)?;
        let pinned = || prover.memory().unwrap_or_default().pinned_host;
        let at_first = pinned();
        let key = trial.load(prover, parameters)?;
        let at_load = pinned();
        trial.prove(prover, &key)?;
        ensure!(key.placement().resident_bytes == 0, "there was room for points");
        ensure!(at_first < at_load && at_load == pinned(), "the load did not pin for a vector");
    }
    Ok(())
}

fn partly_resident(trial: &Trial, subject: &dyn Subject) -> Result<()> {
    let prover = &*trial.prover_for(subject, 2)?;
    for parameters in &trial.keys {
        let key = trial.load(prover, parameters)?;
        trial.prove(prover, &key)?;
        // H or U comes first, and only a part of it fits.
        let placement = key.placement();
        let h = 96 * trial.reference.shape.domain_size() as u64;
        ensure!((h / 2..h - 96).contains(&placement.resident_bytes), "the key is at {placement:?}");
    }
    Ok(())
}

fn shrink_and_grow(trial: &Trial, subject: &dyn Subject) -> Result<()> {
    let prover = &*trial.prover_for(subject, 9)?;
    let first = trial.load(prover, &trial.keys[0])?;
    let second = trial.load(prover, &trial.keys[1])?;
    let resident = || [&first, &second].map(|key| key.placement().resident_bytes);
    let at_load = resident();
    trial.prove(prover, &second).context("streamed")?;
    trial.prove(prover, &second).context("growing")?;
    let after_use = resident();
    ensure!(
        after_use[0] < at_load[0] / 2 && after_use[1] > at_load[1] + at_load[0] / 2,
        "the idle key did not give way: {at_load:?} bytes were resident, and {after_use:?} are"
    );
    trial.prove(prover, &first).context("shrunk")?;

    let allocated = || prover.memory().unwrap_or_default().allocated;
    let unused = trial.prover_for(subject, 0)?.memory().unwrap_or_default().allocated;
    block_on(prover.release_memory())?;
    ensure!(
        (resident(), allocated()) == ([0, 0], unused),
        "{} bytes were kept",
        allocated() - unused
    );
    trial.prove(prover, &first).context("after a release")?;
    ensure!(resident()[0] > at_load[0] / 2, "the key did not grow again");
    Ok(())
}
