//! One call's sectors on one store, and what the store's answers say of them.
//!
//! A read can fail in a way that fits both a bad copy and an unwell store. Such suspects are read
//! in rounds. Each round ends with a control, which reads a sector again that the store has
//! already proved. Only a round whose control passes counts against its suspects.

use std::collections::{HashMap, VecDeque};
use std::mem::take;
use std::time::Duration;

use super::{Limits, Loss, Read, ReadId, Sector, Time, outage};
use crate::sectors::{Evidence, Failure, Place, Symptom, Trouble};

/// Rounds that make a suspect faulty, on a steady store and on one that has failed a sound sector.
/// A store that fails every other read at random then has one sound suspect in 2^24 named.
const STRIKES: u32 = 5;
const STRIKES_IF_FLAKY: u32 = 24;
/// So many reads in a row speak for the store's sectors that have not been asked for.
const SAMPLE: usize = 32;
/// A store that was not asked for so long may have been well meanwhile, so its streak ends.
const LONGEST_GAP: Duration = Duration::from_secs(15);
/// The pause after a round, and between attempts at a store in trouble.
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Visit {
    pub place: Place,
    /// How many reads may be in flight. Failures narrow it, since the load may be their cause.
    pub window: usize,
    pub last_read: ReadId,
    /// When the store last answered any call.
    pub last_heard: Time,
    limits: Limits,
    queue: VecDeque<usize>,
    /// The suspects of this round, and those that wait for the control in flight.
    suspects: Vec<usize>,
    on_trial: Option<Vec<usize>>,
    records: HashMap<usize, Record>,
    proved: VecDeque<usize>,
    is_flaky: bool,
    paused_until: Time,
    streak: Option<Streak>,
    /// Reads that began since the store last answered, and were given up.
    silent_reads: usize,
}

/// What is known against a suspect.
#[derive(Default)]
struct Record {
    strikes: u32,
    cause: String,
}

/// Failures with no good read between them.
#[derive(Default)]
struct Streak {
    since: Time,
    until: Time,
    reads: usize,
    last_cause: String,
    last_trouble: Option<(Time, Trouble)>,
}

impl Visit {
    pub fn new(place: Place, limits: Limits) -> Self {
        Self { place, window: limits.per_server, limits, ..Self::default() }
    }

    pub fn enqueue(&mut self, sector: usize) {
        self.queue.push_back(sector);
    }

    pub fn last_failure(&self) -> Option<&str> {
        self.streak.as_ref().map(|streak| streak.last_cause.as_str())
    }

    /// The sector to read next, and whether that is a control. A round lasts while `is_reading`.
    pub fn next(&mut self, now: Time, is_reading: bool, all: &[Sector]) -> Option<(usize, bool)> {
        if now < self.paused_until {
            return None;
        }
        for _ in 0..self.queue.len() {
            let index = self.queue.pop_front()?;
            match all[index].turn {
                _ if all[index].is_settled() => {}
                Some((_, until)) if now < until => self.queue.push_back(index),
                _ => return Some((index, false)),
            }
        }
        self.suspects.retain(|&suspect| !all[suspect].is_settled());
        if is_reading || self.on_trial.is_some() || self.suspects.is_empty() {
            return None;
        }
        let Some(control) = self.proved.pop_back() else {
            self.queue.extend(take(&mut self.suspects));
            self.paused_until = now + PAUSE;
            return None;
        };
        self.proved.push_front(control);
        self.on_trial = Some(take(&mut self.suspects));
        Some((control, true))
    }

    pub fn heard(&mut self, now: Time) {
        self.last_heard = now;
        self.silent_reads = 0;
    }

    pub fn excuse(&mut self, gap: Duration) {
        if let Some(streak) = &mut self.streak {
            streak.since += gap;
        }
    }

    /// A read that began at this time has ended. It may have waited long for its turn.
    pub fn resume(&mut self, began: Time) {
        self.streak.take_if(|streak| began > streak.until + LONGEST_GAP);
    }

    pub fn answer(
        &mut self,
        now: Time,
        read: &Read,
        answer: Result<(), Failure>,
        all: &mut [Sector],
    ) {
        if read.is_control {
            self.end_round(now, answer.is_ok(), all);
        }
        match answer {
            Ok(()) => {
                self.streak = None;
                self.window = (self.window + 1).min(self.limits.per_server);
                if !read.is_control {
                    self.is_flaky |= self.records.remove(&read.sector).is_some();
                    self.proved.push_back(read.sector);
                }
            }
            Err(failure) if read.is_control => self.fail(now, failure, all),
            Err(Failure::Evidence(evidence)) => {
                all[read.sector].losses.push(Loss::Evidence(evidence))
            }
            Err(Failure::Suspect(cause)) => {
                self.records.entry(read.sector).or_default().cause.clone_from(&cause);
                self.suspects.push(read.sector);
                self.fail(now, Failure::Suspect(cause), all);
            }
            Err(failure) => {
                self.queue.push_back(read.sector);
                self.fail(now, failure, all);
            }
        }
    }

    fn end_round(&mut self, now: Time, has_passed: bool, all: &mut [Sector]) {
        self.is_flaky |= !has_passed;
        self.paused_until = now + PAUSE;
        let needed = if self.is_flaky { STRIKES_IF_FLAKY } else { STRIKES };
        for suspect in self.on_trial.take().unwrap_or_default() {
            let record = self.records.entry(suspect).or_default();
            record.strikes += u32::from(has_passed);
            match record.strikes >= needed {
                true => all[suspect].losses.push(Loss::Evidence(Evidence(record.cause.clone()))),
                false => self.queue.push_back(suspect),
            }
        }
    }

    /// Slows down, and gives the store up once it has done nothing but fail for the whole limit.
    fn fail(&mut self, now: Time, failure: Failure, all: &mut [Sector]) {
        let is_about_store = matches!(failure, Failure::NoContact(_) | Failure::Trouble(_));
        self.is_flaky |= is_about_store;
        self.window = self.window.saturating_sub(2).max(1);
        if is_about_store && self.window == 1 {
            self.paused_until = now + PAUSE;
        }
        let Some(symptom) = self.extend_streak(now, &failure) else { return };
        let reads = self.streak.as_ref().map_or(0, |streak| streak.reads);
        let loss = self.verdict(now, symptom);
        // Failures that may be the sectors' own speak for the others only when they are many.
        self.lose(&loss, is_about_store || reads >= SAMPLE, all);
    }

    /// Gives a symptom if the streak has now lasted for the limit.
    fn extend_streak(&mut self, now: Time, failure: &Failure) -> Option<Symptom> {
        let streak = self.streak.get_or_insert(Streak { since: now, ..Streak::default() });
        streak.until = now;
        streak.reads += 1;
        streak.last_cause = failure.to_string();
        if let Failure::Trouble(trouble) = failure {
            streak.last_trouble = Some((now, trouble.clone()));
        }
        let symptom = match failure {
            Failure::NoContact(_) => Symptom::NoContact,
            _ => Symptom::Failing,
        };
        (now.saturating_sub(streak.since) >= self.limits.silence).then_some(symptom)
    }

    /// Trouble in the streak's later half may explain all of it. Earlier trouble may only be
    /// the connections that broke as a server died.
    fn verdict(&self, now: Time, symptom: Symptom) -> Loss {
        match self.streak.as_ref().and_then(|streak| streak.last_trouble.as_ref()) {
            Some((when, trouble)) if now - *when <= self.limits.silence / 2 => {
                Loss::Trouble(trouble.clone())
            }
            _ => {
                let Self { place, limits: Limits { silence, .. }, .. } = self;
                let last = self.last_failure().unwrap_or_default();
                outage(place, symptom, format!("{place} gave no sector for {silence:?}: {last}"))
            }
        }
    }

    fn lose(&mut self, loss: &Loss, with_queue: bool, all: &mut [Sector]) {
        let queued = if with_queue { take(&mut self.queue) } else { VecDeque::new() };
        for sector in take(&mut self.suspects).into_iter().chain(queued) {
            all[sector].losses.push(loss.clone());
        }
    }

    fn silence(&self) -> Loss {
        let Self { place, limits: Limits { silence, .. }, .. } = self;
        outage(place, Symptom::Silent, format!("{place} gave no answer for {silence:?}"))
    }

    /// One of this visit's reads has been silent for the limit.
    pub fn give_up(&mut self, now: Time, read: &Read, all: &mut [Sector]) {
        match read.is_control {
            true => self.end_round(now, false, all),
            false => all[read.sector].losses.push(self.silence()),
        }
    }

    /// A read of any call here has been given up. Enough of those show that the store has stopped.
    pub fn count_silence(&mut self, began: Time, share: usize, all: &mut [Sector]) {
        self.silent_reads += usize::from(began >= self.last_heard);
        if self.silent_reads >= share.clamp(SAMPLE / 2, SAMPLE) {
            self.lose(&self.silence(), true, all);
        }
    }

    /// No read can start here until an abandoned one ends.
    pub fn clogged(&mut self, now: Time, has_stopped: bool, all: &mut [Sector]) {
        let cause = format!(
            "reads of {} that never ended hold all its descriptors; mend it, or restart",
            self.place.server
        );
        if self.extend_streak(now, &Failure::Suspect(cause.clone())).is_some() {
            let loss = if has_stopped { self.silence() } else { Loss::Trouble(Trouble(cause)) };
            self.lose(&loss, true, all);
        }
    }
}
