//! The kernels' sources, and the names by which drivers find them.

use cuzk_core::backend::{Curve, GroupId};

include!(concat!(env!("OUT_DIR"), "/names.rs"));

/// The field types and constants. A driver compiles, for each unit: its dialect, this, its
/// field arithmetic, and the unit's source. The head of this text lists what they must define.
pub const PRELUDE: &str = include_str!(concat!(env!("OUT_DIR"), "/prelude.h"));

/// The field arithmetic for NVIDIA cards, under either API.
pub const PTX_ARITHMETIC: &str = include_str!(concat!(env!("OUT_DIR"), "/ptx.h"));

/// Kernels that are compiled together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// Transforms, matrix products and sorting.
    Scalar,
    /// The curve kernels for G1.
    G1,
    /// The same for G2.
    G2,
    /// Poseidon, whose groups have the size of a curve kernel's.
    Hash,
}

impl Unit {
    /// Every unit.
    pub const ALL: [Self; 4] = [Self::Scalar, Self::G1, Self::G2, Self::Hash];

    pub(crate) fn of<G: Curve>() -> Self {
        match G::ID {
            GroupId::G1 => Self::G1,
            GroupId::G2 => Self::G2,
        }
    }

    /// The text to compile.
    pub fn source(self) -> &'static str {
        match self {
            Self::Scalar => include_str!(concat!(env!("OUT_DIR"), "/scalar.h")),
            Self::G1 => include_str!(concat!(env!("OUT_DIR"), "/g1.h")),
            Self::G2 => include_str!(concat!(env!("OUT_DIR"), "/g2.h")),
            Self::Hash => include_str!(concat!(env!("OUT_DIR"), "/hash.h")),
        }
    }

    /// The unit's entry points, so that a driver can load them all before the first proof.
    pub fn kernels(self) -> impl Iterator<Item = Kernel> {
        let names = match self {
            Self::Scalar => SCALAR_KERNELS,
            Self::G1 => G1_KERNELS,
            Self::G2 => G2_KERNELS,
            Self::Hash => HASH_KERNELS,
        };
        names.iter().map(move |name| self.kernel(name))
    }

    pub(crate) fn kernel(self, name: &'static str) -> Kernel {
        Kernel { unit: self, name }
    }
}

/// One entry point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Kernel {
    /// Where it is.
    pub unit: Unit,
    /// Its unmangled name.
    pub name: &'static str,
}
