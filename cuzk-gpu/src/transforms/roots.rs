//! The table of roots of unity, as ntt.h lays it out.

use blstrs::Scalar;
use cuzk_core::backend::{geometric_series, root_of_unity};
use ff::{Field, PrimeField};

use super::inverse;
use crate::kernels::ntt::{HIGH_BITS, LOG_TILE};
use crate::kernels::tasks::NEGATIVE;
use crate::scalars::{from_limbs, limbs};

type Limbs = [u64; 4];

pub(super) fn table() -> Vec<Limbs> {
    let high = reversed_powers(root_of_unity(HIGH_BITS as u32), HIGH_BITS);
    high.iter().map(limbs).chain(stored_roots().flatten()).collect()
}

/// The first 2^bits powers of `root`, in bit-reversed order.
fn reversed_powers(root: Scalar, bits: usize) -> Vec<Scalar> {
    let powers = geometric_series(Scalar::ONE, root, 1 << bits);
    (0..1u32 << bits).map(|index| powers[(index.reverse_bits() >> (32 - bits)) as usize]).collect()
}

fn stored_roots() -> impl Iterator<Item = [Limbs; 2]> {
    let low = geometric_series(Scalar::ONE, Scalar::ROOT_OF_UNITY, 1 << (32 - HIGH_BITS));
    let root = root_of_unity(LOG_TILE as u32);
    let blocks = [root, inverse(root)].map(|root| reversed_powers(root, LOG_TILE - 1));
    low.into_iter().chain(blocks.concat()).map(stored)
}

/// The two multiples of a root and those of its negative add up to twice the modulus, so the
/// lesser two are small enough for `fr_mul_stored`.
fn stored(root: Scalar) -> [Limbs; 2] {
    let over_2_to_the_128 = from_limbs([0, 0, 1, 0]);
    let [plain, mut negated] =
        [root, -root].map(|root| [limbs(&(root * over_2_to_the_128)), limbs(&root)]);
    if size(plain) < size(negated) {
        return plain;
    }
    negated[0][3] |= (NEGATIVE as u64) << 32;
    negated
}

/// The sum of two multiples' top limbs, without the mark of a negative.
fn size([shifted, whole]: [Limbs; 2]) -> u64 {
    (shifted[3] & u64::MAX >> 1) + whole[3]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stored_root_is_small_enough_and_one_is_not_negated() {
        let top_of_modulus = bytemuck::cast::<_, Limbs>((-Scalar::ONE).to_bytes_le())[3];
        assert!(stored_roots().all(|multiples| size(multiples) + 1 < top_of_modulus));
        // The kernels skip the product for block 0, but not the swap.
        assert_eq!(stored(Scalar::ONE), [[0, 0, 1, 0], limbs(&Scalar::ONE)]);
    }
}
