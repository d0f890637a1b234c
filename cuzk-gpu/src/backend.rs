//! `Backend`, for any driver.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use blstrs::{G1Projective, Scalar};
use cuzk_core::backend::{
    Circuits, Coefficients, CosetEvaluations, Curve, Evaluations, Grouping, Hardware, Hashes,
    Matrix, Node, Points, Poseidon, Selection, Setup, SparseRows, Sums, Transforms,
};
use cuzk_core::{Device, DeviceMemory, Placement, Result, SelfTest, Shape, Witness};
use ff::Field;

use crate::background::Background;
use crate::card::{Card, watch_while_idle};
use crate::circuit::matrices::{Matrices, Use};
use crate::circuit::witness::DeviceWitness;
use crate::driver::Driver;
use crate::memory::{Cache, Kind};
use crate::setup::{butterflies, multiples, scale};
use crate::sums::bases::Bases;
use crate::sums::vector_sum;
use crate::sums::witnesses::witness_sums;
use crate::transforms::vector::{Home, Merge, Vector};
use crate::transforms::{Roots, half_difference};
use crate::{FieldId, FieldOp, Options, hashes, probe};

/// The buckets of a witness can do with half the memory of its wide values, and at least this.
const LEAST_BUCKET_BYTES: usize = 512 << 10;
/// A witness whose buckets take more than this share of a batch's memory gains nothing by company.
const DENSE_SHARE: usize = 8;

/// The backend on one card.
pub struct Gpu<D: Driver> {
    _idle_watch: Background<()>,
    roots: Roots<D>,
    hash_buffers: Arc<Cache<D>>,
    card: Arc<Card<D>>,
}

impl<D: Driver> Gpu<D> {
    /// The backend on `driver`, whose kernels are loaded.
    pub fn new(driver: D, options: &Options) -> Result<Self> {
        let card = Arc::new(Card::new(driver, options)?);
        let roots = Roots::new(&card)?;
        let hash_buffers = card.memory.new_cache(Kind::Points);
        Ok(Self { _idle_watch: watch_while_idle(card.clone())?, roots, hash_buffers, card })
    }

    /// Applies `op` to each pair of elements, given as Montgomery limbs as blst keeps them.
    pub fn field_op(&self, field: FieldId, op: FieldOp, a: &[u64], b: &[u64]) -> Result<Vec<u64>> {
        self.with_card(|card| probe::field_op(card, field, op, a, b))
    }

    fn with_card<T>(&self, work: impl FnOnce(&Card<D>) -> Result<T>) -> Result<T> {
        self.card.run(work)
    }
}

impl<D: Driver> Hardware for Gpu<D> {
    fn device(&self) -> Device {
        self.card.driver.properties().device.clone()
    }

    fn memory(&self) -> Option<DeviceMemory> {
        let mut report = self.card.memory.report();
        report.pinned_host = self.card.pinned_bytes.load(Ordering::Relaxed) as u64;
        Some(report)
    }

    fn release(&self) -> Result<()> {
        self.with_card(Card::release)
    }

    fn wait(&self) -> Result<()> {
        self.with_card(Card::drain)
    }

    fn check_alive(&self, patience: Duration) -> Result<()> {
        self.card.pulse.check(patience, Instant::now())
    }

    /// The second proof takes the paths that otherwise only large circuits do.
    fn self_test(&self) -> Result<()> {
        let test = SelfTest::new(self)?;
        test.prove_plain()?;
        let card = &self.card;
        let had_pool = !card.pinned_pool.lock().is_empty();
        card.takes_rare_paths.store(true, Ordering::Relaxed);
        let outcome = test.prove_prepared();
        card.takes_rare_paths.store(false, Ordering::Relaxed);
        outcome.and(if had_pool { Ok(()) } else { self.with_card(Card::empty_pinned_pool) })
    }
}

impl<D: Driver> Transforms for Gpu<D> {
    type Vector = Vector<D>;

    fn write(&self, scalars: &[Scalar]) -> Result<Vector<D>> {
        self.with_card(|card| card.write_scalars(scalars)).map(Vector::from)
    }

    fn read(&self, vector: &Vector<D>) -> Result<Vec<Scalar>> {
        self.with_card(|card| card.read_scalars(&vector.on_card(card)?))
    }

    fn interpolate(&self, values: Evaluations<Vector<D>>) -> Result<Coefficients<Vector<D>>> {
        self.with_card(|card| {
            Ok(Coefficients(self.roots.interpolate(card, values.0.on_card(card)?)?.into()))
        })
    }

    fn evaluate_on_coset(
        &self,
        polynomial: Coefficients<Vector<D>>,
    ) -> Result<CosetEvaluations<Vector<D>>> {
        self.with_card(|card| self.roots.evaluate_on_coset(card, polynomial.0.on_card(card)?))
            .map(|values| CosetEvaluations(values.into()))
    }

    fn interpolate_product(
        &self,
        a: CosetEvaluations<Vector<D>>,
        b: CosetEvaluations<Vector<D>>,
    ) -> Result<Coefficients<Vector<D>>> {
        self.with_card(|card| self.roots.interpolate_product(card, a.0, b.0.on_card(card)?))
            .map(|product| Coefficients(product.into()))
    }

    fn half_difference(
        &self,
        c: Coefficients<Vector<D>>,
        d: Coefficients<Vector<D>>,
    ) -> Result<Vector<D>> {
        self.with_card(|card| half_difference(card, c.0.on_card(card)?, d.0)).map(Vector::from)
    }

    fn set_aside(&self, vector: &mut Vector<D>) -> Result<()> {
        self.with_card(|card| vector.set_aside(card))
    }
}

impl<D: Driver> Circuits for Gpu<D> {
    type Matrices = Matrices<D>;
    type Witness = DeviceWitness<D>;

    fn load_matrices(&self, shape: &Arc<Shape>) -> Result<Matrices<D>> {
        self.with_card(|card| Matrices::load(card, shape, self.roots.bytes()))
    }

    fn make_room(&self, matrices: &Matrices<D>) -> Result<()> {
        self.with_card(|card| matrices.make_room(card))
    }

    fn upload(&self, witness: &Arc<Witness>) -> Result<DeviceWitness<D>> {
        self.with_card(|card| {
            card.yield_if_due()?;
            DeviceWitness::upload(card, witness)
        })
    }

    fn multiply(
        &self,
        matrices: &Matrices<D>,
        matrix: Matrix,
        witness: &DeviceWitness<D>,
    ) -> Result<Evaluations<Vector<D>>> {
        self.with_card(|card| Ok(Evaluations(matrices.product(card, matrix, witness)?.into())))
    }

    /// Each product is computed twice, which takes less time than a third vector takes memory.
    fn derivative_form(&self, matrices: &Matrices<D>, z: &DeviceWitness<D>) -> Result<Vector<D>> {
        self.with_card(|card| {
            let derivative =
                |matrix| self.roots.differentiate(card, matrices.product(card, matrix, z)?);
            let first = derivative(Matrix::B)?;
            matrices.multiply(card, Matrix::A, z, Scalar::ZERO, &first, Use::Times)?;
            let mut first = Vector::from(first);
            first.set_aside(card)?;
            // The two derivatives have one scale.
            let mut second = derivative(Matrix::A)?;
            let times_b =
                |out, usage| matrices.multiply(card, Matrix::B, z, Scalar::ONE, out, usage);
            match &first.0 {
                // The first vector keeps the result, which leaves the workspace's room in one piece.
                Home::Card(sum) => {
                    times_b(sum, Use::AddTimes(&second)).map(|()| sum.clone().into())
                }
                Home::Host(first) => {
                    times_b(&second, Use::Times)?;
                    first.merge_into(card, &second, Merge::ScaleAndSubtract(-Scalar::ONE))?;
                    second.scale = -second.scale;
                    Ok(second.into())
                }
            }
        })
    }
}

impl<D: Driver> Sums for Gpu<D> {
    type Bases<G: Curve> = Bases<D, G>;

    fn load_bases<G: Curve>(
        &self,
        points: Points<G>,
        stop: &dyn Fn() -> bool,
    ) -> Result<Bases<D, G>> {
        self.with_card(|card| Bases::load(card, points, stop))
    }

    fn placement<G: Curve>(&self, bases: &Bases<D, G>) -> Placement {
        bases.placement()
    }

    fn batch_size(&self, witnesses: &[&Witness]) -> usize {
        let all = self.card.memory.workspace_bytes() / 2;
        let mut left = all;
        let fits = |witness: &&&Witness| {
            let bytes = (size_of_val(witness.wide_values()) / 2).max(LEAST_BUCKET_BYTES);
            bytes <= all / DENSE_SHARE && left.checked_sub(bytes).map(|rest| left = rest).is_some()
        };
        let most = witnesses.iter().take_while(fits).count().max(1);
        // Batches of one size take no more passes, and less memory.
        witnesses.len().div_ceil(witnesses.len().div_ceil(most).max(1)).max(1)
    }

    fn msm<G: Curve>(&self, bases: &Bases<D, G>, scalars: Vector<D>) -> Result<G> {
        self.with_card(|card| vector_sum(card, bases, &scalars.on_card(card)?))
    }

    fn witness_msm<G: Curve>(
        &self,
        bases: &Bases<D, G>,
        selection: &Selection,
        witnesses: &[DeviceWitness<D>],
    ) -> Result<Vec<G>> {
        self.with_card(|card| witness_sums(card, bases, selection, witnesses))
    }
}

impl<D: Driver> Setup for Gpu<D> {
    fn multiples<G: Curve>(
        &self,
        base: G,
        scalars: &[Scalar],
        out: &mut [u8],
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<()> {
        self.with_card(|card| multiples::multiples(card, base, scalars, out, advance))
    }

    fn butterflies(
        &self,
        points: &Points<G1Projective>,
        factors: &[Scalar],
        stages: &[Vec<Scalar>],
    ) -> Result<Vec<u8>> {
        self.with_card(|card| butterflies::butterflies(card, points, factors, stages))
    }

    fn combine_points(
        &self,
        points: &Points<G1Projective>,
        rows: &SparseRows,
        coefficients: &[Scalar],
        count: usize,
    ) -> Result<Vec<u8>> {
        self.with_card(|card| scale::combine_points(card, points, rows, coefficients, count))
    }
}

impl<D: Driver> Hashes for Gpu<D> {
    fn hash(
        &self,
        poseidon: &Poseidon,
        grouping: Grouping,
        nodes: &[Node],
        digests: &mut [Node],
    ) -> Result<()> {
        let kept = &self.hash_buffers;
        self.with_card(|card| hashes::hash(card, kept, poseidon, grouping, nodes, digests))
    }
}
