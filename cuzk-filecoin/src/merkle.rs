//! Filecoin's Merkle trees, and openings of them as serialised and as checked.

use blstrs::Scalar;
use ff::PrimeField;
use serde::{Deserialize, Serialize};

use crate::input::{self, Checked, Filled, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hash {
    /// Eight children to a node. A 64 GiB sector's tree has two at the top.
    Poseidon,
    /// Two children to a node.
    Sha256,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tree {
    pub hash: Hash,
    /// The tree has `2^node_bits` leaves.
    pub node_bits: u32,
}

/// One level of a tree, which decides some bits of a leaf's position.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Level {
    /// The number of bits that lower levels decide.
    pub below: u32,
    pub bits: u32,
}

impl Level {
    pub fn arity(self) -> usize {
        1 << self.bits
    }

    /// Where the path from leaf `node` stands among its siblings.
    pub fn index(self, node: u64) -> usize {
        (node >> self.below) as usize % self.arity()
    }
}

impl Tree {
    /// From the leaves upwards.
    pub fn levels(self) -> impl ExactSizeIterator<Item = Level> {
        let step = match self.hash {
            Hash::Poseidon => 3,
            Hash::Sha256 => 1,
        };
        let level = move |below| Level { below, bits: (self.node_bits - below).min(step) };
        (0..self.node_bits).step_by(step as usize).map(level)
    }

    /// The number of siblings along a path.
    pub fn siblings(self) -> usize {
        self.levels().map(|level| level.arity() - 1).sum()
    }

    /// Shares out a path's `siblings` among the levels.
    pub fn steps(self, mut siblings: &[Scalar]) -> impl Iterator<Item = (Level, &[Scalar])> {
        let step = move |level: Level| Some((level, siblings.split_off(..level.arity() - 1)?));
        self.levels().map_while(step)
    }
}

/// A path from a leaf to a root, of the right length and within the field. It has not been hashed.
#[derive(Clone, Debug)]
pub(crate) struct Opening {
    pub node: u64,
    pub leaf: Scalar,
    pub siblings: Vec<Scalar>,
    pub root: Scalar,
}

/// Serialises as `storage_proofs_core::merkle::MerkleProof` does, for any hasher and arities.
#[derive(Serialize, Deserialize)]
pub(crate) struct MerkleProof {
    data: ProofData,
}

#[derive(Serialize, Deserialize)]
enum ProofData {
    Single { root: Node, leaf: Node, path: Path },
    Sub { base_proof: Path, sub_proof: Path, root: Node, leaf: Node },
    Top { base_proof: Path, sub_proof: Path, top_proof: Path, root: Node, leaf: Node },
}

#[derive(Serialize, Deserialize)]
struct Path {
    path: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
struct Step {
    hashes: Filled<Node>,
    index: u64,
}

impl MerkleProof {
    fn parts(&self) -> ([&[Step]; 3], &Node, &Node) {
        match &self.data {
            ProofData::Single { root, leaf, path } => ([&path.path, &[], &[]], leaf, root),
            ProofData::Sub { base_proof, sub_proof, root, leaf } => {
                ([&base_proof.path, &sub_proof.path, &[]], leaf, root)
            }
            ProofData::Top { base_proof, sub_proof, top_proof, root, leaf } => {
                ([&base_proof.path, &sub_proof.path, &top_proof.path], leaf, root)
            }
        }
    }

    /// The tree that the path claims to climb has two to the power of this many leaves.
    pub fn node_bits(&self) -> u32 {
        let steps = self.parts().0.into_iter().flatten();
        steps.fold(0, |bits, step| bits.saturating_add((step.hashes.len() + 1).ilog2()))
    }

    /// The leaf that the path claims to open, if it has the shape of a path in `tree`.
    pub fn node(&self, tree: Tree) -> Option<u64> {
        let steps = self.parts().0.into_iter().flatten().zip(tree.levels());
        let node = steps.fold(0, |node, (step, level)| node | step.index << level.below);
        (self.node_bits() == tree.node_bits).then_some(node)
    }

    /// The root that the proof claims.
    pub fn root(&self, field: &str) -> Checked<Scalar> {
        input::scalar(field, self.parts().2)
    }

    /// Checks that this claims to open `node` of the `tree` with this `root`.
    pub fn read(&self, field: &str, tree: Tree, node: u64, root: Scalar) -> Checked<Opening> {
        let (paths, leaf, _) = self.parts();
        let height = paths.iter().map(|path| path.len()).sum();
        input::check_count(field, height, "levels in its path", tree.levels().len())?;
        let mut siblings = Vec::with_capacity(tree.siblings());
        let mut opened = 0;
        for (step, level) in paths.into_iter().flatten().zip(tree.levels()) {
            let arity = level.arity();
            input::check_count(field, step.hashes.len(), "hashes in a level", arity - 1)?;
            if step.index >= arity as u64 {
                return Err(format!("{field} has the index {} in a level of {arity}", step.index));
            }
            opened |= step.index << level.below;
            for hash in step.hashes.iter() {
                siblings.push(input::scalar(field, hash)?);
            }
        }
        if opened != node {
            return Err(format!(
                "{field} opens node {opened}, but the challenge is node {node}, so it was made \
                 for other randomness or commitments"
            ));
        }
        if self.root(field)? != root {
            return Err(format!("{field} has another root, so it was made for other commitments"));
        }
        Ok(Opening { node, leaf: input::scalar(field, leaf)?, siblings, root })
    }

    pub fn new(tree: Tree, opening: &Opening) -> Self {
        let step = |(level, siblings): (Level, &[Scalar])| Step {
            hashes: siblings.iter().map(Scalar::to_repr).collect(),
            index: level.index(opening.node) as u64,
        };
        let mut path: Vec<_> = tree.steps(&opening.siblings).map(step).collect();
        let root = opening.root.to_repr();
        let leaf = opening.leaf.to_repr();
        let mut last_level = || Path { path: path.pop().into_iter().collect() };
        // Filecoin builds the replica trees of large sectors from several base trees.
        let data = match (tree.hash, tree.node_bits) {
            (Hash::Poseidon, 30) => {
                let sub_proof = last_level();
                ProofData::Sub { base_proof: Path { path }, sub_proof, root, leaf }
            }
            (Hash::Poseidon, 31) => {
                let top_proof = last_level();
                let sub_proof = last_level();
                ProofData::Top { base_proof: Path { path }, sub_proof, top_proof, root, leaf }
            }
            _ => ProofData::Single { root, leaf, path: Path { path } },
        };
        Self { data }
    }
}
