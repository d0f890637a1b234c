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

/// A tree of which enough is known to open some leaves.
pub(crate) trait Openable {
    fn tree(&self) -> Tree;

    /// The node at `position` in the row that is `height` levels above the leaves.
    fn node(&self, height: usize, position: u64) -> Scalar;

    fn root(&self) -> Scalar {
        self.node(self.tree().levels().len(), 0)
    }

    fn open(&self, node: u64) -> MerkleProof {
        let siblings = |(height, level): (usize, Level)| {
            let own = node >> level.below;
            let family = children(level, own >> level.bits);
            family.filter(move |&other| other != own).map(move |other| self.node(height, other))
        };
        let siblings = self.tree().levels().enumerate().flat_map(siblings).collect();
        let opening = Opening { node, leaf: self.node(0, node), siblings, root: self.root() };
        MerkleProof::new(self.tree(), &opening)
    }
}

fn children(level: Level, parent: u64) -> std::ops::Range<u64> {
    parent << level.bits..(parent + 1) << level.bits
}

/// Only the paths from some leaves, with random siblings. It opens at those leaves alone.
pub(crate) struct SparseTree {
    tree: Tree,
    rows: Vec<BTreeMap<u64, Scalar>>,
}

impl SparseTree {
    pub fn new(tree: Tree, leaves: BTreeMap<u64, Scalar>, rng: &mut ChaCha8Rng) -> Self {
        let mut rows = Vec::new();
        let mut row = leaves;
        for level in tree.levels() {
            let mut parents: Vec<_> = row.keys().map(|position| position >> level.bits).collect();
            parents.dedup();
            let hash = |position| {
                let child = |child| *row.entry(child).or_insert_with(|| Scalar::random(&mut *rng));
                let family: Vec<_> = children(level, position).map(child).collect();
                (position, parent(tree.hash, &family))
            };
            let above = parents.into_iter().map(hash).collect();
            rows.push(std::mem::replace(&mut row, above));
        }
        rows.push(row);
        Self { tree, rows }
    }
}

impl Openable for SparseTree {
    fn tree(&self) -> Tree {
        self.tree
    }

    fn node(&self, height: usize, position: u64) -> Scalar {
        self.rows[height][&position]
    }
}

/// A whole tree whose leaves are a few equal stripes, each of one value. Nodes within a
/// stripe are alike, so each row keeps one for each stripe. It opens anywhere.
pub(crate) struct StripedTree {
    tree: Tree,
    /// With each row, the logarithm of the number of nodes that a value stands for.
    rows: Vec<(Vec<Scalar>, u32)>,
}

impl StripedTree {
    /// Random values for as many stripes as a SnapDeals encoding has factors, at most.
    pub fn random_stripes(tree: Tree, rng: &mut ChaCha8Rng) -> Vec<Scalar> {
        (0..1 << tree.node_bits.min(10)).map(|_| random_node(rng)).collect()
    }

    /// The number of `stripes` is a power of two.
    pub fn new(tree: Tree, stripes: Vec<Scalar>) -> Self {
        let mut repeats = tree.node_bits - stripes.len().ilog2();
        let mut striped = Self { tree, rows: vec![(stripes, repeats)] };
        for (height, level) in tree.levels().enumerate() {
            repeats = repeats.saturating_sub(level.bits);
            let hash = |position| {
                let family = children(level, position).map(|child| striped.node(height, child));
                parent(tree.hash, &family.collect::<Vec<_>>())
            };
            let width = 1u64 << (tree.node_bits - level.below - level.bits);
            let row = (0..width).step_by(1 << repeats).map(hash).collect();
            striped.rows.push((row, repeats));
        }
        striped
    }
}

impl Openable for StripedTree {
    fn tree(&self) -> Tree {
        self.tree
    }

    fn node(&self, height: usize, position: u64) -> Scalar {
        let (values, repeats) = &self.rows[height];
        values[(position >> repeats) as usize]
    }
}
