//! The sums of one query for several witnesses, in one pass over its points.

use std::ops::Range;

use cuzk_core::backend::{Curve, Selection};
use cuzk_core::{Error, Result};
use rayon::prelude::*;

use super::adding::Adder;
use super::bases::Bases;
use super::buckets::Buckets;
use super::ones::{Ones, groups};
use super::plan::Load;
use super::sort::{Digits, Sorter, Terms};
use super::{Batches, Work};
use crate::card::{Card, Grid};
use crate::circuit::witness::{DeviceWitness, Members, Window, count_in, position_of};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::witness::SelectWide;
use crate::memory::Region;

/// The lists and the windows of a span take at most this share of the room.
const SPAN_SHARE: usize = 4;
/// Each witness has few terms in a chunk, so chunks are larger than those of a vector's sum.
const STREAM_BYTES: usize = 1200 << 20;
/// A pattern, the two words of a binned term, and an entry in each of two lanes.
const BYTES_PER_MEMBER: usize = 5 * size_of::<u32>();

/// Members of the selection that are summed together, and the variables that they lie among.
pub(super) struct Span {
    pub members: Range<usize>,
    pub variables: Range<usize>,
    /// For each witness, how many of them are one and how many are wide.
    ones: Vec<usize>,
    wide: Vec<usize>,
    window_bytes: usize,
}

/// Halves `members` until each part fits in `budget` bytes.
fn spans<D: Driver>(
    selection: &Selection,
    witnesses: &[DeviceWitness<D>],
    members: Range<usize>,
    budget: usize,
) -> Vec<Span> {
    let variables =
        position_of(selection, members.start)..position_of(selection, members.end - 1) + 1;
    let window_bytes = witnesses.iter().map(|z| z.upload_bytes(&variables)).sum();
    if members.len() > 1 && BYTES_PER_MEMBER * members.len() + window_bytes > budget {
        let middle = members.start.midpoint(members.end);
        let halves = [members.start..middle, middle..members.end];
        return halves
            .into_iter()
            .flat_map(|half| spans(selection, witnesses, half, budget))
            .collect();
    }
    let hosts: Vec<_> = witnesses.iter().map(|z| &*z.host).collect();
    let count = |bitmap| count_in(selection, bitmap, &variables);
    let (ones, wide) =
        hosts.par_iter().map(|z| (count(z.ones()), count(z.wide().bitmap()))).unzip();
    vec![Span { members, variables, ones, wide, window_bytes }]
}

pub(crate) fn witness_sums<D: Driver, G: Curve>(
    card: &Card<D>,
    bases: &Bases<D, G>,
    selection: &Selection,
    witnesses: &[DeviceWitness<D>],
) -> Result<Vec<G>> {
    let count = selection.count();
    let variables = selection.bitmap().len();
    if count != bases.count() || witnesses.iter().any(|z| z.host.variables() != variables) {
        return Err(Error::Input(format!(
            "a selection of {count} in {variables} variables does not fit these witnesses and {} bases",
            bases.count()
        )));
    }
    let witnesses = &DeviceWitness::for_pass(card, witnesses)?[..];
    let members = Members::upload(card, selection)?;
    let pass = bases.pass(card, STREAM_BYTES)?;
    let room = card.memory.room();
    let cut = |chunk: &Range<usize>| spans(selection, witnesses, chunk.clone(), room / SPAN_SHARE);
    let chunks: Vec<_> = pass.chunks().map(cut).collect();
    let all = || chunks.iter().flatten();

    let groups = groups::<G>(witnesses.len(), count, room);
    let marked = |span: &Span, group: &Range<usize>| {
        let terms = span.members.len();
        Load { terms, filled: span.ones[group.clone()].iter().sum::<usize>().min(terms) }
    };
    let largest =
        Load::largest(all().flat_map(|span| groups.iter().map(|group| marked(span, group))));
    let mut ones = Ones::<D, G>::new(card, &groups, largest)?;

    let most_wide = all().flat_map(|span| &span.wide).copied().max().unwrap_or(0);
    let lists = Lists::new(card, most_wide)?;
    let batches = Batches {
        terms: (0..witnesses.len())
            .map(|z| all().map(|span| span.wide[z]).sum())
            .max()
            .unwrap_or(0),
        count: all().count(),
        largest: Load { terms: most_wide, filled: most_wide },
    };
    let window_bytes = all().map(|span| span.window_bytes).max().unwrap_or(0);
    let work = Work {
        sums: witnesses.len(),
        kinds: [batches],
        beside: window_bytes,
        other: ones.plan.pairing,
    };
    let [plan] = work.plan::<D, G>(card)?;
    let mut sorter = Sorter::new::<G>(card, plan)?;
    let adder = Adder::new(card, &[plan.pairing, ones.plan.pairing])?;
    let empty = |_| Buckets::<D, G>::empty(card, plan.windows);
    let sums = witnesses.iter().map(empty).collect::<Result<Vec<_>>>()?;

    let visit = |number: usize, chunk: &Range<usize>, points: &Region<D>| {
        for span in &chunks[number] {
            // An upload waits for the work before it, and the next chunk's points wait for the
            // upload. So all come first, and the points then travel while the card works.
            let window = |z: &DeviceWitness<D>| z.window(card, &span.variables);
            let windows = witnesses.iter().map(window).collect::<Result<Vec<_>>>()?;
            card.order(Queue::Main, Queue::Side)?;
            for (index, group) in groups.iter().enumerate() {
                for z in group.clone() {
                    let window = &windows[z];
                    let digits = Digits::Listed { scalars: &window.values, places: &lists.values };
                    let terms = Terms {
                        count: span.wide[z],
                        points,
                        first_point: 0,
                        list: Some(&lists.points),
                        digits,
                    };
                    // SAFETY: the window covers the span, whose members are among the chunk's
                    // points, and the lists and plans are for the largest span.
                    unsafe {
                        lists.select(card, &members, window, span, chunk.start)?;
                        ones.mark(&members, window, span, z - group.start)?;
                        sorter.add(&terms, &adder, &sums[z])?;
                    }
                }
                let within = span.members.start - chunk.start..span.members.end - chunk.start;
                // SAFETY: as above.
                unsafe { ones.add(index, points, within, &adder) }?;
            }
        }
        Ok(())
    };
    pass.run(visit, |_| Ok(()))?;
    drop((sorter, adder, lists, members));
    let ones = ones.sums()?;
    sums.into_iter().zip(ones).map(|(wide, ones)| Ok(wide.reduce(card)? + ones)).collect()
}

/// The wide terms that one witness has in one span.
struct Lists<D: Driver> {
    points: Region<D>,
    values: Region<D>,
    listed: Region<D>,
}

impl<D: Driver> Lists<D> {
    fn new(card: &Card<D>, terms: usize) -> Result<Self> {
        let list = |count: usize| card.memory.scratch(size_of::<u32>() * count);
        Ok(Self { points: list(terms)?, values: list(terms)?, listed: list(1)? })
    }

    /// Fills the lists, on the side queue.
    ///
    /// # Safety
    /// The window covers the span, and the lists have room for its terms.
    unsafe fn select(
        &self,
        card: &Card<D>,
        members: &Members<D>,
        window: &Window<D>,
        span: &Span,
        first_point: usize,
    ) -> Result<()> {
        let Self { points, values, listed } = self;
        let Range { start: first, end } = span.variables.clone();
        card.zero(Queue::Side, listed, 0..size_of::<u32>())?;
        let kernel = SelectWide {
            points,
            values,
            listed,
            selected: &members.words,
            selected_ranks: &members.ranks,
            wide: &window.wide,
            wide_ranks: &window.wide_ranks,
            first_word: window.first_word,
            first_value: window.first_value,
            first,
            end,
            first_point,
        };
        // SAFETY: the caller's promise.
        unsafe {
            card.launch(
                Queue::Side,
                Unit::Scalar,
                Grid::Threads(end.div_ceil(64) - first / 64),
                kernel,
            )
        }
    }
}
