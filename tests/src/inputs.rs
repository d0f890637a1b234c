//! Scalars, witnesses, and points whose discrete logarithms are known, so that the right
//! answer to a sum of any length takes one multiplication by blstrs.

use std::sync::Arc;

use blstrs::{G1Projective as G1, G2Projective as G2, Scalar};
use cuzk_core::backend::{Curve, GroupId};
use cuzk_core::{Witness, WitnessPart};
use ff::{Field, PrimeField};
use group::{Curve as _, Group};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

/// The items that one task makes.
const RUN: usize = 1 << 10;

/// The same numbers for the same seed, everywhere.
pub fn seeded(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

/// `count` draws, made in parallel and the same for the same seed.
pub fn draws<T: Send>(
    seed: u64,
    count: usize,
    draw: impl Fn(&mut ChaCha8Rng) -> T + Sync,
) -> Vec<T> {
    let run = |run: usize| {
        let mut rng = seeded(seed);
        let draw = &draw;
        rng.set_stream(run as u64 + 1);
        (0..RUN.min(count - run * RUN)).map(move |_| draw(&mut rng))
    };
    (0..count.div_ceil(RUN)).into_par_iter().flat_map_iter(run).collect()
}

/// Zero, one, a power of two, one less than that or a half; or the negative of one of those.
pub fn edge_scalar(rng: &mut impl Rng) -> Scalar {
    let power = Scalar::ONE.shl(rng.gen_range(1..=254));
    let choices = [Scalar::ZERO, Scalar::ONE, power, power - Scalar::ONE, Scalar::TWO_INV];
    let value = choices[rng.gen_range(0..choices.len())];
    if rng.r#gen() { -value } else { value }
}

/// A way to choose scalars.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalars {
    /// Uniform.
    Random,
    /// As [`edge_scalar`] draws them.
    Edges,
    /// One random value throughout.
    Alike,
    /// Zeros and ones, and 2% others, as in PoRep.
    MostlyBits,
    /// Below 2^32, so that the high windows are empty.
    Short,
    /// This one, or its negative, throughout.
    All(i8),
}

impl Scalars {
    /// Every way.
    pub const ALL: [Self; 8] = [
        Self::Random,
        Self::Edges,
        Self::Alike,
        Self::MostlyBits,
        Self::Short,
        Self::All(0),
        Self::All(1),
        Self::All(-1),
    ];

    /// Chooses `count` scalars.
    pub fn draw(self, seed: u64, count: usize) -> Vec<Scalar> {
        let alike = Scalar::random(seeded(seed));
        draws(seed, count, |rng| match self {
            Self::Random => Scalar::random(rng),
            Self::Edges => edge_scalar(rng),
            Self::Alike => alike,
            Self::MostlyBits if rng.gen_ratio(1, 50) => Scalar::random(rng),
            Self::MostlyBits => Scalar::from(rng.gen_range(0..2)),
            Self::Short => Scalar::from(u64::from(rng.r#gen::<u32>())),
            Self::All(value @ 0..) => Scalar::from(value as u64),
            Self::All(value) => -Scalar::from(u64::from(value.unsigned_abs())),
        })
    }
}

/// The witness of the constant one followed by `values`.
pub fn witness_of(values: impl IntoIterator<Item = Scalar>) -> Arc<Witness> {
    let mut part = WitnessPart::default();
    values.into_iter().for_each(|value| part.push(value));
    Arc::new(Witness::from_parts(vec![part]))
}

/// A point of either group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the groups' names")]
pub enum Point {
    G1(G1),
    G2(G2),
}

impl From<G1> for Point {
    fn from(point: G1) -> Self {
        Self::G1(point)
    }
}

impl From<G2> for Point {
    fn from(point: G2) -> Self {
        Self::G2(point)
    }
}

impl Point {
    /// `log` times the generator.
    pub fn with_log(group: GroupId, log: Scalar) -> Self {
        match group {
            GroupId::G1 => Self::G1(G1::generator() * log),
            GroupId::G2 => Self::G2(G2::generator() * log),
        }
    }

    /// The point as a key holds it.
    pub fn encode(self) -> Vec<u8> {
        match self {
            Self::G1(point) => point.to_affine().to_uncompressed().to_vec(),
            Self::G2(point) => point.to_affine().to_uncompressed().to_vec(),
        }
    }
}

/// The size of an encoded point.
pub fn point_bytes(group: GroupId) -> usize {
    match group {
        GroupId::G1 => G1::POINT_BYTES,
        GroupId::G2 => G2::POINT_BYTES,
    }
}

/// A way to choose points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// No two alike.
    Distinct,
    /// One point throughout.
    Equal,
    /// A point and its negative in turn.
    Opposite,
    /// The identity throughout.
    Identity,
    /// From -3 to 3 times one point, so that partial sums meet and cancel too.
    Colliding,
}

impl Layout {
    /// Every way.
    pub const ALL: [Self; 5] =
        [Self::Distinct, Self::Equal, Self::Opposite, Self::Identity, Self::Colliding];
}

/// Encoded points, and their logarithms to the generator.
pub struct KnownPoints {
    /// The group that they lie in.
    pub group: GroupId,
    /// The logarithms.
    pub logs: Vec<Scalar>,
    /// The points.
    pub bytes: Vec<u8>,
}

impl KnownPoints {
    /// Chooses `count` points.
    pub fn draw(group: GroupId, layout: Layout, seed: u64, count: usize) -> Self {
        let mut rng = seeded(!seed);
        let [first, step] = [(); 2].map(|()| Scalar::random(&mut rng));
        let multiples: Vec<_> = match layout {
            Layout::Distinct => return Self::progression(group, first, step, count),
            Layout::Equal => vec![1; count],
            Layout::Opposite => [1, -1].into_iter().cycle().take(count).collect(),
            Layout::Identity => vec![0; count],
            Layout::Colliding => (0..count).map(|_| rng.gen_range(-3..=3)).collect(),
        };
        Self::small_multiples(group, step, &multiples)
    }

    /// The points whose logarithms are `unit` times each of `multiples`, from -3 to 3.
    pub fn small_multiples(group: GroupId, unit: Scalar, multiples: &[i8]) -> Self {
        let few = Self::progression(group, -unit.mul3(), unit, 7);
        let picks = multiples.iter().map(|multiple| (multiple + 3) as usize);
        let encoded: Vec<_> = few.bytes.chunks(point_bytes(group)).collect();
        Self {
            group,
            logs: picks.clone().map(|pick| few.logs[pick]).collect(),
            bytes: picks.map(|pick| encoded[pick]).collect::<Vec<_>>().concat(),
        }
    }

    fn progression(group: GroupId, first: Scalar, step: Scalar, count: usize) -> Self {
        let log = |index: usize| first + step * Scalar::from(index as u64);
        let logs: Vec<_> = (0..count).into_par_iter().map(log).collect();
        let bytes = match group {
            GroupId::G1 => encode_progression::<G1>(&logs, step),
            GroupId::G2 => encode_progression::<G2>(&logs, step),
        };
        Self { group, logs, bytes }
    }

    /// The sum of each point times its scalar.
    pub fn sum(&self, scalars: &[Scalar]) -> Point {
        let log = self.logs.par_iter().zip(scalars).map(|(log, scalar)| log * scalar).sum();
        Point::with_log(self.group, log)
    }
}

fn encode_progression<G: Curve + Into<Point>>(logs: &[Scalar], step: Scalar) -> Vec<u8> {
    let step = G::generator() * step;
    let mut bytes = vec![0; logs.len() * G::POINT_BYTES];
    bytes.par_chunks_mut(RUN * G::POINT_BYTES).zip(logs.par_chunks(RUN)).for_each(|(run, logs)| {
        let mut point = G::generator() * logs[0];
        for out in run.chunks_mut(G::POINT_BYTES) {
            out.copy_from_slice(&point.into().encode());
            point += step;
        }
    });
    bytes
}
