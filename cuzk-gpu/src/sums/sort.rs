//! Sorts terms into buckets on the side queue, and adds them up on the main one.
//!
//! Sorting waits on memory and adding on the multipliers, so they share the card well. A few
//! windows are sorted at a time, into two lanes in turn, while the other lane is added up.

use std::ops::Range;

use cuzk_core::Result;
use cuzk_core::backend::Curve;

use super::adding::{Adder, Job};
use super::buckets::Buckets;
use super::plan::SortPlan;
use super::windows::Windows;
use crate::card::{Card, Grid, Launcher};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::bins::{CountBuckets, FillBins, FillBuckets, LOG_KEYS, PlaceBins};
use crate::kernels::buckets::JoinSplits;
use crate::kernels::digits::{CountGiven, CountListed, CountSliced};
use crate::kernels::sort::{CountTasks, OrderTasks, WriteTasks};
use crate::kernels::tasks::{SPLIT_BUCKET_BYTES, TALLY_BYTES};
use crate::memory::Region;
use crate::scalars::Scalars;

/// A bin should have at least so many terms, which is about a tile.
const TERMS_PER_BIN: usize = 1 << 12;

/// The groups that a sort runs on each compute unit, between the launches that add pairs.
const SIDE_GROUPS: usize = 4;

/// The terms of a sum. Term `i` has point `first_point + i`, unless there is a list of them.
pub(crate) struct Terms<'a, D: Driver> {
    pub count: usize,
    pub points: &'a Region<D>,
    pub first_point: usize,
    pub list: Option<&'a Region<D>>,
    pub digits: Digits<'a, D>,
}

impl<'a, D: Driver> Terms<'a, D> {
    /// The terms in `chunk`, whose points these are.
    pub fn sliced(
        scalars: &'a Scalars<D>,
        sliced: usize,
        chunk: &Range<usize>,
        points: &'a Region<D>,
    ) -> Self {
        let digits = Digits::Sliced { scalars, sliced, first: chunk.start };
        Self { count: chunk.len(), points, first_point: 0, list: None, digits }
    }
}

pub(crate) enum Digits<'a, D: Driver> {
    /// Of scalars in a row from `first` on. `slice_scalars` has had so many, for the plan's windows.
    Sliced { scalars: &'a Scalars<D>, sliced: usize, first: usize },
    /// Of the scalars at these places.
    Listed { scalars: &'a Scalars<D>, places: &'a Region<D> },
    /// For a single window, as `count_given` in digits.h takes them.
    Given { digits: &'a Region<D>, nothing: usize, log_run: usize, bits: usize },
}

/// How one sort's buckets are cut into bins, and the groups that each of its passes runs.
#[derive(Clone, Copy)]
struct Bins {
    bins: usize,
    log_bin: usize,
    groups: usize,
}

impl Bins {
    /// The two passes have about as many keys, which makes their runs alike in length.
    fn new(buckets: usize, digits: usize, most_groups: usize) -> Self {
        let log_buckets = buckets.next_power_of_two().ilog2() as usize;
        let full_bins = digits.div_ceil(TERMS_PER_BIN);
        let log_bins = (log_buckets / 2).min(LOG_KEYS).min(full_bins.max(1).ilog2() as usize);
        let log_bin = log_buckets - log_bins;
        let groups = most_groups.min(4 * full_bins + (buckets >> LOG_KEYS));
        Self { bins: buckets.div_ceil(1 << log_bin), log_bin, groups }
    }
}

struct Lane<D: Driver> {
    job: Job<Region<D>>,
    splits: Region<D>,
    in_use_until: Option<D::Event>,
}

pub(crate) struct Sorter<'a, D: Driver> {
    card: &'a Card<D>,
    plan: SortPlan,
    binned: Region<D>,
    bin_sizes: Region<D>,
    bin_starts: Region<D>,
    sizes: Region<D>,
    runs: Region<D>,
    partials: Region<D>,
    /// The lane to fill next is the first.
    lanes: [Lane<D>; 2],
}

impl<'a, D: Driver> Sorter<'a, D> {
    pub fn new<G: Curve>(card: &'a Card<D>, plan: SortPlan) -> Result<Self> {
        let scratch = |bytes| card.memory.scratch(bytes);
        let lane = || -> Result<_> {
            let job = Job::new(card, plan.capacity(), plan.tasks())?;
            Ok(Lane {
                job,
                splits: scratch(SPLIT_BUCKET_BYTES * plan.splits())?,
                in_use_until: None,
            })
        };
        let [binned, bin_sizes, bin_starts, sizes, runs, partials] =
            plan.shared_sizes::<G>().map(scratch);
        Ok(Self {
            card,
            plan,
            binned: binned?,
            bin_sizes: bin_sizes?,
            bin_starts: bin_starts?,
            sizes: sizes?,
            runs: runs?,
            partials: partials?,
            lanes: [lane()?, lane()?],
        })
    }

    /// Adds `terms` to `buckets`, which have this plan's windows and group. The caller has
    /// made the side queue wait for the scalars, the lists and this sorter's memory.
    ///
    /// # Safety
    /// There are no more terms than planned for, all their points and scalars exist, and the
    /// adder was made for the plan's pairing.
    pub unsafe fn add<G: Curve>(
        &mut self,
        terms: &Terms<'_, D>,
        adder: &Adder<'_, D, G>,
        buckets: &Buckets<D, G>,
    ) -> Result<()> {
        let mut turns = self.plan.turns().filter(|_| terms.count > 0);
        // SAFETY: the caller's promise.
        turns.try_for_each(|turn| unsafe { self.add_turn(terms, &turn, adder, buckets) })
    }

    /// Adds `terms` in the windows of one of the plan's turns.
    ///
    /// # Safety
    /// As for `add`, and there is at least one term.
    pub unsafe fn add_turn<G: Curve>(
        &mut self,
        terms: &Terms<'_, D>,
        turn: &Range<usize>,
        adder: &Adder<'_, D, G>,
        buckets: &Buckets<D, G>,
    ) -> Result<()> {
        let card = self.card;
        let plan = self.plan;
        let buckets = &buckets.region;
        if let Some(event) = &self.lanes[0].in_use_until {
            card.driver.enqueue_wait(Queue::Side, event)?;
        }
        // SAFETY: the caller's promise.
        unsafe { self.sort(terms, turn) }?;
        card.order(Queue::Side, Queue::Main)?;

        let lane = &mut self.lanes[0];
        let partials = &self.partials;
        let groups = card.curve_groups();
        // SAFETY: the sort made tasks for these buckets and points, with no more partial
        // sums than twice the plan's splits.
        unsafe {
            adder.add(&lane.job, plan.pairing, plan.tasks(), terms.points, buckets, partials)?;
            let splits = &lane.splits;
            let counts = &lane.job.tally;
            let kernel = JoinSplits { buckets, partials, splits, counts, groups };
            card.launch(Queue::Main, Unit::of::<G>(), Grid::Groups(groups), kernel)?;
        }
        lane.in_use_until = Some(card.driver.record(Queue::Main)?);
        self.lanes.swap(0, 1);
        Ok(())
    }

    /// # Safety
    /// As for `add`.
    unsafe fn sort(&self, terms: &Terms<'_, D>, turn: &Range<usize>) -> Result<()> {
        let Self { card, plan, binned, bin_starts, sizes, runs, lanes: [lane, other], .. } = self;
        let Job { entries, tasks, tally: counts } = &lane.job;
        let slots = plan.windows.buckets_of(turn);
        let buckets = slots.len();
        let limit = plan.task_length;
        let rounds = plan.pairing.rounds;
        let groups_per_unit = match (&other.in_use_until, rounds) {
            // The first sort has the card to itself.
            (None, _) => 3 * SIDE_GROUPS,
            // One group leaves `accumulate` the registers that keep the multipliers busy.
            (Some(_), 0) => 1,
            (Some(_), _) => SIDE_GROUPS,
        };
        let cut =
            Bins::new(buckets, terms.count * turn.len(), groups_per_unit * card.compute_units());
        let Bins { bins, log_bin, groups } = cut;

        card.zero(Queue::Side, sizes, 0..4 * buckets)?;
        card.zero(Queue::Side, counts, 0..TALLY_BYTES)?;
        let count_buckets =
            CountBuckets { sizes, terms: binned, bin_starts, counts, bins, log_bin, groups };
        let count_tasks = CountTasks { counts, sizes, buckets, limit, rounds };
        let write_tasks = WriteTasks {
            tasks,
            splits: &lane.splits,
            counts,
            sizes,
            runs,
            buckets,
            first_slot: slots.start,
            capacity: plan.capacity(),
            limit,
            rounds,
        };
        let fill_buckets = FillBuckets {
            entries,
            cursors: sizes,
            runs,
            paired: rounds > 0,
            terms: binned,
            bin_starts,
            counts,
            bins,
            log_bin,
            groups,
        };
        // SAFETY: no turn has more entries or buckets than the first, which the plan sized the
        // buffers for. A bucket makes one task more than it has full ones, and its cursor has
        // as many places ahead of it as terms were counted.
        unsafe {
            self.fill_bins(terms, turn, cut)?;
            self.launch(Grid::Groups(groups), count_buckets)?;
            self.launch(Grid::Threads(buckets), count_tasks)?;
            self.launch(Grid::Groups(1), OrderTasks { counts, limit })?;
            self.launch(Grid::Threads(buckets), write_tasks)?;
            self.launch(Grid::Groups(groups), fill_buckets)
        }
    }

    /// # Safety
    /// As for `add_turn`, and `cut` is of the turn's buckets.
    unsafe fn fill_bins(&self, terms: &Terms<'_, D>, turn: &Range<usize>, cut: Bins) -> Result<()> {
        let Self { card, binned, bin_sizes, bin_starts, .. } = self;
        let Job { entries: digits, tally: counts, .. } = &self.lanes[0].job;
        let Bins { bins, log_bin, groups } = cut;
        card.zero(Queue::Side, bin_sizes, 0..4 * bins)?;
        let fill_bins = FillBins {
            terms: binned,
            cursors: bin_sizes,
            digits,
            list: terms.list.unwrap_or(digits),
            listed: terms.list.is_some(),
            first_point: terms.first_point,
            count: terms.count,
            windows: turn.len(),
            bins,
            log_bin,
            groups,
        };
        // SAFETY: the caller's promise, and each bin gets as many places as digits were counted.
        unsafe {
            self.count_digits(terms, turn, cut)?;
            self.launch(Grid::Threads(bins), PlaceBins { bin_sizes, bin_starts, counts, bins })?;
            self.launch(Grid::Groups(groups), fill_bins)
        }
    }

    /// # Safety
    /// As for `fill_bins`.
    unsafe fn count_digits(
        &self,
        terms: &Terms<'_, D>,
        turn: &Range<usize>,
        cut: Bins,
    ) -> Result<()> {
        let Bins { bins, log_bin, groups } = cut;
        let Windows { width, wider, .. } = self.plan.windows;
        let digits = &self.lanes[0].job.entries;
        let bin_sizes = &self.bin_sizes;
        let count = terms.count;
        let Range { start: first_window, end: end_window } = turn.clone();
        let grid = Grid::Groups(groups);
        match terms.digits {
            Digits::Sliced { scalars, sliced, first: first_scalar } => {
                let kernel = CountSliced {
                    digits,
                    bin_sizes,
                    scalars,
                    sliced,
                    first_scalar,
                    count,
                    width,
                    wider,
                    first_window,
                    end_window,
                    bins,
                    log_bin,
                    groups,
                };
                // SAFETY: the caller's promise.
                unsafe { self.launch(grid, kernel) }
            }
            Digits::Listed { scalars, places: list } => {
                let bias = self.plan.windows.bias();
                let kernel = CountListed {
                    digits,
                    bin_sizes,
                    scalars,
                    list,
                    bias,
                    count,
                    width,
                    wider,
                    first_window,
                    end_window,
                    bins,
                    log_bin,
                    groups,
                };
                // SAFETY: the caller's promise.
                unsafe { self.launch(grid, kernel) }
            }
            Digits::Given { digits: given, nothing, log_run, bits } => {
                let kernel = CountGiven {
                    digits,
                    bin_sizes,
                    given,
                    count,
                    nothing,
                    log_run,
                    bits,
                    bins,
                    log_bin,
                    groups,
                };
                // SAFETY: the caller's promise.
                unsafe { self.launch(grid, kernel) }
            }
        }
    }

    /// # Safety
    /// As for [`Card::launch`].
    unsafe fn launch(&self, grid: Grid, kernel: impl Launcher<D>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.card.launch(Queue::Side, Unit::Scalar, grid, kernel) }
    }
}
