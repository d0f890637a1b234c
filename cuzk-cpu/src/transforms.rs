//! Polynomials, as vectors in the host's memory.

pub(crate) mod ntt;

use blstrs::Scalar;
use cuzk_core::Result;
use cuzk_core::backend::{
    Coefficients, CosetEvaluations, Evaluations, Transforms, reversed, root_of_unity,
};
use ff::Field;
use rayon::prelude::*;

use self::ntt::{LEAF, inverse_root, inverse_transform, log_size, scale_by_powers, transform};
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
        let mut values = values.0;
        let log_size = log_size(&values, &values)?;
        inverse_transform(&mut values, log_size);
        Ok(Coefficients(values))
    }

    fn evaluate_on_coset(
        &self,
        Coefficients(mut values): Coefficients<Vec<Scalar>>,
    ) -> Result<CosetEvaluations<Vec<Scalar>>> {
        let log_size = log_size(&values, &values)?;
        scale_by_powers(&mut values, root_of_unity(log_size + 1));
        transform::<false>(&mut values, root_of_unity(log_size), Scalar::ONE);
        Ok(CosetEvaluations(values))
    }

    fn interpolate_product(
        &self,
        CosetEvaluations(mut a): CosetEvaluations<Vec<Scalar>>,
        CosetEvaluations(b): CosetEvaluations<Vec<Scalar>>,
    ) -> Result<Coefficients<Vec<Scalar>>> {
        let log_size = log_size(&a, &b)?;
        a.par_iter_mut().zip(b).with_min_len(LEAF).for_each(|(a, b)| *a *= &b);
        inverse_transform(&mut a, log_size);
        scale_by_powers(&mut a, inverse_root(log_size + 1));
        Ok(Coefficients(a))
    }

    fn half_difference(
        &self,
        Coefficients(mut c): Coefficients<Vec<Scalar>>,
        Coefficients(mut d): Coefficients<Vec<Scalar>>,
    ) -> Result<Vec<Scalar>> {
        let count = 1 << log_size(&c, &d)?;
        c.par_iter_mut().zip(&d).with_min_len(LEAF).for_each(|(c, d)| *c = (*c - d).shr(1));
        let places = d.par_iter_mut().enumerate().with_min_len(LEAF);
        places.for_each(|(i, d)| *d = c[reversed(i, count)]);
        Ok(d)
    }

    fn set_aside(&self, _: &mut Vec<Scalar>) -> Result<()> {
        Ok(())
    }
}
