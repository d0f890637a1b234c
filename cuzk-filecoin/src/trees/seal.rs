//! Pre-commit phase 2: TreeC over the layers of labels, the replica, and TreeR over that.

use std::convert::identity;
use std::iter::successors;
use std::path::Path;

use cuzk_core::backend::Node;
use cuzk_core::{Error, Result};
use filecoin_proofs::StoreConfig;
use filecoin_proofs_api::seal::{Labels, SealPreCommitPhase1Output, SealPreCommitPhase2Output};

use super::TreeBuilder;
use super::data_tree::DataTree;
use super::encoding::{encode, encode_all};
use super::files::{NodeFile, publish};
use super::layout::{self, Layout};
use super::records::{Roots, Stores};
use crate::input;

/// So many nodes of the sealed file are looked at before it is written over.
const PROBES: usize = 64;
/// Filecoin's library adds the last layer once more each time that it is run on the same file.
const MOST_ENCODINGS: usize = 16;

/// Reads the JSON that Lotus and Damocles keep between the two phases.
pub fn phase1_output(json: &[u8]) -> Result<SealPreCommitPhase1Output> {
    input::json("the output of phase 1", json).map_err(Error::Input)
}

impl TreeBuilder {
    /// As the function of this name in `filecoin-proofs-api`. The paths in `phase1` are ignored.
    pub fn seal_pre_commit_phase2(
        &self,
        phase1: SealPreCommitPhase1Output,
        cache: &Path,
        sealed: &Path,
    ) -> Result<SealPreCommitPhase2Output> {
        let SealPreCommitPhase1Output { registered_proof, labels, comm_d, .. } = phase1;
        let layers = match labels {
            Labels::StackedDrg2KiBV1(labels)
            | Labels::StackedDrg8MiBV1(labels)
            | Labels::StackedDrg512MiBV1(labels) => labels.labels,
            Labels::StackedDrg32GiBV1(labels) => labels.labels,
            Labels::StackedDrg64GiBV1(labels) => labels.labels,
        };
        let layout = Layout::of(registered_proof.sector_size().into())?;
        let comm_r = self.seal(layout, &layers, &comm_d, cache, sealed)?;
        Ok(SealPreCommitPhase2Output { registered_proof, comm_r, comm_d })
    }

    /// Gives `comm_r`.
    pub(super) fn seal(
        &self,
        layout: Layout,
        layers: &[StoreConfig],
        comm_d: &Node,
        cache: &Path,
        sealed: &Path,
    ) -> Result<Node> {
        let stores = stores_with(layers, layout, cache)?;
        let open = |store: &StoreConfig| {
            NodeFile::for_reading(&layout::path(cache, &store.id))?.holding(layout.nodes)
        };
        let layers: Vec<_> = stores.layers.iter().map(open).collect::<Result<_>>()?;
        let last_layer = &layers[layout.layers - 1];
        let data = DataTree::open(layout, cache, comm_d)?;
        let sealed = NodeFile::for_rewriting(sealed)?.holding(layout.nodes)?;
        check_is_this_sectors(&sealed, &data.file, last_layer, layout)?;

        let t_aux = stores.draft(cache)?;
        let tree_c = self.tree_c(layout, cache)?;
        let tree_r = self.tree_r(layout, cache, stores.discarded_rows())?;
        self.pass(layout, layout.layers).run(|chunk| {
            chunk.read(&data.file, &layers)?;
            data.check(&data.file, chunk.first, &chunk.leaves)?;
            let key = &chunk.layers[chunk.layers.len() - chunk.leaves.len()..];
            encode_all(last_layer, key, &mut chunk.leaves, |_, data| data)?;
            tree_r.add(chunk.first, &mut chunk.leaves)?;
            sealed.write(chunk.first, &chunk.leaves)?;
            self.hasher.columns(&mut chunk.layers, &mut chunk.leaves)?;
            tree_c.add(chunk.first, &mut chunk.leaves)?;
            sealed.flush()
        })?;

        let (comm_c, c_files) = tree_c.finish()?;
        let (comm_r_last, r_files) = tree_r.finish()?;
        let roots = Roots { comm_c, comm_r_last };
        publish(cache, c_files.into_iter().chain(r_files).chain([t_aux, roots.draft(cache)?]))?;
        Ok(roots.comm_r()?.to_bytes_le())
    }
}

/// The stores of a new sector, if `layers` are its layers.
fn stores_with(layers: &[StoreConfig], layout: Layout, cache: &Path) -> Result<Stores> {
    let mut stores = Stores::new(layout, cache)?;
    let name = |store: &StoreConfig| (store.id.clone(), store.size);
    if !layers.iter().map(name).eq(stores.layers.iter().map(name)) {
        return Err(Error::Input(format!(
            "the output of phase 1 does not list the {} layers of {} nodes that its proof type has",
            layout.layers, layout.nodes
        )));
    }
    for (store, given) in stores.layers.iter_mut().zip(layers) {
        store.rows_to_discard = given.rows_to_discard;
    }
    Ok(stores)
}

/// A wrong path must not cost another sector its replica.
fn check_is_this_sectors(
    sealed: &NodeFile,
    data: &NodeFile,
    last_layer: &NodeFile,
    layout: Layout,
) -> Result<()> {
    for position in (0..layout.nodes).step_by(layout.nodes / PROBES) {
        let found = sealed.node(position)?;
        let key = last_layer.node(position)?;
        let encodings = successors(Some(data.node(position)?), |node| encode(&key, node, identity));
        if found != Node::default() && !encodings.take(MOST_ENCODINGS).any(|node| node == found) {
            return Err(Error::Input(format!(
                "{:?} holds neither the data in {:?} nor its replica, so it is left alone; one of \
                 them is damaged, or is another sector's",
                sealed.path, data.path
            )));
        }
    }
    Ok(())
}
