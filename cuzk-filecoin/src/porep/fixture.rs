//! A sparse sector. Interactive challenges depend only on the replica id and the seed, so only
//! the challenged nodes need true labels, and their parents can have random ones.

use std::collections::BTreeMap;

use blstrs::Scalar;
use filecoin_proofs::DRG_DEGREE;
use rand::Rng;
use rand_chacha::ChaCha8Rng;
use storage_proofs_porep::stacked::TOTAL_PARENTS;

use super::wire::{Challenge, Column, ColumnProof, CommitOutput, Labeling, ReplicaColumns};
use super::{PARENTS, Seal, challenged_nodes, parent_labels, setup};
use crate::gadgets::poseidon::{Poseidon, commitment};
use crate::input::{Checked, Node};
use crate::sparse::{SparseTree, random_node, sha256_of};
use crate::{CircuitId, file};

/// The labels of some nodes, layer by layer.
type Labels = BTreeMap<u64, Vec<Scalar>>;

/// `data` is the value of each stripe of the unsealed sector.
pub(crate) fn fixture(
    id: CircuitId,
    miner: u64,
    sector: u64,
    data: &[Scalar],
    rng: &mut ChaCha8Rng,
) -> Checked<Vec<u8>> {
    let layers = setup(id).num_layers;
    let data = SparseTree::striped(id.data_tree(), data, rng);
    let proof = id.seal_proof();
    let comm_d = data.root().to_bytes_le();
    let (ticket, seed) = rng.r#gen();
    // The challenges do not depend on comm_r, which is not known yet.
    let seal = Seal { proof, miner, sector, comm_r: comm_d, comm_d, ticket, seed };
    let inputs = seal.public_inputs()?;
    let replica_id = seal.replica_id();

    let challenged: BTreeMap<_, _> =
        inputs.iter().flat_map(|each| challenged_nodes(each)).collect();
    let labels = label(&replica_id, &challenged, layers, rng);
    let hashed = |(&node, column): (&u64, &Vec<_>)| (node, Poseidon::of_arity(layers).hash(column));
    let columns = SparseTree::new(id.replica_tree(), labels.iter().map(hashed).collect(), rng);
    let encoded = |&node: &u64| (node, labels[&node][layers - 1] + data.node(0, node));
    let replica = SparseTree::new(id.replica_tree(), challenged.keys().map(encoded).collect(), rng);

    let column = |&index: &u64| {
        let rows = labels[&index].iter().map(Scalar::to_bytes_le).collect();
        ColumnProof { column: Column { index, rows, _h: () }, inclusion_proof: columns.open(index) }
    };
    let answer = |(node, parents): (u64, [u64; PARENTS])| Challenge {
        comm_d_proofs: data.open(node),
        comm_r_last_proof: replica.open(node),
        replica_column_proofs: ReplicaColumns {
            c_x: column(&node),
            drg_parents: parents[..DRG_DEGREE].iter().map(column).collect(),
            exp_parents: parents[DRG_DEGREE..].iter().map(column).collect(),
        },
        labeling_proofs: (0..layers)
            .map(|layer| labeling(&labels, node, &parents, layer))
            .collect(),
        encoding_proof: labeling(&labels, node, &parents, layers - 1),
    };
    let partitions = inputs.iter().map(|each| challenged_nodes(each).map(answer).collect());
    // The key is the name of the size's first registered proof.
    let key = format!("{:?}", crate::registry::SEAL_PROOFS[id.number_from(0)]);
    let output = CommitOutput {
        registered_proof: proof,
        vanilla_proofs: BTreeMap::from([(key, partitions.collect())]),
        comm_r: commitment(columns.root(), replica.root()).to_bytes_le(),
        comm_d,
        replica_id,
        seed,
        ticket,
    };
    Ok(file::wrap(&file::to_json(&output), sector, id.sector_size()))
}

/// Labels the `challenged` nodes and their parents. One challenged node can be a parent of
/// another, so they go in the order of sealing.
fn label(
    replica_id: &Node,
    challenged: &BTreeMap<u64, [u64; PARENTS]>,
    layers: usize,
    rng: &mut ChaCha8Rng,
) -> Labels {
    let nodes = challenged.keys().chain(challenged.values().flatten());
    let mut labels: Labels =
        nodes.map(|&node| (node, (0..layers).map(|_| random_node(rng)).collect())).collect();
    for layer in 0..layers {
        for (&node, parents) in challenged {
            let labeling = labeling(&labels, node, parents, layer);
            let mut place = [0; 32];
            place[..4].copy_from_slice(&labeling.layer_index.to_be_bytes());
            place[4..12].copy_from_slice(&node.to_be_bytes());
            let label = sha256_of([*replica_id, place].into_iter().chain(labeling.parents));
            labels.entry(node).and_modify(|column| column[layer] = label);
        }
    }
    labels
}

fn labeling(labels: &Labels, node: u64, parents: &[u64], layer: usize) -> Labeling {
    let columns = parents.iter().map(|parent| &labels[parent][..]);
    let distinct: Vec<_> = parent_labels(columns, layer).map(Scalar::to_bytes_le).collect();
    let parents = distinct.into_iter().cycle().take(TOTAL_PARENTS).collect();
    Labeling { parents, layer_index: layer as u32 + 1, node }
}
