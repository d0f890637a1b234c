//! Cuts a call's tasks into batches, and proves them.

use super::batch::Batch;
use super::key::{HAndL, ProvingKey};
use super::prove::prove;
use super::task::{Proof, Task};
use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::keyfile::Prepared;

/// An unverified proof of each task. An error in a pass that tasks share is the error of all.
pub(crate) fn prove_tasks<B: Backend>(
    backend: &B,
    key: &ProvingKey<B>,
    tasks: &[Task],
) -> Vec<Result<Proof>> {
    let h_and_l = key.h_and_l();
    let check_fits = |task: &Task| key.verifier.shape.check_fits(&task.witness);
    let mut waiting: Vec<_> = tasks.iter().filter(|task| check_fits(task).is_ok()).collect();
    let mut proofs = Vec::new();
    while !waiting.is_empty() {
        let witnesses: Vec<_> = waiting.iter().map(|task| &*task.witness).collect();
        let size = backend.batch_size(&witnesses).clamp(1, waiting.len());
        let batch: Vec<_> = waiting.drain(..size).collect();
        proofs.extend(prove_batch(backend, key, &h_and_l, &batch));
    }
    let mut proofs = proofs.into_iter();
    let outcome = |task| match check_fits(task) {
        Ok(()) => proofs.next(),
        Err(misfit) => Some(Err(misfit)),
    };
    tasks.iter().filter_map(outcome).collect()
}

fn prove_batch<B: Backend>(
    backend: &B,
    key: &ProvingKey<B>,
    h_and_l: &HAndL<B>,
    tasks: &[&Task],
) -> Vec<Result<Proof>> {
    let proofs = Batch::upload(backend, key, tasks)
        .and_then(|batch| prove(key, h_and_l, batch))
        .unwrap_or_else(|error| vec![Err(error); tasks.len()]);
    for (task, proof) in tasks.iter().zip(&proofs) {
        // These two are sent again, and then go on from the sums that they have.
        if !matches!(proof, Err(Error::Cancelled | Error::OutOfDeviceMemory { .. })) {
            key.forget_sums(h_and_l, &task.witness);
        }
    }
    proofs
}

/// Whether `task` fails with `prepared` and proves without it. Both are read afresh from their
/// files, since the device's own copy may be what is wrong.
pub(crate) fn only_plain_key_proves<B: Backend>(
    backend: &B,
    key: &ProvingKey<B>,
    prepared: Prepared,
    task: &Task,
) -> bool {
    let task = Task::new(task.witness.clone());
    let prove_with = |prepared| {
        let h_and_l = HAndL::load(backend, &key.verifier, prepared, &|| true)?;
        let proof = prove_batch(backend, key, &h_and_l, &[&task]).remove(0)?;
        key.verifier.verify(proof, &task.witness)
    };
    matches!(prove_with(Some(prepared)), Err(Error::InvalidProof)) && prove_with(None).is_ok()
}
