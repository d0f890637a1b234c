//! Merkle paths, with the variables of `storage_proofs_core::gadgets::{por, insertion}`.

use blstrs::Scalar;
use cuzk_core::WitnessPart;

use super::poseidon::Poseidon;
use super::{Variables, allocate, sha256};
use crate::input::Checked;
use crate::merkle::{Hash, Opening, Tree};

/// The most that either kind of path allocates.
pub(crate) fn variables(tree: Tree) -> Variables {
    let level = |arity| {
        let picks = if arity == 8 { 20 } else { 2 };
        let hash = match tree.hash {
            Hash::Poseidon => Variables::wide(Poseidon::of_arity(arity).variables()),
            Hash::Sha256 => sha256::PAIR,
        };
        Variables::bits(5) + Variables::wide(arity - 1 + picks) + hash
    };
    tree.levels().map(|each| level(each.arity())).sum::<Variables>() + Variables::wide(1)
}

/// Paths in one tree. They meet near its root, and a hash that they share is computed once.
pub(crate) struct Paths {
    tree: Tree,
    known: Vec<KnownHash>,
}

struct KnownHash {
    /// The root is number 1, and a node's children follow on its number in binary.
    node: u64,
    children: Vec<Scalar>,
    variables: WitnessPart,
    digest: Scalar,
}

impl Paths {
    /// A few paths seldom meet in a row that is longer than this.
    const LONGEST_SHARED_ROW: u64 = 64;

    pub fn new(tree: Tree) -> Self {
        Self { tree, known: Vec::new() }
    }

    /// `PoRCircuit`: climbs from `leaf` along `opening`, and makes the node a public input.
    pub fn include(
        &mut self,
        out: &mut WitnessPart,
        field: &str,
        leaf: Scalar,
        opening: &Opening,
    ) -> Checked<()> {
        let tree = self.tree;
        let root = tree.steps(&opening.siblings).fold(leaf, |current, (level, siblings)| {
            let index = level.index(opening.node);
            out.push_bits(index as u64, level.bits as usize);
            allocate(out, siblings);
            let node = (1 << tree.node_bits | opening.node) >> (level.below + level.bits);
            parent(out, current, index, siblings, |out, children| self.hash(out, node, children))
        });
        out.push_input(Scalar::from(opening.node));
        check_root(field, root, opening.root)
    }

    fn hash(&mut self, out: &mut WitnessPart, node: u64, children: &[Scalar]) -> Scalar {
        if node >= 2 * Self::LONGEST_SHARED_ROW {
            return hash(out, self.tree.hash, children);
        }
        // A damaged path gives the node other children, and must not pass on a sound one's hash.
        let is_same = |known: &KnownHash| known.node == node && known.children == children;
        let place = self.known.iter().position(is_same).unwrap_or_else(|| {
            let mut variables = WitnessPart::default();
            let digest = hash(&mut variables, self.tree.hash, children);
            self.known.push(KnownHash { node, children: children.to_vec(), variables, digest });
            self.known.len() - 1
        });
        out.append(&self.known[place].variables);
        self.known[place].digest
    }
}

/// `por_no_challenge_input`: climbs from `leaf` when the siblings and the bits of `node` are
/// variables already.
pub(crate) fn climb(
    out: &mut WitnessPart,
    tree: Tree,
    leaf: Scalar,
    node: u64,
    siblings: &[Scalar],
) -> Scalar {
    tree.steps(siblings).fold(leaf, |current, (level, siblings)| {
        let index = level.index(node);
        parent(out, current, index, siblings, |out, children| hash(out, tree.hash, children))
    })
}

pub(crate) fn check_root(field: &str, found: Scalar, expected: Scalar) -> Checked<()> {
    if found == expected {
        return Ok(());
    }
    Err(format!("{field} does not hash to its root, so the witness would fail a constraint"))
}

/// Chooses one of `choices` by halving them, from the top bit of `index` down.
pub(crate) fn select(out: &mut WitnessPart, mut choices: &[Scalar], index: usize) -> Scalar {
    while choices.len() > 1 {
        let (low, high) = choices.split_at(choices.len() / 2);
        choices = if index & low.len() == 0 { low } else { high };
        allocate(out, choices);
    }
    choices[0]
}

fn parent(
    out: &mut WitnessPart,
    child: Scalar,
    index: usize,
    siblings: &[Scalar],
    hash: impl FnOnce(&mut WitnessPart, &[Scalar]) -> Scalar,
) -> Scalar {
    if let Ok(siblings) = siblings.try_into() {
        let children = insert_among_seven(out, child, index, siblings);
        return hash(out, &children);
    }
    let children = if index == 0 { [child, siblings[0]] } else { [siblings[0], child] };
    allocate(out, &children);
    hash(out, &children)
}

fn hash(out: &mut WitnessPart, hash: Hash, children: &[Scalar]) -> Scalar {
    match hash {
        Hash::Poseidon => Poseidon::of_arity(children.len()).synthesize(out, children),
        Hash::Sha256 => sha256::hash_pair(out, &children[0], &children[1]),
    }
}

/// Puts `child` at `index`. For each position, the gadget first picks what it would hold if
/// `child` went into the same half, and then picks by the top bit.
fn insert_among_seven(
    out: &mut WitnessPart,
    child: Scalar,
    index: usize,
    siblings: &[Scalar; 7],
) -> [Scalar; 8] {
    let at = |position: usize, index: usize| match position.cmp(&index) {
        std::cmp::Ordering::Less => siblings[position],
        std::cmp::Ordering::Equal => child,
        std::cmp::Ordering::Greater => siblings[position - 1],
    };
    out.push_bits(u64::from(index & 3 == 0) | u64::from(index & 3 == 3) << 1, 2);
    std::array::from_fn(|position| {
        // The inner positions of a half start with a pick for the same pair.
        if matches!(position & 3, 1 | 2) {
            out.push(at(position, position & 6 | index & 1));
        }
        out.push(at(position, position & 4 | index & 3));
        out.push(at(position, index));
        at(position, index)
    })
}
