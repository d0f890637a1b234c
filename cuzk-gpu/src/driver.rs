//! The little that CUDA and OpenCL each have to supply.

use cuzk_core::{Device, Result};

pub use crate::units::{Kernel, PRELUDE, PTX_ARITHMETIC, Unit};

/// Spans given to kernels start at multiples of this, which satisfies OpenCL's sub-buffers.
pub const ALIGNMENT: usize = 4096;

/// One of a driver's in-order queues. They may run side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// The arithmetic.
    Main,
    /// Sorting, which waits on memory and should overtake the arithmetic; and copies to the host.
    Side,
    /// Copies to the device.
    Copy,
}

impl Queue {
    /// Every queue, in the order of their numbers.
    pub const ALL: [Self; 3] = [Self::Main, Self::Side, Self::Copy];
}

/// What the shared code needs to know of a device.
#[derive(Clone, Debug)]
pub struct Properties {
    /// Its name and place.
    pub device: Device,
    /// Its memory, in bytes.
    pub total_memory: u64,
    /// The largest buffer that it allows, in bytes.
    pub max_allocation: u64,
    /// The memory that the driver takes for itself, in bytes.
    pub overhead: u64,
    /// Multiprocessors, or their like.
    pub compute_units: usize,
    /// Whether memory is fast enough, beside the multipliers, to add points in affine pairs.
    pub fast_memory: bool,
    /// `GROUP_SIZE` in the dialect: the threads in a group of the scalar unit. A power of two up to 256.
    pub group_size: usize,
    /// `CURVE_GROUP_SIZE` in the dialect: the same for the curve units.
    pub curve_group_size: usize,
}

/// Bytes of a buffer. They lie inside it, and there is at least one.
pub struct Span<'a, D: Driver> {
    /// The buffer.
    pub buffer: &'a D::Buffer,
    /// The first byte.
    pub offset: usize,
    /// The number of bytes.
    pub len: usize,
}

/// A kernel's argument.
pub enum Arg<'a, D: Driver> {
    /// A pointer to global memory.
    Memory(Span<'a, D>),
    /// A `uint`.
    Number(u32),
    /// An `fr`.
    Scalar([u64; 4]),
}

/// A device's API. Any thread may call any method.
///
/// ```
/// use cuzk_core::{Groth16, Prover, Result};
/// use cuzk_gpu::driver::Driver;
/// use cuzk_gpu::{Gpu, Options};
///
/// fn prover_on(driver: impl Driver) -> Result<impl Prover> {
///     Groth16::new(Gpu::new(driver, &Options::default())?)
/// }
/// ```
pub trait Driver: Sized + Send + Sync + 'static {
    /// Device memory. Dropping it must not disturb enqueued work that uses it.
    type Buffer: Send + Sync;
    /// Host memory that the device copies from and to at full speed.
    type Staging: AsMut<[u8]> + Send;
    /// A place in a queue.
    type Event: Send + Sync;

    /// The device's fixed properties.
    fn properties(&self) -> &Properties;

    /// The bytes that nothing is using, as far as the driver can tell, if it can at all.
    fn free_memory(&self) -> Option<u64>;

    /// Allocates device memory, uninitialised.
    fn allocate(&self, bytes: usize) -> Result<Self::Buffer>;

    /// Allocates pinned host memory.
    fn staging(&self, bytes: usize) -> Result<Self::Staging>;

    /// Enqueues a copy to the device. The two sides have one length.
    ///
    /// # Safety
    /// `from` must stay alive and unchanged until the copy is done.
    unsafe fn write(&self, queue: Queue, to: Span<'_, Self>, from: &[u8]) -> Result<()>;

    /// Enqueues a copy from the device. The two sides have one length.
    ///
    /// # Safety
    /// `to` must stay alive and untouched until the copy is done.
    unsafe fn read(&self, queue: Queue, from: Span<'_, Self>, to: &mut [u8]) -> Result<()>;

    /// Enqueues the zeroing of whole 32-bit words.
    fn zero(&self, queue: Queue, span: Span<'_, Self>) -> Result<()>;

    /// Enqueues `groups` groups of `group_size` threads.
    ///
    /// # Safety
    /// `args` must match the kernel's parameters, and be large enough for all that it touches.
    unsafe fn launch(
        &self,
        queue: Queue,
        kernel: Kernel,
        groups: usize,
        group_size: usize,
        args: &[Arg<'_, Self>],
    ) -> Result<()>;

    /// Marks the end of what `queue` holds now, and makes sure that it is under way.
    fn record(&self, queue: Queue) -> Result<Self::Event>;

    /// Holds back later work in `queue` until `event`.
    fn enqueue_wait(&self, queue: Queue, event: &Self::Event) -> Result<()>;

    /// Blocks until `event`.
    fn wait(&self, event: &Self::Event) -> Result<()>;
}
