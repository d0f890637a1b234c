//! The backends under test. A new one joins with a line in [`BACKENDS`].

use std::ops::RangeInclusive;

use cuzk_core::backend::Backend;
use cuzk_core::{Error, Result};
use cuzk_cpu::Cpu;
use cuzk_gpu::Options;

use crate::subject::{FieldProbe, Rig, Subject};

/// Opens a backend in its ordinary configuration and, given `true`, then in its others.
pub type Open = fn(bool) -> Result<Vec<Configuration>>;

/// Every backend by name, fastest first.
pub const BACKENDS: &[(&str, Open)] =
    &[("cuda", cuda), ("opencl", opencl), ("opencl-portable", opencl_portable), ("cpu", cpu)];

/// How much work a case is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// Light enough for a sanitizer or a simulator.
    Small,
    /// Light enough for an OpenCL driver that runs on the CPU.
    Medium,
    /// Millions of points.
    Large,
    /// Minutes on a few cores.
    Slow,
}

/// A backend, opened one way.
pub struct Configuration {
    /// Added to the backend's name. A configuration that has one differs from the ordinary
    /// one only in how it holds and adds points, and runs only the cases that load some.
    pub suffix: &'static str,
    /// The cases that it suits.
    pub weights: RangeInclusive<Weight>,
    /// Whether it is a stand-in for a GPU, on which large cases are slow ones.
    pub emulated: bool,
    /// The backend itself.
    pub subject: Box<dyn Subject>,
}

impl Configuration {
    /// The ordinary configuration of the backend that `open` gives. Its argument is a limit on
    /// the device's memory, which a backend with no memory of its own is never given.
    pub fn of<B: Backend>(open: impl Fn(Option<u64>) -> Result<B> + 'static) -> Result<Self> {
        let subject = Box::new(Rig::new(open, None)?);
        Ok(Self { suffix: "", weights: Weight::Small..=Weight::Slow, emulated: false, subject })
    }
}

fn cpu(_all: bool) -> Result<Vec<Configuration>> {
    Ok(vec![Configuration::of(|_| Ok(Cpu::default()))?])
}

#[cfg(feature = "cuda")]
fn cuda(all: bool) -> Result<Vec<Configuration>> {
    gpu(|options| cuzk_cuda::open(0, options), cuzk_cuda::Cuda::field_op, false, all)
}

#[cfg(not(feature = "cuda"))]
fn cuda(_all: bool) -> Result<Vec<Configuration>> {
    let cause = "this build has no CUDA; build it with `--features cuda`".to_owned();
    Err(Error::Unavailable { backend: "cuda", cause })
}

/// The first GPU, or failing that the first device of any kind.
fn opencl(all: bool) -> Result<Vec<Configuration>> {
    let card = cuzk_opencl::gpus().ok().and_then(|gpus| gpus.first().map(|gpu| gpu.index));
    let open = move |options: &Options| cuzk_opencl::open(card.unwrap_or(0), options);
    gpu(open, cuzk_opencl::OpenCl::field_op, card.is_none(), all)
}

/// An NVIDIA card, with the arithmetic that every other OpenCL device gets anyway.
fn opencl_portable(all: bool) -> Result<Vec<Configuration>> {
    let cards = cuzk_opencl::gpus()?;
    let Some(card) = cards.iter().find(|card| card.name.contains("NVIDIA")) else {
        let cause = "only an NVIDIA card has a choice of arithmetic".to_owned();
        return Err(Error::Unavailable { backend: "opencl", cause });
    };
    let index = card.index;
    let open = move |options: &Options| {
        let mut options = options.clone();
        options.portable_arithmetic = true;
        cuzk_opencl::open(index, &options)
    };
    gpu(open, cuzk_opencl::OpenCl::field_op, false, all)
}

fn gpu<B: Backend>(
    open: impl Fn(&Options) -> Result<B> + Copy + 'static,
    field_op: FieldProbe<B>,
    emulated: bool,
    all: bool,
) -> Result<Vec<Configuration>> {
    use Weight::{Large, Medium, Slow, Small};
    let configurations = [
        ("", Small..=Slow, None, false, None),
        ("-paired", Small..=Medium, None, false, Some(4)),
        ("-split", Small..=Small, Some(333), false, Some(1)),
        ("-streamed", Small..=Medium, Some(333), true, None),
        ("-streamed-large", Large..=Large, Some(200_003), true, Some(2)),
    ];
    let configure = |(suffix, weights, chunk_points, force_streaming, pair_rounds)| {
        let mut options = Options::default();
        options.chunk_points = chunk_points;
        options.force_streaming = force_streaming;
        options.pair_rounds = pair_rounds;
        // Just above the table of roots, so that workspaces come in several buffers.
        options.max_allocation = (suffix == "-streamed").then_some(20 << 20);
        let open = move |memory_limit| {
            let mut options = options.clone();
            options.memory_limit = memory_limit;
            open(&options)
        };
        let subject = Box::new(Rig::new(open, Some(field_op))?);
        Ok(Configuration { suffix, weights, emulated, subject })
    };
    configurations.into_iter().filter(|each| all || each.0.is_empty()).map(configure).collect()
}
