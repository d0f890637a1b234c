//! Whose fault a failed load or proof is, which provers are set aside, and when they come back.

use std::time::{Duration, Instant};

use cuzk_core::{Blame, Error as Cause};
use tracing::{info, warn};

use super::{Action, JobId, Member, State, Step};
use crate::Error;

/// What a prover is charged for a partition that it spoils, and at most for one call. Each good
/// partition takes one off, so a prover stays in service if it spoils less than about one in eleven.
const PENALTY: usize = 10;
/// At this it is set aside, which three failed calls in a row reach.
const PENALTY_LIMIT: usize = 3 * PENALTY;
/// A prover that is set aside is tested after this, then after twice as long, and so on.
const FIRST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);
/// After so long with no trouble, the backoff starts from the first again.
const BACKOFF_RESET: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(super) struct Health {
    penalty: usize,
    pub set_aside: Option<Cause>,
    /// The start and length of its last wait for a test.
    backoff: Option<(Instant, Duration)>,
    is_testing: bool,
}

fn is_lost(cause: &Cause) -> bool {
    matches!(cause, Cause::DeviceLost(_))
}

impl Health {
    fn back_off(&mut self, now: Instant) {
        let recent = self.backoff.filter(|(since, _)| now - *since < BACKOFF_RESET);
        let length = recent.map_or(FIRST_BACKOFF, |(_, length)| LONGEST_BACKOFF.min(2 * length));
        self.backoff = Some((now, length));
    }

    /// A lost device is of no use to this process, whatever a test would say.
    fn is_due_for_test(&self, now: Instant) -> bool {
        self.set_aside.as_ref().is_some_and(|cause| !is_lost(cause))
            && self.backoff.is_some_and(|(since, length)| now - since >= length)
    }
}

impl State {
    /// Whose fault it is that a partition failed on `worker`.
    ///
    /// A bad proof from a good witness is the device's fault if the key has given good proofs,
    /// unless another device has failed in the same way. Otherwise it is the key's, and the device
    /// is tested in case that is wrong. Either way, the device's copy is no longer trusted.
    pub(super) fn blame(
        &mut self,
        worker: usize,
        id: JobId,
        partition: usize,
        cause: Cause,
    ) -> Error {
        match cause.blame() {
            Blame::Input => return Error::Input { partition, cause },
            Blame::Host => return Error::Host(cause),
            _ => {}
        }
        let prover = &self.workers[worker];
        let Some(entry) = self.jobs.get_mut(&id) else { return prover.failure(cause) };
        let name = entry.key.name.clone();
        let part = &mut entry.parts[partition];
        let key_fault = |cause| Error::Key { name: name.given.to_string(), cause };
        let error = match (cause, self.keys.get_mut(&name)) {
            (Cause::InvalidProof, Some(key)) => {
                key.has_proved &=
                    part.invalid_on.replace(worker).is_none_or(|other| other == worker);
                if key.has_proved {
                    let cause = format!(
                        "its proof of partition {partition} does not verify, though the witness \
                         is good and the key has given good proofs"
                    );
                    prover.failure(Cause::Device(cause))
                } else {
                    self.start_test(worker);
                    key_fault(Cause::InvalidProof)
                }
            }
            (cause, _) if cause.blame() == Blame::Key => key_fault(cause),
            // The job may be what brings it about, so the prover is judged by its test alone.
            (Cause::Panic, _) => {
                self.start_test(worker);
                Error::Panic
            }
            (cause, _) => prover.failure(cause),
        };
        self.distrust(worker, &name);
        error
    }

    /// Tries a partition again, on another prover if there is one, or fails its job.
    pub(super) fn redo_or_fail(
        &mut self,
        worker: usize,
        id: JobId,
        partition: usize,
        error: Error,
    ) {
        let Some(entry) = self.jobs.get(&id) else { return };
        let workers: Vec<_> = self.workers_for(&entry.key).collect();
        // Attempts that went to show a prover bad must not cost the job its turn on the next.
        let is_replaced = !workers.is_empty() && !workers.contains(&worker);
        let attempts = self.config.attempts.saturating_mul(if is_replaced { 2 } else { 1 });
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let part = &mut entry.parts[partition];
        part.failures += 1;
        part.suspects.push(worker);
        if workers.iter().all(|worker| part.suspects.contains(worker)) {
            part.suspects = vec![worker];
        }
        if matches!(error, Error::Input { .. })
            || part.failures >= attempts
            || entry.reply.is_none()
        {
            return self.fail(id, error);
        }
        warn!(parent: &entry.span, partition, %error, "trying a partition again");
        self.retries += 1;
    }

    /// Counts the `good` partitions of a call, and the `faults` that were the device's.
    pub(super) fn judge_call(&mut self, worker: usize, good: usize, faults: Vec<Cause>) {
        let health = &mut self.workers[worker].health;
        let charged = (health.penalty + PENALTY * faults.len()).saturating_sub(good);
        health.penalty = charged.min(health.penalty + PENALTY);
        if let Some(worst) = faults.into_iter().max_by_key(is_lost)
            && (health.penalty >= PENALTY_LIMIT || is_lost(&worst))
        {
            self.set_aside(worker, worst);
        }
    }

    pub fn set_aside(&mut self, worker: usize, cause: Cause) {
        let state = &mut self.workers[worker];
        if state.health.set_aside.as_ref().is_some_and(|first| is_lost(first) || !is_lost(&cause)) {
            return;
        }
        warn!(device = %state.device, index = state.device.index, %cause, "device set aside");
        state.health.set_aside = Some(cause);
        state.health.back_off(self.now);
        state.calls.iter().flat_map(|call| &call.members).for_each(|member| member.cancel.cancel());
        let slots = std::mem::take(&mut state.slots);
        self.free(slots);
    }

    /// Takes back all the work of a prover that has stopped answering. Whatever it gives later
    /// for that work is ignored.
    pub fn hung(&mut self, worker: usize, cause: Cause) {
        self.set_aside(worker, cause.clone());
        self.workers[worker].running_since = None;
        for (place, call) in std::mem::take(&mut self.workers[worker].calls).into_iter().enumerate()
        {
            for Member { job: id, partition, .. } in call.members {
                let Some(entry) = self.jobs.get_mut(&id) else { continue };
                let step = &mut entry.parts[partition].step;
                if let Step::Proving(witness) = step.clone() {
                    *step = Step::Ready(witness);
                }
                match (place, self.blame(worker, id, partition, cause.clone())) {
                    // A disk that does not answer would hold up every prover that it was sent to.
                    (0, error @ Error::Key { .. }) => self.fail(id, error),
                    (0, error) => self.redo_or_fail(worker, id, partition, error),
                    _ => self.release(id),
                }
            }
        }
    }

    pub(super) fn start_due_tests(&mut self) {
        for worker in 0..self.workers.len() {
            if self.workers[worker].health.is_due_for_test(self.now) {
                self.start_test(worker);
            }
        }
    }

    pub(super) fn start_test(&mut self, worker: usize) {
        if !std::mem::replace(&mut self.workers[worker].health.is_testing, true) {
            self.actions.push(Action::Test { worker });
        }
    }

    pub fn tested(&mut self, worker: usize, result: cuzk_core::Result<()>) {
        let state = &mut self.workers[worker];
        state.health.is_testing = false;
        let is_due = state.health.is_due_for_test(self.now);
        match result {
            Ok(()) if is_due => {
                info!(device = %state.device, index = state.device.index, "device back in service");
                state.health.set_aside = None;
                state.health.penalty = 0;
            }
            Ok(()) => {}
            Err(cause) => {
                if is_due {
                    state.health.back_off(self.now);
                }
                // A test that found no memory has shown nothing.
                if !matches!(cause.blame(), Blame::Room | Blame::Host) {
                    self.set_aside(worker, cause);
                }
            }
        }
    }
}
