//! The CPU backend, with one call made to fail or to miscalculate.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use blstrs::G1Projective as G1;
use cuzk_core::backend::{
    Circuits, Coefficients, CosetEvaluations, Curve, Evaluations, Grouping, Hardware, Hashes,
    Matrix, Node, Points, Poseidon, Selection, Setup, SparseRows, Sums, Transforms,
};
use cuzk_core::{Device, DeviceMemory, Error, Placement, Result, Scalar, SelfTest, Shape, Witness};
use cuzk_cpu::Cpu;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Error,
    Panic,
    /// Calls that give no numbers are left alone.
    Corruption,
}

#[derive(Default)]
pub struct Faulty {
    pub cpu: Cpu,
    pub calls: Arc<AtomicUsize>,
    /// The number of the call that goes wrong, and how.
    pub fault: Option<(usize, Fault)>,
    /// Reports every key as streamed, so that the scheduler batches.
    pub is_streamed: bool,
    /// The most witnesses that have shared a pass.
    pub widest_pass: Arc<AtomicUsize>,
}

type Vector = Vec<Scalar>;

impl Faulty {
    /// Counts a call, and says whether to corrupt its result.
    fn enter(&self) -> Result<bool> {
        let call = self.calls.fetch_add(1, Ordering::Relaxed);
        match self.fault.filter(|&(at, _)| at == call) {
            Some((_, Fault::Error)) => Err(Error::Device("injected".to_owned())),
            // Unwinds without the hook's message.
            Some((_, Fault::Panic)) => std::panic::resume_unwind(Box::new(())),
            fault => Ok(fault.is_some()),
        }
    }

    fn vector(&self, vector: Vector) -> Result<Vector> {
        let mut scalars = self.cpu.read(&vector)?;
        scalars[0] += Scalar::from(u64::from(self.enter()?));
        self.cpu.write(&scalars)
    }

    fn point<G: Curve>(&self, point: G) -> Result<G> {
        Ok(if self.enter()? { point + G::generator() } else { point })
    }
}

impl Hardware for Faulty {
    fn device(&self) -> Device {
        self.cpu.device()
    }

    fn memory(&self) -> Option<DeviceMemory> {
        None
    }

    fn release(&self) -> Result<()> {
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        self.enter().map(drop)
    }

    fn check_alive(&self, _: Duration) -> Result<()> {
        Ok(())
    }

    fn self_test(&self) -> Result<()> {
        SelfTest::new(self)?.prove_plain()
    }
}

impl Transforms for Faulty {
    type Vector = Vector;

    fn write(&self, scalars: &[Scalar]) -> Result<Vector> {
        self.cpu.write(scalars)
    }

    fn read(&self, vector: &Vector) -> Result<Vec<Scalar>> {
        self.cpu.read(vector)
    }

    fn interpolate(&self, values: Evaluations<Vector>) -> Result<Coefficients<Vector>> {
        self.vector(self.cpu.interpolate(values)?.0).map(Coefficients)
    }

    fn evaluate_on_coset(&self, input: Coefficients<Vector>) -> Result<CosetEvaluations<Vector>> {
        self.vector(self.cpu.evaluate_on_coset(input)?.0).map(CosetEvaluations)
    }

    fn interpolate_product(
        &self,
        a: CosetEvaluations<Vector>,
        b: CosetEvaluations<Vector>,
    ) -> Result<Coefficients<Vector>> {
        self.vector(self.cpu.interpolate_product(a, b)?.0).map(Coefficients)
    }

    fn half_difference(&self, c: Coefficients<Vector>, d: Coefficients<Vector>) -> Result<Vector> {
        self.vector(self.cpu.half_difference(c, d)?)
    }

    fn set_aside(&self, _: &mut Vector) -> Result<()> {
        Ok(())
    }
}

impl Circuits for Faulty {
    type Matrices = Arc<Shape>;
    type Witness = Arc<Witness>;

    fn load_matrices(&self, shape: &Arc<Shape>) -> Result<Self::Matrices> {
        self.enter().and_then(|_| self.cpu.load_matrices(shape))
    }

    fn make_room(&self, _: &Self::Matrices) -> Result<()> {
        Ok(())
    }

    fn upload(&self, witness: &Arc<Witness>) -> Result<Self::Witness> {
        self.enter().and_then(|_| self.cpu.upload(witness))
    }

    fn multiply(
        &self,
        matrices: &Self::Matrices,
        matrix: Matrix,
        witness: &Self::Witness,
    ) -> Result<Evaluations<Vector>> {
        self.vector(self.cpu.multiply(matrices, matrix, witness)?.0).map(Evaluations)
    }

    fn derivative_form(&self, matrices: &Self::Matrices, z: &Self::Witness) -> Result<Vector> {
        self.vector(self.cpu.derivative_form(matrices, z)?)
    }
}

impl Sums for Faulty {
    type Bases<G: Curve> = cuzk_cpu::Bases<G>;

    /// Corruption here lasts until the key is loaded again, as a flipped bit on a card does.
    fn load_bases<G: Curve>(
        &self,
        mut points: Points<G>,
        stop: &dyn Fn() -> bool,
    ) -> Result<Self::Bases<G>> {
        if self.enter()? {
            let mut bytes = points.to_vec(0..points.count())?;
            bytes.rotate_left(G::POINT_BYTES);
            points = Points::from_bytes(bytes);
        }
        self.cpu.load_bases(points, stop)
    }

    fn placement<G: Curve>(&self, bases: &Self::Bases<G>) -> Placement {
        Placement { streamed_bytes: self.is_streamed.into(), ..self.cpu.placement(bases) }
    }

    fn batch_size(&self, witnesses: &[&Witness]) -> usize {
        self.widest_pass.fetch_max(witnesses.len(), Ordering::Relaxed);
        witnesses.len()
    }

    fn msm<G: Curve>(&self, bases: &Self::Bases<G>, scalars: Vector) -> Result<G> {
        self.point(self.cpu.msm(bases, scalars)?)
    }

    fn witness_msm<G: Curve>(
        &self,
        bases: &Self::Bases<G>,
        selection: &Selection,
        witnesses: &[Self::Witness],
    ) -> Result<Vec<G>> {
        let sums = self.cpu.witness_msm(bases, selection, witnesses)?;
        sums.into_iter().map(|sum| self.point(sum)).collect()
    }
}

impl Setup for Faulty {
    fn multiples<G: Curve>(
        &self,
        base: G,
        scalars: &[Scalar],
        out: &mut [u8],
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<()> {
        self.cpu.multiples(base, scalars, out, advance)
    }

    fn butterflies(
        &self,
        points: &Points<G1>,
        factors: &[Scalar],
        stages: &[Vec<Scalar>],
    ) -> Result<Vec<u8>> {
        self.cpu.butterflies(points, factors, stages)
    }

    fn combine_points(
        &self,
        points: &Points<G1>,
        rows: &SparseRows,
        coefficients: &[Scalar],
        count: usize,
    ) -> Result<Vec<u8>> {
        self.cpu.combine_points(points, rows, coefficients, count)
    }
}

impl Hashes for Faulty {
    fn hash(&self, hash: &Poseidon, by: Grouping, nodes: &[Node], out: &mut [Node]) -> Result<()> {
        self.cpu.hash(hash, by, nodes, out)
    }
}
