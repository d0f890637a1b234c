//! Whose fault a failed load or proof is, which provers are set aside, and when they come back.

use std::time::{Duration, Instant};

use cuzk_core::Error as Cause;
use tracing::{info, warn};

use super::{Action, JobId, State, Step};
use crate::Error;
use crate::key::given_name;

/// Failed calls in a row after which a prover is set aside.
const STRIKES: u32 = 3;
/// A prover that is set aside is tested after this, then after twice as long, and so on.
const FIRST_REST: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(3600);
/// Trouble so long ago does not lengthen a rest.
const GRUDGE: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(super) struct Health {
    /// Failed calls since the last good one.
    strikes: u32,
    pub set_aside: Option<Cause>,
    /// The start and length of its last rest.
    rest: Option<(Instant, Duration)>,
    is_testing: bool,
}

impl Health {
    fn start_rest(&mut self, now: Instant) {
        let recent = self.rest.filter(|(since, _)| now - *since < GRUDGE);
        let length = recent.map_or(FIRST_REST, |(_, length)| LONGEST_REST.min(2 * length));
        self.rest = Some((now, length));
    }

    /// A lost device is of no use to this process, whatever a test would say.
    fn is_due_for_test(&self, now: Instant) -> bool {
        self.set_aside.as_ref().is_some_and(|cause| !matches!(cause, Cause::DeviceLost(_)))
            && self.rest.is_some_and(|(since, length)| now - since >= length)
    }
}

impl State {
    pub(super) fn count_success(&mut self, lane: usize, name: &str) {
        self.lanes[lane].health.strikes = 0;
        if let Some(key) = self.keys.get_mut(name) {
            key.has_proved = true;
        }
    }

    /// Whose fault it is that a partition failed on `lane`.
    ///
    /// A bad proof from a good witness is the device's fault if the key has given good proofs,
    /// unless another device has failed in the same way. Otherwise it is the key's, and the device
    /// is tested in case that is wrong. Either way, the device's copy is no longer trusted.
    pub(super) fn blame(
        &mut self,
        lane: usize,
        id: JobId,
        partition: usize,
        cause: Cause,
    ) -> Error {
        if matches!(cause, Cause::Unsatisfied { .. } | Cause::Input(_) | Cause::Synthesis(_)) {
            return Error::Input { partition, cause };
        }
        let device = Box::new(self.lanes[lane].device.clone());
        let Some(entry) = self.jobs.get_mut(&id) else { return Error::Device { device, cause } };
        let (name, part) = (entry.key.name.clone(), &mut entry.parts[partition]);
        let key_fault = |cause| Error::Key { name: given_name(&name).to_owned(), cause };
        let error = match (cause, self.keys.get_mut(&name)) {
            (Cause::InvalidProof, Some(key)) => {
                key.has_proved &= part.invalid_on.replace(lane).is_none_or(|other| other == lane);
                if key.has_proved {
                    let cause = format!(
                        "its proof of partition {partition} does not verify, though the witness \
                         is good and the key has given good proofs"
                    );
                    Error::Device { device, cause: Cause::Device(cause) }
                } else {
                    self.start_test(lane);
                    key_fault(Cause::InvalidProof)
                }
            }
            (cause @ (Cause::DamagedKey { .. } | Cause::Io { .. }), _) => key_fault(cause),
            (cause, _) => Error::Device { device, cause },
        };
        self.distrust(lane, &name);
        error
    }

    /// Tries a partition again, on another prover if there is one, or fails its job.
    pub(super) fn redo_or_fail(&mut self, lane: usize, id: JobId, partition: usize, error: Error) {
        let Some(entry) = self.jobs.get(&id) else { return };
        let lanes: Vec<_> = self.lanes_for(&entry.key).collect();
        // Attempts that went to show a prover bad must not cost the job its turn on the next.
        let is_replaced = !lanes.is_empty() && !lanes.contains(&lane);
        let attempts = self.config.attempts.saturating_mul(if is_replaced { 2 } else { 1 });
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let part = &mut entry.parts[partition];
        part.failures += 1;
        part.suspects.push(lane);
        if lanes.iter().all(|lane| part.suspects.contains(lane)) {
            part.suspects = vec![lane];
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

    /// Counts a failed load or call against `lane`.
    pub(super) fn strike(&mut self, lane: usize, cause: Cause) {
        let health = &mut self.lanes[lane].health;
        health.strikes += 1;
        if health.strikes >= STRIKES || matches!(cause, Cause::DeviceLost(_)) {
            self.set_aside(lane, cause);
        }
    }

    pub fn set_aside(&mut self, lane: usize, cause: Cause) {
        let state = &mut self.lanes[lane];
        let is_lost = |cause: &Cause| matches!(cause, Cause::DeviceLost(_));
        if state.health.set_aside.as_ref().is_some_and(|first| is_lost(first) || !is_lost(&cause)) {
            return;
        }
        warn!(device = %state.device, index = state.device.index, %cause, "device set aside");
        state.health.set_aside = Some(cause);
        state.health.start_rest(self.now);
        state.calls.iter().flat_map(|call| &call.members).for_each(|member| member.2.cancel());
        let slots = std::mem::take(&mut state.slots);
        self.actions.push(Action::Free(Box::new(slots)));
    }

    /// Takes back all the work of a prover that has stopped answering. Whatever it gives later
    /// for that work is ignored.
    pub fn hung(&mut self, lane: usize, cause: Cause) {
        self.set_aside(lane, cause.clone());
        self.lanes[lane].running_since = None;
        for (place, call) in std::mem::take(&mut self.lanes[lane].calls).into_iter().enumerate() {
            for (id, partition, _) in call.members {
                let Some(entry) = self.jobs.get_mut(&id) else { continue };
                let step = &mut entry.parts[partition].step;
                if let Step::Proving(witness) = step.clone() {
                    *step = Step::Ready(witness);
                }
                match (place, self.blame(lane, id, partition, cause.clone())) {
                    // A disk that does not answer would hold up every prover that it was sent to.
                    (0, error @ Error::Key { .. }) => self.fail(id, error),
                    (0, error) => self.redo_or_fail(lane, id, partition, error),
                    _ => self.release(id),
                }
            }
        }
    }

    pub(super) fn start_due_tests(&mut self) {
        for lane in 0..self.lanes.len() {
            if self.lanes[lane].health.is_due_for_test(self.now) {
                self.start_test(lane);
            }
        }
    }

    fn start_test(&mut self, lane: usize) {
        if !std::mem::replace(&mut self.lanes[lane].health.is_testing, true) {
            self.actions.push(Action::Test { lane });
        }
    }

    pub fn tested(&mut self, lane: usize, result: cuzk_core::Result<()>) {
        let (now, state) = (self.now, &mut self.lanes[lane]);
        state.health.is_testing = false;
        let is_due = state.health.is_due_for_test(now);
        match result {
            Ok(()) if is_due => {
                info!(device = %state.device, index = state.device.index, "device back in service");
                (state.health.set_aside, state.health.strikes) = (None, 0);
            }
            Ok(()) => {}
            Err(cause) => {
                if is_due {
                    state.health.start_rest(now);
                }
                // A card that others have filled has shown nothing.
                if !matches!(cause, Cause::OutOfDeviceMemory { .. }) {
                    self.set_aside(lane, cause);
                }
            }
        }
    }
}
