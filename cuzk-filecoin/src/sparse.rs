//! Trees that can be opened though little of them is stored, and the random values of fixtures.

use std::collections::BTreeMap;

use blstrs::Scalar;
use ff::Field;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

use crate::CircuitId;
use crate::gadgets::poseidon::Poseidon;
use crate::gadgets::sha256;
use crate::merkle::{Hash, Level, MerkleProof, Opening, Tree};

pub(crate) fn seeded_rng(id: CircuitId, miner: u64, sector: u64) -> ChaCha8Rng {
    ChaCha8Rng::from_seed(Sha256::digest(format!("{id} {miner} {sector}")).into())
}

/// A value of 254 bits, as labels and data nodes are.
pub(crate) fn random_node(rng: &mut ChaCha8Rng) -> Scalar {
    sha256::truncate(rng.r#gen())
}

/// Random values for as many stripes as a SnapDeals encoding has factors, at most.
pub(crate) fn random_stripes(tree: Tree, rng: &mut ChaCha8Rng) -> Vec<Scalar> {
    (0..1 << tree.node_bits.min(10)).map(|_| random_node(rng)).collect()
}

pub(crate) fn sha256_of(nodes: impl IntoIterator<Item = [u8; 32]>) -> Scalar {
    let hasher = nodes.into_iter().fold(Sha256::new(), Sha256::chain_update);
    sha256::truncate(hasher.finalize().into())
}

fn parent(hash: Hash, children: &[Scalar]) -> Scalar {
    match hash {
        Hash::Poseidon => Poseidon::of_arity(children.len()).hash(children),
        Hash::Sha256 => sha256_of(children.iter().map(Scalar::to_bytes_le)),
    }
}

fn children(level: Level, parent: u64) -> std::ops::Range<u64> {
    parent << level.bits..(parent + 1) << level.bits
}

/// A tree of which enough is known to open some leaves.
pub(crate) struct SparseTree {
    tree: Tree,
    /// The leaves are in stripes of `2^stripe_bits` equal ones. A row's nodes within a stripe are
    /// alike, so only the first is kept.
    stripe_bits: u32,
    /// By height above the leaves, and position in the row.
    nodes: BTreeMap<(usize, u64), Scalar>,
}

impl SparseTree {
    pub fn empty(tree: Tree) -> Self {
        Self { tree, stripe_bits: 0, nodes: BTreeMap::new() }
    }

    /// Only the paths from some leaves, with random siblings. It opens at those leaves alone.
    pub fn new(tree: Tree, leaves: BTreeMap<u64, Scalar>, rng: &mut ChaCha8Rng) -> Self {
        Self::empty(tree).with_paths_from(leaves, rng)
    }

    /// A whole tree whose leaves are a power of two of `stripes`, each of one value. It opens
    /// anywhere, and takes nothing from `rng`.
    pub fn striped(tree: Tree, stripes: &[Scalar], rng: &mut ChaCha8Rng) -> Self {
        let stripe_bits = tree.node_bits - stripes.len().ilog2();
        let leaves = (0..).step_by(1 << stripe_bits).zip(stripes.iter().copied()).collect();
        Self { stripe_bits, ..Self::empty(tree) }.with_paths_from(leaves, rng)
    }

    fn with_paths_from(mut self, leaves: BTreeMap<u64, Scalar>, rng: &mut ChaCha8Rng) -> Self {
        let mut positions: Vec<_> = leaves.keys().copied().collect();
        self.nodes.extend(leaves.into_iter().map(|(position, leaf)| ((0, position), leaf)));
        for (height, level) in self.tree.levels().enumerate() {
            positions.iter_mut().for_each(|position| *position >>= level.bits);
            positions.dedup();
            for &position in &positions {
                let child = |child| {
                    let place = self.place(height, child);
                    *self.nodes.entry(place).or_insert_with(|| Scalar::random(&mut *rng))
                };
                let family: Vec<_> = children(level, position).map(child).collect();
                self.nodes.insert((height + 1, position), parent(self.tree.hash, &family));
            }
        }
        self
    }

    /// Adds the nodes of `row` that are not known yet. It starts at position `first`.
    pub fn keep(&mut self, height: usize, first: u64, row: &[Scalar]) {
        for (position, &node) in (first..).zip(row) {
            self.nodes.entry((height, position)).or_insert(node);
        }
    }

    /// Where the first node of this one's stripe is kept.
    fn place(&self, height: usize, position: u64) -> (usize, u64) {
        let level = self.tree.levels().nth(height);
        let alike_bits = level.map_or(0, |level| self.stripe_bits.saturating_sub(level.below));
        (height, position >> alike_bits << alike_bits)
    }

    /// The node at `position` in the row that is `height` levels above the leaves.
    pub fn node(&self, height: usize, position: u64) -> Scalar {
        self.nodes[&self.place(height, position)]
    }

    pub fn root(&self) -> Scalar {
        self.node(self.tree.levels().len(), 0)
    }

    pub fn open(&self, node: u64) -> MerkleProof {
        let siblings = |(height, level): (usize, Level)| {
            let own = node >> level.below;
            let family = children(level, own >> level.bits);
            family.filter(move |&other| other != own).map(move |other| self.node(height, other))
        };
        let siblings = self.tree.levels().enumerate().flat_map(siblings).collect();
        let opening = Opening { node, leaf: self.node(0, node), siblings, root: self.root() };
        MerkleProof::new(self.tree, &opening)
    }
}
