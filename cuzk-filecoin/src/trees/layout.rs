//! The sizes and names of a sector's files.

use std::path::{Path, PathBuf};

use cuzk_core::backend::Node;
use cuzk_core::{Error, Result};
use filecoin_proofs::{
    LAYERS, StoreConfig, is_sector_shape_base, is_sector_shape_sub2, is_sector_shape_sub8,
    is_sector_shape_top2,
};

pub(super) const TREE_C: &str = "tree-c";
pub(super) const TREE_D: &str = "tree-d";
pub(super) const TREE_R: &str = "tree-r-last";
/// The children of a node in TreeC and TreeR.
pub(super) const ARITY: usize = 8;

/// A large sector's TreeC and TreeR are each kept as several subtrees, one to a file. The rows
/// above those are not kept.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The leaves of each of the sector's trees.
    pub nodes: usize,
    pub files: usize,
    pub layers: usize,
}

impl Layout {
    pub fn of(sector_bytes: u64) -> Result<Self> {
        let unknown = || Error::Input(format!("no sector has {sector_bytes} bytes"));
        let files = match sector_bytes {
            bytes if is_sector_shape_base(bytes) => 1,
            bytes if is_sector_shape_sub2(bytes) => 2,
            bytes if is_sector_shape_sub8(bytes) => 8,
            bytes if is_sector_shape_top2(bytes) => 16,
            _ => return Err(unknown()),
        };
        let layers = LAYERS.read().ok().and_then(|layers| layers.get(&sector_bytes).copied());
        let layers = layers.ok_or_else(unknown)?;
        Ok(Self { nodes: sector_bytes as usize / size_of::<Node>(), files, layers })
    }

    pub fn file_leaves(self) -> usize {
        self.nodes / self.files
    }

    /// The rows of a file's subtree, above its leaves.
    pub fn file_height(self) -> usize {
        self.file_leaves().ilog(ARITY) as usize
    }

    /// The files of TreeC or TreeR.
    pub fn paths(self, cache: &Path, tree: &str) -> Vec<PathBuf> {
        match self.files {
            1 => vec![path(cache, tree)],
            files => (0..files).map(|index| path(cache, &format!("{tree}-{index}"))).collect(),
        }
    }
}

/// The id of a layer of labels. They count from one.
pub(super) fn layer(number: usize) -> String {
    format!("layer-{number}")
}

pub(super) fn path(cache: &Path, id: &str) -> PathBuf {
    StoreConfig::data_path(cache, id)
}

/// The nodes in the lowest `rows` rows of a tree.
pub(super) fn nodes_in_rows(leaves: usize, arity: usize, rows: usize) -> usize {
    (0..rows as u32).map(|height| leaves / arity.pow(height)).sum()
}
