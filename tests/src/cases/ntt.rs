//! Transforms, against Horner's rule when small and against a closed form at every size.

use anyhow::{Context as _, Result, ensure};
use blstrs::Scalar;
use cuzk_core::Error;
use cuzk_core::backend::{geometric_series, root_of_unity};
use ff::{BatchInvert, Field, PrimeField};
use proptest::prelude::any;
use proptest::sample::select;
use rayon::prelude::*;

use super::Needs::Arithmetic;
use super::{Case, same};
use crate::backends::Weight;
use crate::inputs::{Scalars, seeded};
use crate::subject::{Subject, Transform};

pub(super) fn cases() -> Vec<Case> {
    let sized = |log_size: u32| {
        let weight = match log_size {
            0..=12 => Weight::Small,
            13..=20 => Weight::Medium,
            21..=22 => Weight::Large,
            _ => Weight::Slow,
        };
        Case::new(format!("ntt/2^{log_size:02}"), weight, Arithmetic, move |context| {
            let polynomial = Polynomial::geometric(context.seed, log_size);
            Ok(move |subject: &dyn Subject| polynomial.check(subject))
        })
    };
    let mut cases: Vec<_> = (0..=25).map(sized).collect();
    cases.push(Case::property(
        "ntt/properties",
        Weight::Medium,
        Arithmetic,
        48,
        || (0..=7u32, select(&Scalars::ALL[..]), any::<u64>()),
        |subject, (log_size, scalars, seed)| {
            Polynomial::by_horner(scalars.draw(seed, 1 << log_size), seed).check(subject)
        },
    ));
    cases.push(Case::new("ntt/bad-lengths", Weight::Small, Arithmetic, |_| Ok(bad_lengths)));
    cases
}

/// One polynomial in all its forms.
struct Polynomial {
    coefficients: Vec<Scalar>,
    reversed: Vec<Scalar>,
    on_domain: Vec<Scalar>,
    on_coset: Vec<Scalar>,
    /// Their product is `on_coset`.
    factors: [Vec<Scalar>; 2],
}

impl Polynomial {
    fn by_horner(coefficients: Vec<Scalar>, seed: u64) -> Self {
        let at = |x: Scalar| coefficients.iter().rfold(Scalar::ZERO, |sum, next| sum * x + next);
        let values = points(coefficients.len()).map(|points| points.into_iter().map(at).collect());
        Self::new(coefficients, values, seed)
    }

    /// The sum of `(z x)^i`, which is `(1 - (z x)^n) / (1 - z x)`. A linear map that is right
    /// on it for a random `z` is right on every polynomial, but for a chance of `n` in 2^254.
    fn geometric(seed: u64, log_size: u32) -> Self {
        let z = Scalar::random(seeded(seed));
        let n = 1 << log_size;
        let values = points(n).map(|mut values| {
            let numerator = Scalar::ONE - (z * values[0]).pow_vartime([n as u64]);
            values.par_chunks_mut(1 << 12).for_each(|run| {
                run.iter_mut().for_each(|x| *x = Scalar::ONE - z * *x);
                run.iter_mut().batch_invert();
                run.iter_mut().for_each(|value| *value *= numerator);
            });
            values
        });
        Self::new(geometric_series(Scalar::ONE, z, n), values, seed)
    }

    fn new(coefficients: Vec<Scalar>, [on_domain, on_coset]: [Vec<Scalar>; 2], seed: u64) -> Self {
        let n = coefficients.len();
        let w = Scalar::random(seeded(!seed));
        let inverse = w.invert().expect("a random scalar is not zero");
        let mut factors = [w, inverse].map(|ratio| geometric_series(ratio, ratio, n));
        factors[0].par_iter_mut().zip(&on_coset).for_each(|(factor, value)| *factor *= value);
        Self { reversed: bit_reversed(&coefficients), coefficients, on_domain, on_coset, factors }
    }

    fn check(&self, subject: &dyn Subject) -> Result<()> {
        let expect = |name: &'static str, transform, expected: &[Scalar]| {
            same(&subject.transform(transform).context(name)?, expected).context(name)
        };
        let [a, b] = &self.factors;
        expect("interpolate", Transform::Interpolate(&self.on_domain), &self.reversed)?;
        expect("evaluate_on_coset", Transform::EvaluateOnCoset(&self.reversed), &self.on_coset)?;
        expect("interpolate_product", Transform::InterpolateProduct(a, b), &self.reversed)?;
        let halves = self.coefficients.par_iter().zip(bit_reversed(b));
        let halves: Vec<_> = halves.map(|(c, d)| (c - d) * Scalar::TWO_INV).collect();
        expect("half_difference", Transform::HalfDifference(&self.reversed, b), &halves)
    }
}

/// The domain of size `n`, and its coset.
fn points(n: usize) -> [Vec<Scalar>; 2] {
    let g = root_of_unity(n.ilog2() + 1);
    [Scalar::ONE, g].map(|first| geometric_series(first, g.square(), n))
}

fn bit_reversed(values: &[Scalar]) -> Vec<Scalar> {
    let bits = values.len().ilog2();
    let source = |index: usize| (0..bits).fold(0, |source, bit| source << 1 | index >> bit & 1);
    (0..values.len()).into_par_iter().map(|index| values[source(index)]).collect()
}

fn bad_lengths(subject: &dyn Subject) -> Result<()> {
    let ones = [Scalar::ONE; 8];
    let refused = |transform| matches!(subject.transform(transform), Err(Error::Input(_)));
    for bad in [0, 3, 6].map(|len| &ones[..len]) {
        let transforms = [
            Transform::Interpolate(bad),
            Transform::EvaluateOnCoset(bad),
            Transform::InterpolateProduct(bad, bad),
            Transform::HalfDifference(bad, bad),
        ];
        ensure!(transforms.into_iter().all(refused), "a length of {} was taken", bad.len());
    }
    let unequal = [
        Transform::InterpolateProduct(&ones, &ones[..4]),
        Transform::HalfDifference(&ones[..4], &ones),
    ];
    ensure!(unequal.into_iter().all(refused), "unequal lengths were taken");
    Ok(())
}
