//! The cases. Each works out what is right without the backend that it checks.

mod field;
#[cfg(feature = "filecoin")]
pub(crate) mod filecoin;
mod hashes;
mod matrices;
mod memory;
mod msm;
mod multiples;
mod ntt;
mod prepared;
mod proofs;

use std::fmt::Debug;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use cuzk_core::Prover;
use cuzk_core::backend::GroupId;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};
use rayon::prelude::*;

use crate::backends::Weight;
use crate::subject::Subject;

const GROUPS: [(&str, GroupId); 2] = [("g1", GroupId::G1), ("g2", GroupId::G2)];

pub(crate) fn all() -> Vec<Case> {
    let lists = [
        field::cases,
        ntt::cases,
        matrices::cases,
        msm::cases,
        multiples::cases,
        hashes::cases,
        proofs::cases,
        prepared::cases,
        memory::cases,
    ];
    let mut cases: Vec<_> = lists.into_iter().flat_map(|list| list()).collect();
    #[cfg(feature = "filecoin")]
    cases.extend(filecoin::cases());
    cases.sort_by_key(|case| case.weight);
    cases
}

/// What a case asks of a backend.
#[derive(Clone, Copy)]
pub(crate) enum Needs {
    /// Field arithmetic other than blst's, which is the reference.
    Fields,
    /// Work that loads no points.
    Arithmetic,
    /// Work on loaded points, which may be resident, split or streamed.
    Points,
    /// Memory of its own, which can be limited.
    OwnMemory,
}

pub(crate) struct Context<'a> {
    pub seed: u64,
    /// Holds the development keys that earlier cases, or earlier runs, have made.
    #[cfg_attr(not(feature = "filecoin"), expect(dead_code, reason = "only Filecoin's are kept"))]
    pub key_folder: &'a Path,
    /// Makes the missing ones.
    pub fastest: &'a dyn Prover,
}

type Check = Box<dyn Fn(&dyn Subject) -> Result<()>>;
type Prepare = Box<dyn Fn(&Context) -> Result<Check>>;

pub(crate) struct Case {
    pub name: String,
    pub weight: Weight,
    pub needs: Needs,
    /// Makes the inputs and the reference, once for all backends.
    pub prepare: Prepare,
}

impl Case {
    fn new<C: Fn(&dyn Subject) -> Result<()> + 'static>(
        name: impl Into<String>,
        weight: Weight,
        needs: Needs,
        prepare: impl Fn(&Context) -> Result<C> + 'static,
    ) -> Self {
        let prepare: Prepare = Box::new(move |context| Ok(Box::new(prepare(context)?)));
        Self { name: name.into(), weight, needs, prepare }
    }

    /// `check` holds for `count` inputs drawn from `strategy`. A failing input is shrunk.
    fn property<S: Strategy>(
        name: impl Into<String>,
        weight: Weight,
        needs: Needs,
        count: u32,
        strategy: impl Fn() -> S + Copy + 'static,
        check: impl Fn(&dyn Subject, S::Value) -> Result<()> + Copy + 'static,
    ) -> Self {
        Self::new(name, weight, needs, move |&Context { seed, .. }| {
            Ok(move |subject: &dyn Subject| {
                let config = Config {
                    cases: count,
                    rng_seed: RngSeed::Fixed(seed),
                    max_shrink_iters: 48,
                    failure_persistence: None,
                    ..Config::default()
                };
                let holds = |input| {
                    check(subject, input).map_err(|cause| TestCaseError::fail(format!("{cause:#}")))
                };
                TestRunner::new(config).run(&strategy(), holds).map_err(|cause| anyhow!("{cause}"))
            })
        })
    }
}

/// Says how many items differ, and shows the first.
fn same<T: PartialEq + Debug + Sync>(found: &[T], expected: &[T]) -> Result<()> {
    let count = expected.len();
    ensure!(found.len() == count, "{} items came back, not {count}", found.len());
    let wrong = (0..count).into_par_iter().filter(|&index| found[index] != expected[index]);
    wrong.clone().min().map_or(Ok(()), |first| {
        let found = &found[first];
        let expected = &expected[first];
        let wrong = wrong.count();
        Err(anyhow!("{wrong} of {count} are wrong; item {first} is {found:x?}, not {expected:x?}"))
    })
}
