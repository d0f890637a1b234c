//! The variables of `StackedCircuit`: a header, then a block for each challenge.

use blstrs::Scalar;
use cuzk_core::WitnessPart;
use filecoin_proofs::DRG_DEGREE;
use storage_proofs_porep::stacked::TOTAL_PARENTS;

use super::{Challenge, Column, PARENTS, Roots, parent_labels, setup};
use crate::CircuitId;
use crate::gadgets::merkle::{self, Paths};
use crate::gadgets::poseidon::{Poseidon, commitment};
use crate::gadgets::sha256::{self, Word};
use crate::gadgets::{SCALAR_BITS, Variables, allocate, public};
use crate::input::{self, Checked};

pub(crate) fn variables(id: CircuitId) -> Variables {
    let setup = setup(id);
    let layers = setup.num_layers;
    let label = sha256::COMPRESSION * 20 + Variables::bits(PARENTS * SCALAR_BITS);
    let column = Variables::wide(layers + Poseidon::of_arity(layers).variables());
    let block = merkle::variables(id.data_tree())
        + merkle::variables(id.replica_tree()) * (PARENTS + 2)
        + column * (PARENTS + 1)
        + label * layers;
    Variables::wide(400) + block * setup.challenges.num_challenges_per_partition()
}

/// Also gives the bits of the replica id, with which every label starts.
pub(super) fn header(replica_id: Scalar, roots: Roots) -> (WitnessPart, [Word; 8]) {
    let mut part = WitnessPart::default();
    let out = &mut part;
    public(out, replica_id);
    let replica_id = sha256::words(out, &replica_id);
    public(out, roots.comm_d);
    public(out, commitment(roots.comm_c, roots.comm_r_last));
    allocate(out, &[roots.comm_r_last, roots.comm_c]);
    Poseidon::of_arity(2).synthesize(out, &[roots.comm_c, roots.comm_r_last]);
    (part, replica_id)
}

impl Challenge {
    pub(super) fn synthesize(
        &self,
        out: &mut WitnessPart,
        id: CircuitId,
        replica_id: &[Word; 8],
    ) -> Checked<()> {
        let [mut tree_d, mut tree_c, mut tree_r] =
            [id.data_tree(), id.replica_tree(), id.replica_tree()].map(Paths::new);
        let layers = self.parents[0].labels.len();
        let column_hash = Poseidon::of_arity(layers);

        out.push(self.data.leaf);
        tree_d.include(out, "comm_d_proofs", self.data.leaf, &self.data)?;
        let mut parent = |parent: &Column| {
            allocate(out, &parent.labels);
            let leaf = column_hash.synthesize(out, &parent.labels);
            tree_c.include(out, "the column's inclusion_proof", leaf, &parent.opening)
        };
        input::each("drg_parents", &self.parents[..DRG_DEGREE], &mut parent)?;
        input::each("exp_parents", &self.parents[DRG_DEGREE..], &mut parent)?;

        out.push_bits(self.data.node, 64);
        out.push_input(Scalar::from(self.data.node));
        let labels: Vec<_> = (0..layers).map(|layer| self.label(out, replica_id, layer)).collect();

        let encoded = labels[layers - 1] + self.data.leaf;
        out.push(encoded);
        tree_r.include(out, "comm_r_last_proof, from the encoded node,", encoded, &self.replica)?;
        let leaf = column_hash.synthesize(out, &labels);
        tree_c.include(out, "c_x, from the computed labels,", leaf, &self.column)
    }

    /// The node's label in `layer`, counted from zero.
    fn label(&self, out: &mut WitnessPart, replica_id: &[Word; 8], layer: usize) -> Scalar {
        let columns = self.parents.iter().map(|parent| &parent.labels[..]);
        let parents: Vec<_> =
            parent_labels(columns, layer).map(|label| sha256::words(out, label)).collect();
        let mut place = [Word::constant(0); 8];
        place[0] = Word::constant(layer as u32 + 1);
        place[1] = Word::allocated((self.data.node >> 32) as u32);
        place[2] = Word::allocated(self.data.node as u32);
        let mut message = vec![*replica_id, place];
        message.extend(parents.iter().cycle().take(TOTAL_PARENTS));
        sha256::hash(out, &message)
    }
}
