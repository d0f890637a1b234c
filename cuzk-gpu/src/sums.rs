//! Multi-scalar multiplication by the bucket method.

pub(crate) mod adding;
pub(crate) mod bases;
pub(crate) mod buckets;
mod ones;
pub(crate) mod plan;
pub(crate) mod sort;
pub(crate) mod windows;
pub(crate) mod witnesses;

use std::ops::Range;

use cuzk_core::backend::Curve;
use cuzk_core::{Error, Result};

use self::adding::{Adder, Pairing, adder_bytes};
use self::bases::Bases;
use self::buckets::{Buckets, bucket_bytes};
use self::plan::{Load, SortPlan};
use self::sort::{Sorter, Terms};
use self::windows::Windows;
use crate::card::{Card, Grid};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::digits::{CENSUS_RUN, CountScalars, SliceScalars};
use crate::scalars::{Scalars, from_limbs};

/// The best size on an H100 for a chunk of streamed points. Smaller ones leave the bus idle between
/// chunks, and larger ones take their room from the buckets.
const STREAM_BYTES: usize = 400 << 20;
/// The same where points are added in pairs, which need several in a bucket.
const PAIRED_STREAM_BYTES: usize = 600 << 20;

/// Batches of wide terms that are of about one size, and so share a plan.
#[derive(Clone, Copy)]
struct Batches {
    count: usize,
    /// The terms of all of them, in the longest sum.
    terms: usize,
    largest: Load,
}

/// The wide terms of a pass.
struct Work<const KINDS: usize> {
    /// The sums that share the pass.
    sums: usize,
    kinds: [Batches; KINDS],
    /// The caller will take so many bytes more, and its adder serves `other` too.
    beside: usize,
    other: Pairing,
}

impl<const KINDS: usize> Work<KINDS> {
    /// The fastest plans that fit in the workspace or, failing that, outside it. All have the
    /// same windows.
    fn plan<D: Driver, G: Curve>(&self, card: &Card<D>) -> Result<[SortPlan; KINDS]> {
        let terms = self.kinds.iter().map(|kind| kind.terms).sum();
        let batches = self.kinds.iter().map(|kind| kind.count).sum();
        let cuts = Windows::by_cost(terms, batches);
        let smallest = |&windows: &Windows| {
            self.kinds.map(|kind| SortPlan::without_pairs(card, windows, kind.largest))
        };
        let cost = |plans: &[SortPlan; KINDS]| {
            let adding = plans.iter().zip(&self.kinds);
            adding.map(|(plan, kind)| kind.terms as f64 * plan.cost_per_term()).sum::<f64>()
                + plans[0].windows.overhead(terms, batches)
        };
        // Narrower windows may win after all, by leaving memory for pairs.
        let within = |room| {
            let fitting = cuts.iter().map(smallest).filter(|plans| self.bytes::<G>(plans) <= room);
            let improved = fitting.take(3).map(|plans| self.improve::<D, G>(card, plans, room));
            improved.min_by(|a, b| cost(a).total_cmp(&cost(b)))
        };
        let room = card.memory.room();
        within(room).or_else(|| within(card.memory.room_outside())).ok_or_else(|| {
            let least = cuts.iter().map(|windows| self.bytes::<G>(&smallest(windows))).min();
            card.memory.shortage(least.unwrap_or(0).saturating_sub(room), 0)
        })
    }

    /// Gives each kind in turn the fastest plan that still fits in `room`.
    fn improve<D: Driver, G: Curve>(
        &self,
        card: &Card<D>,
        mut plans: [SortPlan; KINDS],
        room: usize,
    ) -> [SortPlan; KINDS] {
        for (index, kind) in self.kinds.iter().enumerate() {
            let with = |plan| std::array::from_fn(|at| if at == index { plan } else { plans[at] });
            let mut choices =
                SortPlan::choices::<D, G>(card, plans[0].windows, kind.largest).map(with);
            plans = choices.find(|plans| self.bytes::<G>(plans) <= room).unwrap_or(plans);
        }
        plans
    }

    fn bytes<G: Curve>(&self, plans: &[SortPlan; KINDS]) -> usize {
        let pairings: Vec<_> = plans.iter().map(|plan| plan.pairing).chain([self.other]).collect();
        self.sums * bucket_bytes::<G>(plans[0].windows)
            + plans.iter().map(SortPlan::bytes::<G>).sum::<usize>()
            + adder_bytes::<G>(&pairings)
            + self.beside
    }
}

/// How many scalars are not zero in each run of [`CENSUS_RUN`].
fn count_scalars<D: Driver>(
    card: &Card<D>,
    scalars: &Scalars<D>,
    count: usize,
) -> Result<Vec<u32>> {
    let mut found = vec![0; count.div_ceil(CENSUS_RUN)];
    let counts = &card.zeroed(size_of_val(&found[..]))?;
    // SAFETY: the caller has checked that there are `count` scalars, and each run has a counter.
    unsafe {
        card.launch(
            Queue::Main,
            Unit::Scalar,
            Grid::Groups(found.len()),
            CountScalars { counts, scalars, count },
        )
    }?;
    card.receive(counts, &mut found).map(|()| found)
}

/// Overwrites `scalars`.
pub(crate) fn vector_sum<D: Driver, G: Curve>(
    card: &Card<D>,
    bases: &Bases<D, G>,
    scalars: &Scalars<D>,
) -> Result<G> {
    if scalars.count() < bases.count() {
        return Err(Error::Input(format!(
            "{} bases need more than {} scalars",
            bases.count(),
            scalars.count()
        )));
    }
    let census = count_scalars(card, scalars, bases.count())?;
    let load = |chunk: &Range<usize>| {
        let runs = &census[chunk.start / CENSUS_RUN..chunk.end.div_ceil(CENSUS_RUN)];
        let filled = runs.iter().map(|&count| count as usize).sum::<usize>().min(chunk.len());
        Load { terms: chunk.len(), filled }
    };
    let batches = |loads: Vec<Load>| Batches {
        count: loads.len(),
        terms: loads.iter().map(|load| load.filled).sum(),
        largest: Load::largest(loads.into_iter()),
    };
    let chunk_bytes = if card.adds_in_pairs() { PAIRED_STREAM_BYTES } else { STREAM_BYTES };
    let mut pass = bases.pass(card, chunk_bytes)?;
    let resident = pass.take_resident();
    let kinds = [
        batches(resident.iter().map(|(chunk, _)| load(chunk)).collect()),
        batches(pass.chunks().map(load).collect()),
    ];
    let work = Work { sums: 1, kinds, beside: 0, other: Pairing::default() };
    let plans = work.plan::<D, G>(card)?;
    let [mut for_resident, mut for_streamed] =
        [Sorter::new::<G>(card, plans[0])?, Sorter::new::<G>(card, plans[1])?];
    let adder = Adder::new(card, &plans.map(|plan| plan.pairing))?;
    let sliced = bases.count();
    let kernel = SliceScalars { scalars, bias: plans[0].windows.bias(), sliced };
    // SAFETY: there is a scalar for each base.
    unsafe { card.launch(Queue::Main, Unit::Scalar, Grid::Threads(sliced), kernel) }?;
    card.order(Queue::Main, Queue::Side)?;
    let buckets = Buckets::<D, G>::empty(card, plans[0].windows)?;

    // The resident points are added a few windows at a time between the streamed chunks, so
    // that the bus works for as long as the card does.
    let turns: Vec<_> =
        resident.iter().flat_map(|chunk| plans[0].turns().map(move |turn| (chunk, turn))).collect();
    let mut add_resident = |gap: usize| {
        let [first, end] =
            [gap, gap + 1].map(|gap| (gap * turns.len()).div_ceil(kinds[1].count + 1));
        turns[first..end].iter().try_for_each(|((chunk, points), turn)| {
            // SAFETY: the plan is for the largest chunk, and there is a scalar for each base.
            unsafe {
                for_resident.add_turn(
                    &Terms::sliced(scalars, sliced, chunk, points),
                    turn,
                    &adder,
                    &buckets,
                )
            }
        })
    };
    add_resident(0)?;
    pass.run(
        // SAFETY: as above.
        |_, chunk, points| unsafe {
            for_streamed.add(&Terms::sliced(scalars, sliced, chunk, points), &adder, &buckets)
        },
        |number| add_resident(number + 1),
    )?;
    drop((for_resident, for_streamed, adder));
    // The digits were those of the Montgomery limbs, which are R times too large.
    Ok(buckets.reduce(card)? * (scalars.scale * from_limbs([1, 0, 0, 0])))
}
