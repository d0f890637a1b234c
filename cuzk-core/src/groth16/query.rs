//! One of a key's lists of points on a backend, and its share of the host's page cache.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tracing::Span;

use crate::algebra::Curve;
use crate::backend::{Backend, Placement};
use crate::circuit::{Selection, Witness};
use crate::error::Result;
use crate::keyfile::Points;

pub(super) struct Query<B: Backend, G: Curve> {
    pub bases: B::Bases<G>,
    points: Points<G>,
}

impl<B: Backend, G: Curve> Query<B, G> {
    pub fn load(backend: &B, points: Points<G>, stop: &dyn Fn() -> bool) -> Result<Self> {
        Ok(Self { bases: backend.load_bases(points.clone(), stop)?, points })
    }

    pub fn placement(&self, backend: &B) -> Placement {
        backend.placement(&self.bases)
    }

    pub fn claim_cache(&self, backend: &B, room: &mut u64) -> u64 {
        self.points.claim_cache(self.placement(backend).streamed_bytes, room)
    }
}

/// A query whose scalars are the values of some of a witness's variables: L, A or B.
pub(super) struct WitnessQuery<B: Backend, G: Curve> {
    pub query: Query<B, G>,
    pub variables: Arc<Selection>,
    span: fn() -> Span,
    /// The sums of unfinished proofs, for as long as their witnesses live. A sector that makes way
    /// for a PoSt or another process is sent again afterwards, and would otherwise read the whole key once more.
    unfinished: Mutex<Vec<(Weak<Witness>, G)>>,
}

impl<B: Backend, G: Curve> WitnessQuery<B, G> {
    pub fn new(query: Query<B, G>, variables: Arc<Selection>, span: fn() -> Span) -> Self {
        Self { query, variables, span, unfinished: Mutex::default() }
    }

    pub fn sum(&self, backend: &B, witnesses: &[B::Witness]) -> Result<Vec<G>> {
        (self.span)()
            .in_scope(|| backend.witness_msm(&self.query.bases, &self.variables, witnesses))
    }

    pub fn remember(&self, witness: &Arc<Witness>, sum: G) {
        self.forget(witness);
        self.unfinished.lock().push((Arc::downgrade(witness), sum));
    }

    pub fn recall(&self, witness: &Arc<Witness>) -> Option<G> {
        let unfinished = self.unfinished.lock();
        let found = unfinished.iter().find(|(owner, _)| owner.as_ptr() == Arc::as_ptr(witness));
        found.map(|(_, sum)| *sum)
    }

    pub fn forget(&self, witness: &Arc<Witness>) {
        let mut unfinished = self.unfinished.lock();
        unfinished.retain(|(owner, _)| {
            owner.strong_count() > 0 && owner.as_ptr() != Arc::as_ptr(witness)
        });
    }
}
