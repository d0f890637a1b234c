//! Batching and scheduling over any [`cuzk_core::Prover`].
//!
//! A [`Scheduler`] takes [`Job`]s, computes their witnesses ahead of the devices within a
//! memory budget, and keeps a call queued behind the one that each device is running. A card gets
//! a whole job in one call, or several if the key comes from the disk, so that their partitions
//! share passes over the key. A job of higher priority breaks in between two stages.
//!
//! ```
//! use std::sync::Arc;
//!
//! use cuzk_batch::{Config, Job, Key, Result, Scheduler};
//! use cuzk_core::{Parameters, Proof, Prover, Relation, Synthesis};
//!
//! async fn prove(
//!     prover: Arc<dyn Prover>,
//!     circuit: impl Relation + 'static,
//!     statement: Arc<dyn Synthesis>,
//! ) -> Result<Vec<Proof>> {
//!     let scheduler = Scheduler::new(Config::default(), [prover])?;
//!     let shape = move || circuit.shape().map(Arc::new);
//!     let key = Key::new("mine", shape, || Parameters::open("mine.params"));
//!     Ok(scheduler.submit(Job::new(&key, statement))?.await?.proofs)
//! }
//! ```

#![forbid(unsafe_code)]

mod config;
mod error;
mod job;
mod key;
mod scheduler;
mod state;
pub mod status;
#[cfg(test)]
mod tests;

pub use config::{Config, Role, Worker};
pub use error::{Error, Result};
pub use job::{Job, Priority, Proved, Timings};
pub use key::{Key, Loaded};
pub use scheduler::{Scheduler, Ticket};
