//! A sector's hashing alone, with its inputs in memory and no files.

use std::time::{Duration, Instant};

use cuzk_core::Result;
use cuzk_core::backend::Node;
use rand::RngCore;
use rayon::prelude::*;

use super::TreeBuilder;
use super::layout::Layout;

impl TreeBuilder {
    /// The time for TreeR, and `with_tree_c` for the columns and their tree as well.
    ///
    /// Every hash of the sector is sent, computed, fetched and sampled. A few chunks of random
    /// labels stand for all of them, since a hash takes the same time for any values.
    pub fn time_hashing(&self, sector_bytes: u64, with_tree_c: bool) -> Result<Duration> {
        let layout = Layout::of(sector_bytes)?;
        let mut pass = self.pass(layout, if with_tree_c { layout.layers } else { 0 });
        for chunk in &mut pass.chunks {
            chunk.leaves.par_iter_mut().chain(&mut chunk.layers).for_each(randomise);
        }
        let began = Instant::now();
        let tree_r = self.poseidon_tree(layout);
        let tree_c = with_tree_c.then(|| self.poseidon_tree(layout));
        pass.run(|chunk| {
            tree_r.add(chunk.first, &mut chunk.leaves)?;
            let Some(tree_c) = &tree_c else { return Ok(()) };
            self.hasher.columns(&mut chunk.layers, &mut chunk.leaves)?;
            tree_c.add(chunk.first, &mut chunk.leaves)
        })?;
        for tree in tree_c.into_iter().chain([tree_r]) {
            tree.finish()?;
        }
        Ok(began.elapsed())
    }
}

/// Labels have 254 bits.
fn randomise(node: &mut Node) {
    rand::thread_rng().fill_bytes(node);
    node[31] &= 0x3f;
}
