//! One pass over a sector, in which reading, hashing and writing overlap.
//!
//! A few threads each take the next chunk through every step. The device serves them by turns, so
//! while one has it, the others are at the disk.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use cuzk_core::backend::Node;
use cuzk_core::{Error, Progress, Result};

use super::TreeBuilder;
use super::files::NodeFile;
use super::hasher::blank;
use super::layout::Layout;

const THREADS: usize = 3;
/// Without layers a chunk is so many times as long, since short rows leave a card idle.
const LONGER_WITHOUT_LAYERS: usize = 4;

/// The memory of one chunk.
pub(super) struct Chunk {
    /// The position of its first leaf in the sector.
    pub first: usize,
    pub leaves: Vec<Node>,
    /// The chunk's part of each layer, one after another.
    pub layers: Vec<Node>,
}

impl Chunk {
    /// Reads every file at once, which a fast drive needs to reach its speed.
    pub fn read(&mut self, leaves: &NodeFile, layers: &[NodeFile]) -> Result<()> {
        let parts = self.layers.chunks_mut(self.leaves.len()).zip(layers);
        let parts = parts.chain([(&mut self.leaves[..], leaves)]);
        on_threads(parts, |(part, file)| file.read(self.first, part))
    }
}

pub(super) struct Pass {
    nodes: usize,
    pub chunks: Vec<Chunk>,
    progress: Progress,
}

impl TreeBuilder {
    /// The fewest leaves in a chunk, which lies within one file of a tree.
    pub(super) fn chunk_leaves(&self, layout: Layout) -> usize {
        self.largest_chunk.min(layout.file_leaves())
    }

    /// A pass whose chunks have room for so many `layers`.
    pub(super) fn pass(&self, layout: Layout, layers: usize) -> Pass {
        let times = if layers == 0 { LONGER_WITHOUT_LAYERS } else { 1 };
        let leaves = layout.file_leaves().min(times * self.chunk_leaves(layout));
        let chunk = |_| Chunk { first: 0, leaves: blank(leaves), layers: blank(layers * leaves) };
        let chunks = (0..THREADS.min(layout.nodes / leaves)).map(chunk).collect();
        Pass { nodes: layout.nodes, chunks, progress: self.progress.clone() }
    }
}

impl Pass {
    /// Calls `work` for each chunk of the sector, until one call fails.
    pub fn run(&mut self, work: impl Fn(&mut Chunk) -> Result<()> + Sync) -> Result<()> {
        let Self { nodes, ref mut chunks, ref progress } = *self;
        let next = AtomicUsize::new(0);
        let done = AtomicUsize::new(0);
        progress.report(0, nodes as u64);
        on_threads(chunks, |chunk| {
            let leaves = chunk.leaves.len();
            loop {
                chunk.first = next.fetch_add(leaves, Ordering::Relaxed);
                if chunk.first >= nodes {
                    return Ok(());
                }
                work(chunk).inspect_err(|_| next.store(nodes, Ordering::Relaxed))?;
                let done = done.fetch_add(leaves, Ordering::Relaxed) + leaves;
                progress.report(done as u64, nodes as u64);
            }
        })
    }
}

/// A thread for each item, since `work` mostly waits, which it must not do in a rayon pool.
fn on_threads<T: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let work = &work;
    thread::scope(|scope| {
        let spawn = |item| thread::Builder::new().spawn_scoped(scope, move || work(item));
        let threads: Vec<_> = items.into_iter().map(spawn).collect();
        let outcomes = threads.into_iter().map(|thread| match thread {
            Ok(thread) => thread.join().unwrap_or(Err(Error::Panic)),
            Err(cause) => Err(Error::no_thread(cause)),
        });
        outcomes.fold(Ok(()), Result::and)
    })
}
