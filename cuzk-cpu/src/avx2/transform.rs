//! The number-theoretic transform, by Bailey's four steps.
//!
//! The values are laid out as a square. Transforming its columns, multiplying entry `j` of the
//! row for frequency `k` by `root^(j k)`, and transforming its rows gives the whole transform.
//! Sixteen columns or rows go through the same butterflies at once, each in a lane.
//!
//! Only products are reduced. A stage adds at most 0.66r to a value and 2^47 to a limb, so
//! the 16 stages of the longest line stay within what `reduced` and `carried` take.

use std::array::from_fn;
use std::iter::zip;

use blst::blst_fr;
use blstrs::Scalar;
use ff::Field as _;
use rayon::prelude::*;

use super::LANES;
use super::limbs::{self, Field, Limb, carried, load, minus, plus};
use crate::ntt::{reversed, reversed_powers};

const LIMBS: usize = 6;
type Elements = [Limb; LIMBS];

impl Field<4, LIMBS> for Scalar {
    const MODULUS: [u64; 4] = [
        0xffff_ffff_0000_0001,
        0x53bd_a402_fffe_5bfe,
        0x3339_d808_09a1_d805,
        0x73ed_a753_299d_7d48,
    ];
    const NEGATED_INVERSE: f64 = -0x1_0000_0001_i64 as f64;

    #[inline(always)]
    fn words(self) -> [u64; 4] {
        blst_fr::from(self).l
    }
}

/// Takes a number below 2r.
#[inline(always)]
fn scalar(l: [u64; 4]) -> Scalar {
    let (value, modulus) = (Scalar::from(blst_fr { l }), blst_fr { l: Scalar::MODULUS });
    // blst adds the modulus back if the difference is negative.
    if l[3] < modulus.l[3] { value } else { value - Scalar::from(modulus) }
}

/// The transform by `root` of at least 256 values, times `scale`. `REVERSING` goes from natural
/// to bit-reversed order, and otherwise it goes back.
#[target_feature(enable = "avx2,fma")]
pub(crate) fn transform<const REVERSING: bool>(values: &mut [Scalar], root: Scalar, scale: Scalar) {
    let height = 1 << (values.len().ilog2() / 2);
    let width = values.len() / height;
    // A shorter line's twiddles are the first of a longer one's.
    let twiddles = reversed_powers(Scalar::ONE, root.pow_vartime([height as u64]), width / 2);
    let in_one_lane = |twiddle: &Scalar| factors([twiddle; LANES]).map(|limb| limb.0[0]);
    let twiddles: Vec<_> = twiddles.par_iter().map(in_one_lane).collect();
    if REVERSING {
        columns::<REVERSING>(values, width, &twiddles);
    }
    let ratios = reversed_powers(Scalar::ONE, root, height);
    let bands = values.par_chunks_mut(LANES * width).zip(ratios.as_chunks().0);
    bands.for_each_init(
        || vec![Elements::default(); width],
        |line, (band, ratios)| rows::<REVERSING>(band, line, scale, ratios, &twiddles),
    );
    if !REVERSING {
        columns::<REVERSING>(values, width, &twiddles);
    }
}

/// Where [`butterflies`] wants, and leaves, entry `index` of a line.
#[inline(always)]
fn place<const REVERSING: bool>(index: usize, length: usize) -> usize {
    if REVERSING { index } else { reversed(index, length) }
}

#[target_feature(enable = "avx2,fma")]
fn columns<const REVERSING: bool>(values: &mut [Scalar], width: usize, twiddles: &[[f64; LIMBS]]) {
    let height = values.len() / width;
    let mut bands: Vec<_> = (0..width / LANES).map(|_| Vec::with_capacity(height)).collect();
    for row in values.chunks_mut(width) {
        zip(&mut bands, row.as_chunks_mut::<LANES>().0).for_each(|(band, part)| band.push(part));
    }
    bands.into_par_iter().for_each_init(
        || vec![Elements::default(); height],
        |line, band| {
            for (index, part) in band.iter().enumerate() {
                line[place::<REVERSING>(index, height)] = load(part.each_ref());
            }
            butterflies(line, 0, twiddles);
            for (index, part) in band.into_iter().enumerate() {
                let words = store(&line[place::<REVERSING>(index, height)]);
                zip(part, &words).for_each(|(value, words)| *value = scalar(*words));
            }
        },
    );
}

/// Transforms sixteen rows. On the side that is in natural order, entry `j` of each is multiplied
/// by `scale * ratio^j`.
#[target_feature(enable = "avx2,fma")]
fn rows<const REVERSING: bool>(
    band: &mut [Scalar],
    line: &mut [Elements],
    scale: Scalar,
    ratios: &[Scalar; LANES],
    twiddles: &[[f64; LIMBS]],
) {
    let (width, ratio, mut power) =
        (line.len(), factors(ratios.each_ref()), factors([&scale; LANES]));
    let mut twist = |value: &Elements| {
        let twisted = product(&carried(value), &power);
        power = product(&power, &ratio);
        twisted
    };
    for index in 0..width {
        let value = load(from_fn(|lane| &band[lane * width + index]));
        line[place::<REVERSING>(index, width)] = if REVERSING { twist(&value) } else { value };
    }
    butterflies(line, 0, twiddles);
    for index in 0..width {
        let value = &line[place::<REVERSING>(index, width)];
        let words = if REVERSING { store(value) } else { store(&twist(value)) };
        zip(0.., &words).for_each(|(lane, words)| band[lane * width + index] = scalar(*words));
    }
}

/// All the stages of block `block`, from natural to bit-reversed order, depth first.
#[target_feature(enable = "avx2,fma")]
fn butterflies(line: &mut [Elements], block: usize, twiddles: &[[f64; LIMBS]]) {
    let twiddle = twiddles[block].map(|limb| Limb([limb; LANES]));
    // Block zero's twiddle is one. Past the first stage, its product is what bounds the values.
    let is_first_stage = block == 0 && line.len() >= 2 * twiddles.len();
    let (low, high) = line.split_at_mut(line.len() / 2);
    for (low, high) in zip(&mut *low, &mut *high) {
        let twisted = if is_first_stage { *high } else { product(&carried(high), &twiddle) };
        *high = minus(low, &twisted);
        *low = plus(low, &twisted);
    }
    if low.len() > 1 {
        butterflies(low, 2 * block, twiddles);
        butterflies(high, 2 * block + 1, twiddles);
    }
}

/// Scalars in the form that [`product`] takes as a factor. It divides by 2^288, and blst keeps
/// a scalar times 2^256.
#[target_feature(enable = "avx2,fma")]
fn factors(scalars: [&Scalar; LANES]) -> Elements {
    let surplus = Scalar::from(1 << 32);
    load(scalars.map(|scalar| scalar * surplus).each_ref())
}

#[target_feature(enable = "avx2,fma")]
fn product(a: &Elements, b: &Elements) -> Elements {
    let mut product = Elements::default();
    limbs::multiply::<Scalar, _, _>(&mut product, a, b);
    product
}

#[target_feature(enable = "avx2,fma")]
fn store(value: &Elements) -> [[u64; 4]; LANES] {
    limbs::store(&limbs::reduced::<Scalar, _, _>(value))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::avx2::is_present;

    /// `count` times `value`, by additions alone: as it is stored, and after a product with itself.
    #[target_feature(enable = "avx2,fma")]
    fn grown(value: &Scalar, count: i64) -> [Scalar; 2] {
        let (step, mut sum) = (load([value; LANES]), Elements::default());
        for _ in 0..count.abs() {
            sum = if count < 0 { minus(&sum, &step) } else { plus(&sum, &step) };
        }
        [sum, product(&carried(&sum), &factors([value; LANES]))].map(|sum| scalar(store(&sum)[0]))
    }

    /// Only a transform of 2^32 values could come near these bounds.
    #[test]
    #[cfg_attr(host_lacks = "avx2", ignore = "skipped: this processor has no AVX2")]
    fn values_may_grow_sixteenfold() {
        assert!(is_present());
        let stored = [[1, 0, 0, 0], [!0, !0, !0, !0 >> 16], [!0, !0, !0, 0x73ec_ffff_ffff_ffff]];
        let edges = stored.map(|l| Scalar::from(blst_fr { l }));
        for value in edges.into_iter().flat_map(|edge| [edge, -edge]) {
            for count in -16..=16i64 {
                let size = value * Scalar::from(count.unsigned_abs());
                let expected = if count < 0 { -size } else { size };
                // SAFETY: the processor has AVX2 and FMA.
                assert_eq!(unsafe { grown(&value, count) }, [expected, expected * value]);
            }
        }
    }
}
