//! A key on a backend: loading it, and keeping track of where its points are.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use blstrs::{G1Projective as G1, G2Projective as G2};
use parking_lot::Mutex;
use tracing::{info_span, warn};

use super::query::{Query, WitnessQuery};
use super::verifier::Verifier;
use crate::backend::{Backend, Placement};
use crate::circuit::{Selection, Shape, Witness};
use crate::error::{Error, Result};
use crate::host::room_for_files;
use crate::keyfile::{Parameters, Prepared, VerifyingKey};

/// Host memory that is not counted on for the page cache: witnesses come and go in it.
const HOST_MARGIN: u64 = 3 << 30;

/// All that loading finds out on the host, before it takes the device's time.
pub(crate) struct HostKey {
    verifier: Verifier,
    in_a: Selection,
    in_b: Selection,
    prepared: Option<Result<Prepared>>,
}

impl HostKey {
    pub fn open(shape: Arc<Shape>, parameters: Parameters) -> Result<Self> {
        let _span = info_span!("load_key").entered();
        let [in_a, in_b] = parameters.check_fits(&shape)?;
        let prepared = parameters.prepared.is_some().then(|| Prepared::open(&parameters, &shape));
        Ok(Self { verifier: Verifier { shape, parameters }, in_a, in_b, prepared })
    }
}

/// The two queries that come either from the key itself or from its prepared key.
pub(super) struct HAndL<B: Backend> {
    pub h: Query<B, G1>,
    pub l: WitnessQuery<B, G1>,
    pub prepared: Option<Prepared>,
}

impl<B: Backend> HAndL<B> {
    pub fn load(
        backend: &B,
        Verifier { shape, parameters }: &Verifier,
        prepared: Option<Prepared>,
        stop: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let plain = parameters.queries();
        let (h, l, in_l) = match &prepared {
            Some(prepared) => (prepared.u.clone(), prepared.l.clone(), shape.variables_from(0)),
            None => (plain.h, plain.l, shape.variables_from(shape.inputs())),
        };
        let h = Query::load(backend, h, stop)?;
        let l = Query::load(backend, l, stop)?;
        Ok(Self { h, l: WitnessQuery::new(l, in_l.into(), || info_span!("msm_l")), prepared })
    }
}

/// A key and its circuit on a backend.
pub(crate) struct ProvingKey<B: Backend> {
    pub verifier: Arc<Verifier>,
    pub(super) matrices: B::Matrices,
    pub(super) a: WitnessQuery<B, G1>,
    pub(super) b2: WitnessQuery<B, G2>,
    /// Only proofs with fixed blinding need it, and the first of them loads it.
    b1: OnceLock<WitnessQuery<B, G1>>,
    h_and_l: Mutex<Arc<HAndL<B>>>,
    prepared_fault: OnceLock<Error>,
    disk_bytes: AtomicU64,
}

impl<B: Backend> ProvingKey<B> {
    pub fn load(backend: &B, host_key: HostKey, stop: &dyn Fn() -> bool) -> Result<Self> {
        let _span = info_span!("load_key").entered();
        let HostKey { verifier, in_a, in_b, prepared } = host_key;
        // In order of their claim on device memory. H is read for each witness, the others for each batch.
        let matrices = backend.load_matrices(&verifier.shape)?;
        let load = |prepared| HAndL::load(backend, &verifier, prepared, stop);
        let (h_and_l, fault) = match prepared.transpose().and_then(load) {
            Err(fault @ Error::PreparedKey { .. }) => (load(None)?, Some(fault)),
            loaded => (loaded?, None),
        };
        let queries = verifier.parameters.queries();
        let a = Query::load(backend, queries.a, stop)?;
        let b2 = Query::load(backend, queries.b2, stop)?;
        let key = Self {
            verifier: Arc::new(verifier),
            matrices,
            a: WitnessQuery::new(a, in_a.into(), || info_span!("msm_a")),
            b2: WitnessQuery::new(b2, in_b.into(), || info_span!("msm_b2")),
            b1: OnceLock::new(),
            h_and_l: Mutex::new(Arc::new(h_and_l)),
            prepared_fault: OnceLock::new(),
            disk_bytes: AtomicU64::new(0),
        };
        if let Some(fault) = fault {
            key.report(fault);
        }
        key.plan_reading(backend);
        Ok(key)
    }

    pub fn verifying_key(&self) -> &VerifyingKey {
        self.verifier.parameters.verifying_key()
    }

    pub(super) fn h_and_l(&self) -> Arc<HAndL<B>> {
        self.h_and_l.lock().clone()
    }

    pub(super) fn b1(&self, backend: &B) -> Result<&WitnessQuery<B, G1>> {
        if let Some(b1) = self.b1.get() {
            return Ok(b1);
        }
        let b1 = Query::load(backend, self.verifier.parameters.queries().b1, &|| true)?;
        let in_b = self.b2.variables.clone();
        Ok(self.b1.get_or_init(|| WitnessQuery::new(b1, in_b, || info_span!("msm_b1"))))
    }

    pub(super) fn forget_sums(&self, h_and_l: &HAndL<B>, witness: &Arc<Witness>) {
        self.b2.forget(witness);
        for query in [&h_and_l.l, &self.a].into_iter().chain(self.b1.get()) {
            query.forget(witness);
        }
    }

    /// The prepared key that proofs use.
    pub fn prepared(&self) -> Option<Prepared> {
        self.h_and_l.lock().prepared.clone()
    }

    pub fn prepared_fault(&self) -> Option<Error> {
        self.prepared_fault.get().cloned()
    }

    pub fn do_without_prepared(&self, backend: &B, fault: Error) -> Result<()> {
        if self.prepared().is_some() {
            let plain = HAndL::load(backend, &self.verifier, None, &|| true)?;
            self.report(fault);
            // Freeing device memory may wait for the device, so it is not done under the lock.
            let _prepared = std::mem::replace(&mut *self.h_and_l.lock(), Arc::new(plain));
        }
        Ok(())
    }

    fn report(&self, fault: Error) {
        warn!("{fault}; proofs will be slower until it is prepared again");
        self.prepared_fault.get_or_init(|| fault);
    }

    pub fn placement(&self, backend: &B) -> Placement {
        let h_and_l = self.h_and_l();
        let mut total = h_and_l.h.placement(backend);
        total += self.b2.query.placement(backend);
        for each in [&h_and_l.l, &self.a].into_iter().chain(self.b1.get()) {
            total += each.query.placement(backend);
        }
        total
    }

    /// Shares the page cache among the streamed points. H comes first, since each partition reads it.
    pub(super) fn plan_reading(&self, backend: &B) {
        let known = (self.placement(backend).streamed_bytes > 0).then(room_for_files);
        let room = &mut match known {
            Some(Ok(room)) => room - HOST_MARGIN.min(room / 4),
            _ => u64::MAX,
        };
        let h_and_l = self.h_and_l();
        let from_disk = h_and_l.h.claim_cache(backend, room)
            + h_and_l.l.query.claim_cache(backend, room)
            + self.a.query.claim_cache(backend, room)
            + self.b2.query.claim_cache(backend, room);
        self.disk_bytes.store(from_disk, Ordering::Relaxed);
    }

    pub fn disk_bytes(&self) -> u64 {
        self.disk_bytes.load(Ordering::Relaxed)
    }
}
