//! Paths that share their hashes, in trees of the real heights.

use blstrs::Scalar;
use cuzk_core::{Witness, WitnessPart};
use ff::Field;

use super::{MINER, SECTOR, id};
use crate::gadgets::merkle::Paths;
use crate::merkle::{Opening, Tree};
use crate::sparse::{SparseTree, random_node, seeded_rng};

/// The first leaf's path comes twice, and each other one meets it at a height of its own.
fn meeting_paths(name: &str) -> (Tree, Vec<Opening>) {
    let tree = id(name).replica_tree();
    let rng = &mut seeded_rng(id(name), MINER, SECTOR);
    let nodes = [0, 0].into_iter().chain(tree.levels().map(|level| 1 << level.below));
    let nodes: Vec<u64> = nodes.collect();
    let leaves = nodes.iter().map(|&node| (node, random_node(rng))).collect();
    let whole = SparseTree::new(tree, leaves, rng);
    let open = |&node: &u64| whole.open(node).read("the path", tree, node, whole.root()).unwrap();
    (tree, nodes.iter().map(open).collect())
}

#[test]
fn paths_together_have_the_variables_of_each_alone() {
    for (tree, openings) in ["wpost-32g", "wpost-64g"].map(meeting_paths) {
        let [mut together, mut alone] = [(); 2].map(|()| WitnessPart::default());
        let mut paths = Paths::new(tree);
        for opening in &openings {
            paths.include(&mut together, "the path", opening.leaf, opening).unwrap();
            Paths::new(tree).include(&mut alone, "the path", opening.leaf, opening).unwrap();
        }
        assert_eq!(Witness::from_parts(vec![together]), Witness::from_parts(vec![alone]));
    }
}

#[test]
fn a_damaged_path_neither_passes_for_a_sound_one_nor_spoils_it() {
    for (tree, openings) in ["wpost-32g", "wpost-64g"].map(meeting_paths) {
        let sound = &openings[0];
        for sibling in 0..tree.siblings() {
            let mut damaged = sound.clone();
            damaged.siblings[sibling] += Scalar::ONE;
            for (order, verdicts) in
                [([sound, &damaged], [true, false]), ([&damaged, sound], [false, true])]
            {
                let mut paths = Paths::new(tree);
                let out = &mut WitnessPart::default();
                let passes = |path: &Opening| paths.include(out, "it", path.leaf, path).is_ok();
                assert_eq!(order.map(passes), verdicts, "sibling {sibling}");
            }
        }
    }
}
