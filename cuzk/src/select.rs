//! Picks a backend at run time, from those in the build.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use cuzk_core::backend::Backend;
use cuzk_core::{Device, Error, Groth16, Prover, Result};
use rayon::ThreadPool;

/// Which backend to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BackendChoice {
    /// The first that works of CUDA, an OpenCL GPU and the CPU.
    #[default]
    Auto,
    /// The host's cores.
    Cpu,
    /// An NVIDIA card.
    Cuda,
    /// An OpenCL GPU or, if there is none, any OpenCL device.
    OpenCl,
}

impl BackendChoice {
    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::OpenCl => "opencl",
        }
    }
}

impl fmt::Display for BackendChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for BackendChoice {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut all = [Self::Auto, Self::Cpu, Self::Cuda, Self::OpenCl].into_iter();
        all.find(|choice| choice.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::Input(format!("{name:?} is not a backend; use auto, cpu, cuda or opencl"))
        })
    }
}

/// How to open a prover.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The backend.
    pub backend: BackendChoice,
    /// The [`Device::index`] of the device to use. By default it is the backend's first that
    /// opens, and an integrated GPU only if there is no other.
    pub device: Option<usize>,
    /// The bytes of a card's memory that the prover may use. Keys that do not fit are streamed.
    pub memory_limit: Option<u64>,
    /// Lets this prover's kernels overtake those of another on the same card.
    pub urgent: bool,
    /// A folder for compiled OpenCL kernels. Without one, they are compiled at each start.
    pub kernel_cache: Option<PathBuf>,
    /// Makes OpenCL use its portable field arithmetic on NVIDIA cards too.
    pub portable_arithmetic: bool,
    /// Sums points as a card with slow memory does, without first adding them in affine pairs.
    pub no_affine_pairs: bool,
    /// Where the prover's work on the host runs; by default, a pool of its own.
    pub pool: Option<Arc<ThreadPool>>,
}

impl Options {
    /// The same options for a device that was listed, or that a prover is on.
    #[doc(hidden)]
    pub fn on(self, device: &Device) -> Result<Self> {
        Ok(Self { backend: device.backend.parse()?, device: Some(device.index), ..self })
    }
}

impl From<BackendChoice> for Options {
    fn from(backend: BackendChoice) -> Self {
        Self { backend, ..Self::default() }
    }
}

/// What was chosen, and why not something faster.
#[derive(Debug)]
#[non_exhaustive]
pub struct Chosen<T> {
    /// The prover, or the devices.
    pub value: T,
    /// Why [`BackendChoice::Auto`] passed over each backend that it prefers. A card that other
    /// programs have filled is here as [`Error::OutOfDeviceMemory`], and may open later.
    pub passed_over: Vec<Error>,
}

/// Opens a prover. [`Prover::device`] tells which backend and device it is on.
pub fn open(options: impl Into<Options>) -> Result<Chosen<Arc<dyn Prover>>> {
    struct MakeProver(Option<Arc<ThreadPool>>);

    impl WithBackend for MakeProver {
        type Output = Result<Arc<dyn Prover>>;

        fn call<B: Backend>(&self, backend: B) -> Self::Output {
            Ok(Arc::new(match &self.0 {
                Some(pool) => Groth16::with_pool(backend, pool.clone())?,
                None => Groth16::new(backend)?,
            }))
        }
    }

    let options = options.into();
    let Chosen { value, passed_over } = open_with(&options, &MakeProver(options.pool.clone()))?;
    Ok(Chosen { value: value?, passed_over })
}

/// The devices of one backend, of which there is at least one. None is opened.
pub fn devices(choice: BackendChoice) -> Result<Chosen<Vec<Device>>> {
    first_that_works(choice, |backend| list(backend, choice))
}

/// The GPUs of one backend, as [`BackendChoice::Auto`] would see them. None is opened.
pub fn gpus(backend: BackendChoice) -> Result<Vec<Device>> {
    list(backend, BackendChoice::Auto)
}

/// The devices to use when none is named. An integrated GPU is many times slower than a card,
/// so it is left out where there is one.
pub fn preferred(mut devices: Vec<Device>) -> Vec<Device> {
    if devices.iter().any(|device| !device.integrated) {
        devices.retain(|device| !device.integrated);
    }
    devices
}

/// Work that needs the backend itself, such as a benchmark of one kernel.
pub trait WithBackend {
    /// What the work gives.
    type Output;

    /// Does the work.
    fn call<B: Backend>(&self, backend: B) -> Self::Output;
}

/// Opens a backend and gives it to `work`.
pub fn open_with<W: WithBackend>(options: &Options, work: &W) -> Result<Chosen<W::Output>> {
    first_that_works(options.backend, |backend| {
        let devices = list(backend, options.backend)?;
        first_that_opens(backend, devices, options.device, |index| match backend {
            #[cfg(feature = "cpu")]
            BackendChoice::Cpu => Ok(work.call(cuzk_cpu::Cpu::default())),
            #[cfg(feature = "cuda")]
            BackendChoice::Cuda => Ok(work.call(cuzk_cuda::open(index, &options.for_gpu())?)),
            #[cfg(feature = "opencl")]
            BackendChoice::OpenCl => Ok(work.call(cuzk_opencl::open(index, &options.for_gpu())?)),
            _ => {
                let _ = (work, index);
                Err(not_built(backend))
            }
        })
    })
}

/// Opens the device that is named, or else tries the preferred ones in turn.
fn first_that_opens<T>(
    backend: BackendChoice,
    devices: Vec<Device>,
    named: Option<usize>,
    open: impl Fn(usize) -> Result<T>,
) -> Result<T> {
    if let Some(index) = named {
        let known: Vec<_> = devices.iter().map(|device| device.index).collect();
        if !known.contains(&index) {
            return Err(unavailable(backend, format!("it has no device {index}, only {known:?}")));
        }
        return open(index);
    }
    let mut errors = Vec::new();
    for device in preferred(devices) {
        match open(device.index) {
            Ok(opened) => return Ok(opened),
            Err(error) => errors.push(error),
        }
    }
    // A card that is only full is the one that the caller may want to wait for.
    let error = errors.into_iter().min_by_key(|error| !is_full(error));
    Err(error.unwrap_or_else(|| no_gpu(backend)))
}

fn is_full(error: &Error) -> bool {
    matches!(error, Error::OutOfDeviceMemory { .. })
}

#[cfg(any(feature = "cuda", feature = "opencl"))]
impl Options {
    fn for_gpu(&self) -> cuzk_gpu::Options {
        let mut options = cuzk_gpu::Options::default();
        options.memory_limit = self.memory_limit;
        options.urgent = self.urgent;
        options.kernel_cache = self.kernel_cache.clone();
        options.portable_arithmetic = self.portable_arithmetic;
        options.pair_rounds = self.no_affine_pairs.then_some(0);
        options
    }
}

fn list(backend: BackendChoice, choice: BackendChoice) -> Result<Vec<Device>> {
    let devices: Result<Vec<Device>> = match (backend, choice) {
        #[cfg(feature = "cpu")]
        (BackendChoice::Cpu, _) => {
            Ok(vec![cuzk_core::backend::Hardware::device(&cuzk_cpu::Cpu::default())])
        }
        #[cfg(feature = "cuda")]
        (BackendChoice::Cuda, _) => cuzk_cuda::devices(),
        #[cfg(feature = "opencl")]
        (BackendChoice::OpenCl, BackendChoice::Auto) => cuzk_opencl::gpus(),
        #[cfg(feature = "opencl")]
        (BackendChoice::OpenCl, _) => match cuzk_opencl::gpus() {
            Ok(gpus) if !gpus.is_empty() => Ok(gpus),
            _ => cuzk_opencl::devices(),
        },
        _ => Err(not_built(backend)),
    };
    Some(devices?).filter(|devices| !devices.is_empty()).ok_or_else(|| no_gpu(backend))
}

fn first_that_works<T>(
    choice: BackendChoice,
    attempt: impl Fn(BackendChoice) -> Result<T>,
) -> Result<Chosen<T>> {
    let mut passed_over = Vec::new();
    if choice != BackendChoice::Auto {
        return Ok(Chosen { value: attempt(choice)?, passed_over });
    }
    for backend in [BackendChoice::Cuda, BackendChoice::OpenCl, BackendChoice::Cpu] {
        match attempt(backend) {
            Ok(value) => return Ok(Chosen { value, passed_over }),
            Err(error @ (Error::Unavailable { .. } | Error::OutOfDeviceMemory { .. })) => {
                passed_over.push(error)
            }
            Err(error) => passed_over.push(unavailable(backend, error.to_string())),
        }
    }
    if let Some(full) = passed_over.iter().find(|error| is_full(error)) {
        return Err(full.clone());
    }
    let causes: Vec<_> = passed_over.iter().map(Error::to_string).collect();
    Err(unavailable(choice, causes.join("; ")))
}

fn no_gpu(backend: BackendChoice) -> Error {
    unavailable(backend, "it finds no GPU; install the card's driver".to_owned())
}

fn not_built(backend: BackendChoice) -> Error {
    unavailable(backend, format!("this build lacks it; build with `--features {backend}`"))
}

fn unavailable(backend: BackendChoice, cause: String) -> Error {
    Error::Unavailable { backend: backend.name(), cause }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: Error = Error::OutOfDeviceMemory { needed: 2, free: 1 };

    fn listed(integrated: &[bool]) -> Vec<Device> {
        let device = |(index, &integrated)| {
            let mut device = Device::new("opencl", "GPU", index);
            device.integrated = integrated;
            device
        };
        integrated.iter().enumerate().map(device).collect()
    }

    #[test]
    fn an_integrated_gpu_is_taken_only_alone_or_by_name() {
        let taken = |integrated: &[bool], named| {
            first_that_opens(BackendChoice::OpenCl, listed(integrated), named, Ok).unwrap()
        };
        assert_eq!(taken(&[true, false], None), 1);
        assert_eq!(taken(&[true, false], Some(0)), 0);
        assert_eq!(taken(&[true], None), 0);
    }

    #[test]
    fn a_card_that_does_not_open_gives_way_to_the_next_unless_it_was_named() {
        let open = |index| match index {
            0 => Err(no_gpu(BackendChoice::Cuda)),
            1 => Err(FULL),
            _ => Ok(index),
        };
        let taken = |cards, named| {
            first_that_opens(BackendChoice::Cuda, listed(&vec![false; cards]), named, open)
        };
        assert_eq!(taken(3, None).unwrap(), 2);
        assert!(matches!(taken(3, Some(0)), Err(Error::Unavailable { .. })));
        assert!(is_full(&taken(2, None).unwrap_err()));
    }

    #[test]
    fn a_full_card_is_passed_over_as_full() {
        let attempt = |backend| if backend == BackendChoice::Cpu { Ok(()) } else { Err(FULL) };
        assert!(is_full(&first_that_works(BackendChoice::Auto, attempt).unwrap().passed_over[0]));
        assert!(is_full(&first_that_works::<()>(BackendChoice::Auto, |_| Err(FULL)).unwrap_err()));
    }
}
