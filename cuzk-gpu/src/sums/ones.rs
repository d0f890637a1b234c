//! The points whose scalar is one, for many witnesses in one addition each.
//!
//! A variable's values in up to 16 witnesses form a pattern of bits, and its point goes to the
//! bucket of that pattern. The sum for witness `w` is then that of the buckets with bit `w`
//! set, which folding gives. Each run of points has its own set of buckets, so that there are
//! enough for all the card's threads and each reads nearby points.

use std::ops::Range;

use cuzk_core::Result;
use cuzk_core::backend::Curve;

use super::adding::{Adder, adder_bytes};
use super::buckets::{Buckets, xyzz_bytes};
use super::plan::{Load, SortPlan};
use super::sort::{Digits, Sorter, Terms};
use super::windows::Windows;
use super::witnesses::Span;
use crate::card::{Card, Grid};
use crate::circuit::witness::{Members, Window};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::witness::MarkOnes;
use crate::memory::Region;

const MAX_GROUP: usize = 16;
/// Enough entries for several rounds of pairs, and few enough for one thread.
const ENTRIES_PER_BUCKET: usize = 96;
/// The shares of the room that the buckets and the sorter may take.
const BUCKET_SHARE: usize = 8;
const SORTER_SHARE: usize = 3;

/// Cuts `witnesses` into even groups that share patterns, for `terms` terms and `room` bytes.
pub(super) fn groups<G: Curve>(witnesses: usize, terms: usize, room: usize) -> Vec<Range<usize>> {
    let fits = |&size: &usize| {
        let buckets = witnesses.div_ceil(size) << size;
        (16 << size) <= terms && buckets * xyzz_bytes::<G>() <= room / BUCKET_SHARE
    };
    let most = (1..=MAX_GROUP).rev().find(fits).unwrap_or(1);
    let size = witnesses.div_ceil(witnesses.div_ceil(most).max(1)).max(1);
    (0..witnesses).step_by(size).map(|first| first..witnesses.min(first + size)).collect()
}

pub(super) struct Ones<'a, D: Driver, G> {
    card: &'a Card<D>,
    pub plan: SortPlan,
    patterns: Region<D>,
    sorter: Sorter<'a, D>,
    /// For each group of witnesses.
    buckets: Vec<Buckets<D, G>>,
    bits: usize,
    log_run: usize,
}

impl<'a, D: Driver, G: Curve> Ones<'a, D, G> {
    pub fn new(card: &'a Card<D>, groups: &[Range<usize>], largest: Load) -> Result<Self> {
        let room = card.memory.room();
        let bits = groups.first().map_or(0, Range::len);
        let affordable = room / BUCKET_SHARE / groups.len().max(1) / xyzz_bytes::<G>();
        let wanted =
            (largest.filled / ENTRIES_PER_BUCKET).max(largest.filled.min(card.curve_threads()) / 4);
        let log_buckets = (wanted.min(affordable).max(1).ilog2() as usize).max(bits);
        let log_run =
            (largest.terms.next_power_of_two().ilog2() as usize).saturating_sub(log_buckets - bits);
        let windows = Windows::single(log_buckets);
        let fits = |plan: &SortPlan| {
            plan.bytes::<G>() + adder_bytes::<G>(&[plan.pairing]) <= room / SORTER_SHARE
        };
        let plan = SortPlan::choices::<D, G>(card, windows, largest)
            .find(fits)
            .unwrap_or_else(|| SortPlan::without_pairs(card, windows, largest));
        Ok(Self {
            patterns: card.memory.scratch(size_of::<u32>() * largest.terms)?,
            sorter: Sorter::new::<G>(card, plan)?,
            buckets: groups.iter().map(|_| Buckets::empty(card, windows)).collect::<Result<_>>()?,
            card,
            plan,
            bits,
            log_run,
        })
    }

    /// Notes the ones of the group's witness number `place`, on the side queue. The first clears
    /// the patterns.
    ///
    /// # Safety
    /// The window covers the span, which has no more members than planned for.
    pub unsafe fn mark(
        &self,
        members: &Members<D>,
        window: &Window<D>,
        span: &Span,
        place: usize,
    ) -> Result<()> {
        if place == 0 {
            self.card.zero(
                Queue::Side,
                &self.patterns,
                0..size_of::<u32>() * span.members.len(),
            )?;
        }
        let kernel = MarkOnes {
            patterns: &self.patterns,
            selected: &members.words,
            selected_ranks: &members.ranks,
            ones: &window.ones,
            first_word: window.first_word,
            first: span.variables.start,
            end: span.variables.end,
            first_member: span.members.start,
            mark: 1 << place,
        };
        // SAFETY: the caller's promise.
        unsafe {
            self.card.launch(Queue::Side, Unit::Scalar, Grid::Threads(span.variables.len()), kernel)
        }
    }

    /// Adds the marked ones of the points `within` to the buckets of `group`.
    ///
    /// # Safety
    /// The points exist, no more are marked than planned for, and `adder` serves the plan.
    pub unsafe fn add(
        &mut self,
        group: usize,
        points: &Region<D>,
        within: Range<usize>,
        adder: &Adder<'_, D, G>,
    ) -> Result<()> {
        let digits = Digits::Given {
            digits: &self.patterns,
            nothing: 0,
            log_run: self.log_run,
            bits: self.bits,
        };
        let terms =
            Terms { count: within.len(), points, first_point: within.start, list: None, digits };
        // SAFETY: the caller's promise, and `log_run` keeps the last run within the buckets.
        unsafe { self.sorter.add(&terms, adder, &self.buckets[group]) }
    }

    /// The sum for each witness, in order. Zeros follow if the last group is short.
    pub fn sums(self) -> Result<Vec<G>> {
        let Self { card, buckets, bits, sorter, patterns, .. } = self;
        drop((sorter, patterns));
        let sums = buckets.into_iter().map(|buckets| Ok(buckets.fold(card)?[1..=bits].to_vec()));
        Ok(sums.collect::<Result<Vec<_>>>()?.concat())
    }
}
