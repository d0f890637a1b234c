//! Kernels and host logic that the GPU backends of cuzk share.
//!
//! [`Gpu`] implements `Backend` over any [`driver::Driver`], which only has to allocate,
//! copy, launch and wait. Applications open one through `cuzk-cuda` or `cuzk-opencl`.

mod backend;
mod background;
mod card;
mod circuit;
pub mod driver;
mod hashes;
mod kernels;
mod memory;
mod options;
mod probe;
mod scalars;
mod setup;
mod sums;
mod transforms;
mod units;
mod watch;

pub use backend::Gpu;
pub use options::Options;
pub use probe::{FieldId, FieldOp};
