//! Linear forms with constant coefficients, which are most of Poseidon's work.
//!
//! A field multiplication is half product and half Montgomery reduction. A form here adds up
//! its products as integers and reduces once. Scalars are used as blst keeps them, in
//! Montgomery form with R = 2^256.

use blst::blst_fr;
use blstrs::Scalar;
use ff::{Field, PrimeField};

type Limbs = [u64; 4];

pub(crate) const MODULUS: Limbs =
    [0xffff_ffff_0000_0001, 0x53bd_a402_fffe_5bfe, 0x3339_d808_09a1_d805, 0x73ed_a753_299d_7d48];
/// `-1 / MODULUS` modulo 2^64.
const NEGATED_INVERSE: u64 = 0xffff_fffe_ffff_ffff;

#[inline(always)]
fn limbs(value: &Scalar) -> Limbs {
    blst_fr::from(*value).l
}

/// Makes up for one step of reduction.
fn two_to_the_64() -> Scalar {
    Scalar::from_u128(1 << 64)
}

/// A sum of products of limbs, for one column of a long multiplication.
#[derive(Default)]
struct Column {
    low: u128,
    overflows: u64,
}

impl Column {
    #[inline(always)]
    fn add(&mut self, a: u64, b: u64) {
        let overflow;
        (self.low, overflow) = self.low.overflowing_add(u128::from(a) * u128::from(b));
        self.overflows += u64::from(overflow);
    }

    /// Gives this column's limb, and leaves the carry into the next.
    #[inline(always)]
    fn next(&mut self) -> u64 {
        let limb = self.low as u64;
        *self = Self { low: self.low >> 64 | u128::from(self.overflows) << 64, overflows: 0 };
        limb
    }
}

/// Divides an integer by `2^(64 STEPS)` in the field. `add_column(sum, k)` adds the products that
/// make up its `k`th column. It must be below `MODULUS * 2^(64 STEPS)`; the quotient is then
/// below twice the modulus, which fits four limbs and needs one subtraction at most.
#[inline(always)]
fn reduce<const STEPS: usize>(add_column: impl Fn(&mut Column, usize)) -> Scalar {
    let mut sum = Column::default();
    let mut multiples = [0; STEPS];
    let mut quotient = [0; 4];
    // Written out, since the compiler does not unroll a loop with so large a body.
    macro_rules! columns {
        ($($k:literal)*) => {$(
            if $k < STEPS + 4 {
                add_column(&mut sum, $k);
                for step in usize::saturating_sub($k, 3)..STEPS.min($k) {
                    sum.add(multiples[step], MODULUS[$k - step]);
                }
                if let Some(multiple) = multiples.get_mut($k) {
                    *multiple = (sum.low as u64).wrapping_mul(NEGATED_INVERSE);
                    sum.add(*multiple, MODULUS[0]);
                    sum.next();
                } else {
                    quotient[usize::saturating_sub($k, STEPS)] = sum.next();
                }
            }
        )*};
    }
    columns!(0 1 2 3 4 5 6 7 8);
    debug_assert_eq!(sum.low, 0);

    let mut reduced = quotient;
    let mut borrow = false;
    for (limb, modulus) in reduced.iter_mut().zip(MODULUS) {
        (*limb, borrow) = limb.borrowing_sub(modulus, borrow);
    }
    blst_fr { l: if borrow { quotient } else { reduced } }.into()
}

/// Any coefficients. They are kept times 2^64, so that a fifth step of reduction leaves room
/// for any number of terms.
pub(super) struct Form(Vec<Limbs>);

impl Form {
    pub fn new(coefficients: impl IntoIterator<Item = Scalar>) -> Self {
        Self(coefficients.into_iter().map(|each| limbs(&(each * two_to_the_64()))).collect())
    }

    /// Values past the last coefficient are ignored.
    pub fn apply(&self, values: &[Scalar]) -> Scalar {
        reduce::<5>(
            #[inline(always)]
            |sum, k| {
                for (coefficient, value) in self.0.iter().zip(values) {
                    for (i, &limb) in coefficient.iter().enumerate() {
                        if let Some(&other) = limbs(value).get(k.wrapping_sub(i)) {
                            sum.add(limb, other);
                        }
                    }
                }
            },
        )
    }
}

/// Coefficients `1/d` for small integers `d`, as a column of Poseidon's Cauchy matrix has.
/// Over their common denominator each is one limb.
pub(super) struct Reciprocals {
    numerators: Vec<u64>,
    scale: Scalar,
}

impl Reciprocals {
    /// The sum of the numerators must fit a limb. For twelve `denominators` below 35 it has 47 bits.
    pub fn new(denominators: std::ops::Range<u64>) -> Self {
        let common = denominators.clone().fold(1, |common, denominator| {
            (1..).map(|k| common * k).find(|multiple| multiple % denominator == 0).unwrap_or(0)
        });
        Self {
            numerators: denominators.map(|denominator| common / denominator).collect(),
            scale: two_to_the_64() * Scalar::from(common).invert().unwrap(),
        }
    }

    pub fn apply(&self, values: &[Scalar]) -> Scalar {
        let sum = reduce::<1>(
            #[inline(always)]
            |sum, k| {
                for (&numerator, value) in self.numerators.iter().zip(values) {
                    if let Some(&limb) = limbs(value).get(k) {
                        sum.add(numerator, limb);
                    }
                }
            },
        );
        sum * self.scale
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Random scalars, and those whose limbs are the least and the greatest.
    fn scalars(rng: &mut ChaCha8Rng, count: usize) -> Vec<Scalar> {
        let [first, second, third, top] = MODULUS;
        let edges = [[0; 4], [1, 0, 0, 0], [first - 1, second, third, top], [!0, !0, !0, top - 1]];
        let all_alike = rng.gen_range(0..12);
        let scalar = |_| match edges.get(all_alike).or(edges.get(rng.gen_range(0..8))) {
            Some(&l) => blst_fr { l }.into(),
            None => Scalar::random(&mut *rng),
        };
        (0..count).map(scalar).collect()
    }

    #[test]
    fn forms_equal_sums_of_products() {
        let rng = &mut ChaCha8Rng::seed_from_u64(1);
        let shift = two_to_the_64().invert().unwrap();
        for count in (0..16).cycle().take(8000) {
            let coefficients: Vec<_> = scalars(rng, count).iter().map(|c| c * shift).collect();
            let values = scalars(rng, count);
            let expected: Scalar = coefficients.iter().zip(&values).map(|(c, v)| c * v).sum();
            assert_eq!(Form::new(coefficients).apply(&values), expected);
        }
    }

    #[test]
    fn reciprocals_equal_sums_of_quotients() {
        let rng = &mut ChaCha8Rng::seed_from_u64(2);
        for denominators in [3..6, 9..18, 17..26, 23..35].into_iter().cycle().take(1000) {
            let values = scalars(rng, denominators.clone().count());
            let quotient = |(d, value): (u64, &Scalar)| Scalar::from(d).invert().unwrap() * value;
            let expected: Scalar = denominators.clone().zip(&values).map(quotient).sum();
            assert_eq!(Reciprocals::new(denominators).apply(&values), expected);
        }
    }
}
