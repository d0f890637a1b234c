//! Poseidon hashes, many at a time.

use crate::algebra::Poseidon;
use crate::error::{Error, Result};

/// A scalar as a tree's file holds it: a plain integer, least significant byte first.
pub type Node = [u8; 32];

/// How a list of nodes is shared out among hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// Each hash takes neighbours, as a parent in a tree does.
    Siblings,
    /// The list is layers of one length, and each hash takes the same place in every layer.
    Columns,
}

impl Grouping {
    /// The distances in the list from a hash's first node to the next hash's, and to its own second.
    pub fn strides(self, arity: usize, hashes: usize) -> [usize; 2] {
        match self {
            Self::Siblings => [arity, 1],
            Self::Columns => [1, hashes],
        }
    }
}

/// The hashing that builds a sector's trees.
pub trait Hashes {
    /// Fills `digests` with the hashes of `nodes`, whose length must pass [`check_preimages`].
    ///
    /// A node that is not below the modulus spoils its own digest and no other.
    fn hash(
        &self,
        poseidon: &Poseidon,
        grouping: Grouping,
        nodes: &[Node],
        digests: &mut [Node],
    ) -> Result<()>;
}

/// Refuses `nodes` that are not exactly a preimage for each digest.
pub fn check_preimages(poseidon: &Poseidon, nodes: &[Node], digests: &[Node]) -> Result<()> {
    let needed = poseidon.arity() * digests.len();
    if nodes.len() == needed {
        return Ok(());
    }
    Err(Error::Input(format!("these hashes need {needed} nodes, not {}", nodes.len())))
}
