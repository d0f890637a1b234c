//! Deriving a prepared key from a key's points, against the shortcut through its trapdoor.
//! Proofs with prepared keys are in every case of `proofs`.

use std::fs;

use anyhow::Result;
use blstrs::Scalar;
use cuzk_core::backend::GroupId;
use cuzk_core::{Destination, Progress};
use ff::Field;
use futures::executor::block_on;

use super::Needs::Arithmetic;
use super::proofs::Reference;
use super::{Case, same};
use crate::backends::Weight::{Large, Medium, Small};
use crate::circuits::RandomCircuit;
use crate::inputs::{Point, Scalars};
use crate::subject::Subject;

pub(super) fn cases() -> Vec<Case> {
    let none = RandomCircuit { copies: 1, bit_percent: 50, long_row: 20, ..Default::default() };
    let circuits = [
        ("tens", Small, RandomCircuit { header: 12, block: 9, copies: 2, tail: 3, ..none }),
        ("no-rows", Medium, none),
        ("one-row", Medium, RandomCircuit { header: 1, ..none }),
        ("hundreds", Medium, RandomCircuit { header: 40, block: 110, copies: 3, tail: 15, ..none }),
        (
            "thousands",
            Large,
            RandomCircuit { header: 900, block: 1000, copies: 3, long_row: 900, ..none },
        ),
    ];
    let case = |(name, weight, circuit): (&str, _, RandomCircuit)| {
        Case::new(format!("prepare/{name}"), weight, Arithmetic, move |context| {
            let reference = Reference::new(RandomCircuit { seed: context.seed, ..circuit })?;
            Ok(move |subject: &dyn Subject| {
                let folder = tempfile::tempdir()?;
                let prepare = |name, trapdoor| -> Result<Vec<u8>> {
                    let path = folder.path().join(name);
                    let shape = reference.shape.clone();
                    let file = Destination::File(path.clone());
                    let silent = Progress::default();
                    block_on(subject.prover().prepare(
                        shape,
                        reference.plain()?,
                        trapdoor,
                        file,
                        silent,
                    ))?;
                    Ok(fs::read(path)?)
                };
                same(&prepare("derived", None)?, &prepare("shortcut", Some(reference.trapdoor))?)
            })
        })
    };
    let stages = |(name, weight, kind): (&str, _, _)| {
        Case::new(format!("prepare/butterflies/{name}"), weight, Arithmetic, move |context| {
            Ok(butterflies(kind, context.seed))
        })
    };
    let kinds = [
        ("edges", Small, Scalars::Edges),
        ("bits", Small, Scalars::MostlyBits),
        ("random", Medium, Scalars::Random),
    ];
    circuits.map(case).into_iter().chain(kinds.map(stages)).collect()
}

/// Points whose logarithms, factors and twiddles are all of one kind. Of the five stages, only the
/// last two have twiddles that let a card take them together.
fn butterflies(kind: Scalars, seed: u64) -> impl Fn(&dyn Subject) -> Result<()> {
    const POINTS: usize = 64;
    let draw = |index: u64, count| kind.draw(seed.wrapping_add(index), count);
    let mut logs = draw(0, POINTS);
    let factors = draw(1, POINTS);
    let mut stages: Vec<_> = (0..4).map(|stage| draw(2 + stage, 1 << stage)).collect();
    let mut lower = draw(6, 8);
    lower[0] = Scalar::ONE;
    stages
        .push(lower.into_iter().flat_map(|twiddle| [twiddle, twiddle * Scalar::from(3)]).collect());

    let encode = |logs: &[Scalar]| -> Vec<u8> {
        logs.iter().flat_map(|log| Point::with_log(GroupId::G1, *log).encode()).collect()
    };
    let points = encode(&logs);
    logs.iter_mut().zip(&factors).for_each(|(log, factor)| *log *= factor);
    for twiddles in &stages {
        for (block, twiddle) in logs.chunks_mut(POINTS / twiddles.len()).zip(twiddles) {
            let (lower, upper) = block.split_at_mut(block.len() / 2);
            for (u, v) in lower.iter_mut().zip(upper) {
                (*u, *v) = (*u + twiddle * *v, *u - twiddle * *v);
            }
        }
    }
    let expected = encode(&logs);
    move |subject| same(&subject.butterflies(&points, &factors, &stages)?, &expected)
}
