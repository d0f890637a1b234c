//! A key on a backend: loading it, and keeping track of where its points are.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use blstrs::{G1Projective as G1, G2Projective as G2};
use parking_lot::Mutex;
use tracing::{info_span, warn};

use crate::backend::{Backend, Matrix, Selection};
use crate::groth16::Interrupted;
use crate::keyfile::{Queries, list_lengths};
use crate::prepared::Prepared;
use crate::query::Query;
use crate::verifier::Verifier;
use crate::{Error, LoadedKey, Parameters, Placement, Result, Shape, VerifyingKey, host};

/// Host memory that is not counted on for the page cache: witnesses come and go in it.
const HOST_MARGIN: u64 = 3 << 30;

/// All that loading finds out on the host, before it takes the device's time.
pub(crate) struct Survey {
    verifier: Verifier,
    queries: Queries,
    in_a: Selection,
    in_b: Selection,
    prepared: Option<Prepared>,
}

impl Survey {
    pub fn of(shape: Arc<Shape>, parameters: Parameters) -> Result<Self> {
        let _span = info_span!("load_key").entered();
        let (in_a, in_b) =
            rayon::join(|| shape.occurring(Matrix::A), || shape.occurring(Matrix::B));
        let queries = parameters.queries(list_lengths(&shape, in_a.count(), in_b.count()))?;
        let prepared = parameters.prepared.as_ref().and_then(|source| {
            Prepared::open_for(source, &parameters, &shape).inspect_err(warn_unprepared).ok()
        });
        Ok(Self { verifier: Verifier { shape, parameters }, queries, in_a, in_b, prepared })
    }
}

fn warn_unprepared(fault: &Error) {
    let cause = match fault {
        Error::DamagedKey { origin, cause } => format!("{origin} cannot be used: {cause}"),
        Error::MissingKey { path } => format!("{path:?} is missing"),
        other => other.to_string(),
    };
    warn!("the prepared key {cause}; proofs will be slower until it is prepared again");
}

/// H and L, which come from the key itself or from its prepared key.
pub(crate) struct Form<B: Backend> {
    pub prepared: Option<Prepared>,
    pub h: Query<B, G1>,
    pub l: Query<B, G1>,
    pub in_l: B::Selection,
}

impl<B: Backend> Form<B> {
    fn load(
        backend: &B,
        shape: &Shape,
        queries: &Queries,
        prepared: Option<Prepared>,
        stop: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let (h, l, in_l) = match &prepared {
            Some(prepared) => (&prepared.u, &prepared.l, shape.all_variables()),
            None => (&queries.h, &queries.l, shape.auxiliaries()),
        };
        Ok(Self {
            in_l: backend.load_selection(in_l)?,
            h: Query::load(backend, h, stop)?,
            l: Query::load(backend, l, stop)?,
            prepared,
        })
    }
}

pub(crate) struct Key<B: Backend> {
    /// Tells a key of this backend from one of another device of the same kind.
    pub backend: Arc<B>,
    pub verifier: Arc<Verifier>,
    pub matrices: B::Matrices,
    pub in_a: B::Selection,
    pub in_b: B::Selection,
    pub a: Query<B, G1>,
    pub b2: Query<B, G2>,
    pub interrupted: Interrupted,
    /// Only proofs with fixed blinding need it, and the first of them loads it.
    b1: OnceLock<Query<B, G1>>,
    form: Mutex<Arc<Form<B>>>,
    queries: Queries,
    disk_bytes: AtomicU64,
}

impl<B: Backend> Key<B> {
    pub fn load(backend: Arc<B>, survey: Survey, stop: &dyn Fn() -> bool) -> Result<Self> {
        let _span = info_span!("load_key").entered();
        let Survey { verifier, queries, in_a, in_b, prepared } = survey;
        // In order of their claim on device memory. H is read for each witness, the others for each batch.
        let matrices = backend.load_matrices(&verifier.shape)?;
        let (in_a, in_b) = (backend.load_selection(in_a)?, backend.load_selection(in_b)?);
        let load_form = |prepared| Form::load(&*backend, &verifier.shape, &queries, prepared, stop);
        let form = match load_form(prepared.clone()) {
            Err(fault) if prepared.is_some_and(|prepared| prepared.is_named_in(&fault)) => {
                warn_unprepared(&fault);
                load_form(None)
            }
            loaded => loaded,
        };
        let key = Self {
            form: Mutex::new(Arc::new(form?)),
            a: Query::load(&*backend, &queries.a, stop)?,
            b2: Query::load(&*backend, &queries.b2, stop)?,
            b1: OnceLock::new(),
            verifier: Arc::new(verifier),
            interrupted: Interrupted::default(),
            disk_bytes: AtomicU64::new(0),
            backend,
            matrices,
            in_a,
            in_b,
            queries,
        };
        key.plan_reading();
        Ok(key)
    }

    pub fn form(&self) -> Arc<Form<B>> {
        self.form.lock().clone()
    }

    pub fn b1(&self) -> Result<&Query<B, G1>> {
        if let Some(b1) = self.b1.get() {
            return Ok(b1);
        }
        let b1 = Query::load(&*self.backend, &self.queries.b1, &|| true)?;
        Ok(self.b1.get_or_init(|| b1))
    }

    pub fn do_without_prepared(&self, fault: &Error) -> Result<()> {
        if self.is_prepared() {
            let shape = &self.verifier.shape;
            let plain = Form::load(&*self.backend, shape, &self.queries, None, &|| true)?;
            warn_unprepared(fault);
            self.interrupted.forget();
            // Freeing device memory may wait for the device, so it is not done under the lock.
            let _prepared = std::mem::replace(&mut *self.form.lock(), Arc::new(plain));
        }
        Ok(())
    }

    /// Shares the page cache among the streamed points. H comes first, since each partition reads it.
    pub fn plan_reading(&self) {
        let (backend, form) = (&*self.backend, self.form());
        let known = (self.placement().streamed_bytes > 0).then(host::room_for_files);
        let room = &mut match known {
            Some(Ok(room)) => room - HOST_MARGIN.min(room / 4),
            _ => u64::MAX,
        };
        let from_disk = form.h.claim_cache(backend, room)
            + form.l.claim_cache(backend, room)
            + self.a.claim_cache(backend, room)
            + self.b2.claim_cache(backend, room);
        self.disk_bytes.store(from_disk, Ordering::Relaxed);
    }
}

impl<B: Backend> LoadedKey for Key<B> {
    fn verifying_key(&self) -> &VerifyingKey {
        self.verifier.parameters.verifying_key()
    }

    fn placement(&self) -> Placement {
        let (backend, form) = (&*self.backend, self.form());
        let mut total = self.b2.placement(backend);
        for query in [&form.h, &form.l, &self.a].into_iter().chain(self.b1.get()) {
            total += query.placement(backend);
        }
        total
    }

    fn is_prepared(&self) -> bool {
        self.form().prepared.is_some()
    }

    fn disk_bytes(&self) -> u64 {
        self.disk_bytes.load(Ordering::Relaxed)
    }

    fn is_elastic(&self) -> bool {
        self.backend.placement(&self.a.bases).is_some()
    }
}
