//! A key that can be loaded, dropped and loaded again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cuzk_core::{Parameters, Placement, Result, Shape};
use parking_lot::Mutex;
use tracing::info_span;

type Source<T> = Arc<dyn Fn() -> Result<T> + Send + Sync>;

/// What a scheduler knows a key by.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    pub given: Arc<str>,
    /// Tells the key from others that were given the same name.
    serial: u64,
}

/// Says how to get a circuit's shape and parameters.
///
/// Clones are one key, and share its loaded copies. Another key of the same name takes the place
/// of the first, which is dropped once its jobs have ended.
#[derive(Clone)]
pub struct Key {
    pub(crate) name: Name,
    pub(crate) is_reserved: bool,
    pub(crate) witness_bytes: u64,
    shape: Source<Arc<Shape>>,
    parameters: Source<Parameters>,
    cache: Arc<Mutex<Cache>>,
}

#[derive(Default)]
struct Cache {
    shape: Option<Arc<Shape>>,
    /// Left by `prepare` for the next load.
    parameters: Option<Parameters>,
}

impl Key {
    /// The shape is kept while there is room for it. `parameters` is called for each load,
    /// and the scheduler keeps nothing of what it returns.
    pub fn new(
        name: impl Into<String>,
        shape: impl Fn() -> Result<Arc<Shape>> + Send + Sync + 'static,
        parameters: impl Fn() -> Result<Parameters> + Send + Sync + 'static,
    ) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Self {
            name: Name {
                given: name.into().into(),
                serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            },
            is_reserved: false,
            witness_bytes: 0,
            shape: Arc::new(shape),
            parameters: Arc::new(parameters),
            cache: Arc::default(),
        }
    }

    /// Keeps the key loaded for good, on the urgent provers if there are any.
    pub fn reserved(self) -> Self {
        Self { is_reserved: true, ..self }
    }

    /// Tells the size of a packed witness, so that a job that cannot fit is refused at once.
    /// Without it, the scheduler makes one witness alone and measures that.
    pub fn with_witness_bytes(self, witness_bytes: u64) -> Self {
        Self { witness_bytes, ..self }
    }

    /// Does now, on this thread, the part of loading that needs no device.
    pub fn prepare(&self) -> Result<()> {
        let (_, parameters) = self.open()?;
        self.cache.lock().parameters = Some(parameters);
        Ok(())
    }

    /// The parameters come first, since a bad file is found at once and a shape takes seconds.
    pub(crate) fn open(&self) -> Result<(Arc<Shape>, Parameters)> {
        let mut cache = self.cache.lock();
        let parameters = cache.parameters.take().map_or_else(|| (self.parameters)(), Ok)?;
        let shape = match &cache.shape {
            Some(shape) => shape.clone(),
            None => info_span!("shape").in_scope(&*self.shape)?,
        };
        cache.shape = Some(shape.clone());
        Ok((shape, parameters))
    }

    pub(crate) fn forget_shape(&self) {
        // A load that holds the lock wants the shape again.
        if let Some(mut cache) = self.cache.try_lock() {
            cache.shape = None;
        }
    }
}

/// A key that is ready on every prover that serves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loaded {
    /// Whether it was ready before it was asked for.
    pub already: bool,
    /// Where its points are, summed over the provers.
    pub placement: Placement,
}
