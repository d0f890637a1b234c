//! Adds sorted entries into buckets: some rounds of affine pairs, then the rest in XYZZ.

use std::marker::PhantomData;
use std::sync::atomic::Ordering;

use cuzk_core::Result;
use cuzk_core::backend::{Curve, GroupId};

use crate::card::{Card, Grid};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::buckets::Accumulate;
use crate::kernels::curve::STRIPE;
use crate::kernels::pairs::AddPairs;
use crate::kernels::tasks::{TALLY_BYTES, TASK_BYTES};
use crate::kernels::{g1, g2};
use crate::memory::{Region, footprint};

const MAX_ROUNDS: usize = 6;
/// The most pairs that share an inversion.
const BATCH: usize = 384;

/// How pairs are added in one group. Costs are in XYZZ additions, measured on an H100.
struct Tuning {
    groups_per_unit: usize,
    /// A pair of the first round, whose points lie anywhere, and one of a later round.
    listed_pair_cost: f64,
    pair_cost: f64,
    /// Each thread's share of a launch: its inversions, and its wait for the last threads.
    launch_cost: f64,
}

fn tuning<G: Curve>() -> Tuning {
    match G::ID {
        GroupId::G1 => Tuning {
            groups_per_unit: g1::PAIR_GROUPS,
            listed_pair_cost: 0.8,
            pair_cost: 0.68,
            launch_cost: 6.0,
        },
        GroupId::G2 => Tuning {
            groups_per_unit: g2::PAIR_GROUPS,
            listed_pair_cost: 0.68,
            pair_cost: 0.68,
            launch_cost: 4.0,
        },
    }
}

/// Entries grouped by bucket, the tasks that add them up, and the counts of both.
pub(crate) struct Job<T> {
    pub entries: T,
    pub tasks: T,
    pub tally: T,
}

impl Job<usize> {
    fn sizes(entries: usize, tasks: usize) -> Self {
        Self { entries: 4 * entries, tasks: TASK_BYTES * tasks, tally: TALLY_BYTES }
    }

    pub fn bytes(entries: usize, tasks: usize) -> usize {
        let Self { entries, tasks, tally } = Self::sizes(entries, tasks);
        footprint(entries) + footprint(tasks) + footprint(tally)
    }
}

impl<D: Driver> Job<Region<D>> {
    pub fn new(card: &Card<D>, entries: usize, tasks: usize) -> Result<Self> {
        let sizes = Job::sizes(entries, tasks);
        let scratch = |bytes| card.memory.scratch(bytes);
        Ok(Self {
            entries: scratch(sizes.entries)?,
            tasks: scratch(sizes.tasks)?,
            tally: scratch(sizes.tally)?,
        })
    }
}

/// How a job's entries are halved before its tasks run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pairing {
    pub rounds: usize,
    /// The most entries.
    pub entries: usize,
    /// The most sums and single entries that the rounds leave for the tasks.
    pub addends: usize,
    /// The time of the whole job, in XYZZ additions.
    pub cost: f64,
    /// The entries that go through all the rounds together. Fewer need less memory.
    slice: usize,
}

impl Pairing {
    pub fn none(entries: usize) -> Self {
        Self { rounds: 0, entries, addends: entries, cost: entries as f64, slice: entries.max(1) }
    }

    /// The ways to add up `entries` in `buckets`, the fastest first. The last needs no memory.
    pub fn choices<D: Driver, G: Curve>(
        card: &Card<D>,
        entries: usize,
        buckets: usize,
    ) -> Vec<Self> {
        let Tuning { listed_pair_cost, pair_cost, launch_cost, .. } = tuning::<G>();
        let choice = |rounds: usize, slices: usize| {
            let block = 1 << rounds;
            let most_singles = buckets * (block - 1);
            let singles = entries.min(most_singles / 2) as f64;
            let pairs = (entries as f64 - singles) / 2.0;
            let sums = 2.0 * pairs / block as f64;
            let launches = (rounds * slices * pair_threads::<D, G>(card)) as f64;
            let pairing = pairs * listed_pair_cost + (pairs - sums) * pair_cost;
            Self {
                rounds,
                entries,
                addends: entries.min(entries / block + most_singles),
                cost: pairing + sums + singles + launches * launch_cost,
                slice: entries.div_ceil(slices).next_multiple_of(block).max(block),
            }
        };
        let plain = Self::none(entries);
        let may_pair = card.driver.properties().fast_memory;
        let on_trial = may_pair && card.takes_rare_paths.load(Ordering::Relaxed);
        let mut choices: Vec<_> = match card.options.pair_rounds.or(on_trial.then_some(2)) {
            Some(0) => Vec::new(),
            Some(rounds) => vec![choice(rounds.min(MAX_ROUNDS), 2)],
            None if may_pair => (1..=MAX_ROUNDS)
                .flat_map(|rounds| [1, 2, 3, 4, 6, 8].map(|slices| choice(rounds, slices)))
                .filter(|pairing| pairing.cost < plain.cost)
                .collect(),
            None => Vec::new(),
        };
        choices.retain(|pairing| pairing.entries < 1 << 31);
        choices.sort_by(|a, b| a.cost.total_cmp(&b.cost));
        choices.push(plain);
        choices
    }

    /// The points in the last round's output, and in the two lists that earlier rounds fill by turns.
    fn points(&self) -> [usize; 3] {
        let needed = |rounds, points| {
            if self.rounds >= rounds { usize::next_multiple_of(points, STRIPE) } else { 0 }
        };
        let sums = self.entries >> self.rounds;
        [needed(1, sums), needed(2, self.slice / 2), needed(3, self.slice / 4)]
    }
}

fn pair_threads<D: Driver, G: Curve>(card: &Card<D>) -> usize {
    tuning::<G>().groups_per_unit * card.compute_units() * card.group_size(Unit::G1)
}

/// The bytes of each list of an adder that serves all of `pairings`.
fn list_sizes<G: Curve>(pairings: &[Pairing]) -> [usize; 3] {
    [0, 1, 2].map(|list| {
        G::POINT_BYTES * pairings.iter().map(|pairing| pairing.points()[list]).max().unwrap_or(0)
    })
}

pub(crate) fn adder_bytes<G: Curve>(pairings: &[Pairing]) -> usize {
    list_sizes::<G>(pairings).map(footprint).iter().sum()
}

pub(crate) struct Adder<'a, D: Driver, G> {
    card: &'a Card<D>,
    sums: Region<D>,
    between: [Region<D>; 2],
    group: PhantomData<G>,
}

impl<'a, D: Driver, G: Curve> Adder<'a, D, G> {
    pub fn new(card: &'a Card<D>, pairings: &[Pairing]) -> Result<Self> {
        let [sums, even, odd] = list_sizes::<G>(pairings).map(|bytes| card.memory.scratch(bytes));
        Ok(Self { card, sums: sums?, between: [even?, odd?], group: PhantomData })
    }

    /// Runs a job of at most `tasks` tasks on the main queue.
    ///
    /// # Safety
    /// The job was sorted for `pairing`, which this adder was made for. Its entries name
    /// `points`, and its tasks name `buckets` and `partials`.
    pub unsafe fn add(
        &self,
        job: &Job<Region<D>>,
        pairing: Pairing,
        tasks: usize,
        points: &Region<D>,
        buckets: &Region<D>,
        partials: &Region<D>,
    ) -> Result<()> {
        let card = self.card;
        let unit = Unit::of::<G>();
        let threads = pair_threads::<D, G>(self.card);
        for first in (0..pairing.entries).step_by(pairing.slice) {
            let mut from = points;
            for round in 0..pairing.rounds {
                let last = round + 1 == pairing.rounds;
                let (to, to_first) = if last {
                    (&self.sums, first >> pairing.rounds)
                } else {
                    (&self.between[round % 2], 0)
                };
                let kernel = AddPairs {
                    out: to,
                    points: from,
                    entries: &job.entries,
                    counts: &job.tally,
                    first_entry: first,
                    most_entries: pairing.slice,
                    round,
                    out_first: to_first,
                    threads,
                    batch: BATCH,
                };
                // SAFETY: the caller's promise, and each list has room for a slice's sums.
                unsafe { card.launch(Queue::Main, unit, Grid::Threads(threads), kernel) }?;
                from = to;
            }
        }
        let kernel = Accumulate {
            buckets,
            partials,
            sums: &self.sums,
            points,
            entries: &job.entries,
            tasks: &job.tasks,
            counts: &job.tally,
        };
        // SAFETY: the caller's promise.
        unsafe { card.launch(Queue::Main, unit, Grid::Threads(tasks), kernel) }
    }
}
