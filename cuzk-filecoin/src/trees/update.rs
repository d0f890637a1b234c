//! SnapDeals: a new replica from an empty sector's and the deals' data, and TreeR over it.

use std::path::PathBuf;

use cuzk_core::{Error, Result};
use filecoin_proofs::pieces::compute_comm_d;
use filecoin_proofs::types::EmptySectorUpdateEncoded;
use filecoin_proofs::{PieceInfo, SectorSize};

use super::TreeBuilder;
use super::data_tree::DataTree;
use super::encoding::encode_all;
use super::files::{NodeFile, is_same, publish};
use super::layout::{self, Layout, TREE_D};
use super::records::{Roots, Stores};
use crate::{input, snap};

/// The arguments of `empty_sector_update_encode_into` in `filecoin-proofs-api`.
#[derive(Clone, Debug)]
pub struct Update {
    /// The size of the sector.
    pub sector_bytes: u64,
    /// A file of that size, which is written over.
    pub new_replica: PathBuf,
    /// The folder for the new trees. TreeD is built too, unless it is there.
    pub new_cache: PathBuf,
    /// The empty sector's replica, which is the key of the encoding.
    pub old_replica: PathBuf,
    /// The empty sector's cache.
    pub old_cache: PathBuf,
    /// The deals' data, padded.
    pub data: PathBuf,
    /// What that data must be.
    pub pieces: Vec<PieceInfo>,
}

impl TreeBuilder {
    /// Writes the new replica and its cache. The old sector is only read.
    pub fn encode_update(&self, update: &Update) -> Result<EmptySectorUpdateEncoded> {
        let Update { sector_bytes, ref new_cache, ref old_cache, .. } = *update;
        update.check_paths_differ()?;
        let layout = Layout::of(sector_bytes)?;
        let comm_d_new =
            compute_comm_d(SectorSize(sector_bytes), &update.pieces).map_err(|cause| {
                Error::Input(format!("the pieces are wrong: {}", input::quote(cause)))
            })?;
        let old_roots = Roots::read(old_cache)?;
        let data_root = input::scalar("comm_d", &comm_d_new).map_err(Error::Input)?;
        let factors = snap::factors(layout.nodes, data_root, old_roots.comm_r()?);
        let stores = Stores::read(layout, old_cache)?;
        let key = [NodeFile::for_reading(&update.old_replica)?.holding(layout.nodes)?];
        let data = NodeFile::for_reading(&update.data)?.holding_at_least(layout.nodes)?;
        let replica = NodeFile::for_rewriting(&update.new_replica)?.holding(layout.nodes)?;

        let t_aux = stores.draft(new_cache)?;
        if !layout::path(new_cache, TREE_D).exists() {
            self.build_data_tree(layout, &data, new_cache, &comm_d_new)?;
        }
        let data_tree = DataTree::open(layout, new_cache, &comm_d_new)?;
        let tree_r = self.tree_r(layout, new_cache, stores.discarded_rows())?;
        let stretch = layout.nodes / factors.len();
        self.pass(layout, 1).run(|chunk| {
            chunk.read(&data, &key)?;
            let first = chunk.first;
            data_tree.check(&data, first, &chunk.leaves)?;
            let scale = |place, data| data * factors[(first + place) / stretch];
            encode_all(&key[0], &chunk.layers, &mut chunk.leaves, scale)?;
            tree_r.add(first, &mut chunk.leaves)?;
            replica.write(first, &chunk.leaves)?;
            replica.flush()
        })?;

        let (comm_r_last_new, files) = tree_r.finish()?;
        let roots = Roots { comm_r_last: comm_r_last_new, ..old_roots };
        publish(new_cache, files.into_iter().chain([t_aux, roots.draft(new_cache)?]))?;
        let comm_r_new = roots.comm_r()?.to_bytes_le();
        Ok(EmptySectorUpdateEncoded { comm_r_new, comm_r_last_new, comm_d_new })
    }
}

impl Update {
    fn check_paths_differ(&self) -> Result<()> {
        let pairs = [
            (&self.new_replica, &self.old_replica),
            (&self.new_replica, &self.data),
            (&self.new_cache, &self.old_cache),
        ];
        match pairs.into_iter().find(|(output, input)| is_same(output, input)) {
            Some((output, input)) => {
                Err(Error::Input(format!("writing to {output:?} would destroy {input:?}")))
            }
            None => Ok(()),
        }
    }
}
