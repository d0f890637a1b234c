//! Circuits that are a header and then many copies of one block.

use std::collections::HashMap;

use bellperson::{Circuit, ConstraintSystem, Index, SynthesisError, Variable};
use blstrs::Scalar;
use rayon::prelude::*;

use super::instance::Instance;
use super::naming::path_of;
use super::recording::{Extent, Recording};
use super::shape::Shape;
use super::synthesis::Values;
use super::witness::{Witness, WitnessPart};
use crate::error::{Error, Result};

/// A circuit written as a header and then copies of one block, with ordinary bellperson gadgets.
///
/// Wrapped in [`Repeated`], only its first block is kept, and the blocks' witnesses
/// are computed in parallel. Blocks cannot read one another, so the header allocates whatever
/// passes between them, such as the digests along a hash chain.
pub trait Blocks {
    /// What the header hands to one block: its variables of the header, and any private values.
    type Block: Sync;

    /// Allocates what the blocks read, and gives one item for each block.
    fn header<CS: ConstraintSystem<Scalar>>(
        self,
        cs: &mut CS,
    ) -> Result<Vec<Self::Block>, SynthesisError>;

    /// Every auxiliary variable of the header that `block` reads and that is not the same for all
    /// blocks, in the same order for each.
    fn links(block: &Self::Block) -> Vec<Variable>;

    /// One block. Its constraints must be the same for every item, but for the [links](Self::links).
    /// That includes their constants. Every block is compared with the first when the circuit is recorded.
    fn block<CS: ConstraintSystem<Scalar>>(
        cs: &mut CS,
        block: &Self::Block,
    ) -> Result<(), SynthesisError>;
}

/// Makes [`Blocks`] into something that can be proved.
#[derive(Clone, Copy, Debug)]
pub struct Repeated<B>(pub B);

impl<B: Blocks> Repeated<B> {
    /// The same circuit as an ordinary one, with every block written out. It has the same keys and
    /// proofs, so it serves for a ceremony.
    pub fn written_out(self) -> impl Circuit<Scalar> {
        WrittenOut(self.0)
    }
}

struct WrittenOut<B>(B);

impl<B: Blocks> Circuit<Scalar> for WrittenOut<B> {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        for (index, block) in self.0.header(cs)?.iter().enumerate() {
            B::block(&mut cs.namespace(|| format!("block {index}")), block)?;
        }
        Ok(())
    }
}

impl<B: Blocks> Instance for Repeated<B> {
    fn record(self) -> Result<Shape> {
        let mut recording = Recording::with_one();
        let blocks = self.0.header(&mut recording)?;
        let start = recording.extent();
        let first = blocks.first().ok_or_else(|| wrong("the header gave no blocks"))?;
        B::block(&mut recording, first)?;
        let first_links = B::links(first);
        let moves = blocks.iter().map(|block| moves(&first_links, &B::links(block), start.aux));
        let moves = moves.collect::<Result<Vec<_>>>()?;
        let end = recording.extent();
        let relink = |copy: usize, aux| match aux < start.aux {
            true => *moves[copy].get(&aux).unwrap_or(&aux),
            false => aux,
        };
        // A block that differed would lose its own constraints, and false statements would prove.
        let check = |(copy, block)| {
            check_alike::<B>(&recording, start, (copy, block), |aux| relink(copy, aux)).err()
        };
        blocks.par_iter().enumerate().skip(1).find_map_first(check).map_or(Ok(()), Err)?;
        recording.repeat(start..end, blocks.len(), relink)
    }

    fn witness(self) -> Result<Witness> {
        let mut header = Values::after(&WitnessPart::default());
        let blocks = self.0.header(&mut header)?;
        let part = |block| {
            let mut values = Values::after(&header.part);
            B::block(&mut values, block).map(|()| values.part)
        };
        let mut parts = blocks.par_iter().map(part).collect::<Result<Vec<_>, _>>()?;
        parts.insert(0, header.part);
        Ok(Witness::from_parts(parts))
    }

    fn constraint_name(self, row: usize) -> Option<String> {
        self.written_out().constraint_name(row)
    }
}

/// Fails unless block `copy` has the constraints that `first` has from `start` on, once those are relinked.
fn check_alike<B: Blocks>(
    first: &Recording,
    start: Extent,
    (copy, block): (usize, &B::Block),
    relink: impl Fn(usize) -> usize,
) -> Result<()> {
    let mut other = Recording::after(start);
    B::block(&mut other, block)?;
    if (Extent { rows: start.rows + other.extent().rows, ..other.extent() }) != first.extent() {
        let cause = format!("block {copy} has more or fewer variables or constraints than block 0");
        return Err(wrong(&cause));
    }
    let Some(row) = first.first_difference(start.rows, &other, relink) else { return Ok(()) };
    let name = path_of(row, |cs| B::block(cs, block)).unwrap_or_default();
    Err(wrong(&format!(
        "`block {copy}/{name}` differs from block 0's; list in `links` each variable of the header \
         that changes from block to block, and make a constant that changes into such a variable"
    )))
}

/// For each variable that the first block reads, the one that another block reads in its place.
fn moves(
    first: &[Variable],
    other: &[Variable],
    header_aux: usize,
) -> Result<HashMap<usize, usize>> {
    if first.len() != other.len() {
        return Err(wrong("the blocks have different numbers of links"));
    }
    let mut moves = HashMap::new();
    for (from, to) in first.iter().zip(other) {
        match (from.0, to.0) {
            (Index::Aux(from), Index::Aux(to)) if from.max(to) < header_aux => {
                if moves.insert(from, to).is_some_and(|earlier| earlier != to) {
                    return Err(wrong("the first block has one link where another block has two"));
                }
            }
            _ => return Err(wrong("a link is not an auxiliary variable of the header")),
        }
    }
    Ok(moves)
}

fn wrong(cause: &str) -> Error {
    Error::Input(format!("the circuit cannot be repeated: {cause}"))
}
