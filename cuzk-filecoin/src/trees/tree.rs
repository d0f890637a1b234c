//! One tree on its way to disk, whose chunks may come in any order.

use std::path::{Path, PathBuf};

use cuzk_core::Result;
use cuzk_core::backend::Node;
use parking_lot::Mutex;

use super::TreeBuilder;
use super::files::Draft;
use super::layout::{ARITY, Layout, TREE_C, TREE_R, nodes_in_rows};

/// A chunk is hashed until one node stands for so many leaves. Shorter rows would leave a card
/// idle, so they are hashed for the whole sector at the end.
const SUBTREE_LEAVES: usize = 512;

/// Gives the row above a row, which it leaves as it found it.
type Parents<'a> = Box<dyn Fn(&mut Vec<Node>) -> Result<Vec<Node>> + Sync + 'a>;

pub(super) struct Tree<'a> {
    arity: usize,
    parents: Parents<'a>,
    file_leaves: usize,
    /// The height of the lowest row that the files hold. The leaves have height zero.
    lowest_kept: usize,
    files: Vec<Draft>,
    /// The height to which each chunk is hashed.
    middle_height: usize,
    middle_row: Mutex<Vec<Node>>,
}

impl TreeBuilder {
    /// TreeC or TreeR, with no files.
    pub(super) fn poseidon_tree(&self, layout: Layout) -> Tree<'_> {
        let parents = Box::new(|children: &mut _| self.hasher.parents(children));
        Tree::new(layout, self.chunk_leaves(layout), ARITY, parents)
    }

    pub(super) fn tree_c(&self, layout: Layout, cache: &Path) -> Result<Tree<'_>> {
        self.poseidon_tree(layout).kept_in(&layout.paths(cache, TREE_C), 0)
    }

    /// Its files lack the leaves, which are the replica, and so many `discarded` rows above them.
    pub(super) fn tree_r(
        &self,
        layout: Layout,
        cache: &Path,
        discarded: usize,
    ) -> Result<Tree<'_>> {
        self.poseidon_tree(layout).kept_in(&layout.paths(cache, TREE_R), 1 + discarded)
    }
}

impl<'a> Tree<'a> {
    pub fn new(layout: Layout, chunk_leaves: usize, arity: usize, parents: Parents<'a>) -> Self {
        let middle_height = chunk_leaves.min(SUBTREE_LEAVES).ilog(arity);
        Self {
            arity,
            parents,
            file_leaves: layout.file_leaves(),
            lowest_kept: 0,
            files: Vec::new(),
            middle_height: middle_height as usize,
            middle_row: vec![Node::default(); layout.nodes / arity.pow(middle_height)].into(),
        }
    }

    pub fn kept_in(mut self, paths: &[PathBuf], lowest_kept: usize) -> Result<Self> {
        self.lowest_kept = lowest_kept;
        let nodes = self.start_of_row(self.file_leaves.ilog(self.arity) as usize) + 1;
        self.files =
            paths.iter().map(|path| Draft::of_nodes(path, nodes)).collect::<Result<_>>()?;
        Ok(self)
    }

    /// Takes a chunk of leaves, which start at position `first`.
    pub fn add(&self, first: usize, leaves: &mut Vec<Node>) -> Result<()> {
        self.write(0, first, leaves)?;
        let mut row = (self.parents)(leaves)?;
        for height in 1..self.middle_height {
            self.write(height, first, &row)?;
            row = (self.parents)(&mut row)?;
        }
        let start = first / self.leaves_under(self.middle_height);
        self.middle_row.lock()[start..][..row.len()].copy_from_slice(&row);
        let file = self.files.get(first / self.file_leaves);
        file.map_or(Ok(()), |draft| draft.file.flush())
    }

    /// Once every chunk is added, gives the root and the finished files.
    pub fn finish(self) -> Result<(Node, Vec<Draft>)> {
        let mut row = std::mem::take(&mut *self.middle_row.lock());
        let mut height = self.middle_height;
        loop {
            self.write(height, 0, &row)?;
            if let [root] = row[..] {
                return Ok((root, self.files));
            }
            row = (self.parents)(&mut row)?;
            height += 1;
        }
    }

    /// Writes the part of a row that starts above the leaf `first`, if the files hold that row.
    fn write(&self, height: usize, first: usize, nodes: &[Node]) -> Result<()> {
        let in_file = self.file_leaves / self.leaves_under(height);
        if height < self.lowest_kept || in_file == 0 {
            return Ok(());
        }
        let start =
            self.start_of_row(height) + first % self.file_leaves / self.leaves_under(height);
        let files = self.files.iter().skip(first / self.file_leaves);
        files.zip(nodes.chunks(in_file)).try_for_each(|(draft, part)| draft.file.write(start, part))
    }

    fn leaves_under(&self, height: usize) -> usize {
        self.arity.pow(height as u32)
    }

    fn start_of_row(&self, height: usize) -> usize {
        let below = |height| nodes_in_rows(self.file_leaves, self.arity, height);
        below(height) - below(self.lowest_kept)
    }
}
