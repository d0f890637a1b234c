//! Fixed-base multiplication, against blstrs.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use blstrs::Scalar;
use cuzk_core::backend::GroupId;
use ff::Field;
use proptest::prelude::any;
use proptest::sample::select;
use rayon::prelude::*;

use super::Needs::Arithmetic;
use super::{Case, GROUPS, same};
use crate::backends::Weight;
use crate::inputs::{KnownPoints, Layout, Point, Scalars, point_bytes, seeded};
use crate::subject::Subject;

pub(super) fn cases() -> Vec<Case> {
    let cases_in = |(name, group): (&str, GroupId)| {
        let many = |title: &str, weight, count| {
            Case::new(format!("multiples/{name}/{title}"), weight, Arithmetic, move |context| {
                Ok(many(group, count, context.seed))
            })
        };
        [
            Case::new(
                format!("multiples/{name}/edges"),
                Weight::Small,
                Arithmetic,
                move |context| Ok(one_by_one(group, Scalars::Edges, 257, context.seed)),
            ),
            many("none", Weight::Small, 0),
            many("thousands", Weight::Medium, 10_001),
            Case::property(
                format!("multiples/{name}/properties"),
                Weight::Medium,
                Arithmetic,
                8,
                || (select(&Scalars::ALL[..]), 0..130usize, any::<u64>()),
                move |subject, (kind, count, seed)| one_by_one(group, kind, count, seed)(subject),
            ),
            many("large", Weight::Large, (1 << 18) + 1),
        ]
    };
    GROUPS.into_iter().flat_map(cases_in).collect()
}

fn one_by_one(
    group: GroupId,
    kind: Scalars,
    count: usize,
    seed: u64,
) -> impl Fn(&dyn Subject) -> Result<()> {
    let log = Scalar::random(seeded(!seed));
    let scalars = kind.draw(seed, count);
    let multiple = |scalar: &Scalar| Point::with_log(group, log * scalar).encode();
    let expected = scalars.par_iter().flat_map_iter(multiple).collect();
    check(group, log, scalars, expected)
}

/// The reference takes one addition a point.
fn many(group: GroupId, count: usize, seed: u64) -> impl Fn(&dyn Subject) -> Result<()> {
    let points = KnownPoints::draw(group, Layout::Distinct, seed, count);
    check(group, Scalar::ONE, points.logs, points.bytes)
}

fn check(
    group: GroupId,
    log_of_base: Scalar,
    scalars: Vec<Scalar>,
    expected: Vec<u8>,
) -> impl Fn(&dyn Subject) -> Result<()> {
    move |subject| {
        let mut found = vec![0xa5; expected.len()];
        let done = AtomicUsize::new(0);
        let advance = |more| _ = done.fetch_add(more, Ordering::Relaxed);
        subject.multiples(Point::with_log(group, log_of_base), &scalars, &mut found, &advance)?;
        let [found, expected] =
            [&found, &expected].map(|bytes| bytes.chunks(point_bytes(group)).collect::<Vec<_>>());
        same(&found, &expected)?;
        let done = done.into_inner();
        ensure!(done == scalars.len(), "progress came to {done} of {}", scalars.len());
        Ok(())
    }
}
