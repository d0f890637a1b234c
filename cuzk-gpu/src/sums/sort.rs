//! Sorts terms into buckets on the side queue, and adds them up on the main one.
//!
//! Sorting waits on memory and adding on the multipliers, so they share the card well. A few
//! windows are sorted at a time, into two lanes in turn, while the other lane is added up.

use std::iter::successors;
use std::ops::Range;

use cuzk_core::Result;
use cuzk_core::backend::Curve;

use super::adding::{Adder, Job, Pairing};
use super::buckets::{Buckets, xyzz_bytes};
use super::windows::Windows;
use crate::card::{Card, Grid, Launcher};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::bins::{
    BINNED_TERM_BYTES, CountBuckets, FillBins, FillBuckets, LOG_KEYS, PAIRED_RUN_BYTES, PlaceBins,
};
use crate::kernels::buckets::JoinSplits;
use crate::kernels::digits::{CountGiven, CountListed, CountSliced};
use crate::kernels::sort::{CountTasks, OrderTasks, WriteTasks};
use crate::kernels::tasks::{MAX_TASK_LENGTH, SPLIT_BUCKET_BYTES, TALLY_BYTES};
use crate::memory::{Region, footprint};
use crate::scalars::Scalars;

/// Windows are sorted together up to these sizes: enough to fill a card, and few enough that
/// the first sort, which nothing hides, is short.
const TURN_ENTRIES: usize = 1 << 26;
const TURN_BUCKETS: usize = 1 << 21;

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

/// A number of terms, and how many of them at most have a scalar other than zero.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub terms: usize,
    pub filled: usize,
}

impl Load {
    pub fn largest(loads: impl Iterator<Item = Self>) -> Self {
        loads.fold(Self::default(), |a, b| Self {
            terms: a.terms.max(b.terms),
            filled: a.filled.max(b.filled),
        })
    }
}

/// The sizes of a sorter.
#[derive(Clone, Copy)]
pub(crate) struct SortPlan {
    pub windows: Windows,
    pub pairing: Pairing,
    load: Load,
    windows_per_turn: usize,
    buckets: usize,
    task_length: usize,
}

impl SortPlan {
    fn new<D: Driver>(
        card: &Card<D>,
        windows: Windows,
        load: Load,
        windows_per_turn: usize,
        pairing: Pairing,
    ) -> Self {
        // No thread should take more than half of its share, yet an ordinary bucket stays whole.
        let per_bucket = load.filled >> (windows.width - 1);
        let ordinary = 2 * (per_bucket >> pairing.rounds) + (1 << pairing.rounds) + 15;
        let task_length =
            (pairing.addends / card.curve_threads() / 2).max(ordinary).min(MAX_TASK_LENGTH);
        let buckets = windows.first_bucket(windows_per_turn);
        Self { windows, pairing, load, windows_per_turn, buckets, task_length }
    }

    /// The plan that takes the least memory.
    pub fn without_pairs<D: Driver>(card: &Card<D>, windows: Windows, load: Load) -> Self {
        Self::new(card, windows, load, 1, Pairing::none(load.filled))
    }

    /// The plans for these windows, the fastest first and the smallest last.
    pub fn choices<D: Driver, G: Curve>(
        card: &Card<D>,
        windows: Windows,
        load: Load,
    ) -> impl Iterator<Item = Self> {
        let most = (TURN_ENTRIES / load.terms.max(1))
            .min(TURN_BUCKETS / windows.first_bucket(1))
            .clamp(1, windows.count);
        successors(Some(most), |most| (*most > 1).then_some(most / 2)).flat_map(move |most| {
            let per_turn = windows.count.div_ceil(windows.count.div_ceil(most));
            let pairings = Pairing::choices::<D, G>(
                card,
                load.filled * per_turn,
                windows.first_bucket(per_turn),
            );
            pairings
                .into_iter()
                .map(move |pairing| Self::new(card, windows, load, per_turn, pairing))
        })
    }

    /// The windows that are sorted together.
    pub fn turns(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let count = self.windows.count;
        let step = self.windows_per_turn;
        (0..count).step_by(step).map(move |first| first..count.min(first + step))
    }

    /// The time of adding one term in all its windows, in XYZZ additions.
    pub fn cost_per_term(&self) -> f64 {
        self.pairing.cost * self.windows.count as f64
            / (self.load.filled * self.windows_per_turn).max(1) as f64
    }

    /// At most this many buckets are longer than a task, and there are as many full tasks.
    fn splits(&self) -> usize {
        self.pairing.addends / self.task_length
    }

    fn tasks(&self) -> usize {
        self.pairing.addends.min(self.buckets + self.splits())
    }

    /// A lane's list holds a turn's digits until they are in bins, and then its entries.
    fn capacity(&self) -> usize {
        self.load.terms * self.windows_per_turn
    }

    /// The bytes of the binned terms, the bins' sizes and starts, the buckets' sizes and runs,
    /// and the partial sums.
    fn shared_sizes<G: Curve>(&self) -> [usize; 6] {
        [
            BINNED_TERM_BYTES * self.pairing.entries,
            4 << LOG_KEYS,
            4 << LOG_KEYS,
            4 * self.buckets,
            if self.pairing.rounds > 0 { PAIRED_RUN_BYTES * self.buckets } else { 0 },
            2 * self.splits() * xyzz_bytes::<G>(),
        ]
    }

    /// The memory of the sorter, without that of its adder.
    pub fn bytes<G: Curve>(&self) -> usize {
        let lane = Job::bytes(self.capacity(), self.tasks())
            + footprint(SPLIT_BUCKET_BYTES * self.splits());
        2 * lane + self.shared_sizes::<G>().map(footprint).iter().sum::<usize>()
    }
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
