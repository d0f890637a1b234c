//! MSM, NTT, Poseidon, witnesses and whole proofs, with every backend present side by side.
//!
//! Inputs are made on first use, so that a filter pays only for what it picks.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use blst::{MultiPoint, blst_p1_affine};
use blstrs::G1Affine;
use criterion::measurement::WallTime;
use criterion::{BatchSize, BenchmarkGroup, Criterion, SamplingMode};
use cuzk_core::backend::{GroupId, Grouping};
use cuzk_core::{Destination, Progress, Relation, Synthesis, Task, Trapdoor, Witness};
use cuzk_filecoin::{Request, Submission, fixture, reference};
use cuzk_tests::backends::BACKENDS;
use cuzk_tests::hashes::instance;
use cuzk_tests::inputs::{KnownPoints, Layout, Point, Scalars};
use cuzk_tests::subject::Subject;
use futures::executor::block_on;

type Backends = [(&'static str, Box<dyn Subject>)];

fn main() {
    let mut backends = Vec::new();
    for &(name, open) in BACKENDS {
        match open(false).map(|mut configurations| configurations.remove(0)) {
            Ok(opened) if opened.emulated => println!("Leaving out {name}: its device is no GPU"),
            Ok(opened) => backends.push((name, opened.subject)),
            Err(cause) => println!("Leaving out {name}: {cause}"),
        }
    }
    let criterion = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(500));
    let criterion = &mut criterion.configure_from_args();
    for log_size in [16, 20, 22] {
        msm(criterion, &backends, GroupId::G1, log_size);
        msm(criterion, &backends, GroupId::G2, log_size - 2);
        ntt(criterion, &backends, log_size);
    }
    for arity in [2, 8, 11] {
        hashes(criterion, &backends, arity);
    }
    for id in ["wpost-2k", "winning-2k", "porep-2k", "porep-512m"] {
        let request = LazyCell::new(|| Request::from_submission(&submission(id)).unwrap());
        witness(criterion, id, &|| &request);
        proof(criterion, &backends, id, &|| &request);
    }
    criterion.final_summary();
}

fn submission(id: &str) -> Submission {
    let file = fixture(id.parse().unwrap(), 1000, 1).unwrap();
    Submission::from_file(&file, Some(1000), None).unwrap()
}

fn group(criterion: &mut Criterion, name: String) -> BenchmarkGroup<'_, WallTime> {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    group
}

fn msm(criterion: &mut Criterion, backends: &Backends, curve: GroupId, log_size: u32) {
    let points = LazyCell::new(|| KnownPoints::draw(curve, Layout::Distinct, 0, 1 << log_size));
    let scalars = LazyCell::new(|| Scalars::Random.draw(0, 1 << log_size));
    let expected = LazyCell::new(|| points.sum(&scalars));
    let mut group = group(criterion, format!("msm-{curve:?}-{log_size}").to_lowercase());
    for (name, subject) in backends {
        let loaded = LazyCell::new(|| subject.msm(curve, &points.bytes, &scalars).unwrap());
        group.bench_function(*name, |bencher| {
            let run = &*loaded;
            let expected = *expected;
            bencher.iter(|| assert_eq!(run().unwrap(), expected));
        });
    }
    if curve == GroupId::G1 {
        // blst's threaded Pippenger. Unlike ours, it is not charged for converting the scalars.
        let loaded = LazyCell::new(|| {
            let decode = |bytes| *G1Affine::from_uncompressed_unchecked(bytes).unwrap().as_ref();
            let points: Vec<blst_p1_affine> =
                points.bytes.as_chunks().0.iter().map(decode).collect();
            (points, scalars.iter().flat_map(|scalar| scalar.to_bytes_le()).collect::<Vec<_>>())
        });
        group.bench_function("blst", |bencher| {
            let ((points, scalars), Point::G1(expected)) = (&*loaded, *expected) else { return };
            bencher.iter(|| assert_eq!(points.mult(scalars, 255), *expected.as_ref()));
        });
    }
}

fn ntt(criterion: &mut Criterion, backends: &Backends, log_size: u32) {
    let mut group = group(criterion, format!("two-ntts-{log_size}"));
    for (name, subject) in backends {
        let values = || Scalars::Random.draw(0, 1 << log_size);
        let loaded = LazyCell::new(|| subject.round_trip(&values()).unwrap());
        group.bench_function(*name, |bencher| {
            let run = &*loaded;
            bencher.iter(|| run().unwrap());
        });
    }
}

/// From host memory to host memory.
fn hashes(criterion: &mut Criterion, backends: &Backends, arity: usize) {
    const COUNT: usize = 1 << 16;
    let values = LazyCell::new(|| Scalars::Random.draw(0, arity * COUNT));
    let nodes = LazyCell::new(|| Arc::new(values.iter().map(|it| it.to_bytes_le()).collect()));
    let expected = LazyCell::new(|| instance(arity).by_neptune(&values));
    let mut group = group(criterion, format!("poseidon-{arity}"));
    for (name, subject) in backends {
        group.bench_function(*name, |bencher| {
            let poseidon = &instance(arity).poseidon;
            let nodes = &*nodes;
            let expected = &*expected;
            bencher.iter(|| {
                let digests = vec![[0; 32]; COUNT];
                let prover = subject.prover();
                let call =
                    prover.hash(poseidon.clone(), Grouping::Siblings, Arc::clone(nodes), digests);
                assert!(block_on(call).unwrap() == *expected);
            });
        });
    }
    group.bench_function("neptune-cpu", |bencher| {
        let values = &*values;
        bencher.iter(|| instance(arity).by_neptune(values));
    });
}

fn witness<'a>(criterion: &mut Criterion, id: &str, request: &dyn Fn() -> &'a Request) {
    let mut group = group(criterion, format!("witness-{id}"));
    group.bench_function("cuzk", |bencher| {
        let request = request();
        bencher.iter(|| request.witness(0).unwrap());
    });
    group.bench_function("stock-gadgets", |bencher| {
        let submission = submission(id);
        let circuit = || reference::circuit(&submission, 0).unwrap();
        let synthesize = |circuit| Witness::synthesize(circuit).unwrap();
        bencher.iter_batched(circuit, synthesize, BatchSize::PerIteration);
    });
}

/// From a parsed request to a verified proof, with the key loaded.
fn proof<'a>(
    criterion: &mut Criterion,
    backends: &Backends,
    id: &str,
    request: &dyn Fn() -> &'a Request,
) {
    let shape = LazyCell::new(|| Arc::new(request().circuit().shape().unwrap()));
    let parameters = LazyCell::new(|| {
        let fastest = backends[0].1.prover();
        let trapdoor = Trapdoor::from_seed(0);
        block_on(fastest.generate(
            shape.clone(),
            trapdoor,
            Destination::Memory,
            Progress::default(),
        ))
        .unwrap()
    });
    let mut group = group(criterion, format!("proof-{id}"));
    for (name, subject) in backends {
        let prover = subject.prover();
        let key =
            LazyCell::new(|| block_on(prover.load(shape.clone(), parameters.clone())).unwrap());
        group.bench_function(*name, |bencher| {
            let key = &*key;
            let request = request();
            bencher.iter(|| {
                let task = Task::new(request.witness(0).unwrap());
                block_on(prover.prove(key, vec![task])).remove(0).unwrap()
            });
        });
    }
}
