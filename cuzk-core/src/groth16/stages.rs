//! The steps of one proof, each in a `tracing` span that covers its time on the device.

use blstrs::G1Projective as G1;
use tracing::{Span, info_span};

use super::query::Query;
use super::task::Task;
use crate::backend::{Backend, Coefficients, CosetEvaluations, Evaluations};
use crate::circuit::Matrix;
use crate::error::Result;

pub(super) struct Stages<'a, B: Backend> {
    pub backend: &'a B,
    pub matrices: &'a B::Matrices,
    pub task: &'a Task,
}

impl<B: Backend> Stages<'_, B> {
    pub fn multiply(&self, matrix: Matrix, z: &B::Witness) -> Result<Evaluations<B::Vector>> {
        self.run(info_span!("matrices"), |backend| backend.multiply(self.matrices, matrix, z))
    }

    pub fn move_to_coset(
        &self,
        values: Evaluations<B::Vector>,
    ) -> Result<CosetEvaluations<B::Vector>> {
        self.run(info_span!("ntt"), |backend| {
            backend.evaluate_on_coset(backend.interpolate(values)?)
        })
    }

    pub fn interpolate_product(
        &self,
        a: CosetEvaluations<B::Vector>,
        b: CosetEvaluations<B::Vector>,
    ) -> Result<Coefficients<B::Vector>> {
        self.run(info_span!("ntt"), |backend| backend.interpolate_product(a, b))
    }

    pub fn half_difference(
        &self,
        c: Evaluations<B::Vector>,
        d: Coefficients<B::Vector>,
    ) -> Result<B::Vector> {
        self.run(info_span!("ntt"), |backend| backend.half_difference(backend.interpolate(c)?, d))
    }

    pub fn derivative_form(&self, z: B::Witness) -> Result<B::Vector> {
        self.run(info_span!("ntt"), |backend| backend.derivative_form(self.matrices, &z))
    }

    pub fn set_aside(&self, vector: &mut B::Vector) -> Result<()> {
        self.run(info_span!("upload"), |backend| backend.set_aside(vector))
    }

    pub fn sum(&self, h: &Query<B, G1>, scalars: B::Vector) -> Result<G1> {
        Task::check_wanted(&[self.task])?;
        info_span!("msm_h").in_scope(|| self.backend.msm(&h.bases, scalars))
    }

    /// Waits, so that the span covers the work and not just the enqueueing.
    fn run<T>(&self, span: Span, work: impl FnOnce(&B) -> Result<T>) -> Result<T> {
        let _span = span.entered();
        let result = work(self.backend)?;
        self.backend.wait().map(|()| result)
    }
}
