//! Curve arithmetic and both kinds of MSM, against known discrete logarithms.

use anyhow::{Context as _, Result, bail, ensure};
use blstrs::Scalar;
use cuzk_core::Error;
use cuzk_core::backend::{GroupId, Selection};
use ff::Field;
use proptest::prelude::{Strategy, any};
use proptest::prop_oneof;
use proptest::sample::select;
use rand::Rng;

use super::Needs::Points;
use super::{Case, GROUPS, same};
use crate::backends::Weight::{Large, Medium, Slow, Small};
use crate::inputs::{KnownPoints, Layout, Scalars, draws, point_bytes, seeded, witness_of};
use crate::subject::Subject;

pub(super) fn cases() -> Vec<Case> {
    GROUPS.into_iter().flat_map(|(name, group)| cases_in(name, group)).collect()
}

fn cases_in(name: &str, group: GroupId) -> Vec<Case> {
    use Layout::{Colliding, Distinct, Equal, Identity, Opposite};
    use Scalars::{Alike, All, Edges, MostlyBits, Random, Short};

    let dense = |title: &str, weight, layout, counts: &[usize], scalars: &'static [Scalars]| {
        let counts = counts.to_vec();
        Case::new(format!("msm/{name}/{title}"), weight, Points, move |context| {
            let prepare = |&count| dense(group, layout, count, scalars, context.seed);
            let checks: Vec<_> = counts.iter().map(prepare).collect();
            Ok(move |subject: &dyn Subject| checks.iter().try_for_each(|check| check(subject)))
        })
    };
    let sparse = |title: &str, weight, layout, variables, percent, batch: &'static [Scalars]| {
        Case::new(format!("witness-msm/{name}/{title}"), weight, Points, move |context| {
            Ok(sparse(group, layout, variables, percent, batch, context.seed))
        })
    };
    // G2 takes three times as long.
    let log_large = if group == GroupId::G1 { 20 } else { 18 };
    vec![
        Case::new(format!("curve/{name}"), Small, Points, move |context| {
            Ok(curve(group, context.seed))
        }),
        dense("tiny", Small, Distinct, &[0, 1, 2], &[Random]),
        dense("edges", Small, Distinct, &[401], &[Edges]),
        dense("colliding", Small, Colliding, &[345], &[Alike]),
        sparse("batch", Small, Distinct, 701, 70, &[MostlyBits, All(0), Random]),
        Case::new(format!("damaged/{name}"), Small, Points, move |_| Ok(damaged(group))),
        dense("boundaries", Medium, Distinct, &[333, 334, 1023, 1024, 1025], &[Random]),
        dense("all-scalars", Medium, Distinct, &[1501], &Scalars::ALL),
        dense("equal", Medium, Equal, &[2049], &[Alike, All(1), Random]),
        dense("opposite", Medium, Opposite, &[2048, 2049], &[Alike, All(-1)]),
        dense("identity", Medium, Identity, &[700], &[Random]),
        dense("thousands", Medium, Distinct, &[(1 << (log_large - 6)) + 1], &[Random, Alike]),
        sparse("all-scalars", Medium, Distinct, 2500, 100, &Scalars::ALL),
        sparse("colliding", Medium, Colliding, 5000, 50, &[All(1), MostlyBits, Alike]),
        sparse("none-selected", Medium, Distinct, 300, 0, &[Random]),
        sparse("few-selected", Medium, Distinct, 200_000, 1, &[MostlyBits, All(1)]),
        Case::property(
            format!("msm/{name}/properties"),
            Medium,
            Points,
            32,
            || (select(&Layout::ALL[..]), lengths(), select(&Scalars::ALL[..]), any::<u64>()),
            move |subject, (layout, count, scalars, seed)| {
                self::dense(group, layout, count, &[scalars], seed)(subject)
            },
        ),
        Case::property(
            format!("witness-msm/{name}/properties"),
            Medium,
            Points,
            16,
            || {
                let batch = proptest::collection::vec(select(&Scalars::ALL[..]), 1..4);
                (select(&Layout::ALL[..]), lengths(), 0..=100u32, batch, any::<u64>())
            },
            move |subject, (layout, count, percent, batch, seed)| {
                self::sparse(group, layout, count + 1, percent, &batch, seed)(subject)
            },
        ),
        dense("large", Large, Distinct, &[(1 << log_large) - 1], &[Random, Short]),
        dense("large-alike", Large, Colliding, &[(1 << (log_large - 1)) + 1], &[Alike]),
        sparse("large", Large, Distinct, 1 << (log_large - 1), 90, &[MostlyBits, All(1), Random]),
        dense("huge", Slow, Distinct, &[(8 << log_large) + 1], &[Random]),
    ]
}

fn lengths() -> impl Strategy<Value = usize> {
    let near_a_power = (1..10usize, 0..3usize).prop_map(|(log, past)| (1 << log) + past - 1);
    prop_oneof![0..8usize, near_a_power, 0..700usize]
}

fn dense(
    group: GroupId,
    layout: Layout,
    count: usize,
    kinds: &[Scalars],
    seed: u64,
) -> impl Fn(&dyn Subject) -> Result<()> + use<> {
    let points = KnownPoints::draw(group, layout, seed, count);
    // The quotient has one more coefficient than H has points.
    let draw = |&kind: &Scalars| (kind, kind.draw(seed, count + count % 2));
    let sums: Vec<_> = kinds
        .iter()
        .map(draw)
        .map(|(kind, scalars)| (kind, points.sum(&scalars), scalars))
        .collect();
    move |subject| {
        sums.iter().try_for_each(|(kind, expected, scalars)| {
            let sum = subject.msm(group, &points.bytes, scalars).and_then(|run| run());
            let name = || format!("{count} {layout:?} points, {kind:?} scalars");
            ensure!(sum.with_context(name)? == *expected, "{}: the sum is wrong", name());
            Ok(())
        })
    }
}

/// A batch of witnesses, of whose variables `percent` in a hundred have a point.
fn sparse(
    group: GroupId,
    layout: Layout,
    variables: usize,
    percent: u32,
    batch: &[Scalars],
    seed: u64,
) -> impl Fn(&dyn Subject) -> Result<()> + use<> {
    let selected = draws(seed ^ 1 << 63, variables, |rng| rng.gen_ratio(percent, 100));
    let selection = Selection::new(selected.into_iter().collect());
    let points = KnownPoints::draw(group, layout, seed, selection.count());
    let draw = |(kind, index): (&Scalars, u64)| kind.draw(seed ^ index, variables - 1);
    sums_of(points, selection, batch.iter().zip(0..).map(draw).collect())
}

fn sums_of(
    points: KnownPoints,
    selection: Selection,
    batch: Vec<Vec<Scalar>>,
) -> impl Fn(&dyn Subject) -> Result<()> {
    let sum = |values: &Vec<Scalar>| {
        let value = |variable: usize| variable.checked_sub(1).map_or(Scalar::ONE, |i| values[i]);
        points.sum(&selection.bitmap().positions().map(value).collect::<Vec<_>>())
    };
    let expected: Vec<_> = batch.iter().map(sum).collect();
    let witnesses: Vec<_> = batch.into_iter().map(witness_of).collect();
    move |subject| {
        same(&subject.witness_msm(points.group, &points.bytes, &selection, &witnesses)?, &expected)
    }
}

/// Each exceptional case of addition: as neighbours, which one thread adds, and far apart,
/// where partial sums meet.
fn curve(group: GroupId, seed: u64) -> impl Fn(&dyn Subject) -> Result<()> {
    let sums: [&[i8]; 8] =
        [&[0, 0], &[0, 1], &[1, 0], &[1, 1], &[1, -1], &[1, 2, 3], &[1, 2, -3], &[1, -1, 2]];
    let mut multiples = Vec::new();
    let mut members = Vec::new();
    for gap in [0, 64] {
        for sum in sums {
            let first = multiples.len();
            multiples.extend(sum.iter().flat_map(|&multiple| vec![multiple; gap + 1]));
            members.push((first..multiples.len()).step_by(gap + 1).collect::<Vec<_>>());
        }
    }
    let points = KnownPoints::small_multiples(group, Scalar::random(seeded(seed)), &multiples);
    let values = |members: &Vec<usize>| {
        (0..multiples.len()).map(|i| Scalar::from(u64::from(members.contains(&i)))).collect()
    };
    let all_but_one = Selection::new((0..=multiples.len()).map(|variable| variable > 0).collect());
    sums_of(points, all_but_one, members.iter().map(values).collect())
}

type Damage = fn(&mut [u8]);

const DAMAGE: [(&str, Damage); 7] = [
    ("a bit of x flipped", |point| point[20] ^= 4),
    ("a bit of y flipped", |point| point[point.len() - 1] ^= 1),
    ("all zeros, as in a hole in a file", |point| point.fill(0)),
    ("the compression flag", |point| point[0] |= 0x80),
    ("the infinity flag on a finite point", |point| point[0] |= 0x40),
    ("the sign flag", |point| point[0] |= 0x20),
    ("the modulus added to y", add_modulus),
];

/// The result is right modulo p, and still fits the 48 bytes.
fn add_modulus(point: &mut [u8]) {
    let minus_one = -field_one(&blstrs::G1Affine::default().x());
    let mut carry = 1;
    for (byte, addend) in point.iter_mut().rev().zip(minus_one.to_bytes_le()) {
        carry += u16::from(*byte) + u16::from(addend);
        *byte = carry as u8;
        carry >>= 8;
    }
}

/// blstrs does not name its base field.
fn field_one<F: Field>(_: &F) -> F {
    F::ONE
}

/// A damaged point is named, whatever its scalar, and the backend goes on working.
fn damaged(group: GroupId) -> impl Fn(&dyn Subject) -> Result<()> {
    const COUNT: usize = 340;
    let points = KnownPoints::draw(group, Layout::Distinct, 0, COUNT);
    let size = point_bytes(group);
    move |subject| {
        let zeros = [Scalar::ZERO; COUNT];
        for ((damage, inflict), index) in DAMAGE.into_iter().zip([0, 339, 1, 332, 333, 64, 200]) {
            let mut bytes = points.bytes.clone();
            inflict(&mut bytes[index * size..][..size]);
            match subject.msm(group, &bytes, &zeros).and_then(|run| run()) {
                Err(Error::DamagedKey { cause, .. })
                    if cause.contains(&format!("byte {} ", index * size)) => {}
                other => bail!("{damage}, at byte {}, gave {other:?}", index * size),
            }
        }
        let too_few = subject.msm(group, &points.bytes, &zeros[1..]).and_then(|run| run());
        ensure!(matches!(too_few, Err(Error::Input(_))), "too few scalars gave {too_few:?}");
        dense(group, Layout::Distinct, 3, &[Scalars::Random], 0)(subject).context("afterwards")
    }
}
