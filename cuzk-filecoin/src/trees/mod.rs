//! A sector's Poseidon trees, in the files that Filecoin's library would write.
//!
//! Each job makes one pass over its inputs, a chunk at a time. New files are written under other
//! names and renamed once they are whole, `p_aux` last. A replica is written in place, but nothing
//! is computed from what it held. So a job that stops anywhere can be run again.

mod bench;
mod data_tree;
mod encoding;
mod files;
mod hasher;
mod layout;
mod pass;
mod records;
mod repair;
mod seal;
#[cfg(test)]
mod tests;
mod tree;
mod update;

use std::sync::Arc;

use cuzk_core::{Progress, Prover};

use self::hasher::Hasher;
pub use self::hasher::wait_for_room;
pub use self::seal::phase1_output;
pub use self::update::Update;

/// The leaves in a chunk. With eleven layers, three such chunks take 2.3 GiB.
const CARD_CHUNK: usize = 1 << 21;
/// A PoSt on the same prover waits for a few chunks, which on a CPU must therefore be small.
const CPU_CHUNK: usize = 1 << 16;

/// Builds trees on one prover's device.
pub struct TreeBuilder {
    hasher: Hasher,
    progress: Progress,
    largest_chunk: usize,
}

impl TreeBuilder {
    /// `progress` hears how many of a sector's nodes are done.
    pub fn new(prover: Arc<dyn Prover>, progress: Progress) -> Self {
        let largest_chunk = if prover.memory().is_some() { CARD_CHUNK } else { CPU_CHUNK };
        Self { hasher: Hasher::on(prover), progress, largest_chunk }
    }
}
