//! The CPU backend of cuzk, on rayon and blst's field arithmetic.
//!
//! Nearly all of its time goes into adding affine points, hundreds of additions to each
//! field inversion. That takes time that depends on the witness, as in other provers.

mod affine;
#[cfg(target_arch = "x86_64")]
mod avx2;
mod buckets;
mod cache;
mod digits;
mod field;
mod fixed_base;
#[cfg(target_arch = "x86_64")]
mod four_step;
#[cfg(target_arch = "x86_64")]
mod ifma;
#[cfg(target_arch = "x86_64")]
mod lanes;
mod msm;
mod ntt;
mod query;

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use blstrs::Scalar;
use cuzk_core::backend::{
    Backend, Coefficients, CosetEvaluations, Curve, Evaluations, GroupId, Matrix, Points, Selection,
};
use cuzk_core::{Device, DeviceMemory, Error, Placement, Result, Shape, Witness};
use rayon::prelude::*;

use crate::field::{Fp, Fp2};
use crate::query::{Query, with_room_for};

/// The backend that runs on the current rayon pool. It keeps a loaded key decoded, in as
/// much memory as the key's file takes.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Cpu;

/// Points of the group `G`, decoded.
pub struct Bases<G>(Decoded, PhantomData<G>);

enum Decoded {
    G1(Query<Fp>),
    G2(Query<Fp2>),
}

/// Gives a point its group's other name, once [`Curve::ID`] has told which group it is.
fn rename<A: Curve, B: Curve>(point: A) -> B {
    *(&point as &dyn Any).downcast_ref().expect("each group has one type")
}

impl Backend for Cpu {
    type Matrices = Arc<Shape>;
    type Bases<G: Curve> = Bases<G>;
    type Selection = Selection;
    type Witness = Arc<Witness>;
    type Vector = Vec<Scalar>;

    fn device(&self) -> Device {
        Device::new("cpu", std::env::consts::ARCH, 0)
    }

    fn memory(&self) -> Option<DeviceMemory> {
        None
    }

    fn load_matrices(&self, shape: &Arc<Shape>) -> Result<Arc<Shape>> {
        Ok(shape.clone())
    }

    fn load_selection(&self, selection: Selection) -> Result<Selection> {
        Ok(selection)
    }

    fn load_bases<G: Curve>(&self, points: Points<G>) -> Result<(Bases<G>, Placement)> {
        let decoded = match G::ID {
            GroupId::G1 => Decoded::G1(Query::decode(&points)?),
            GroupId::G2 => Decoded::G2(Query::decode(&points)?),
        };
        let placement = Placement {
            resident_bytes: (points.count() * G::POINT_BYTES) as u64,
            streamed_bytes: 0,
        };
        Ok((Bases(decoded, PhantomData), placement))
    }

    /// Nothing is streamed, so witnesses gain nothing by waiting for each other.
    fn batch_size(&self, _: &[&Witness]) -> usize {
        1
    }

    fn upload(&self, witness: &Arc<Witness>) -> Result<Arc<Witness>> {
        Ok(witness.clone())
    }

    fn write(&self, scalars: &[Scalar]) -> Result<Vec<Scalar>> {
        Ok(scalars.to_vec())
    }

    fn read(&self, vector: &Vec<Scalar>) -> Result<Vec<Scalar>> {
        Ok(vector.clone())
    }

    fn multiply(
        &self,
        shape: &Arc<Shape>,
        matrix: Matrix,
        witness: &Arc<Witness>,
    ) -> Result<Evaluations<Vec<Scalar>>> {
        Ok(Evaluations(shape.multiply(matrix, witness)))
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

    fn derivative_form(
        &self,
        shape: &Shape,
        _: &Arc<Shape>,
        witness: &Arc<Witness>,
    ) -> Result<Vec<Scalar>> {
        let rows = [Matrix::A, Matrix::B].map(|matrix| shape.multiply(matrix, witness));
        shape.derivative_form(rows, |values| {
            let mut copy = with_room_for(values.len())?;
            copy.par_extend(values);
            ntt::differentiate(&mut copy).map(|()| copy)
        })
    }

    fn msm<G: Curve>(&self, bases: &Bases<G>, scalars: &Vec<Scalar>) -> Result<G> {
        match &bases.0 {
            Decoded::G1(query) => query.msm(scalars).map(rename),
            Decoded::G2(query) => query.msm(scalars).map(rename),
        }
    }

    fn witness_msm<G: Curve>(
        &self,
        bases: &Bases<G>,
        selection: &Selection,
        witnesses: &[Arc<Witness>],
    ) -> Result<Vec<G>> {
        let sum = |witness: &Arc<Witness>| match &bases.0 {
            Decoded::G1(query) => query.witness_msm(selection, witness).map(rename),
            Decoded::G2(query) => query.witness_msm(selection, witness).map(rename),
        };
        witnesses.iter().map(sum).collect()
    }

    fn multiples<G: Curve>(
        &self,
        base: G,
        scalars: &[Scalar],
        out: &mut [u8],
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<()> {
        if out.len() != scalars.len() * G::POINT_BYTES {
            let (points, bytes) = (scalars.len(), out.len());
            return Err(Error::Input(format!("{points} points do not fill {bytes} bytes")));
        }
        match G::ID {
            GroupId::G1 => fixed_base::multiples::<Fp>(rename(base), scalars, out, advance),
            GroupId::G2 => fixed_base::multiples::<Fp2>(rename(base), scalars, out, advance),
        }
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }
}
