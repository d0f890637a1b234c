//! A whole backend, written as plainly as it can be and from public items alone.
//!
//! `cargo run --release --example naive_backend -- --quick` puts it through the conformance suite.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use blstrs::{G1Projective as G1, Scalar};
use clap::Parser;
use cuzk_core::backend::{
    Circuits, Coefficients, CosetEvaluations, Curve, Evaluations, Grouping, Hardware, Hashes,
    Matrix, Node, Points, Poseidon, Selection, Setup, SparseRows, Sums, Transforms,
    check_preimages, geometric_series, reversed, root_of_unity,
};
use cuzk_core::{Device, DeviceMemory, Error, Placement, Result, SelfTest, Shape, Witness};
use cuzk_tests::backends::{Configuration, Open};
use cuzk_tests::runner::{Options, run};
use ff::{Field, PrimeField};
use group::{Group, UncompressedEncoding};

struct Naive;

type Vector = Vec<Scalar>;

impl Hardware for Naive {
    fn device(&self) -> Device {
        Device::new("naive", "one core", 0)
    }

    fn memory(&self) -> Option<DeviceMemory> {
        None
    }

    fn release(&self) -> Result<()> {
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn check_alive(&self, _: Duration) -> Result<()> {
        Ok(())
    }

    fn self_test(&self) -> Result<()> {
        SelfTest::new(self)?.prove_plain()
    }
}

impl Transforms for Naive {
    type Vector = Vector;

    fn write(&self, scalars: &[Scalar]) -> Result<Vector> {
        Ok(scalars.to_vec())
    }

    fn read(&self, vector: &Vector) -> Result<Vector> {
        Ok(vector.clone())
    }

    fn interpolate(&self, values: Evaluations<Vector>) -> Result<Coefficients<Vector>> {
        check_lengths(&values.0, &values.0)?;
        Ok(Coefficients(bit_reverse(&interpolate(&values.0))))
    }

    fn evaluate_on_coset(&self, p: Coefficients<Vector>) -> Result<CosetEvaluations<Vector>> {
        let shift = root_of_unity(check_lengths(&p.0, &p.0)? + 1);
        Ok(CosetEvaluations(evaluate(&substitute(&bit_reverse(&p.0), shift))))
    }

    fn interpolate_product(
        &self,
        a: CosetEvaluations<Vector>,
        b: CosetEvaluations<Vector>,
    ) -> Result<Coefficients<Vector>> {
        let shift = root_of_unity(check_lengths(&a.0, &b.0)? + 1);
        let product: Vector = a.0.iter().zip(b.0).map(|(a, b)| a * b).collect();
        Ok(Coefficients(bit_reverse(&substitute(&interpolate(&product), shift.invert().unwrap()))))
    }

    fn half_difference(&self, c: Coefficients<Vector>, d: Coefficients<Vector>) -> Result<Vector> {
        check_lengths(&c.0, &d.0)?;
        let halves: Vector = c.0.iter().zip(d.0).map(|(c, d)| (c - d) * Scalar::TWO_INV).collect();
        Ok(bit_reverse(&halves))
    }

    fn set_aside(&self, _: &mut Vector) -> Result<()> {
        Ok(())
    }
}

impl Circuits for Naive {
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
        z: &Arc<Witness>,
    ) -> Result<Evaluations<Vector>> {
        Ok(Evaluations(shape.multiply(matrix, z)))
    }

    fn derivative_form(&self, shape: &Arc<Shape>, z: &Arc<Witness>) -> Result<Vector> {
        let [a, b] = [Matrix::A, Matrix::B].map(|matrix| shape.multiply(matrix, z));
        let [da, db] = [&a, &b].map(|values| {
            let terms = interpolate(values).into_iter().zip(0..);
            evaluate(&terms.map(|(term, degree)| term * Scalar::from(degree)).collect::<Vector>())
        });
        Ok((0..a.len()).map(|i| (a[i] - shape.constant_term(i)) * db[i] + b[i] * da[i]).collect())
    }
}

impl Sums for Naive {
    type Bases<G: Curve> = Vec<G>;

    fn load_bases<G: Curve>(&self, points: Points<G>, _: &dyn Fn() -> bool) -> Result<Vec<G>> {
        points.decode(0..points.count())
    }

    fn placement<G: Curve>(&self, bases: &Vec<G>) -> Placement {
        Placement { resident_bytes: size_of_val(&bases[..]) as u64, streamed_bytes: 0 }
    }

    fn batch_size(&self, _: &[&Witness]) -> usize {
        1
    }

    fn msm<G: Curve>(&self, bases: &Vec<G>, scalars: Vector) -> Result<G> {
        if scalars.len() < bases.len() {
            return Err(Error::Input("there are fewer scalars than points".to_owned()));
        }
        Ok(bases.iter().zip(scalars).map(|(base, scalar)| *base * scalar).sum())
    }

    fn witness_msm<G: Curve>(
        &self,
        bases: &Vec<G>,
        selection: &Selection,
        witnesses: &[Arc<Witness>],
    ) -> Result<Vec<G>> {
        if selection.count() != bases.len() {
            return Err(Error::Input("there must be a variable for each point".to_owned()));
        }
        let values = |z: &Witness| selection.bitmap().positions().map(|i| z.value(i)).collect();
        witnesses.iter().map(|z| self.msm(bases, values(z))).collect()
    }
}

impl Setup for Naive {
    fn multiples<G: Curve>(
        &self,
        base: G,
        scalars: &[Scalar],
        out: &mut [u8],
        advance: &(dyn Fn(usize) + Sync),
    ) -> Result<()> {
        out.copy_from_slice(&encode(scalars.iter().map(|scalar| base * scalar)));
        advance(scalars.len());
        Ok(())
    }

    fn butterflies(
        &self,
        points: &Points<G1>,
        factors: &[Scalar],
        stages: &[Vector],
    ) -> Result<Vec<u8>> {
        points.check_stages(factors, stages)?;
        let count = points.count();
        let mut points = points.decode(0..count)?;
        points.iter_mut().zip(factors.iter().cycle()).for_each(|(point, factor)| *point *= factor);
        for twiddles in stages {
            for (block, twiddle) in points.chunks_mut(count / twiddles.len()).zip(twiddles) {
                let (lower, upper) = block.split_at_mut(block.len() / 2);
                for (u, v) in lower.iter_mut().zip(upper) {
                    let product = *v * twiddle;
                    *v = *u - product;
                    *u += product;
                }
            }
        }
        Ok(encode(points))
    }

    fn combine_points(
        &self,
        points: &Points<G1>,
        rows: &SparseRows,
        coefficients: &[Scalar],
        count: usize,
    ) -> Result<Vec<u8>> {
        points.check_rows(rows, coefficients, count)?;
        let mut sums = vec![G1::identity(); count];
        for (row, point) in points.decode(0..points.count())?.iter().enumerate() {
            for term in rows.row(row) {
                sums[term.column as usize] += point * coefficients[term.coefficient as usize];
            }
        }
        Ok(encode(sums))
    }
}

impl Hashes for Naive {
    fn hash(&self, hash: &Poseidon, by: Grouping, nodes: &[Node], out: &mut [Node]) -> Result<()> {
        check_preimages(hash, nodes, out)?;
        let [between, within] = by.strides(hash.arity(), out.len());
        for (i, digest) in out.iter_mut().enumerate() {
            let element = |j| Scalar::from_repr_vartime(nodes[i * between + j * within]);
            *digest = hash.hash(|j| element(j).unwrap_or_default()).to_repr();
        }
        Ok(())
    }
}

/// The logarithm of their length, if that is the same power of two.
fn check_lengths(a: &[Scalar], b: &[Scalar]) -> Result<u32> {
    match a.len() == b.len() && a.len().is_power_of_two() {
        true => Ok(a.len().ilog2()),
        false => Err(Error::Input("a length is wrong for a transform".to_owned())),
    }
}

/// A polynomial's values on the domain, by `p(x) = even(x^2) + x * odd(x^2)`.
fn evaluate(p: &[Scalar]) -> Vector {
    let n = p.len();
    if n == 1 {
        return p.to_vec();
    }
    let [even, odd] =
        [0, 1].map(|first| evaluate(&Vector::from_iter(p[first..].iter().step_by(2).copied())));
    let domain = geometric_series(Scalar::ONE, root_of_unity(n.ilog2()), n);
    (0..n).map(|i| even[i % (n / 2)] + domain[i] * odd[i % (n / 2)]).collect()
}

/// Evaluating twice gives `n` times each coefficient, in mirrored order.
fn interpolate(values: &[Scalar]) -> Vector {
    let n = values.len();
    let over_n = Scalar::from(n as u64).invert().unwrap();
    let mirrored = evaluate(values);
    (0..n).map(|i| mirrored[(n - i) % n] * over_n).collect()
}

/// The coefficients of `p(factor * x)`.
fn substitute(p: &[Scalar], factor: Scalar) -> Vector {
    p.iter().zip(geometric_series(Scalar::ONE, factor, p.len())).map(|(a, b)| a * b).collect()
}

fn bit_reverse(items: &[Scalar]) -> Vector {
    (0..items.len()).map(|i| items[reversed(i, items.len())]).collect()
}

fn encode<G: Curve>(points: impl IntoIterator<Item = G>) -> Vec<u8> {
    let bytes = |point: G| point.to_affine().to_uncompressed().as_ref().to_vec();
    points.into_iter().flat_map(bytes).collect()
}

/// This line is all that joins a backend to the suite.
const BACKENDS: &[(&str, Open)] = &[("naive", |_| Ok(vec![Configuration::of(|_| Ok(Naive))?]))];

fn main() -> anyhow::Result<ExitCode> {
    run(&Options::parse(), BACKENDS)
}

#[test]
fn it_passes_the_small_cases_and_its_self_test() {
    assert_eq!(run(&Options::parse_from(["", "--small"]), BACKENDS).unwrap(), ExitCode::SUCCESS);
    Naive.self_test().unwrap();
}
