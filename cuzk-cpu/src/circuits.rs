//! A circuit's matrices and witnesses, which are in the host's memory already.

use std::sync::Arc;

use blstrs::Scalar;
use cuzk_core::backend::{Circuits, Evaluations, Matrix};
use cuzk_core::{Result, Shape, Witness};
use rayon::prelude::*;

use crate::Cpu;
use crate::memory::with_room_for;
use crate::transforms::ntt;

impl Circuits for Cpu {
    type Matrices = Arc<Shape>;
    type Witness = Arc<Witness>;

    fn load_matrices(&self, shape: &Arc<Shape>) -> Result<Arc<Shape>> {
        Ok(shape.clone())
    }

    fn make_room(&self, _: &Arc<Shape>) -> Result<()> {
        Ok(())
    }

    fn upload(&self, witness: &Arc<Witness>) -> Result<Arc<Witness>> {
        Ok(witness.clone())
    }

    fn multiply(
        &self,
        shape: &Arc<Shape>,
        matrix: Matrix,
        witness: &Arc<Witness>,
    ) -> Result<Evaluations<Vec<Scalar>>> {
        Ok(Evaluations(shape.multiply(matrix, witness)))
    }

    fn derivative_form(&self, shape: &Arc<Shape>, witness: &Arc<Witness>) -> Result<Vec<Scalar>> {
        let [mut a, b] = [Matrix::A, Matrix::B].map(|matrix| shape.multiply(matrix, witness));
        let da = derivative(&a)?;
        let db = derivative(&b)?;
        (&mut a, b, da, db).into_par_iter().enumerate().for_each(|(row, (a, b, da, db))| {
            *a = (*a - shape.constant_term(row)) * db + b * da;
        });
        Ok(a)
    }
}

fn derivative(values: &[Scalar]) -> Result<Vec<Scalar>> {
    let mut copy = with_room_for(values.len())?;
    copy.par_extend(values);
    ntt::differentiate(&mut copy).map(|()| copy)
}
