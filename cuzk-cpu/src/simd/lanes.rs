//! Picks the vector instructions that this processor has.

use blstrs::Scalar;
use cuzk_core::backend::{Grouping, Node, Poseidon};

use super::POINTS_PER_GROUP;
use super::{avx2, four_step, ifma};
use crate::algebra::affine::Affine;
use crate::algebra::field::{Fp, MODULUS};
use crate::algebra::pairs::Pair;
use crate::algebra::poseidon::hash_all;
use crate::simd::avx2::Avx2;
use crate::simd::ifma::Ifma;

/// Sets `p` to `p + q` in as many of the first pairs as it can, and says how many that was.
pub(crate) fn add_pairs(pairs: &mut [Pair<Fp>]) -> usize {
    let added = match (Ifma::new(), Avx2::new()) {
        (Some(lanes), _) => add_with_ifma(lanes, pairs),
        (_, Some(lanes)) => add_with_avx2(lanes, pairs),
        _ => None,
    };
    added.unwrap_or(0)
}

/// Transforms `values` if it can, and says whether it did.
pub(crate) fn transform<const REVERSING: bool>(
    values: &mut [Scalar],
    root: Scalar,
    scale: Scalar,
) -> bool {
    // A shorter one is mostly setting up, and has too few bands to share among threads.
    if values.len() < 1 << 12 {
        return false;
    }
    match (Ifma::new(), Avx2::new()) {
        (Some(lanes), _) => four_step::transform::<REVERSING, _>(lanes, values, root, scale),
        (_, Some(lanes)) => four_step::transform::<REVERSING, _>(lanes, values, root, scale),
        _ => return false,
    }
    true
}

/// Fills `digests` if it can, and says whether it did.
pub(crate) fn hash(
    poseidon: &Poseidon,
    grouping: Grouping,
    nodes: &[Node],
    digests: &mut [Node],
) -> bool {
    match (Ifma::new(), Avx2::new()) {
        (Some(lanes), _) => hash_all(lanes, poseidon, grouping, nodes, digests),
        (_, Some(lanes)) => hash_all(lanes, poseidon, grouping, nodes, digests),
        _ => return false,
    }
    true
}

type Decoded = [Affine<Fp>; POINTS_PER_GROUP];

/// Decodes a whole group of points if it can: none may be the identity or damaged.
pub(crate) fn decode(bytes: &[u8]) -> Option<Decoded> {
    match Ifma::new() {
        Some(lanes) => decode_with_ifma(lanes, bytes),
        None => decode_with_avx2(Avx2::new()?, bytes),
    }
}

fn decode_with_ifma(_: Ifma, bytes: &[u8]) -> Option<Decoded> {
    let mut points = coordinates(bytes)?;
    for part in points.as_chunks_mut().0 {
        // SAFETY: an `Ifma` shows that the processor has IFMA.
        *part = unsafe { ifma::decode_group(part) }?;
    }
    Some(points)
}

fn decode_with_avx2(_: Avx2, bytes: &[u8]) -> Option<Decoded> {
    let plain = coordinates(bytes)?;
    // SAFETY: an `Avx2` shows that the processor has AVX2 and FMA.
    unsafe { avx2::decode_group(&plain) }
}

/// The plain numbers of a whole group, if each is below p and no point needs special care.
fn coordinates(bytes: &[u8]) -> Option<Decoded> {
    let numbers: &[[u8; 48]; 2 * POINTS_PER_GROUP] = bytes.as_chunks().0.try_into().ok()?;
    let number = |index: usize| {
        let words = numbers[index].as_chunks().0;
        Fp { l: std::array::from_fn(|word| u64::from_be_bytes(words[5 - word])) }
    };
    let plain: Decoded =
        std::array::from_fn(|lane| Affine { x: number(2 * lane), y: number(2 * lane + 1) });
    // A flag in the top bits fails this too.
    let is_small = |point: &Affine<Fp>| point.x.l[5].max(point.y.l[5]) < MODULUS[5];
    // blst refuses the two points with x = 0, whose order is three.
    let is_usual = |point: &Affine<Fp>| is_small(point) && point.x.l[0] != 0;
    plain.iter().all(is_usual).then_some(plain)
}

fn add_with_ifma(_: Ifma, pairs: &mut [Pair<Fp>]) -> Option<usize> {
    let groups = chords(pairs)?;
    // SAFETY: an `Ifma` shows that the processor has IFMA.
    unsafe { ifma::add_groups(groups) };
    Some(groups.as_flattened().len())
}

fn add_with_avx2(_: Avx2, pairs: &mut [Pair<Fp>]) -> Option<usize> {
    let groups = chords(pairs)?;
    // SAFETY: an `Avx2` shows that the processor has AVX2 and FMA.
    unsafe { avx2::add_groups(groups) };
    Some(groups.as_flattened().len())
}

/// The whole groups, if there are some and none has a doubling or a point with its negative.
fn chords<const LANES: usize>(pairs: &mut [Pair<Fp>]) -> Option<&mut [[Pair<Fp>; LANES]]> {
    let (groups, _) = pairs.as_chunks_mut();
    (!groups.is_empty() && !groups.as_flattened().iter().any(Pair::shares_x)).then_some(groups)
}

#[cfg(test)]
mod tests {
    use blstrs::G1Projective;
    use cuzk_core::backend::{geometric_series, root_of_unity};
    use ff::{Field, PrimeField};
    use group::{Curve, Group};

    use super::*;
    use crate::algebra::field::Coordinate;
    use crate::algebra::pairs::add_one_by_one;
    use crate::algebra::poseidon::tests::check_hashes;
    use crate::simd::four_step::Lanes;
    use crate::transforms::ntt::one_by_one;

    /// Every choice of four coordinates from some that strain the bounds. The chord's formula
    /// does not need its points to be on the curve.
    fn pairs() -> Vec<Pair<Fp>> {
        let small = |value| Fp { l: [value, 0, 0, 0, 0, 0] };
        let all_ones = Fp { l: [!0, !0, !0, !0, !0, !0 >> 4] };
        let arbitrary = [all_ones.square(), all_ones.inverse()];
        let positive = [small(1), small(2), Fp { l: [0, 0, 0, 0, 0, 1 << 60] }, all_ones];
        let signed = positive.into_iter().chain(arbitrary).flat_map(|x| [x, x.negate_if(true)]);
        let edges: Vec<_> = signed.chain([small(0)]).collect();
        let points = || edges.iter().flat_map(|&x| edges.iter().map(move |&y| Affine { x, y }));
        let pairs = points().flat_map(|p| points().map(move |q| Pair { p, q, bucket: 0 }));
        pairs.filter(|pair| !pair.shares_x()).collect()
    }

    fn check(add: impl Fn(&mut [Pair<Fp>]) -> Option<usize>, lanes: usize) {
        let mut expected = pairs();
        add_one_by_one(&mut expected, &mut Vec::new());
        for size in [8, 27, 512] {
            for (batch, expected) in pairs().chunks_mut(size).zip(expected.chunks(size)) {
                let done = add(batch).unwrap_or(0);
                assert_eq!(done, batch.len() / lanes * lanes);
                for (found, expected) in batch[..done].iter().zip(expected) {
                    assert_eq!((found.p.x, found.p.y), (expected.p.x, expected.p.y));
                }
            }
        }
    }

    #[test]
    #[cfg_attr(host_lacks = "ifma", ignore = "skipped: this processor has no AVX-512 IFMA")]
    fn ifma_adds_as_blst_does() {
        check(|pairs| add_with_ifma(Ifma::new().unwrap(), pairs), 8);
    }

    #[test]
    #[cfg_attr(host_lacks = "avx2", ignore = "skipped: this processor has no AVX2")]
    fn avx2_adds_as_blst_does() {
        check(|pairs| add_with_avx2(Avx2::new().unwrap(), pairs), 16);
    }

    fn check_transform<const REVERSING: bool, const L: usize>(
        lanes: impl Lanes<L>,
        values: &[Scalar],
        scale: Scalar,
    ) {
        let mut found = values.to_vec();
        let mut expected = values.to_vec();
        let root = root_of_unity(values.len().ilog2());
        four_step::transform::<REVERSING, L>(lanes, &mut found, root, scale);
        one_by_one::<REVERSING>(&mut expected, root, scale);
        assert!(found == expected, "{} values from {:?}", values.len(), values[0]);

        // The choice of instructions must not fall back to the plain path.
        found.copy_from_slice(values);
        assert!(transform::<REVERSING>(&mut found, root, scale));
        assert!(found == expected, "{} values, by the chosen instructions", values.len());
    }

    fn check_transforms<const L: usize>(lanes: impl Lanes<L>) {
        let largest = -Scalar::from(blst::blst_fr { l: [1, 0, 0, 0] });
        let series = [(Scalar::ZERO, 1), (largest, 1), (Scalar::DELTA, 0), (Scalar::DELTA, 7)];
        for ((first, ratio), size) in
            series.into_iter().flat_map(|it| [12, 13, 16].map(|n| (it, n)))
        {
            let values = geometric_series(first, ratio.into(), 1 << size);
            check_transform::<true, L>(lanes, &values, Scalar::TWO_INV);
            check_transform::<false, L>(lanes, &values, Scalar::ONE);
        }
    }

    #[test]
    #[cfg_attr(host_lacks = "ifma", ignore = "skipped: this processor has no AVX-512 IFMA")]
    fn ifma_transforms_as_blst_does() {
        check_transforms(Ifma::new().unwrap());
    }

    #[test]
    #[cfg_attr(host_lacks = "avx2", ignore = "skipped: this processor has no AVX2")]
    fn avx2_transforms_as_blst_does() {
        check_transforms(Avx2::new().unwrap());
    }

    #[test]
    #[cfg_attr(host_lacks = "ifma", ignore = "skipped: this processor has no AVX-512 IFMA")]
    fn ifma_decodes_as_blst_does_and_takes_no_point_that_blst_refuses() {
        check_decoding(|bytes| decode_with_ifma(Ifma::new().unwrap(), bytes));
    }

    #[test]
    #[cfg_attr(host_lacks = "avx2", ignore = "skipped: this processor has no AVX2")]
    fn avx2_decodes_as_blst_does_and_takes_no_point_that_blst_refuses() {
        check_decoding(|bytes| decode_with_avx2(Avx2::new().unwrap(), bytes));
    }

    #[test]
    #[cfg_attr(host_lacks = "ifma", ignore = "skipped: this processor has no AVX-512 IFMA")]
    fn ifma_hashes_as_the_definition_does() {
        check_hashes(Ifma::new().unwrap());
    }

    #[test]
    #[cfg_attr(host_lacks = "avx2", ignore = "skipped: this processor has no AVX2")]
    fn avx2_hashes_as_the_definition_does() {
        check_hashes(Avx2::new().unwrap());
    }

    fn check_decoding(decode: fn(&[u8]) -> Option<Decoded>) {
        let point = |index: u64| (G1Projective::generator() * Scalar::from(index)).to_affine();
        let good: Vec<_> = (1..=16).flat_map(|index| point(index).to_uncompressed()).collect();
        for (found, bytes) in decode(&good).unwrap().iter().zip(good.chunks(96)) {
            let expected = Affine::<Fp>::decode(bytes).unwrap();
            assert_eq!((found.x, found.y), (expected.x, expected.y));
        }
        for bit in 0..8 * good.len() {
            let mut bad = good.clone();
            bad[bit / 8] ^= 1 << (bit % 8);
            assert!(decode(&bad).is_none(), "bit {bit}");
        }
        // The last point's y plus p, and then (0, 2), both of which satisfy the curve's equation.
        let mut bad = good.clone();
        let mut carry = false;
        for (word, limb) in bad.as_chunks_mut().0.iter_mut().rev().zip(MODULUS) {
            let sum;
            (sum, carry) = u64::from_be_bytes(*word).carrying_add(limb, carry);
            *word = sum.to_be_bytes();
        }
        assert!(decode(&bad).is_none());
        let mut bad = good;
        bad[..96].fill(0);
        bad[95] = 2;
        assert!(decode(&bad).is_none());
    }
}
