//! One kernel at a time, through the backend's interface. Every result is checked on the host.

use std::time::Instant;

use anyhow::{Result, ensure};
use blstrs::{G1Projective, G2Projective, Scalar};
use clap::Args;
use cuzk::WithBackend;
use cuzk_core::backend::{Backend, Curve, Evaluations, Points, root_of_unity};
use ff::{Field, PrimeField};
use rand::SeedableRng;
use rand::rngs::OsRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde::Serialize;

use super::memory::warn_if_shared;
use crate::args::{DeviceArgs, explained};
use crate::terminal::{Activity, say, seconds};

/// Scalars that one thread handles at a time.
const RUN: usize = 1 << 14;

#[derive(Args)]
pub struct Sizes {
    /// The base-2 logarithms of the sizes
    #[arg(
        long, value_name = "N", num_args = 1.., value_delimiter = ',', default_value = "20",
        value_parser = clap::value_parser!(u32).range(0..=28)
    )]
    log_size: Vec<u32>,
    /// How many times to run each size; the median is reported
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    #[command(flatten)]
    device: DeviceArgs,
    /// Print JSON, not a table
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    MsmG1,
    MsmG2,
    Ntt,
}

#[derive(Serialize)]
struct Timing {
    kernel: Kind,
    device: String,
    log_size: u32,
    runs: u32,
    median_seconds: f64,
    least_seconds: f64,
}

impl Sizes {
    pub fn run(&self, kind: Kind) -> Result<()> {
        explained(cuzk::open_with(&self.device.options(), &Measurement(self, kind))?)
    }
}

struct Measurement<'a>(&'a Sizes, Kind);

impl WithBackend for Measurement<'_> {
    type Output = Result<()>;

    fn call<B: Backend>(&self, backend: B) -> Result<()> {
        let Self(&Sizes { ref log_size, runs, json, .. }, kernel) = *self;
        warn_if_shared(backend.memory());
        let mut timings = Vec::new();
        for &log_size in log_size {
            let (name, measure): (_, fn(&B, u32, u32) -> _) = match kernel {
                Kind::MsmG1 => ("G1 MSM", msm::<B, G1Projective>),
                Kind::MsmG2 => ("G2 MSM", msm::<B, G2Projective>),
                Kind::Ntt => ("NTT", ntt::<B>),
            };
            let activity = Activity::new(format!("{name} of 2^{log_size}"));
            let mut times = measure(&backend, log_size, runs)?;
            drop(activity);
            times.sort_by(f64::total_cmp);
            let median_seconds = times[times.len() / 2];
            let least_seconds = times[0];
            let device = backend.device().to_string();
            if !json {
                let median = seconds(median_seconds);
                let least = seconds(least_seconds);
                say(format_args!(
                    "{name} 2^{log_size:<2} {median:>9}  median of {runs} checked, least {least}, {device}"
                ));
            }
            timings.push(Timing { kernel, device, log_size, runs, median_seconds, least_seconds });
        }
        if json {
            say(serde_json::to_string(&timings)?);
        }
        Ok(())
    }
}

fn random_scalars(count: usize, seed: u64) -> Vec<Scalar> {
    let mut scalars: Vec<_> = rayon::iter::repeat_n(Scalar::ZERO, count).collect();
    scalars.par_chunks_mut(RUN).enumerate().for_each(|(run, scalars)| {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(run as u64);
        scalars.fill_with(|| Scalar::random(&mut rng));
    });
    scalars
}

/// The points are known multiples of the generator, so the sum is one too.
fn msm<B: Backend, G: Curve>(backend: &B, log_size: u32, runs: u32) -> Result<Vec<f64>> {
    let count = 1 << log_size;
    let logs = random_scalars(count, 1);
    let scalars = random_scalars(count, 2);
    let log: Scalar = logs.par_iter().zip(&scalars).map(|(log, scalar)| log * scalar).sum();
    let mut bytes = vec![0; count * G::POINT_BYTES];
    backend.multiples(G::generator(), &logs, &mut bytes, &|_| ())?;
    let bases = backend.load_bases(Points::<G>::from_bytes(bytes), &|| false)?;
    ensure!(
        backend.placement(&bases).streamed_bytes == 0,
        "2^{log_size} points do not fit on the device; use a smaller size"
    );
    let run = |_| {
        let scalars = backend.write(&scalars)?;
        backend.wait()?;
        let began = Instant::now();
        let sum = backend.msm(&bases, scalars)?;
        let took = began.elapsed().as_secs_f64();
        ensure!(sum == G::generator() * log, "the device miscalculated the MSM of 2^{log_size}");
        Ok(took)
    };
    (0..runs).map(run).collect()
}

/// The coefficients must give, at a random point, what the values give there.
fn ntt<B: Backend>(backend: &B, log_size: u32, runs: u32) -> Result<Vec<f64>> {
    let values = random_scalars(1 << log_size, 3);
    let z = Scalar::random(OsRng);
    let (numerator, denominator) = from_values(&values, z);
    let squares = std::iter::successors(Some(z), |power| Some(power.square()));
    let squares: Vec<_> = squares.take(log_size as usize).collect();
    let run = |_| {
        let input = backend.write(&values)?;
        backend.wait()?;
        let began = Instant::now();
        let output = backend.interpolate(Evaluations(input))?;
        backend.wait()?;
        let took = began.elapsed().as_secs_f64();
        ensure!(
            from_coefficients(&backend.read(&output.0)?, &squares) * denominator == numerator,
            "the device miscalculated the NTT of 2^{log_size}"
        );
        Ok(took)
    };
    (0..runs).map(run).collect()
}

/// `p(z) = (z^n - 1) / n * sum of values[i] * omega^i / (z - omega^i)`, as a fraction.
fn from_values(values: &[Scalar], z: Scalar) -> (Scalar, Scalar) {
    let log_size = values.len().ilog2();
    let omega = root_of_unity(log_size);
    let zero = || (Scalar::ZERO, Scalar::ONE);
    let add = |(a, b): (Scalar, Scalar), (c, d): (Scalar, Scalar)| (a * d + c * b, b * d);
    let runs = values.par_chunks(RUN).enumerate().map(|(run, values)| {
        let first = omega.pow_vartime([(run * RUN) as u64]);
        let points = std::iter::successors(Some(first), |point| Some(point * omega));
        values.iter().zip(points).map(|(value, point)| (value * point, z - point)).fold(zero(), add)
    });
    let (numerator, denominator) = runs.reduce(zero, add);
    let scale = (z.pow_vartime([values.len() as u64]) - Scalar::ONE)
        * Scalar::TWO_INV.pow_vartime([log_size.into()]);
    (numerator * scale, denominator)
}

/// `p(z) = even(z^2) + z * odd(z^2)`, and in bit-reversed order the even half comes first.
/// `squares` is `z, z^2, z^4, ...`.
fn from_coefficients(coefficients: &[Scalar], squares: &[Scalar]) -> Scalar {
    let Some((z, squares)) = squares.split_first() else { return coefficients[0] };
    let (even, odd) = coefficients.split_at(coefficients.len() / 2);
    let even = || from_coefficients(even, squares);
    let odd = || from_coefficients(odd, squares);
    let (even, odd) =
        if coefficients.len() > RUN { rayon::join(even, odd) } else { (even(), odd()) };
    even + z * odd
}
