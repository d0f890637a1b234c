//! Elements of a prime field as signed limbs of 48 bits, each an integer held in a double.
//!
//! Values are only congruent to what they stand for. Where a product of limbs is rounded, a second
//! multiply-add recovers the rest. The compiler turns each loop over the lanes into vector
//! instructions.

use super::LANES;

pub(super) const BITS: usize = 48;
pub(super) const MASK: u64 = (1 << BITS) - 1;
const RADIX: f64 = (1u64 << BITS) as f64;
/// Doubles within 2^51 of this are one apart, so adding it puts an integer into the low bits.
const INTEGERS: f64 = (3u64 << 51) as f64;
/// Doubles within 2^99 of this are 2^48 apart, so adding it rounds a limb away.
const ANCHOR: f64 = INTEGERS * RADIX;

/// One of blst's fields, whose elements take `W` words there and `N` limbs here.
pub(super) trait Field<const W: usize, const N: usize>: Copy {
    const MODULUS: [u64; W];
    /// `-1 / p` modulo 2^48, within 2^47 of zero.
    const NEGATED_INVERSE: f64;
    /// The modulus, in limbs of at most 2^47.
    const P: [f64; N] = {
        let mut limbs = [0.0; N];
        let mut bit = 0;
        while bit < 64 * W {
            limbs[bit / BITS] +=
                ((Self::MODULUS[bit / 64] >> (bit % 64) & 1) << (bit % BITS)) as f64;
            bit += 1;
            if bit % BITS == 0 && limbs[bit / BITS - 1] > RADIX / 2.0 {
                limbs[bit / BITS - 1] -= RADIX;
                limbs[bit / BITS] += 1.0;
            }
        }
        limbs
    };

    fn words(self) -> [u64; W];
}

/// One limb of each lane's element.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub(crate) struct Limb(pub [f64; LANES]);

#[inline(always)]
fn each_lane(mut value: impl FnMut(usize) -> f64) -> Limb {
    let mut limb = Limb::default();
    for lane in 0..LANES {
        limb.0[lane] = value(lane);
    }
    limb
}

/// The limbs of sixteen elements.
pub(super) trait Limbs: Sized {
    /// Written out, so that each index is a constant and no limb is copied.
    fn each(limb: impl FnMut(usize) -> Limb) -> Self;
}

impl Limbs for [Limb; 6] {
    #[inline(always)]
    fn each(mut limb: impl FnMut(usize) -> Limb) -> Self {
        [limb(0), limb(1), limb(2), limb(3), limb(4), limb(5)]
    }
}

impl Limbs for [Limb; 8] {
    #[inline(always)]
    fn each(mut limb: impl FnMut(usize) -> Limb) -> Self {
        [limb(0), limb(1), limb(2), limb(3), limb(4), limb(5), limb(6), limb(7)]
    }
}

#[inline(never)]
#[target_feature(enable = "avx2,fma")]
pub(super) fn load<F: Field<W, N>, const W: usize, const N: usize>(
    elements: [&F; LANES],
) -> [Limb; N]
where
    [Limb; N]: Limbs,
{
    Limbs::each(
        #[inline(always)]
        |index| {
            let word = index * BITS / 64;
            let shift = index * BITS % 64;
            each_lane(|lane| {
                let l = elements[lane].words();
                let spills = shift + BITS > 64 && word + 1 < W;
                let high = if spills { l[word + 1] << (64 - shift) } else { 0 };
                f64::from_bits(INTEGERS.to_bits() | (l[word] >> shift | high) & MASK) - INTEGERS
            })
        },
    )
}

/// The words of each lane, from what [`reduced`] gives.
#[target_feature(enable = "avx2,fma")]
pub(super) fn store<const W: usize, const N: usize>(limbs: &[Limb; N]) -> [[u64; W]; LANES] {
    let mut elements = [[0; W]; LANES];
    for (lane, words) in elements.iter_mut().enumerate() {
        for (index, limb) in limbs.iter().enumerate() {
            let word = index * BITS / 64;
            let shift = index * BITS % 64;
            let bits = (limb.0[lane] + INTEGERS).to_bits() & MASK;
            words[word] |= bits << shift;
            if shift + BITS > 64 && word + 1 < W {
                words[word + 1] = bits >> (64 - shift);
            }
        }
    }
    elements
}

#[inline(always)]
pub(super) fn plus<const N: usize>(a: &[Limb; N], b: &[Limb; N]) -> [Limb; N]
where
    [Limb; N]: Limbs,
{
    Limbs::each(|index| each_lane(|lane| a[index].0[lane] + b[index].0[lane]))
}

#[inline(always)]
pub(super) fn minus<const N: usize>(a: &[Limb; N], b: &[Limb; N]) -> [Limb; N]
where
    [Limb; N]: Limbs,
{
    Limbs::each(|index| each_lane(|lane| a[index].0[lane] - b[index].0[lane]))
}

/// From limbs below 2^52, the same values in limbs that [`multiply`] takes. The top one must
/// be small already.
#[inline(always)]
pub(super) fn carried<const N: usize>(value: &[Limb; N]) -> [Limb; N]
where
    [Limb; N]: Limbs,
{
    let mut carry = Limb::default();
    Limbs::each(
        #[inline(always)]
        |index| {
            each_lane(|lane| {
                let limb = value[index].0[lane];
                let excess = if index + 1 < N { limb + ANCHOR - ANCHOR } else { 0.0 };
                std::mem::replace(&mut carry.0[lane], excess).mul_add(1.0 / RADIX, limb - excess)
            })
        },
    )
}

/// From values within 16p of zero in limbs below 2^52, the congruent ones from zero to just
/// over p, in unsigned limbs.
#[target_feature(enable = "avx2,fma")]
pub(super) fn reduced<F: Field<W, N>, const W: usize, const N: usize>(
    value: &[Limb; N],
) -> [Limb; N]
where
    [Limb; N]: Limbs,
{
    // The lower limbs, of the value and of 17p, are worth under 32 of the top one. So this never
    // overestimates.
    let multiple = each_lane(|lane| ((value[N - 1].0[lane] - 32.0) * (1.0 / F::P[N - 1])).floor());
    let mut carry = Limb::default();
    Limbs::each(
        #[inline(always)]
        |index| {
            each_lane(|lane| {
                let limb = multiple.0[lane].mul_add(-F::P[index], value[index].0[lane]);
                let sum = limb + carry.0[lane];
                carry.0[lane] = (sum / RADIX).floor();
                carry.0[lane].mul_add(-RADIX, sum)
            })
        },
    )
}

/// A sum of products, as `high - ANCHOR + low`. It must stay within 2^99 of zero.
struct Column {
    high: Limb,
    low: Limb,
}

impl Column {
    #[inline(always)]
    fn new(low: Limb) -> Self {
        Self { high: Limb([ANCHOR; LANES]), low }
    }

    #[inline(always)]
    fn add_product(&mut self, a: &Limb, b: &Limb) {
        for lane in 0..LANES {
            let a = a.0[lane];
            let b = b.0[lane];
            let before = self.high.0[lane];
            self.high.0[lane] = a.mul_add(b, before);
            self.low.0[lane] += a.mul_add(b, before - self.high.0[lane]);
        }
    }

    /// Leaves the next column, after taking a limb of at most 2^47 from this one.
    #[inline(always)]
    fn take_limb(&mut self) -> Limb {
        let limb = each_lane(|lane| self.low.0[lane] - (self.low.0[lane] + ANCHOR - ANCHOR));
        self.advance(&limb, -1.0);
        limb
    }

    /// Leaves the next column, after adding the multiple of p's lowest limb that clears this one.
    #[inline(always)]
    fn take_quotient(&mut self, negated_inverse: f64, lowest: f64) -> Limb {
        let mut product = Column::new(Limb([-0.0; LANES]));
        product.add_product(&self.low, &Limb([negated_inverse; LANES]));
        self.advance(&product.low, lowest);
        product.low
    }

    /// Adds `limb * factor`, which makes the sum a multiple of 2^48, and divides by that.
    #[inline(always)]
    fn advance(&mut self, limb: &Limb, factor: f64) {
        *self = Self::new(each_lane(|lane| {
            let low = limb.0[lane].mul_add(factor, self.low.0[lane]);
            low.mul_add(1.0 / RADIX, self.high.0[lane].mul_add(1.0 / RADIX, -INTEGERS))
        }));
    }
}

/// Sets `product` to `a * b / 2^(48 N)`, within 0.66p of zero and in limbs of at most 2^47.
///
/// The factors' limbs must be within 2^48 of zero, and the top ones within 2^45. With Fp's
/// eight limbs as they are, the fullest column then reaches 7.71 * 2^96, which is below 2^99.
#[inline(never)]
#[target_feature(enable = "avx2,fma")]
pub(super) fn multiply<F: Field<W, N>, const W: usize, const N: usize>(
    product: &mut [Limb; N],
    a: &[Limb; N],
    b: &[Limb; N],
) {
    set_to_products::<F, W, N>(product, &[[a, b]]);
}

/// As [`multiply`], for a sum of products. They share their columns, each of which must stay
/// within 2^99 of zero.
#[inline(always)]
pub(super) fn set_to_products<F: Field<W, N>, const W: usize, const N: usize>(
    sum: &mut [Limb; N],
    terms: &[[&[Limb; N]; 2]],
) {
    set_to_columns::<F, W, N>(
        sum,
        #[inline(always)]
        |column, k| {
            for [a, b] in terms {
                for i in (k + 1).saturating_sub(N)..N.min(k + 1) {
                    column.add_product(&a[i], &b[k - i]);
                }
            }
        },
    );
}

/// As [`multiply`] of `a` by itself, with each product of two distinct limbs made once.
#[inline(never)]
#[target_feature(enable = "avx2,fma")]
pub(super) fn square<F: Field<W, N>, const W: usize, const N: usize>(
    square: &mut [Limb; N],
    a: &[Limb; N],
) where
    [Limb; N]: Limbs,
{
    let twice = plus(a, a);
    set_to_columns::<F, W, N>(
        square,
        #[inline(always)]
        |column, k| {
            for i in (k + 1).saturating_sub(N)..k.div_ceil(2) {
                column.add_product(&twice[i], &a[k - i]);
            }
            if k % 2 == 0 {
                column.add_product(&a[k / 2], &a[k / 2]);
            }
        },
    );
}

/// Divides by `2^(48 N)` the number whose column `k` gets its products from `fill`.
#[inline(always)]
fn set_to_columns<F: Field<W, N>, const W: usize, const N: usize>(
    sum: &mut [Limb; N],
    fill: impl Fn(&mut Column, usize),
) {
    // `sum` holds the quotient first, each limb of which is replaced after its last use.
    let mut column = Column::new(Limb::default());
    for k in 0..N {
        fill(&mut column, k);
        for (i, quotient) in sum[..k].iter().enumerate() {
            column.add_product(quotient, &Limb([F::P[k - i]; LANES]));
        }
        sum[k] = column.take_quotient(F::NEGATED_INVERSE, F::P[0]);
    }
    for k in 0..N {
        fill(&mut column, N + k);
        for (i, quotient) in (k + 1..).zip(&sum[k + 1..]) {
            column.add_product(quotient, &Limb([F::P[N + k - i]; LANES]));
        }
        sum[k] = column.take_limb();
    }
}

/// The sum of `a[i] * multiples[i]`, divided by 2^96: a product by a factor whose multiples are
/// stored, which leaves only two limbs to clear. It takes and gives what [`multiply`] does.
#[inline(always)]
pub(super) fn stored_product<F: Field<W, N>, const W: usize, const N: usize>(
    a: &[Limb; N],
    multiples: &[[f64; N]; N],
) -> [Limb; N] {
    let mut column = Column::new(Limb::default());
    let mut quotients = [Limb::default(); 2];
    let mut product = [Limb::default(); N];
    for k in 0..N + 2 {
        if k < N {
            for (limb, multiple) in a.iter().zip(multiples) {
                column.add_product(limb, &Limb([multiple[k]; LANES]));
            }
        }
        let first = (k + 1).saturating_sub(N);
        for (i, quotient) in (first..).zip(&quotients[first..k.min(2)]) {
            column.add_product(quotient, &Limb([F::P[k - i]; LANES]));
        }
        match k {
            0 | 1 => quotients[k] = column.take_quotient(F::NEGATED_INVERSE, F::P[0]),
            _ => product[k - 2] = column.take_limb(),
        }
    }
    product
}

/// The sum of each value times its weight, divided by 2^48. The values' limbs must be within 2^48
/// of zero, and the weights must add up to under 2^48.
#[target_feature(enable = "avx2,fma")]
pub(super) fn weighted_sum<F: Field<W, N>, const W: usize, const N: usize>(
    values: &[[Limb; N]],
    weights: &[u64],
) -> [Limb; N]
where
    [Limb; N]: Limbs,
{
    let add_column = |column: &mut Column, k: usize| {
        for (value, &weight) in values.iter().zip(weights) {
            column.add_product(&value[k], &Limb([weight as i64 as f64; LANES]));
        }
    };
    let mut column = Column::new(Limb::default());
    add_column(&mut column, 0);
    let quotient = column.take_quotient(F::NEGATED_INVERSE, F::P[0]);
    Limbs::each(
        #[inline(always)]
        |index| {
            if index + 1 < N {
                add_column(&mut column, index + 1);
                column.add_product(&quotient, &Limb([F::P[index + 1]; LANES]));
            }
            column.take_limb()
        },
    )
}
