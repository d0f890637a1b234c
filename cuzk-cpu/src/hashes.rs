//! Poseidon hashes, on the widest instructions that the processor has.

use cuzk_core::Result;
use cuzk_core::backend::{Grouping, Hashes, Node, Poseidon, check_preimages};

use crate::Cpu;
use crate::algebra::poseidon::{OneByOne, hash_all};

impl Hashes for Cpu {
    fn hash(
        &self,
        poseidon: &Poseidon,
        grouping: Grouping,
        nodes: &[Node],
        digests: &mut [Node],
    ) -> Result<()> {
        check_preimages(poseidon, nodes, digests)?;
        #[cfg(target_arch = "x86_64")]
        if crate::simd::hash(poseidon, grouping, nodes, digests) {
            return Ok(());
        }
        hash_all(OneByOne, poseidon, grouping, nodes, digests);
        Ok(())
    }
}
