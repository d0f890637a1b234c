//! Products with repeated shapes, against the rows of the whole circuit evaluated one by one.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use cuzk_core::Witness;
use cuzk_core::backend::Matrix;

use super::Needs::Arithmetic;
use super::{Case, same};
use crate::backends::Weight;
use crate::circuits::{Evaluation, RandomCircuit, small_circuits};
use crate::subject::Subject;

pub(super) fn cases() -> Vec<Case> {
    let fixed = |name: &str, weight, [header, block, copies, tail, long_row]: [usize; 5]| {
        Case::new(format!("matrices/{name}"), weight, Arithmetic, move |context| {
            let base = RandomCircuit { seed: context.seed, bit_percent: 60, ..Default::default() };
            prepare(RandomCircuit { header, block, copies, tail, long_row, ..base })
        })
    };
    vec![
        fixed("one-row", Weight::Small, [0, 1, 1, 0, 0]),
        fixed("repeated", Weight::Small, [37, 131, 5, 20, 70]),
        fixed("long-rows", Weight::Small, [1500, 300, 2, 0, 3000]),
        fixed("many-copies", Weight::Medium, [9, 3, 70_000, 1, 8]),
        fixed("large-blocks", Weight::Medium, [571, 70_001, 3, 100, 100]),
        Case::property(
            "matrices/properties",
            Weight::Medium,
            Arithmetic,
            48,
            small_circuits,
            |subject, circuit| prepare(circuit)?(subject),
        ),
    ]
}

fn prepare(circuit: RandomCircuit) -> Result<impl Fn(&dyn Subject) -> Result<()> + use<>> {
    let shape = Arc::new(circuit.compact_shape()?);
    let mut witnesses = Vec::new();
    let mut expected = Vec::new();
    for values in 0..2 {
        let circuit = RandomCircuit { values, ..circuit };
        witnesses.push(Arc::new(Witness::synthesize(circuit)?));
        expected.extend(Evaluation::of(circuit)?.products);
    }
    Ok(move |subject: &dyn Subject| {
        let found = subject.products(&shape, &witnesses)?;
        for (index, expected) in expected.iter().enumerate() {
            let name = || format!("{:?} times witness {}", Matrix::ALL[index % 3], index / 3);
            same(&found[index], expected).with_context(name)?;
        }
        Ok(())
    })
}
