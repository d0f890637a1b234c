//! What a caller gives to the making of a key.

use std::path::PathBuf;
use std::sync::Arc;

use blstrs::{G1Projective, G2Projective, Scalar};
use ff::Field;
use group::Group;
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha20Rng;

/// The secrets behind a key: the arguments of bellperson's `generate_parameters`.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the paper's letters")]
pub struct Trapdoor {
    pub g1: G1Projective,
    pub g2: G2Projective,
    pub alpha: Scalar,
    pub beta: Scalar,
    pub gamma: Scalar,
    pub delta: Scalar,
    pub tau: Scalar,
}

impl Trapdoor {
    /// Draws the secrets in the order that bellperson's `generate_random_parameters` does.
    pub fn random(mut rng: impl RngCore) -> Self {
        let g1 = G1Projective::random(&mut rng);
        let g2 = G2Projective::random(&mut rng);
        let [alpha, beta, gamma, delta, tau] = std::array::from_fn(|_| Scalar::random(&mut rng));
        Self { g1, g2, alpha, beta, gamma, delta, tau }
    }

    /// The same secrets for the same seed, drawn from ChaCha20.
    pub fn from_seed(seed: u64) -> Self {
        Self::random(ChaCha20Rng::seed_from_u64(seed))
    }
}

/// Where a new key goes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Destination {
    /// Host memory.
    Memory,
    /// A new file, which appears only when it is whole.
    File(PathBuf),
}

/// Hears how far a long job has come. The default hears nothing.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<dyn Fn(u64, u64) + Send + Sync>>);

impl Progress {
    /// Calls `report(done, total)` as the work goes on, from any thread.
    pub fn new(report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(report)))
    }

    /// Tells the listener that `done` units of `total` are finished.
    pub fn report(&self, done: u64, total: u64) {
        if let Some(report) = &self.0 {
            report(done, total);
        }
    }
}
