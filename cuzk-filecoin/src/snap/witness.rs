//! The variables of `EmptySectorUpdateCircuit`: a header, then a block for each challenge.

use blstrs::Scalar;
use cuzk_core::WitnessPart;
use ff::{Field, PrimeField};
use storage_proofs_update::PublicParams;
use storage_proofs_update::constants::{h_default, h_select, hs};

use super::{Challenge, Commitments, Partition, params};
use crate::CircuitId;
use crate::gadgets::merkle::{self, check_root, climb, select};
use crate::gadgets::poseidon::Poseidon;
use crate::gadgets::{SCALAR_BITS, Variables, allocate, decompose, public, sha256};
use crate::input::Checked;
use crate::merkle::{Hash, Tree};

/// The digests from which a partition's challenges are cut. Each is an index, the variables
/// of its hash, and the bits of the result.
pub(super) struct Digests {
    /// A challenge's bits, but for those that the partition fixes.
    pub challenge_bits: usize,
    challenges_each: usize,
    count: usize,
}

impl Digests {
    pub fn new(params: &PublicParams) -> Self {
        let challenge_bits = params.challenge_bit_len - params.partition_bit_len;
        let challenges_each = Scalar::CAPACITY as usize / challenge_bits;
        let count = params.challenge_count.div_ceil(challenges_each);
        Self { challenge_bits, challenges_each, count }
    }

    fn stride() -> usize {
        1 + Poseidon::randomness().variables() + SCALAR_BITS
    }

    pub fn variables(&self) -> usize {
        self.count * Self::stride()
    }

    /// Where the bits of `challenge` start among these variables.
    pub fn offset(&self, challenge: usize) -> usize {
        let digest = challenge / self.challenges_each;
        let slot = challenge % self.challenges_each;
        (digest + 1) * Self::stride() - SCALAR_BITS + slot * self.challenge_bits
    }

    fn synthesize(&self, out: &mut WitnessPart, comm_r_new: Scalar, partition: usize) {
        for index in partition * self.count..(partition + 1) * self.count {
            let index = Scalar::from(index as u64);
            out.push(index);
            let digest = Poseidon::randomness().synthesize(out, &[comm_r_new, index]);
            decompose(out, &digest);
        }
    }
}

/// The part of the data tree below one node of the apex.
pub(super) fn below_apex(params: &PublicParams) -> Tree {
    let bits = params.challenge_bit_len - params.partition_bit_len - params.apex_leaf_bit_len;
    Tree { hash: Hash::Sha256, node_bits: bits as u32 }
}

pub(crate) fn variables(id: CircuitId) -> Variables {
    let params = params(id);
    let apex = params.apex_leaf_count;
    let hash = Poseidon::randomness().variables();
    let header = Variables::wide(20 + 3 * hash + apex + Digests::new(&params).variables())
        + sha256::PAIR * (apex + params.partition_bit_len);
    let block = Variables::wide(20 + hash + apex)
        + merkle::variables(id.replica_tree()) * 2
        + merkle::variables(below_apex(&params));
    header + block * params.challenge_count
}

impl Partition {
    /// Also gives phi, from which the factors of the encoding are drawn.
    pub(super) fn header(
        &self,
        params: &PublicParams,
        Commitments { comm_r_old, comm_d_new, comm_r_new }: Commitments,
        index: usize,
    ) -> Checked<(WitnessPart, Scalar)> {
        let mut part = WitnessPart::default();
        let out = &mut part;
        let nodes = params.sector_nodes;
        let index_bits = params.partition_bit_len;
        let selector = index as u64 | h_select(nodes, h_default(nodes)) << index_bits;
        public(out, Scalar::from(selector));
        out.push_bits(selector, index_bits + hs(nodes).len());
        out.push(Scalar::from(index as u64));
        [comm_r_old, comm_d_new, comm_r_new].into_iter().for_each(|each| public(out, each));
        let phi = Poseidon::randomness().synthesize(out, &[comm_d_new, comm_r_old]);

        let Challenge { old, data, new } = &self.challenges[0];
        let above_apex = &data.siblings[data.siblings.len() - index_bits..];
        allocate(out, &[self.comm_c, old.root, new.root]);
        allocate(out, &self.apex);
        allocate(out, above_apex);
        Poseidon::of_arity(2).synthesize(out, &[self.comm_c, old.root]);
        Poseidon::of_arity(2).synthesize(out, &[self.comm_c, new.root]);

        let mut row = self.apex.clone();
        while row.len() > 1 {
            row = row.chunks(2).map(|pair| sha256::hash_pair(out, &pair[0], &pair[1])).collect();
        }
        let top = Tree { hash: Hash::Sha256, node_bits: index_bits as u32 };
        check_root("apex_leafs", climb(out, top, row[0], index as u64, above_apex), comm_d_new)?;

        Digests::new(params).synthesize(out, comm_r_new, index);
        Ok((part, phi))
    }
}

impl Challenge {
    pub(super) fn synthesize(
        &self,
        out: &mut WitnessPart,
        id: CircuitId,
        phi: Scalar,
        apex: &[Scalar],
    ) -> Checked<()> {
        let params = params(id);
        let node = self.data.node;
        let nodes = params.sector_nodes;
        let h = h_default(params.sector_nodes);

        // The circuit takes the node's top bits for each allowed h, and keeps the chosen one.
        let top_bits = |h| Scalar::from(node >> (params.challenge_bit_len - h));
        for (position, allowed) in hs(nodes).into_iter().enumerate() {
            let chosen = h_select(nodes, h) == 1 << position;
            out.push(top_bits(allowed));
            out.push(if chosen { top_bits(allowed) } else { Scalar::ZERO });
        }
        out.push(top_bits(h));
        let rho = Poseidon::randomness().synthesize(out, &[phi, top_bits(h)]);

        let scaled = self.data.leaf * rho;
        let encoded = self.old.leaf + scaled;
        allocate(out, &[self.old.leaf, self.data.leaf, scaled, encoded]);
        for (field, leaf, opening) in [
            ("proof_r_old", self.old.leaf, &self.old),
            ("proof_r_new, from the encoded node,", encoded, &self.new),
        ] {
            allocate(out, &opening.siblings);
            let root = climb(out, id.replica_tree(), leaf, node, &opening.siblings);
            check_root(field, root, opening.root)?;
        }

        let below = below_apex(&params);
        let apex_node = select(out, apex, (node >> below.node_bits) as usize);
        let siblings = &self.data.siblings[..below.siblings()];
        allocate(out, siblings);
        check_root("proof_d_new", climb(out, below, self.data.leaf, node, siblings), apex_node)
    }
}
