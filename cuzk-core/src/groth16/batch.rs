//! Tasks that share passes over a key, with their witnesses on the device.

use blstrs::G1Projective as G1;
use group::Group;
use tracing::info_span;

use super::key::ProvingKey;
use super::query::WitnessQuery;
use super::stages::Stages;
use super::task::{Proof, Task};
use crate::algebra::Curve;
use crate::backend::Backend;
use crate::error::Result;

pub(super) struct Batch<'a, B: Backend> {
    backend: &'a B,
    key: &'a ProvingKey<B>,
    tasks: &'a [&'a Task],
    witnesses: Vec<B::Witness>,
}

impl<'a, B: Backend> Batch<'a, B> {
    pub fn upload(backend: &'a B, key: &'a ProvingKey<B>, tasks: &'a [&'a Task]) -> Result<Self> {
        Task::check_wanted(tasks)?;
        let _span = info_span!("upload").entered();
        backend.make_room(&key.matrices)?;
        key.plan_reading(backend);
        let witnesses = tasks.iter().map(|task| backend.upload(&task.witness));
        Ok(Self { backend, key, tasks, witnesses: witnesses.collect::<Result<_>>()? })
    }

    /// One sum for each task. Those that a task had before it was interrupted are not made again.
    pub fn sum<G: Curve>(&self, query: &WitnessQuery<B, G>) -> Result<Vec<G>> {
        let recall = |task: &&Task| query.recall(&task.witness);
        let mut sums: Vec<_> = self.tasks.iter().map_while(recall).collect();
        let known = sums.len();
        if known < self.tasks.len() {
            Task::check_wanted(self.tasks)?;
            sums.extend(query.sum(self.backend, &self.witnesses[known..])?);
            for (task, sum) in self.tasks.iter().zip(&sums).skip(known) {
                query.remember(&task.witness, *sum);
            }
        }
        Ok(sums)
    }

    /// Only fixed blinding needs B in G1. Without any, these sums are left at zero.
    pub fn sum_b1_if_needed(&self) -> Result<Vec<G1>> {
        match self.tasks.iter().any(|task| task.blinding.is_some()) {
            true => self.sum(self.key.b1(self.backend)?),
            false => Ok(vec![G1::identity(); self.tasks.len()]),
        }
    }

    /// Gives `prove` each task's place and witness in turn.
    pub fn prove_each(
        self,
        prove: impl Fn(usize, B::Witness, &Stages<B>) -> Result<Proof>,
    ) -> Vec<Result<Proof>> {
        let Self { backend, key, tasks, mut witnesses } = self;
        // A device that is short of memory has better uses for it than witnesses that wait.
        if tasks.len() > 1 && key.placement(backend).streamed_bytes > 0 {
            witnesses.clear();
        }
        let mut on_device = witnesses.into_iter();
        let prove_one = |(place, &task): (usize, &&Task)| {
            let witness = on_device.next();
            Task::check_wanted(&[task])?;
            let upload = || info_span!("upload").in_scope(|| backend.upload(&task.witness));
            let witness = witness.map_or_else(upload, Ok)?;
            prove(place, witness, &Stages { backend, matrices: &key.matrices, task })
        };
        tasks.iter().enumerate().map(prove_one).collect()
    }
}
