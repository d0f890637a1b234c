//! `p_aux` and `t_aux`, the two small files that describe a sector's trees.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use blstrs::Scalar;
use cuzk_core::backend::Node;
use cuzk_core::{Error, Result};
use filecoin_proofs::StoreConfig;
use serde::{Deserialize, Serialize};

use super::files::{Draft, NodeFile};
use super::layout::{ARITY, Layout, TREE_C, TREE_D, TREE_R, layer, nodes_in_rows};
use crate::gadgets::poseidon::commitment;
use crate::input;

const DISCARD_VARIABLE: &str = "FIL_PROOFS_ROWS_TO_DISCARD";
const USUAL_DISCARD: usize = 2;
/// Enough for fourteen paths of the greatest length.
const MAX_T_AUX_BYTES: u64 = 64 << 10;

/// `p_aux`: the roots of TreeC and TreeR.
#[derive(Clone, Copy)]
pub(super) struct Roots {
    pub comm_c: Node,
    pub comm_r_last: Node,
}

impl Roots {
    pub fn read(cache: &Path) -> Result<Self> {
        let file = NodeFile::for_reading(&cache.join("p_aux"))?.holding_at_least(2)?;
        Ok(Self { comm_c: file.node(0)?, comm_r_last: file.node(1)? })
    }

    pub fn draft(self, cache: &Path) -> Result<Draft> {
        Draft::of_bytes(&cache.join("p_aux"), [self.comm_c, self.comm_r_last].as_flattened())
    }

    pub fn comm_r(self) -> Result<Scalar> {
        let scalar = |node| input::scalar("p_aux", node).map_err(Error::Input);
        Ok(commitment(scalar(&self.comm_c)?, scalar(&self.comm_r_last)?))
    }
}

/// `t_aux`: where each store is, and how large. Lotus and Curio do without the file.
#[derive(Serialize, Deserialize)]
pub(super) struct Stores {
    pub layers: Vec<StoreConfig>,
    tree_d: StoreConfig,
    tree_r: StoreConfig,
    tree_c: StoreConfig,
}

impl Stores {
    /// Those of a new sector.
    pub fn new(layout: Layout, cache: &Path) -> Result<Self> {
        let store = |id: &str, size, rows_to_discard| StoreConfig {
            path: cache.to_owned(),
            id: id.to_owned(),
            size: Some(size),
            rows_to_discard,
        };
        let file_nodes = nodes_in_rows(layout.file_leaves(), ARITY, layout.file_height() + 1);
        Ok(Self {
            layers: (1..=layout.layers).map(|it| store(&layer(it), layout.nodes, 0)).collect(),
            tree_d: store(TREE_D, 2 * layout.nodes - 1, 0),
            tree_r: store(TREE_R, file_nodes, rows_to_discard(layout)?),
            tree_c: store(TREE_C, file_nodes, 0),
        })
    }

    /// Those of a sealed sector, wherever its cache was when they were written.
    pub fn read(layout: Layout, cache: &Path) -> Result<Self> {
        let path = cache.join("t_aux");
        let mut bytes = Vec::new();
        match File::open(&path).and_then(|file| file.take(MAX_T_AUX_BYTES).read_to_end(&mut bytes))
        {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Self::new(layout, cache),
            outcome => outcome.map_err(|cause| Error::io(&path, cause))?,
        };
        let damaged = |cause: &str| Error::Input(format!("{path:?} is damaged: {cause}"));
        let mut stores: Self = input::bincode(&bytes).map_err(|cause| damaged(&cause))?;
        if stores.discarded_rows() >= layout.file_height() {
            return Err(damaged("it discards more rows than this sector's tree has"));
        }
        let trees = [&mut stores.tree_d, &mut stores.tree_r, &mut stores.tree_c];
        stores.layers.iter_mut().chain(trees).for_each(|store| store.path = cache.to_owned());
        Ok(stores)
    }

    /// The rows above the leaves that TreeR's files leave out.
    pub fn discarded_rows(&self) -> usize {
        self.tree_r.rows_to_discard
    }

    pub fn draft(&self, cache: &Path) -> Result<Draft> {
        let bytes = bincode::serialize(self)
            .map_err(|cause| Error::Input(format!("t_aux cannot name {cache:?}: {cause}")))?;
        Draft::of_bytes(&cache.join("t_aux"), &bytes)
    }
}

/// What Filecoin's library would choose. Its own function panics on a bad setting.
fn rows_to_discard(layout: Layout) -> Result<usize> {
    let wanted = match std::env::var_os(DISCARD_VARIABLE) {
        None => USUAL_DISCARD,
        Some(text) => text.to_string_lossy().trim().parse().map_err(|_| {
            Error::Input(format!("{DISCARD_VARIABLE} is {text:?}; give a number, or unset it"))
        })?,
    };
    Ok(match layout.file_height() {
        2 => 1,
        height => wanted.min(height - 1),
    })
}
