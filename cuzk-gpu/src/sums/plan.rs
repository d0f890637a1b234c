//! How many windows are sorted at a time, and the time and memory that this takes.

use std::iter::successors;
use std::ops::Range;

use cuzk_core::backend::Curve;

use super::adding::{Job, Pairing};
use super::buckets::xyzz_bytes;
use super::windows::Windows;
use crate::card::Card;
use crate::driver::Driver;
use crate::kernels::bins::{BINNED_TERM_BYTES, LOG_KEYS, PAIRED_RUN_BYTES};
use crate::kernels::tasks::{MAX_TASK_LENGTH, SPLIT_BUCKET_BYTES};
use crate::memory::footprint;

/// Windows are sorted together up to these sizes: enough to fill a card, and few enough that
/// the first sort, which nothing hides, is short.
const TURN_ENTRIES: usize = 1 << 26;
const TURN_BUCKETS: usize = 1 << 21;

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
    pub task_length: usize,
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
    pub fn splits(&self) -> usize {
        self.pairing.addends / self.task_length
    }

    pub fn tasks(&self) -> usize {
        self.pairing.addends.min(self.buckets + self.splits())
    }

    /// A lane's list holds a turn's digits until they are in bins, and then its entries.
    pub fn capacity(&self) -> usize {
        self.load.terms * self.windows_per_turn
    }

    /// The bytes of the binned terms, the bins' sizes and starts, the buckets' sizes and runs,
    /// and the partial sums.
    pub fn shared_sizes<G: Curve>(&self) -> [usize; 6] {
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
