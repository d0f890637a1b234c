//! Poseidon, against neptune.

use std::sync::Arc;

use anyhow::{Result, ensure};
use blstrs::Scalar;
use cuzk_core::Error;
use cuzk_core::backend::{Grouping, Node};
use futures::executor::block_on;
use proptest::prelude::any;
use proptest::sample::select;

use super::Needs::Arithmetic;
use super::{Case, same};
use crate::backends::Weight;
use crate::hashes::{Instance, instance};
use crate::inputs::Scalars;
use crate::subject::Subject;

const GROUPINGS: [Grouping; 2] = [Grouping::Siblings, Grouping::Columns];
/// A large case repeats so many preimages, a prime, so that no two pieces of it are alike.
const DISTINCT: usize = 1009;

pub(super) fn cases() -> Vec<Case> {
    let cases_of = |arity: usize| {
        let case = |title: &str, weight, grouping, kind, count| {
            Case::new(format!("hashes/{arity}/{title}"), weight, Arithmetic, move |context| {
                Ok(check(instance(arity), grouping, kind, count, context.seed))
            })
        };
        [
            case("none", Weight::Small, Grouping::Columns, Scalars::Random, 0),
            case("edges", Weight::Small, Grouping::Siblings, Scalars::Edges, 33),
            case("siblings", Weight::Medium, Grouping::Siblings, Scalars::Random, 13_001),
            case("columns", Weight::Medium, Grouping::Columns, Scalars::Random, 13_001),
            case("large", Weight::Large, Grouping::Columns, Scalars::Random, (1 << 20) + 1),
            Case::property(
                format!("hashes/{arity}/properties"),
                Weight::Medium,
                Arithmetic,
                8,
                || (select(&GROUPINGS[..]), select(&Scalars::ALL[..]), 1..140usize, any::<u64>()),
                move |subject, (grouping, kind, count, seed)| {
                    check(instance(arity), grouping, kind, count, seed)(subject)
                },
            ),
        ]
    };
    let bad_input = Case::new("hashes/bad-input", Weight::Small, Arithmetic, |_| Ok(bad_input));
    [2, 8, 11].into_iter().flat_map(cases_of).chain([bad_input]).collect()
}

fn hash(
    subject: &dyn Subject,
    instance: &Instance,
    grouping: Grouping,
    nodes: &Arc<Vec<Node>>,
    count: usize,
) -> cuzk_core::Result<Vec<Node>> {
    let digests = vec![[0xa5; 32]; count];
    block_on(subject.prover().hash(instance.poseidon.clone(), grouping, nodes.clone(), digests))
}

fn check(
    instance: &'static Instance,
    grouping: Grouping,
    kind: Scalars,
    count: usize,
    seed: u64,
) -> impl Fn(&dyn Subject) -> Result<()> {
    let arity = instance.poseidon.arity();
    let values = kind.draw(seed, arity * count.min(DISTINCT));
    let digests = instance.by_neptune(&values);
    let expected: Vec<_> = digests.into_iter().cycle().take(count).collect();
    let distinct: Vec<_> = values.iter().map(Scalar::to_bytes_le).collect();
    let node = |index: usize| {
        let (hash, element) = match grouping {
            Grouping::Siblings => (index / arity, index % arity),
            Grouping::Columns => (index % count, index / count),
        };
        distinct[hash % DISTINCT * arity + element]
    };
    let nodes = Arc::new((0..arity * count).map(node).collect());
    move |subject| same(&hash(subject, instance, grouping, &nodes, count)?, &expected)
}

fn bad_input(subject: &dyn Subject) -> Result<()> {
    let instance = instance(2);
    let values = Scalars::Random.draw(0, 6);
    let mut nodes: Vec<_> = values.iter().map(Scalar::to_bytes_le).collect();
    nodes[2] = [0xff; 32];
    let nodes = Arc::new(nodes);
    let refusal = hash(subject, instance, Grouping::Siblings, &nodes, 4);
    ensure!(matches!(refusal, Err(Error::Input(_))), "too few nodes gave {refusal:?}");
    let found = hash(subject, instance, Grouping::Siblings, &nodes, 3)?;
    let expected = instance.by_neptune(&values);
    same(&[found[0], found[2]], &[expected[0], expected[2]])
}
