//! Picks the vector instructions that add points of G1 on this processor.

use crate::buckets::Pair;
use crate::field::Fp;
use crate::{avx2, ifma};

/// Sets `p` to `p + q` in as many of the first pairs as it can, and says how many that was.
pub(crate) fn add_pairs(pairs: &mut [Pair<Fp>]) -> usize {
    if ifma::is_present() { with_ifma(pairs) } else { with_avx2(pairs) }
}

fn with_ifma(pairs: &mut [Pair<Fp>]) -> usize {
    let Some(groups) = chords(pairs).filter(|_| ifma::is_present()) else {
        return 0;
    };
    // SAFETY: the processor has IFMA.
    unsafe { ifma::add_groups(groups) };
    groups.as_flattened().len()
}

fn with_avx2(pairs: &mut [Pair<Fp>]) -> usize {
    let Some(groups) = chords(pairs).filter(|_| avx2::is_present()) else {
        return 0;
    };
    // SAFETY: the processor has AVX2 and FMA.
    unsafe { avx2::add_groups(groups) };
    groups.as_flattened().len()
}

/// The whole groups, if there are some and none has a doubling or a point with its negative.
fn chords<const LANES: usize>(pairs: &mut [Pair<Fp>]) -> Option<&mut [[Pair<Fp>; LANES]]> {
    let (groups, _) = pairs.as_chunks_mut();
    (!groups.is_empty() && !groups.as_flattened().iter().any(Pair::shares_x)).then_some(groups)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::affine::Affine;
    use crate::buckets::add_one_by_one;
    use crate::field::Coordinate;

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

    fn check(add: fn(&mut [Pair<Fp>]) -> usize, lanes: usize) {
        let mut expected = pairs();
        add_one_by_one(&mut expected, &mut Vec::new());
        for size in [8, 27, 512] {
            for (batch, expected) in pairs().chunks_mut(size).zip(expected.chunks(size)) {
                let done = add(batch);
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
        check(with_ifma, 8);
    }

    #[test]
    #[cfg_attr(host_lacks = "avx2", ignore = "skipped: this processor has no AVX2")]
    fn avx2_adds_as_blst_does() {
        check(with_avx2, 16);
    }
}
