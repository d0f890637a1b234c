//! The Groth16 prover (Groth, "On the Size of Pairing-based Non-interactive Arguments",
//! section 3.2), over any backend.

use std::sync::{Arc, Weak};

use blstrs::{G1Projective as G1, G2Projective as G2, Scalar};
use ff::Field;
use group::Curve as _;
use parking_lot::Mutex;
use rand::rngs::OsRng;
use tracing::{Span, info_span};

use crate::backend::{Backend, Curve, Matrix};
use crate::key::Key;
use crate::query::Query;
use crate::{Blinding, Error, LoadedKey, Proof, Result, Task, Witness};

impl<B: Backend> Key<B> {
    /// An unverified proof of each task. An error in a pass that they share is the error of all.
    pub fn prove(&self, tasks: &[Task]) -> Vec<Result<Proof>> {
        let fit = |task: &Task| self.verifier.shape.check_fits(&task.witness);
        let mut waiting: Vec<_> = tasks.iter().filter(|task| fit(task).is_ok()).collect();
        let mut done = Vec::new();
        while !waiting.is_empty() {
            let witnesses: Vec<_> = waiting.iter().map(|task| &*task.witness).collect();
            let size = self.backend.batch_size(&witnesses).clamp(1, waiting.len());
            let tasks: Vec<_> = waiting.drain(..size).collect();
            let sums = tasks.iter().map(|task| self.interrupted.take(&task.witness)).collect();
            let mut batch = Batch { tasks, sums };
            let proofs =
                self.prove_batch(&mut batch).unwrap_or_else(|error| vec![Err(error); size]);
            for ((task, sums), proof) in batch.tasks.iter().zip(batch.sums).zip(&proofs) {
                if matches!(proof, Err(Error::Cancelled)) {
                    self.interrupted.keep(&task.witness, sums);
                }
            }
            done.extend(proofs);
        }
        let mut done = done.into_iter();
        tasks
            .iter()
            .filter_map(|task| fit(task).map_or_else(|error| Some(Err(error)), |()| done.next()))
            .collect()
    }

    /// Groth16, from the witnesses `z` to the proofs.
    fn prove_batch(&self, batch: &mut Batch) -> Result<Vec<Result<Proof>>> {
        let (backend, form) = (&*self.backend, self.form());
        let vk = self.verifier.parameters.verifying_key();
        proceed(&batch.tasks)?;
        let z = info_span!("upload").in_scope(|| self.upload(&batch.tasks))?;

        // The sums that are linear in the witness. The whole batch shares each pass over the key.
        let l = batch.sum(
            info_span!("msm_l"),
            |sums| &mut sums.l,
            self.over(&form.l, &form.in_l, &z),
        )?;
        let a = batch.sum(
            info_span!("msm_a"),
            |sums| &mut sums.a,
            self.over(&self.a, &self.in_a, &z),
        )?;
        let b2 = batch.sum(
            info_span!("msm_b2"),
            |sums| &mut sums.b2,
            self.over(&self.b2, &self.in_b, &z),
        )?;
        let b1 = match batch.tasks.iter().any(|task| task.blinding.is_some()) {
            true => batch.sum(
                info_span!("msm_b1"),
                |sums| &mut sums.b1,
                self.over(self.b1()?, &self.in_b, &z),
            )?,
            false => Vec::new(),
        };

        // A device that is short of memory has better uses for it than witnesses that wait.
        let may_wait = z.len() == 1 || self.placement().streamed_bytes == 0;
        let z: Vec<_> = z.into_iter().map(|z| may_wait.then_some(z)).collect();

        let prove = |(i, z): (usize, Option<_>)| {
            // The quotient, which is not linear, at the key's secret point.
            proceed(&batch.tasks[i..=i])?;
            let upload =
                || info_span!("upload").in_scope(|| backend.upload(&batch.tasks[i].witness));
            let z = z.map_or_else(upload, Ok)?;
            let scalars = match form.prepared {
                Some(_) => self.derivative_form(z)?,
                None => self.quotient(z)?,
            };
            proceed(&batch.tasks[i..=i])?;
            let h = info_span!("msm_h").in_scope(|| backend.msm(&form.h.bases, &scalars))?;

            let (a, b, c): (G1, G2, G1) = (a[i] + vk.alpha_g1, b2[i] + vk.beta_g2, l[i] + h);
            let (a, b, c) = match batch.tasks[i].blinding {
                Some(Blinding { r, s }) => {
                    let a = a + vk.delta_g1 * r;
                    (a, b + vk.delta_g2 * s, c + a * s + (b1[i] + vk.beta_g1) * r)
                }
                // With r = 0 there is no need of B in G1. Moving a random factor from A to B
                // then makes A uniform, as r would have, and leaves their pairing as it was.
                None => {
                    let (s, (t, t_inverse)) = (Scalar::random(OsRng), random_unit());
                    (a * t_inverse, (b + vk.delta_g2 * s) * t, c + a * s)
                }
            };
            Ok(Proof { a: a.to_affine(), b: b.to_affine(), c: c.to_affine() })
        };
        Ok(z.into_iter().enumerate().map(prove).collect())
    }

    fn upload(&self, tasks: &[&Task]) -> Result<Vec<B::Witness>> {
        self.backend.make_room(&self.matrices)?;
        self.plan_reading();
        tasks.iter().map(|task| self.backend.upload(&task.witness)).collect()
    }

    /// The pass that sums `query` for the witnesses from a given one on.
    fn over<G: Curve>(
        &self,
        query: &Query<B, G>,
        selection: &B::Selection,
        z: &[B::Witness],
    ) -> impl FnOnce(usize) -> Result<Vec<G>> {
        move |first| self.backend.witness_msm(&query.bases, selection, &z[first..])
    }

    /// The coefficients of `h = (a * b - c) / (x^n - 1)`, in six transforms and two vectors.
    ///
    /// Write `a * b = low + x^n * h`. On the domain `x^n = 1`, so `c = low + h`. On the coset
    /// `x^n = -1`, so the product interpolates there to `d = low - h`. Hence `h = (c - d) / 2`.
    fn quotient(&self, z: B::Witness) -> Result<B::Vector> {
        let backend = &*self.backend;
        let rows = |matrix| {
            self.stage(info_span!("matrices"), || backend.multiply(&self.matrices, matrix, &z))
        };
        let on_coset = |matrix| {
            let values = rows(matrix)?;
            self.stage(info_span!("ntt"), || {
                backend.evaluate_on_coset(backend.interpolate(values)?)
            })
        };
        let set_aside =
            |vector: &mut _| self.stage(info_span!("upload"), || backend.set_aside(vector));
        let mut a = on_coset(Matrix::A)?;
        set_aside(&mut a.0)?;
        let b = on_coset(Matrix::B)?;
        let mut d = self.stage(info_span!("ntt"), || backend.interpolate_product(a, b))?;
        set_aside(&mut d.0)?;
        let c = rows(Matrix::C)?;
        self.stage(info_span!("ntt"), || backend.half_difference(backend.interpolate(c)?, d))
    }

    /// What takes the quotient's place with a prepared key; `prepared.rs` has the algebra.
    fn derivative_form(&self, z: B::Witness) -> Result<B::Vector> {
        let shape = &self.verifier.shape;
        self.stage(info_span!("ntt"), || self.backend.derivative_form(shape, &self.matrices, &z))
    }

    /// Waits, so that a stage's span covers its work and not just the enqueueing.
    fn stage<T>(&self, span: Span, work: impl FnOnce() -> Result<T>) -> Result<T> {
        span.in_scope(|| work().and_then(|result| self.backend.wait().map(|()| result)))
    }
}

/// A scalar other than zero, and its inverse.
fn random_unit() -> (Scalar, Scalar) {
    loop {
        let unit = Scalar::random(OsRng);
        if let Some(inverse) = unit.invert().into_option() {
            return (unit, inverse);
        }
    }
}

/// Work goes on while anyone wants it.
fn proceed(tasks: &[&Task]) -> Result<()> {
    if tasks.iter().all(|task| task.cancel.is_cancelled()) { Err(Error::Cancelled) } else { Ok(()) }
}

/// One witness's sums over the queries, as far as they are known.
#[derive(Default)]
struct Sums {
    l: Option<G1>,
    a: Option<G1>,
    b1: Option<G1>,
    b2: Option<G2>,
}

/// Tasks that share passes over the key.
struct Batch<'a> {
    tasks: Vec<&'a Task>,
    sums: Vec<Sums>,
}

impl Batch<'_> {
    /// One sum for each task. `pass(first)` computes those of the tasks from `first` on.
    fn sum<G: Curve>(
        &mut self,
        span: Span,
        field: fn(&mut Sums) -> &mut Option<G>,
        pass: impl FnOnce(usize) -> Result<Vec<G>>,
    ) -> Result<Vec<G>> {
        let mut known: Vec<_> = self.sums.iter_mut().map_while(|sums| *field(sums)).collect();
        if known.len() < self.tasks.len() {
            proceed(&self.tasks)?;
            known.extend(span.in_scope(|| pass(known.len()))?);
            self.sums.iter_mut().zip(&known).for_each(|(sums, sum)| *field(sums) = Some(*sum));
        }
        Ok(known)
    }
}

/// The sums of cancelled tasks, for as long as their witnesses live. A sector that makes way
/// for a PoSt is sent again afterwards, and would otherwise read the whole key once more.
#[derive(Default)]
pub(crate) struct Interrupted(Mutex<Vec<(Weak<Witness>, Sums)>>);

impl Interrupted {
    fn keep(&self, witness: &Arc<Witness>, sums: Sums) {
        self.0.lock().push((Arc::downgrade(witness), sums));
    }

    fn take(&self, witness: &Arc<Witness>) -> Sums {
        let mut kept = self.0.lock();
        kept.retain(|(owner, _)| owner.strong_count() > 0);
        let index = kept.iter().position(|(owner, _)| owner.as_ptr() == Arc::as_ptr(witness));
        index.map_or_else(Sums::default, |index| kept.swap_remove(index).1)
    }

    pub fn forget(&self) {
        self.0.lock().clear();
    }
}
