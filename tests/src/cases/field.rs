//! Field arithmetic, against blstrs, on limbs chosen to make carries run far.

use anyhow::{Context as _, Result};
use blst::{blst_fp, blst_fp2, blst_fr};
use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_gpu::{FieldId, FieldOp};
use ff::Field;
use proptest::prelude::any;
use rand::Rng;

use super::Needs::Fields;
use super::{Case, same};
use crate::backends::Weight::{Medium, Small};
use crate::inputs::draws;
use crate::subject::Subject;

/// The top limbs of the moduli. Limbs whose top one is less stand for a reduced element.
const FR_TOP: u64 = 0x73ed_a753_299d_7d48;
const FP_TOP: u64 = 0x1a01_11ea_397f_e69a;

pub(super) fn cases() -> Vec<Case> {
    let cases_in = |(name, field): (&str, FieldId)| {
        [
            Case::new(format!("field/{name}"), Small, Fields, move |context| {
                let seed = context.seed;
                Ok(move |subject: &dyn Subject| check(subject, field, seed, 1023))
            }),
            Case::property(
                format!("field/{name}/properties"),
                Medium,
                Fields,
                12,
                || (any::<u64>(), 1..4000usize),
                move |subject, (seed, count)| check(subject, field, seed, count),
            ),
        ]
    };
    let fields = [("fr", FieldId::Fr), ("fp", FieldId::Fp), ("fp2", FieldId::Fp2)];
    fields.into_iter().flat_map(cases_in).collect()
}

fn check(subject: &dyn Subject, field: FieldId, seed: u64, count: usize) -> Result<()> {
    // blstrs does not name its base fields, so a coordinate stands for each.
    let fp = G1Affine::default().x();
    let fp2 = G2Affine::default().x();
    match field {
        FieldId::Fr => check_in::<_, blst_fr>(Scalar::ZERO, subject, field, seed, count),
        FieldId::Fp => check_in::<_, blst_fp>(fp, subject, field, seed, count),
        FieldId::Fp2 => check_in::<_, blst_fp2>(fp2, subject, field, seed, count),
    }
}

/// An element as blst keeps it.
trait Limbs {
    fn draw(rng: &mut impl Rng) -> Self;
    fn limbs(self) -> Vec<u64>;
}

fn draw_limbs<const N: usize>(rng: &mut impl Rng, top_of_modulus: u64) -> [u64; N] {
    let mut limb = || {
        let half = u64::from(u32::MAX);
        [0, 0, 1, half, !half, u64::MAX, u64::MAX, rng.r#gen()][rng.gen_range(0..8)]
    };
    let mut limbs = std::array::from_fn(|_| limb());
    limbs[rng.gen_range(1..=N)..].fill([0, u64::MAX][rng.gen_range(0..2)]);
    limbs[N - 1] = limbs[N - 1].min(top_of_modulus - 1);
    limbs
}

impl Limbs for blst_fr {
    fn draw(rng: &mut impl Rng) -> Self {
        Self { l: draw_limbs(rng, FR_TOP) }
    }

    fn limbs(self) -> Vec<u64> {
        self.l.to_vec()
    }
}

impl Limbs for blst_fp {
    fn draw(rng: &mut impl Rng) -> Self {
        Self { l: draw_limbs(rng, FP_TOP) }
    }

    fn limbs(self) -> Vec<u64> {
        self.l.to_vec()
    }
}

impl Limbs for blst_fp2 {
    fn draw(rng: &mut impl Rng) -> Self {
        Self { fp: [blst_fp::draw(rng), blst_fp::draw(rng)] }
    }

    fn limbs(self) -> Vec<u64> {
        self.fp.map(|half| half.l).concat()
    }
}

fn check_in<F: Field + From<L> + Into<L>, L: Limbs>(
    zero: F,
    subject: &dyn Subject,
    field: FieldId,
    seed: u64,
    count: usize,
) -> Result<()> {
    let pairs = draws(seed, count, |rng| {
        let [a, b] = [(); 2].map(|()| {
            let element = match rng.gen_range(0..10) {
                0 => zero,
                1 => F::ONE,
                2..5 => F::random(&mut *rng),
                _ => F::from(L::draw(rng)),
            };
            if rng.r#gen() { -element } else { element }
        });
        (a, [a, -a, b, b, b, b][rng.gen_range(0..6)])
    });
    let each = |op: fn(F, F) -> F| -> Vec<_> {
        pairs.iter().map(|&(a, b)| op(a, b).into().limbs()).collect()
    };
    let a = each(|a, _| a).concat();
    let b = each(|_, b| b).concat();
    let expectations = [
        ("a + b", FieldOp::Add, each(|a, b| a + b)),
        ("a - b", FieldOp::Sub, each(|a, b| a - b)),
        ("-a", FieldOp::Neg, each(|a, _| -a)),
        ("a * b", FieldOp::Mul, each(|a, b| a * b)),
        ("a * a", FieldOp::Square, each(|a, _| a.square())),
        ("1 / a, or 0", FieldOp::Invert, each(|a, _| a.invert().unwrap_or(F::ZERO))),
        ("a * b - b * b", FieldOp::MulSub, each(|a, b| a * b - b.square())),
    ];
    expectations.into_iter().try_for_each(|(name, op, expected)| {
        let found = subject.field_op(field, op, &a, &b).context(name)?;
        let found: Vec<_> = found.chunks(a.len() / count).map(<[u64]>::to_vec).collect();
        same(&found, &expected).context(name)
    })
}
