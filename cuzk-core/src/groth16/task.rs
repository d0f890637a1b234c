//! What goes into a proof, and what comes out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use blstrs::{Bls12, Scalar};

use crate::circuit::Witness;
use crate::error::{Error, Result};

/// A Groth16 proof. Its `write` method gives the 192 bytes that verifiers take.
pub type Proof = bellperson::groth16::Proof<Bls12>;

/// One proof to make.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Task {
    /// The values to prove.
    pub witness: Arc<Witness>,
    /// Drawn from the operating system if `None`.
    pub blinding: Option<Blinding>,
    /// Looked at before each stage. A cancelled task that is sent again with the same
    /// `Arc<Witness>` keeps the sums that it had.
    pub cancel: Cancel,
}

impl Task {
    /// A task with fresh blinding, which nothing cancels.
    pub fn new(witness: impl Into<Arc<Witness>>) -> Self {
        Self { witness: witness.into(), blinding: None, cancel: Cancel::default() }
    }

    /// Fixes the blinding. A proof whose blinding is known or reused does not hide its witness.
    pub fn with_blinding(self, blinding: Blinding) -> Self {
        Self { blinding: Some(blinding), ..self }
    }

    /// Lets `cancel` stop the task.
    pub fn with_cancel(self, cancel: Cancel) -> Self {
        Self { cancel, ..self }
    }

    /// Work that `tasks` share goes on while any of them is not cancelled.
    pub(super) fn check_wanted(tasks: &[&Self]) -> Result<()> {
        match tasks.iter().all(|task| task.cancel.is_cancelled()) {
            true => Err(Error::Cancelled),
            false => Ok(()),
        }
    }
}

/// The two random scalars that hide a proof's witness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blinding {
    /// Blinds A.
    pub r: Scalar,
    /// Blinds B.
    pub s: Scalar,
}

/// A flag that stops the tasks that hold a clone of it.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// Stops the tasks at their next stage.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`Cancel::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
