//! The twenty circuits: four kinds of proof at five sector sizes.

use std::fmt;
use std::str::FromStr;

use cuzk_core::{Error, Result};
use filecoin_proofs::PUBLISHED_SECTOR_SIZES;
use storage_proofs_core::parameter_cache::{CacheableParameters, parameter_id, verifying_key_id};
use storage_proofs_update::{EmptySectorUpdateCompound, PublicParams};

use crate::merkle::{Hash, Tree};

/// Evaluates `$body` with `$tree` naming the type of the replica tree of the circuit `$id`.
macro_rules! with_tree {
    ($id:expr, $tree:ident => $body:expr) => {
        match $id.sector_size() {
            filecoin_proofs::SECTOR_SIZE_64_GIB => {
                type $tree = filecoin_proofs::SectorShapeTop2;
                $body
            }
            filecoin_proofs::SECTOR_SIZE_32_GIB => {
                type $tree = filecoin_proofs::SectorShapeSub8;
                $body
            }
            _ => {
                type $tree = filecoin_proofs::SectorShapeBase;
                $body
            }
        }
    };
}
pub(crate) use with_tree;

/// What a proof shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// That a sector was sealed: interactive, synthetic or non-interactive proof of replication.
    Porep,
    /// That the sector drawn for a block is still stored.
    WinningPost,
    /// That one partition of a deadline's sectors is still stored.
    WindowPost,
    /// That data was put into an empty sector (SnapDeals).
    Snap,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Porep, Self::WinningPost, Self::WindowPost, Self::Snap];

    fn name(self) -> &'static str {
        match self {
            Self::Porep => "porep",
            Self::WinningPost => "winning",
            Self::WindowPost => "wpost",
            Self::Snap => "snap",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| {
            Error::Input(format!("{name:?} is not a proof kind; use porep, winning, wpost or snap"))
        })
    }
}

const SIZE_NAMES: [&str; 5] = ["2k", "8m", "512m", "32g", "64g"];

/// One circuit, written as `porep-32g`. Every version of one kind and size shares it, and its key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CircuitId {
    kind: Kind,
    /// A position in [`PUBLISHED_SECTOR_SIZES`].
    size: usize,
}

impl CircuitId {
    /// Every circuit, by kind and then by size.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        let sizes = |kind| (0..SIZE_NAMES.len()).map(move |size| Self { kind, size });
        Kind::ALL.into_iter().flat_map(sizes)
    }

    /// The circuit that a registered proof's number stands for. Each family of numbers runs
    /// through the five sizes in order.
    pub(crate) fn numbered(kind: Kind, number: usize) -> Self {
        Self { kind, size: number % SIZE_NAMES.len() }
    }

    /// This size's number in the family that starts at `first`.
    pub(crate) fn number_from(self, first: usize) -> usize {
        first + self.size
    }

    /// The kind of proof.
    pub fn kind(self) -> Kind {
        self.kind
    }

    /// The size of a sector, in bytes.
    pub fn sector_size(self) -> u64 {
        PUBLISHED_SECTOR_SIZES[self.size]
    }

    /// Filecoin's name for the proving key.
    pub fn params_file_name(self) -> String {
        parameter_id(&self.cache_identifier())
    }

    /// Filecoin's name for the verifying key.
    pub fn vk_file_name(self) -> String {
        verifying_key_id(&self.cache_identifier())
    }

    /// The tree over a sector's replica, and over its columns of labels.
    pub(crate) fn replica_tree(self) -> Tree {
        Tree { hash: Hash::Poseidon, node_bits: (self.sector_size() / 32).ilog2() }
    }

    /// The tree over a sector's unsealed data.
    pub(crate) fn data_tree(self) -> Tree {
        Tree { hash: Hash::Sha256, ..self.replica_tree() }
    }

    fn cache_identifier(self) -> String {
        let identifier = match self.kind {
            Kind::Porep => self.seal_proof().circuit_identifier(),
            Kind::WinningPost | Kind::WindowPost => self.post_proof().circuit_identifier(),
            // `RegisteredUpdateProof::circuit_identifier` names the PoRep key instead.
            Kind::Snap => {
                let params = PublicParams::from_sector_size(self.sector_size());
                Ok(with_tree!(self, T => EmptySectorUpdateCompound::<T>::cache_identifier(&params)))
            }
        };
        identifier.expect("Filecoin's library knows its published sector sizes")
    }
}

impl fmt::Display for CircuitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}-{}", self.kind, SIZE_NAMES[self.size]))
    }
}

impl fmt::Debug for CircuitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for CircuitId {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::all().find(|id| id.to_string() == name).ok_or_else(|| {
            Error::Input(format!(
                "{name:?} is not a circuit id; join porep, winning, wpost or snap to 2k, 8m, \
                 512m, 32g or 64g, as in porep-32g"
            ))
        })
    }
}
