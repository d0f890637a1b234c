//! Polynomials, as vectors in the host's memory.

pub(crate) mod ntt;

use blstrs::Scalar;
use cuzk_core::Result;
use cuzk_core::backend::{Coefficients, CosetEvaluations, Evaluations, Transforms};

use crate::Cpu;

impl Transforms for Cpu {
    type Vector = Vec<Scalar>;

    fn write(&self, scalars: &[Scalar]) -> Result<Vec<Scalar>> {
        Ok(scalars.to_vec())
    }

    fn read(&self, vector: &Vec<Scalar>) -> Result<Vec<Scalar>> {
        Ok(vector.clone())
    }

    fn interpolate(&self, values: Evaluations<Vec<Scalar>>) -> Result<Coefficients<Vec<Scalar>>> {
        ntt::interpolate(values.0).map(Coefficients)
    }

    fn evaluate_on_coset(
        &self,
        polynomial: Coefficients<Vec<Scalar>>,
    ) -> Result<CosetEvaluations<Vec<Scalar>>> {
        ntt::evaluate_on_coset(polynomial.0).map(CosetEvaluations)
    }

    fn interpolate_product(
        &self,
        a: CosetEvaluations<Vec<Scalar>>,
        b: CosetEvaluations<Vec<Scalar>>,
    ) -> Result<Coefficients<Vec<Scalar>>> {
        ntt::interpolate_product(a.0, b.0).map(Coefficients)
    }

    fn half_difference(
        &self,
        c: Coefficients<Vec<Scalar>>,
        d: Coefficients<Vec<Scalar>>,
    ) -> Result<Vec<Scalar>> {
        ntt::half_difference(c.0, d.0)
    }

    fn set_aside(&self, _: &mut Vec<Scalar>) -> Result<()> {
        Ok(())
    }
}
