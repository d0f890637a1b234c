use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use cuzk_core::{Destination, Error, Progress, Prover, Scalar, Shape, Task, Trapdoor, Witness};
use ff::Field;
use futures::executor::block_on;

use crate::{circuit, key, prover, shape};

#[test]
fn a_key_serves_only_the_prover_that_loaded_it() {
    let key = block_on(prover().load(shape(), key())).unwrap();
    let task = Task::new(Witness::synthesize(circuit()).unwrap());
    let results = block_on(prover().prove(&key, vec![task.clone(), task]));
    assert!(matches!(results[..], [Err(Error::Input(_)), Err(Error::Input(_))]));
}

#[test]
fn progress_reaches_the_size_of_the_key() {
    let furthest = Arc::new(AtomicU64::new(0));
    let seen = furthest.clone();
    let size = key().size();
    let progress = Progress::new(move |done, total| {
        assert_eq!(total, size);
        seen.fetch_max(done, Ordering::Relaxed);
    });
    block_on(prover().generate(shape(), Trapdoor::from_seed(1), Destination::Memory, progress))
        .unwrap();
    assert_eq!(furthest.load(Ordering::Relaxed), size);
}

#[test]
fn a_degenerate_trapdoor_is_refused() {
    let good = Trapdoor::from_seed(1);
    let in_the_domain = Trapdoor { tau: -Scalar::ONE, ..good };
    for trapdoor in [in_the_domain, Trapdoor { delta: Scalar::ZERO, ..good }] {
        let prover = prover();
        let key = prover.generate(shape(), trapdoor, Destination::Memory, Progress::default());
        assert!(matches!(block_on(key), Err(Error::Input(_))));
    }
}

/// One variable, with no value and no constraint.
struct Loose;

impl Circuit<Scalar> for Loose {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        cs.alloc(|| "loose", || Err(SynthesisError::AssignmentMissing)).map(drop)
    }
}

#[test]
fn an_unconstrained_variable_fails_setup_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let shape = Shape::record(Loose).unwrap();
    let file = folder.path().join("loose.params");
    let prover = prover();
    let file = Destination::File(file);
    let key = prover.generate(Arc::new(shape), Trapdoor::from_seed(1), file, Progress::default());
    let Err(Error::Synthesis(cause)) = block_on(key) else { panic!("setup did not fail") };
    assert!(matches!(*cause, SynthesisError::UnconstrainedVariable));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_missing_value_fails_synthesis() {
    assert!(matches!(Witness::synthesize(Loose), Err(Error::Synthesis(_))));
}
