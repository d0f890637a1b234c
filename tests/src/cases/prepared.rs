//! Deriving a prepared key from a key's points, against the shortcut through its trapdoor.
//! Proofs with prepared keys are in every case of `proofs`.

use std::fs;

use anyhow::Result;
use cuzk_core::{Destination, Progress};
use futures::executor::block_on;

use super::Needs::Arithmetic;
use super::proofs::Reference;
use super::{Case, same};
use crate::backends::Weight::{Large, Medium, Small};
use crate::circuits::RandomCircuit;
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
                    let (path, shape) = (folder.path().join(name), reference.shape.clone());
                    let (file, silent) = (Destination::File(path.clone()), Progress::default());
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
    circuits.map(case).into()
}
