//! Any [`Backend`] behind one object-safe interface, so that a case computes its reference
//! once and puts it to every backend.

use std::cell::Cell;
use std::sync::Arc;

use blstrs::{G1Projective as G1, G2Projective as G2, Scalar};
use cuzk_core::backend::{
    Backend, Coefficients, CosetEvaluations, Curve, Evaluations, GroupId, Matrix, Points, Selection,
};
use cuzk_core::{Groth16, Prover, Result, Shape, Witness};
use cuzk_gpu::{FieldId, FieldOp};

use crate::inputs::Point;

/// One of the backend's operations on polynomials, with its operands.
#[derive(Clone, Copy)]
pub enum Transform<'a> {
    /// `Transforms::interpolate`.
    Interpolate(&'a [Scalar]),
    /// `Transforms::evaluate_on_coset`.
    EvaluateOnCoset(&'a [Scalar]),
    /// `Transforms::interpolate_product`.
    InterpolateProduct(&'a [Scalar], &'a [Scalar]),
    /// `Transforms::half_difference`.
    HalfDifference(&'a [Scalar], &'a [Scalar]),
}

/// Work whose operands are on the device already. It can be done again and again.
pub type Loaded<'a, T> = Box<dyn Fn() -> Result<T> + 'a>;

/// A backend's operations, from host data to host data.
pub trait Subject {
    /// The prover on this backend.
    fn prover(&self) -> &dyn Prover;

    /// Another prover on the same device, which may use so many bytes of its memory.
    fn with_memory_limit(&self, bytes: u64) -> Result<Box<dyn Prover>>;

    /// Whether the backend has field arithmetic of its own, and not blst's.
    fn has_own_fields(&self) -> bool;

    /// `op` on each pair of elements, as Montgomery limbs, by the backend's own arithmetic.
    fn field_op(&self, field: FieldId, op: FieldOp, a: &[u64], b: &[u64]) -> Result<Vec<u64>>;

    /// The result of `transform`.
    fn transform(&self, transform: Transform) -> Result<Vec<Scalar>>;

    /// Two transforms of a vector that stays on the device, for timing.
    fn round_trip(&self, values: &[Scalar]) -> Result<Loaded<'_, ()>>;

    /// A, B and C times each witness.
    fn products(&self, shape: &Arc<Shape>, witnesses: &[Arc<Witness>]) -> Result<Vec<Vec<Scalar>>>;

    /// `Sums::msm` over encoded points. Each run sends the scalars again, since a sum uses them up.
    fn msm(&self, group: GroupId, points: &[u8], scalars: &[Scalar]) -> Result<Loaded<'_, Point>>;

    /// `Sums::witness_msm` over encoded points, in batches as large as the backend takes.
    fn witness_msm(
        &self,
        group: GroupId,
        points: &[u8],
        selection: &Selection,
        witnesses: &[Arc<Witness>],
    ) -> Result<Vec<Point>>;

    /// `Setup::multiples`.
    fn multiples(
        &self,
        base: Point,
        scalars: &[Scalar],
        out: &mut [u8],
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<()>;

    /// `Setup::butterflies` over encoded points.
    fn butterflies(
        &self,
        points: &[u8],
        factors: &[Scalar],
        stages: &[Vec<Scalar>],
    ) -> Result<Vec<u8>>;
}

/// How a backend does [`Subject::field_op`].
pub type FieldProbe<B> = fn(&B, FieldId, FieldOp, &[u64], &[u64]) -> Result<Vec<u64>>;

/// Makes a backend a [`Subject`].
pub struct Rig<B> {
    prover: Groth16<B>,
    field_op: Option<FieldProbe<B>>,
    open: Box<dyn Fn(Option<u64>) -> Result<B>>,
}

impl<B: Backend> Rig<B> {
    /// Starts a prover on the backend that `open` gives for a limit on its memory.
    pub fn new(
        open: impl Fn(Option<u64>) -> Result<B> + 'static,
        field_op: Option<FieldProbe<B>>,
    ) -> Result<Self> {
        Ok(Self { prover: Groth16::new(open(None)?)?, field_op, open: Box::new(open) })
    }

    fn load<G: Curve>(&self, points: &[u8]) -> Result<B::Bases<G>> {
        self.prover.backend().load_bases(Points::from_bytes(points.to_vec()), &|| false)
    }

    fn msm_in<G: Curve + Into<Point>>(
        &self,
        points: &[u8],
        scalars: &[Scalar],
    ) -> Result<Loaded<'_, Point>> {
        let backend = self.prover.backend();
        let bases = self.load::<G>(points)?;
        let scalars = scalars.to_vec();
        Ok(Box::new(move || backend.msm::<G>(&bases, backend.write(&scalars)?).map(Into::into)))
    }

    fn witness_msm_in<G: Curve + Into<Point>>(
        &self,
        points: &[u8],
        selection: &Selection,
        mut witnesses: &[Arc<Witness>],
    ) -> Result<Vec<Point>> {
        let backend = self.prover.backend();
        let bases = self.load::<G>(points)?;
        let mut sums = Vec::new();
        while !witnesses.is_empty() {
            let size = backend.batch_size(&witnesses.iter().map(Arc::as_ref).collect::<Vec<_>>());
            let batch = witnesses.split_off(..size).filter(|batch| !batch.is_empty());
            let batch = batch.expect("a batch has from one witness to all of them");
            let batch: Vec<_> = batch.iter().map(|z| backend.upload(z)).collect::<Result<_>>()?;
            sums.extend(backend.witness_msm::<G>(&bases, selection, &batch)?);
        }
        Ok(sums.into_iter().map(Into::into).collect())
    }
}

impl<B: Backend> Subject for Rig<B> {
    fn prover(&self) -> &dyn Prover {
        &self.prover
    }

    fn with_memory_limit(&self, bytes: u64) -> Result<Box<dyn Prover>> {
        Ok(Box::new(Groth16::new((self.open)(Some(bytes))?)?))
    }

    fn has_own_fields(&self) -> bool {
        self.field_op.is_some()
    }

    fn field_op(&self, field: FieldId, op: FieldOp, a: &[u64], b: &[u64]) -> Result<Vec<u64>> {
        let field_op = self.field_op.expect("only a backend with its own fields is asked");
        field_op(self.prover.backend(), field, op, a, b)
    }

    fn transform(&self, transform: Transform) -> Result<Vec<Scalar>> {
        let backend = self.prover.backend();
        let result = match transform {
            Transform::Interpolate(a) => backend.interpolate(Evaluations(backend.write(a)?))?.0,
            Transform::EvaluateOnCoset(a) => {
                backend.evaluate_on_coset(Coefficients(backend.write(a)?))?.0
            }
            Transform::InterpolateProduct(a, b) => {
                let a = backend.write(a)?;
                let b = backend.write(b)?;
                backend.interpolate_product(CosetEvaluations(a), CosetEvaluations(b))?.0
            }
            Transform::HalfDifference(c, d) => {
                let c = backend.write(c)?;
                let d = backend.write(d)?;
                backend.half_difference(Coefficients(c), Coefficients(d))?
            }
        };
        backend.read(&result)
    }

    fn round_trip(&self, values: &[Scalar]) -> Result<Loaded<'_, ()>> {
        let backend = self.prover.backend();
        let vector = Cell::new(Some(backend.write(values)?));
        Ok(Box::new(move || {
            let values = Evaluations(vector.take().expect("the last trip came back"));
            vector.set(Some(backend.evaluate_on_coset(backend.interpolate(values)?)?.0));
            backend.wait()
        }))
    }

    fn products(&self, shape: &Arc<Shape>, witnesses: &[Arc<Witness>]) -> Result<Vec<Vec<Scalar>>> {
        let backend = self.prover.backend();
        let matrices = backend.load_matrices(shape)?;
        let mut products = Vec::new();
        for witness in witnesses {
            let witness = backend.upload(witness)?;
            for matrix in Matrix::ALL {
                products.push(backend.read(&backend.multiply(&matrices, matrix, &witness)?.0)?);
            }
        }
        Ok(products)
    }

    fn msm(&self, group: GroupId, points: &[u8], scalars: &[Scalar]) -> Result<Loaded<'_, Point>> {
        match group {
            GroupId::G1 => self.msm_in::<G1>(points, scalars),
            GroupId::G2 => self.msm_in::<G2>(points, scalars),
        }
    }

    fn witness_msm(
        &self,
        group: GroupId,
        points: &[u8],
        selection: &Selection,
        witnesses: &[Arc<Witness>],
    ) -> Result<Vec<Point>> {
        match group {
            GroupId::G1 => self.witness_msm_in::<G1>(points, selection, witnesses),
            GroupId::G2 => self.witness_msm_in::<G2>(points, selection, witnesses),
        }
    }

    fn multiples(
        &self,
        base: Point,
        scalars: &[Scalar],
        out: &mut [u8],
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<()> {
        match base {
            Point::G1(base) => self.prover.backend().multiples(base, scalars, out, advance),
            Point::G2(base) => self.prover.backend().multiples(base, scalars, out, advance),
        }
    }

    fn butterflies(
        &self,
        points: &[u8],
        factors: &[Scalar],
        stages: &[Vec<Scalar>],
    ) -> Result<Vec<u8>> {
        self.prover.backend().butterflies(&Points::from_bytes(points.to_vec()), factors, stages)
    }
}
