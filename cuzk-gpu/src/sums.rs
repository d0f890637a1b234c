//! Multi-scalar multiplication by the bucket method.

pub(crate) mod adding;
pub(crate) mod bases;
pub(crate) mod buckets;
mod ones;
pub(crate) mod sort;
pub(crate) mod windows;
pub(crate) mod witnesses;

use std::ops::Range;

use cuzk_core::backend::Curve;
use cuzk_core::{Error, Result};

use self::adding::{Adder, Pairing, adder_bytes};
use self::bases::Bases;
use self::buckets::{Buckets, bucket_bytes};
use self::sort::{Digits, Load, SortPlan, Sorter, Terms};
use self::windows::Windows;
use crate::card::{Card, Grid};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::digits::{CENSUS_RUN, CountScalars};
use crate::transforms::scalars::{Scalars, from_limbs};

/// The wide terms of a pass.
struct Work {
    /// The sums that share the pass.
    sums: usize,
    /// The terms of the longest sum, in how many batches they come, and the largest batch.
    terms: usize,
    batches: usize,
    largest: Load,
}

impl Work {
    /// The fastest plan that fits in the workspace or, failing that, outside it. The caller will
    /// take `beside` bytes more, and its adder serves `other` too.
    fn plan<D: Driver, G: Curve>(
        &self,
        card: &Card<D>,
        beside: usize,
        other: Pairing,
    ) -> Result<SortPlan> {
        let cuts = Windows::by_cost(self.terms, self.batches);
        let choices = |&windows: &Windows| SortPlan::choices::<D, G>(card, windows, self.largest);
        let cost = |plan: &SortPlan| {
            self.terms as f64 * plan.cost_per_term()
                + plan.windows.overhead(self.terms, self.batches)
        };
        let bytes = |plan: &SortPlan| {
            let adding = plan.bytes::<G>() + adder_bytes::<G>(&[plan.pairing, other]);
            self.sums * bucket_bytes::<G>(plan.windows) + adding + beside
        };
        // Narrower windows may win after all, by leaving memory for pairs.
        let within = |room| {
            let fitting =
                cuts.iter().filter_map(|windows| choices(windows).find(|plan| bytes(plan) <= room));
            fitting.take(3).min_by(|a, b| cost(a).total_cmp(&cost(b)))
        };
        let room = card.memory.room();
        within(room).or_else(|| within(card.memory.room_outside())).ok_or_else(|| {
            let least = cuts.iter().flat_map(choices).map(|plan| bytes(&plan)).min().unwrap_or(0);
            card.memory.shortage(least.saturating_sub(room), 0)
        })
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
    let pass = bases.pass(card)?;
    let work = Work {
        sums: 1,
        terms: pass.chunks().map(|chunk| load(chunk).filled).sum(),
        batches: pass.chunks().count(),
        largest: Load::largest(pass.chunks().map(load)),
    };
    let plan = work.plan::<D, G>(card, 0, Pairing::default())?;
    let (mut sorter, adder) = (Sorter::new::<G>(card, plan)?, Adder::new(card, &[plan.pairing])?);
    card.order(Queue::Main, Queue::Side)?;
    let buckets = Buckets::<D, G>::empty(card, plan.windows)?;
    pass.run(|_, chunk, points| {
        let digits = Digits::OfLimbs { scalars, first: chunk.start };
        let terms = Terms { count: chunk.len(), points, first_point: 0, list: None, digits };
        // SAFETY: the plan is for the largest chunk, and there is a scalar for each base.
        unsafe { sorter.add(&terms, &adder, &buckets) }
    })?;
    drop((sorter, adder));
    // The digits were those of the Montgomery limbs, which are R times too large.
    Ok(buckets.reduce(card)? * (scalars.scale * from_limbs([1, 0, 0, 0])))
}
