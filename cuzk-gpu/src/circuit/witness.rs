//! Packed witnesses and selections of variables, on the device.

use std::ops::Range;
use std::sync::Arc;

use cuzk_core::backend::{Bitmap, Selection};
use cuzk_core::{Result, Witness};
use rayon::prelude::*;

use crate::card::Card;
use crate::driver::{ALIGNMENT, Driver};
use crate::memory::Region;
use crate::scalars::{SCALAR_BYTES, Scalars, check_count};

/// The witnesses that stay on the card beside the first take at most this share of the workspace.
const RESIDENT_SHARE: usize = 8;
/// A word of ones, a word of wide variables and a rank.
const BYTES_PER_WORD: usize = 2 * size_of::<u64>() + size_of::<u32>();

/// The most that a window takes, with its five regions rounded up.
pub(crate) fn window_bytes(variables: usize, wide: usize) -> usize {
    BYTES_PER_WORD * (variables / 64 + 2) + SCALAR_BYTES * wide + 5 * ALIGNMENT
}

/// Whole words of a witness, on the device.
pub(crate) struct Window<D: Driver> {
    pub ones: Region<D>,
    pub wide: Region<D>,
    pub wide_ranks: Region<D>,
    pub values: Scalars<D>,
    pub first_word: usize,
    pub first_value: usize,
}

/// The words that cover `variables`, and their wide values.
fn extent(witness: &Witness, variables: &Range<usize>) -> (Range<usize>, Range<usize>) {
    let words = variables.start / 64..variables.end.div_ceil(64);
    let wide = witness.wide();
    let before = |word: usize| wide.ranks().get(word).map_or(wide.count(), |&rank| rank as usize);
    (words.clone(), before(words.start)..before(words.end))
}

impl<D: Driver> Window<D> {
    fn upload(card: &Card<D>, witness: &Witness, variables: &Range<usize>) -> Result<Arc<Self>> {
        let (words, values) = extent(witness, variables);
        Ok(Arc::new(Self {
            first_word: words.start,
            first_value: values.start,
            values: card.write_scalars(&witness.wide_values()[values])?,
            ones: card.upload(&witness.ones().words()[words.clone()])?,
            wide: card.upload(&witness.wide().bitmap().words()[words.clone()])?,
            wide_ranks: card.upload(&witness.wide().ranks()[words])?,
        }))
    }
}

/// A witness that is on the device, or that passes through it in windows.
pub struct DeviceWitness<D: Driver> {
    pub(crate) host: Arc<Witness>,
    resident: Option<Arc<Window<D>>>,
}

impl<D: Driver> DeviceWitness<D> {
    pub(crate) fn upload(card: &Card<D>, witness: &Arc<Witness>) -> Result<Self> {
        check_count(witness.variables())?;
        let whole = Self::may_stay(card, witness)
            .then(|| Window::upload(card, witness, &(0..witness.variables())));
        Ok(Self { host: witness.clone(), resident: whole.transpose()? })
    }

    /// A witness stays only where it costs the quotient no vector.
    fn may_stay(card: &Card<D>, witness: &Witness) -> bool {
        let (Some(workspace), false) = (card.memory.workspace(), card.options.force_streaming)
        else {
            return !card.options.force_streaming;
        };
        let demand = card.memory.demand();
        let wide = witness.wide().count();
        let used = workspace.used();
        let bitmaps = window_bytes(witness.variables(), 0);
        let vector = card.part_bytes(demand.vector / SCALAR_BYTES);
        let two_vectors = [&vector[..], &vector, &[demand.product]].concat();
        let one_vector = [&vector[..], &[demand.least() - demand.vector]].concat();
        let quotient = if workspace.holds(two_vectors.clone()) { two_vectors } else { one_vector };
        (used == 0 || used + witness.bytes() <= workspace.bytes() / RESIDENT_SHARE)
            && workspace.holds(card.part_bytes(wide).into_iter().chain([bitmaps]).chain(quotient))
    }

    /// The witnesses of a batch, all on the card if they fit in half of the room. Their windows
    /// would be many small copies, during which the card waits.
    pub(crate) fn for_pass(card: &Card<D>, batch: &[Self]) -> Result<Vec<Self>> {
        let all = |z: &Self| 0..z.host.variables();
        let bytes: usize = batch.iter().map(|z| z.upload_bytes(&all(z))).sum();
        let fits = batch.len() > 1 && bytes <= card.memory.room() / 2;
        let for_pass = |z: &Self| {
            let resident = match fits && !card.options.force_streaming {
                true => Some(z.window(card, &all(z))?),
                false => z.resident.clone(),
            };
            Ok(Self { host: z.host.clone(), resident })
        };
        batch.iter().map(for_pass).collect()
    }

    /// The memory that [`Self::window`] would take.
    pub(crate) fn upload_bytes(&self, variables: &Range<usize>) -> usize {
        match self.resident {
            Some(_) => 0,
            None => window_bytes(variables.len(), extent(&self.host, variables).1.len()),
        }
    }

    /// A window that covers `variables`, which the witness has.
    pub(crate) fn window(
        &self,
        card: &Card<D>,
        variables: &Range<usize>,
    ) -> Result<Arc<Window<D>>> {
        self.resident.clone().map_or_else(|| Window::upload(card, &self.host, variables), Ok)
    }
}

/// A selection of variables, on the device for one pass.
pub(crate) struct Members<D: Driver> {
    pub words: Region<D>,
    pub ranks: Region<D>,
}

impl<D: Driver> Members<D> {
    pub fn upload(card: &Card<D>, selection: &Selection) -> Result<Self> {
        Ok(Self {
            words: card.upload(selection.bitmap().words())?,
            ranks: card.upload(selection.ranks())?,
        })
    }
}

/// The variable that is number `member` of the selection, which has so many.
pub(crate) fn position_of(selection: &Selection, member: usize) -> usize {
    let index = selection.ranks().partition_point(|&before| before as usize <= member) - 1;
    let earlier = selection.ranks()[index] as usize..member;
    let rest = earlier.fold(selection.bitmap().words()[index], |word, _| word & (word - 1));
    64 * index + rest.trailing_zeros() as usize
}

/// How many members among `variables` are set in `bitmap`. Counting on the host spares the
/// device a stop to report it.
pub(crate) fn count_in(selection: &Selection, bitmap: &Bitmap, variables: &Range<usize>) -> usize {
    let first = variables.start / 64;
    let last = (variables.end - 1) / 64;
    let members = selection.bitmap().words();
    let bits = bitmap.words();
    let common = |(members, bits): (&[u64], &[u64])| -> usize {
        members.iter().zip(bits).map(|(members, bits)| (members & bits).count_ones() as usize).sum()
    };
    let runs =
        members[first..=last].par_chunks(1 << 14).zip(bits[first..=last].par_chunks(1 << 14));
    let before = members[first] & bits[first] & !(u64::MAX << (variables.start % 64));
    let after = members[last] & bits[last] & !(u64::MAX >> (63 - (variables.end - 1) % 64));
    runs.map(common).sum::<usize>() - (before.count_ones() + after.count_ones()) as usize
}
