//! Poseidon hashes. They go in pieces, so that the bus and the multipliers work at once, and so
//! that no kernel keeps a proof waiting for more than a few milliseconds.

use std::collections::VecDeque;

use cuzk_core::Result;
use cuzk_core::backend::{Grouping, Node, Poseidon, Radix, check_preimages};

use crate::card::{Card, Grid};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::poseidon::{HASH_GROUPS_PER_UNIT, HashNodes};
use crate::kernels::state::BYTE_MATRIX_BYTES;
use crate::kernels::tensor::MakeMatrices;
use crate::memory::{Cache, Region, footprint};

const RADIX: Radix = Radix { product_bits: 256, mix_bits: 64 };
const NODE_BYTES: usize = size_of::<Node>();
/// A piece fills the card so many times, which on an H100 is enough to keep the bus busy.
const WAVES: usize = 3;
/// One piece is on its way to the card, one is being hashed, and one is on its way back.
const SLOTS: usize = 3;

/// `kept` holds the buffers from one call to the next.
pub(crate) fn hash<D: Driver>(
    card: &Card<D>,
    kept: &Cache<D>,
    poseidon: &Poseidon,
    grouping: Grouping,
    nodes: &[Node],
    digests: &mut [Node],
) -> Result<()> {
    check_preimages(poseidon, nodes, digests)?;
    if digests.is_empty() {
        return Ok(());
    }
    let schedule = poseidon.schedule(RADIX);
    let arity = poseidon.arity();
    let wave = HASH_GROUPS_PER_UNIT * card.compute_units() * card.group_size(Unit::Hash);
    let piece = digests.len().min(WAVES * wave);

    let factors = schedule.table.len() + schedule.mix.len();
    let constants = [
        size_of_val(&schedule.table[..]),
        size_of_val(&schedule.mix[..]),
        factors * BYTE_MATRIX_BYTES,
    ];
    let slot = [piece * arity * NODE_BYTES, piece * NODE_BYTES];
    let buffers = buffers(card, kept, &[&constants[..], &slot.repeat(SLOTS)].concat())?;
    let ([table, mix, matrices], slots) = buffers.split_first_chunk().expect("they were asked for");
    card.fill(table, &schedule.table)?;
    card.fill(mix, &schedule.mix)?;
    let kernel = MakeMatrices { matrices, table, mix, count: factors, width: arity + 1 };
    // SAFETY: there is a matrix for each entry of the two lists, which are of this width.
    unsafe { card.launch(Queue::Main, Unit::Hash, Grid::Threads(factors * NODE_BYTES), kernel) }?;

    let layer = digests.len();
    let mut in_flight = VecDeque::new();
    let collect = |(hashed, region, out): (D::Event, _, &mut [Node])| {
        card.driver.wait(&hashed)?;
        card.fetch(region, out)
    };
    let pieces = digests.chunks_mut(piece).zip((0..).step_by(piece));
    for ((out, first), [preimages, digests]) in pieces.zip(slots.as_chunks().0.iter().cycle()) {
        let count = out.len();
        let runs = match grouping {
            Grouping::Siblings => vec![&nodes[first * arity..][..count * arity]],
            Grouping::Columns => nodes.chunks(layer).map(|all| &all[first..][..count]).collect(),
        };
        send_joined(card, preimages, &runs)?;
        card.order(Queue::Copy, Queue::Main)?;
        let [between, within] = grouping.strides(arity, count);
        let kernel = HashNodes {
            digests,
            nodes: preimages,
            table,
            mix,
            matrices,
            count,
            between,
            within,
            arity,
            partial_rounds: poseidon.partial_rounds(),
        };
        // SAFETY: a slot holds a whole piece, and the table is that of this arity and these rounds.
        unsafe { card.launch(Queue::Main, Unit::Hash, Grid::Threads(count), kernel) }?;
        in_flight.push_back((card.driver.record(Queue::Main)?, digests, out));
        if in_flight.len() == SLOTS {
            in_flight.pop_front().map(collect).transpose()?;
        }
    }
    in_flight.into_iter().try_for_each(collect)
}

/// Sends `runs`, which have one length, end to end.
fn send_joined<D: Driver>(card: &Card<D>, region: &Region<D>, runs: &[&[Node]]) -> Result<()> {
    let run_bytes = size_of_val(runs[0]);
    card.send(region, runs.len() * run_bytes, |mut offset, mut staged| {
        while !staged.is_empty() {
            let source = &runs[offset / run_bytes].as_flattened()[offset % run_bytes..];
            let bytes = source.len().min(staged.len());
            let part;
            (part, staged) = staged.split_at_mut(bytes);
            part.copy_from_slice(&source[..bytes]);
            offset += bytes;
        }
        Ok(())
    })
}

/// Regions of these sizes, in one buffer. Allocating that stalls the card, so it is kept, unless
/// proofs have a workspace to lend.
fn buffers<D: Driver>(card: &Card<D>, kept: &Cache<D>, sizes: &[usize]) -> Result<Vec<Region<D>>> {
    let bytes = sizes.iter().copied().map(footprint).sum();
    let whole = card.take_turn(|| {
        if card.memory.workspace().is_some() {
            return card.memory.scratch(bytes);
        }
        if kept.held() < bytes {
            kept.evict_all();
            kept.push(card.memory.lasting(bytes)?);
        }
        Ok(kept.pieces().remove(0))
    })?;
    let mut end = 0;
    let part = |&size: &usize| {
        let start = end;
        end += footprint(size);
        whole.part(start..start + size)
    };
    Ok(sizes.iter().map(part).collect())
}

#[cfg(test)]
mod tests {
    use std::iter::successors;

    use blstrs::Scalar;
    use ff::Field;

    use super::{Poseidon, RADIX};

    /// The largest word that `combine` in tensor.h can make, if each product is by a factor over
    /// `2^bits` and every byte of the state is 255.
    fn largest_joined_sum(factors: impl Iterator<Item = Scalar>, bits: u64) -> u64 {
        let scale = Scalar::from(1 << 32) * Scalar::from(2).invert().unwrap().pow_vartime([bits]);
        let rows_of =
            |factor| successors(Some(factor * scale), |row| Some(row * Scalar::from(256)));
        let mut sums = [0; 16];
        for row in factors.flat_map(|factor| rows_of(factor).take(32)) {
            let words: [u16; 16] = bytemuck::cast(row.to_bytes_le());
            sums.iter_mut().zip(words).for_each(|(sum, word)| *sum += 255 * u64::from(word));
        }
        sums.into_iter().max().unwrap()
    }

    /// Factors depend on the width alone, and not on the keys or the number of partial rounds.
    #[test]
    fn no_state_overflows_the_sums_of_the_tensor_cores() {
        for arity in Poseidon::ARITIES {
            let width = arity + 1;
            let keys = vec![Scalar::ONE; width * (2 * Poseidon::OUTER_ROUNDS + 1)];
            let schedule = Poseidon::new(arity, Scalar::ONE, &keys).unwrap().schedule(RADIX);
            let mixes = schedule.mix.windows(width).map(|row| {
                largest_joined_sum(row.iter().copied().map(Scalar::from), RADIX.mix_bits)
            });
            let forms = schedule.table[Poseidon::OUTER_ROUNDS * width..].chunks(width + 1);
            let forms = forms.take(2 * width + 2).map(|form| {
                let factors = form[..width].iter().map(|it| Scalar::from_u64s_le(it).unwrap());
                largest_joined_sum(factors, RADIX.product_bits)
            });
            let largest = mixes.chain(forms).max().unwrap();
            assert!(u32::try_from(largest).is_ok(), "{largest} at arity {arity}");
        }
    }
}
