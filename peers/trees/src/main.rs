//! Builds a TreeC and a TreeR on the first card, as Filecoin's pre-commit phase 2 does, and checks
//! their roots against neptune's CPU. It never falls back to the CPU, so a full card is a failure.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use blstrs::Scalar;
use generic_array::GenericArray;
use generic_array::sequence::GenericSequence;
use generic_array::typenum::{U8, U11};
use neptune::batch_hasher::Batcher;
use neptune::column_tree_builder::{ColumnTreeBuilder, ColumnTreeBuilderTrait};
use neptune::poseidon::{Poseidon, PoseidonConstants};
use neptune::tree_builder::{TreeBuilder, TreeBuilderTrait};

// The defaults in storage-proofs-core's settings. They, and not the tree's size, decide how much
// of the card a builder takes.
const COLUMN_BATCH: usize = 400_000;
const TREE_BATCH: usize = 700_000;
const ROWS_TO_DISCARD: usize = 2;

const ARITY: usize = 8;
const LAYERS: usize = 11;
/// The least height at which a row fills a batch. A 32 GiB sector has eight trees of height 9.
const HEIGHT: u32 = 8;
const LEAVES: usize = ARITY.pow(HEIGHT);
/// The leaves repeat after a subtree of this height, so the CPU has little to hash.
const DISTINCT_HEIGHT: u32 = 4;
const DISTINCT: usize = ARITY.pow(DISTINCT_HEIGHT);

type Column = GenericArray<Scalar, U11>;
/// A tree's rows, and the time that they took once the card was open and the inputs were made.
type Built = (Vec<Scalar>, Duration);

fn main() -> Result<()> {
    let number = |index: usize| Scalar::from(index as u64);
    let column = |node| Column::generate(|layer| number(node * LAYERS + layer));
    let columns: Vec<_> = (0..DISTINCT).map(column).collect();
    let constants = PoseidonConstants::<Scalar, U11>::new();
    let hash = |column: &Column| Poseidon::new_with_preimage(column, &constants).hash();
    let leaves: Vec<_> = columns.iter().map(hash).collect();
    let expected = root_on_cpu(&leaves)?;

    let checked = |name: &str, built: Result<Built>| {
        let (rows, took) = built.with_context(|| format!("cannot build {name}"))?;
        ensure!(rows.last() == Some(&expected), "the root of {name} is not the CPU's");
        Ok(took.as_secs_f64())
    };
    let tree_c = checked("TreeC", tree_c(&columns))?;
    let tree_r = checked("TreeR", tree_r(&leaves))?;
    println!(r#"{{"leaves":{LEAVES},"tree_c_seconds":{tree_c:.3},"tree_r_seconds":{tree_r:.3}}}"#);
    Ok(())
}

fn root_on_cpu(distinct: &[Scalar]) -> Result<Scalar> {
    let mut builder = TreeBuilder::<Scalar, U8>::new(None, DISTINCT, 0)?;
    let (_, rows) = builder.add_final_leaves(distinct)?;
    let subtree = *rows.last().context("the subtree has no root")?;
    let constants = PoseidonConstants::<Scalar, U8>::new();
    let parent = |child, _| Poseidon::new_with_preimage(&[child; ARITY], &constants).hash();
    Ok((DISTINCT_HEIGHT..HEIGHT).fold(subtree, parent))
}

fn tree_c(distinct: &[Column]) -> Result<Built> {
    let for_tree = Batcher::<Scalar, U8>::pick_gpu(TREE_BATCH)?;
    let for_columns = Batcher::<Scalar, U11>::pick_gpu(COLUMN_BATCH)?;
    let mut builder = ColumnTreeBuilder::new(Some(for_columns), Some(for_tree), LEAVES)?;
    let repeated: Vec<_> = distinct.iter().copied().cycle().take(DISTINCT + COLUMN_BATCH).collect();
    let batch = |first: usize| &repeated[first % DISTINCT..][..COLUMN_BATCH.min(LEAVES - first)];
    let last = (LEAVES - 1) / COLUMN_BATCH * COLUMN_BATCH;
    let began = Instant::now();
    for first in (0..last).step_by(COLUMN_BATCH) {
        builder.add_columns(batch(first))?;
    }
    Ok((builder.add_final_columns(batch(last))?.1, began.elapsed()))
}

fn tree_r(distinct: &[Scalar]) -> Result<Built> {
    let batcher = Batcher::<Scalar, U8>::pick_gpu(TREE_BATCH)?;
    let mut builder = TreeBuilder::new(Some(batcher), LEAVES, ROWS_TO_DISCARD)?;
    let leaves = distinct.repeat(LEAVES / DISTINCT);
    let began = Instant::now();
    Ok((builder.add_final_leaves(&leaves)?.1, began.elapsed()))
}
