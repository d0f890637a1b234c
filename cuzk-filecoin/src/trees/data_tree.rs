//! TreeD, the binary SHA-256 tree whose leaves are a sector's unsealed data.
//!
//! Every chunk of data is checked against `comm_d` before it goes into a replica. The file that
//! the replica replaces may be the only other copy.

use std::path::Path;

use cuzk_core::backend::Node;
use cuzk_core::{Error, Result};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::TreeBuilder;
use super::files::{NodeFile, publish};
use super::layout::{self, Layout, TREE_D, nodes_in_rows};
use super::tree::Tree;

/// Data is checked in pieces of so many nodes, against the row that stands for such pieces.
const PIECE_NODES: usize = 512;

pub(super) struct DataTree {
    pub file: NodeFile,
    piece_nodes: usize,
    /// The root of each piece. These hash to `comm_d`.
    roots: Vec<Node>,
    /// Most sectors are all zeros, and need no hashing.
    root_of_zeros: Node,
}

impl DataTree {
    pub fn open(layout: Layout, cache: &Path, comm_d: &Node) -> Result<Self> {
        let path = layout::path(cache, TREE_D);
        let file = NodeFile::for_reading(&path)?.holding(2 * layout.nodes - 1)?;
        if file.node(2 * layout.nodes - 2)? != *comm_d {
            return Err(Error::Input(format!(
                "{path:?} is not the tree of this task's data: its root is not the task's comm_d"
            )));
        }
        let piece_nodes = PIECE_NODES.min(layout.file_leaves());
        let mut roots = vec![Node::default(); layout.nodes / piece_nodes];
        file.read(nodes_in_rows(layout.nodes, 2, piece_nodes.ilog2() as usize), &mut roots)?;
        if root(&roots) != *comm_d {
            return Err(Error::Input(format!("{path:?} is damaged: it does not hash to its root")));
        }
        let root_of_zeros = root(&vec![Node::default(); piece_nodes]);
        Ok(Self { file, piece_nodes, roots, root_of_zeros })
    }

    /// Checks the `data` that starts at the node `first` of `source`.
    pub fn check(&self, source: &NodeFile, first: usize, data: &[Node]) -> Result<()> {
        let is_wrong = |(piece, expected): (&[Node], &Node)| {
            let is_zero = piece.iter().all(|node| *node == Node::default());
            *expected != if is_zero { self.root_of_zeros } else { root(piece) }
        };
        let pieces = data.par_chunks(self.piece_nodes).zip(&self.roots[first / self.piece_nodes..]);
        let Some(piece) = pieces.position_first(is_wrong) else { return Ok(()) };
        Err(Error::Input(format!(
            "the data in {:?} does not hash to the task's comm_d, from about byte {}",
            source.path,
            (first + piece * self.piece_nodes) * size_of::<Node>()
        )))
    }
}

impl TreeBuilder {
    /// Writes the tree of `data` to `cache`, if its root is `comm_d`.
    pub(super) fn build_data_tree(
        &self,
        layout: Layout,
        data: &NodeFile,
        cache: &Path,
        comm_d: &Node,
    ) -> Result<()> {
        let parents = Box::new(|row: &mut Vec<Node>| Ok(row.par_chunks(2).map(root).collect()));
        let tree = Tree::new(Layout { files: 1, ..layout }, self.chunk_leaves(layout), 2, parents);
        let tree = tree.kept_in(&[layout::path(cache, TREE_D)], 0)?;
        self.pass(layout, 0).run(|chunk| {
            chunk.read(data, &[])?;
            tree.add(chunk.first, &mut chunk.leaves)
        })?;
        match tree.finish()? {
            (root, drafts) if root == *comm_d => publish(cache, drafts),
            _ => Err(Error::Input(format!("{:?} does not hold the task's pieces", data.path))),
        }
    }
}

/// The root over a power of two of nodes. A parent is SHA-256 with its top two bits cleared.
fn root(nodes: &[Node]) -> Node {
    let (left, right) = nodes.split_at(nodes.len() / 2);
    let children: [Node; 2] = match nodes.len() {
        1 => return nodes[0],
        ..=PIECE_NODES => [root(left), root(right)],
        _ => rayon::join(|| root(left), || root(right)).into(),
    };
    let mut parent: Node = Sha256::digest(children.as_flattened()).into();
    parent[31] &= 0x3f;
    parent
}
