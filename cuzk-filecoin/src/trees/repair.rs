//! TreeR again, from the replica alone.

use std::path::Path;

use cuzk_core::{Error, Result};

use super::TreeBuilder;
use super::files::{NodeFile, publish};
use super::layout::Layout;
use super::records::{Roots, Stores};

impl TreeBuilder {
    /// Writes the `tree-r-last` files in `cache`, if the tree of `replica` has the root in `p_aux`.
    /// Otherwise it changes nothing.
    pub fn rebuild_replica_tree(&self, replica: &Path, cache: &Path) -> Result<()> {
        let file = NodeFile::for_reading(replica)?;
        let layout = Layout::of(file.len()?).map_err(|cause| {
            Error::Input(format!("{replica:?} is not a whole replica: {cause}"))
        })?;
        let roots = Roots::read(cache)?;
        let tree = self.tree_r(layout, cache, Stores::read(layout, cache)?.discarded_rows())?;
        self.pass(layout, 0).run(|chunk| {
            chunk.read(&file, &[])?;
            tree.add(chunk.first, &mut chunk.leaves)
        })?;
        match tree.finish()? {
            (root, files) if root == roots.comm_r_last => publish(cache, files),
            _ => Err(Error::Input(format!(
                "{replica:?} does not hash to the root in {:?}, so nothing was replaced; one of them \
                 is damaged, or is another sector's",
                cache.join("p_aux")
            ))),
        }
    }
}
