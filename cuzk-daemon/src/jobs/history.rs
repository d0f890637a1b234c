//! What the daemon remembers for its page: a day of throughput, and the last jobs and failures.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use cuzk::filecoin::Kind;

use super::report::{Outcome, Report};

pub const DAY: u64 = 24 * 3600;
const SAMPLE_SECONDS: u64 = 5;
/// Samples further apart than this mean that the process was not running.
const STALL_SECONDS: u64 = 2 * SAMPLE_SECONDS;
const MAX_JOBS: usize = 50;
const MAX_FAILURES: usize = 100;

#[derive(Default)]
pub struct History {
    /// Jobs that ended in any way, newest first.
    pub jobs: VecDeque<Report>,
    /// A list of its own, so that good, cancelled and refused jobs push no failure out.
    pub failures: VecDeque<Report>,
    pub last_refusal: Option<Instant>,
    /// For each kind, the jobs that have failed since the last that was proved.
    pub streaks: BTreeMap<Kind, Streak>,
    samples: VecDeque<Sample>,
}

#[derive(Clone, Copy)]
pub struct Streak {
    pub failures: usize,
    pub last: Instant,
    pub last_cause: &'static str,
}

#[derive(Clone, Copy)]
struct Sample {
    /// The daemon's uptime.
    second: u64,
    /// The partitions proved until then.
    proved: u64,
}

/// Partitions a minute, over some seconds of the daemon's uptime.
#[derive(Debug, PartialEq)]
pub struct Rate {
    pub seconds: Range<u64>,
    pub per_minute: f64,
}

#[derive(Debug, Default, PartialEq)]
pub struct Throughput {
    /// The times in which the daemon ran, each as adjoining rates.
    pub runs: Vec<Vec<Rate>>,
    pub stalls: Vec<Range<u64>>,
}

impl History {
    pub fn record(&mut self, report: &Report) {
        let kind = report.identity.kind;
        match report.outcome {
            Outcome::Failed => {
                self.failures.push_front(report.clone());
                let failures = 1 + self.streaks.get(&kind).map_or(0, |streak| streak.failures);
                let streak = Streak { failures, last: Instant::now(), last_cause: report.cause };
                self.streaks.insert(kind, streak);
            }
            Outcome::Refused => self.last_refusal = Some(Instant::now()),
            Outcome::Proved => drop(self.streaks.remove(&kind)),
            Outcome::Cancelled => {}
        }
        self.jobs.push_front(report.clone());
        self.jobs.truncate(MAX_JOBS);
        self.failures.truncate(MAX_FAILURES);
    }

    /// Takes note of the partitions proved so far, if a sample is due.
    pub fn sample(&mut self, uptime: Duration, proved: u64) {
        let second = uptime.as_secs();
        if self.samples.back().is_none_or(|last| second >= last.second + SAMPLE_SECONDS) {
            self.samples.push_back(Sample { second, proved });
        }
        while self.samples.get(1).is_some_and(|next| next.second + DAY <= second) {
            self.samples.pop_front();
        }
    }

    /// The throughput since the second `from`, averaged over about `step` seconds.
    pub fn throughput(&self, from: u64, step: u64) -> Throughput {
        let first = self.samples.partition_point(|sample| sample.second <= from).saturating_sub(1);
        let samples = Vec::from_iter(self.samples.range(first..).copied());
        let is_running = |one: &Sample, next: &Sample| next.second - one.second <= STALL_SECONDS;
        let stalls = samples.array_windows().filter(|[one, next]| !is_running(one, next));
        Throughput {
            runs: samples.chunk_by(is_running).map(|run| rates(run, step)).collect(),
            stalls: stalls.map(|[one, next]| one.second..next.second).collect(),
        }
    }
}

/// Cuts at multiples of `step`, so that the plot keeps its shape as it moves. No cut comes near
/// an end: over a few seconds, one partition would look like a peak.
fn rates(run: &[Sample], step: u64) -> Vec<Rate> {
    let &[first, .., last] = run else { return Vec::new() };
    let is_cut = |[one, next]: &&[Sample; 2]| {
        one.second / step != next.second / step
            && (next.second - first.second).min(last.second - next.second) >= step / 2
    };
    let cuts = run.array_windows().filter(is_cut).map(|[_, next]| *next);
    let cuts = Vec::from_iter([first].into_iter().chain(cuts).chain([last]));
    let rate = |[start, end]: &[Sample; 2]| {
        let proved = end.proved.saturating_sub(start.proved);
        let per_minute = 60.0 * proved as f64 / (end.second - start.second).max(1) as f64;
        Rate { seconds: start.second..end.second, per_minute }
    };
    cuts.array_windows().map(rate).collect()
}
