//! A fast Groth16 prover over BLS12-381, for any bellperson circuit and for Filecoin's.
//!
//! The features `cpu` (the default), `cuda` and `opencl` put backends in the build, and
//! one of them is picked at run time. The feature `filecoin` adds Filecoin's proofs, and `bellman`
//! that library's circuits. Start from [`CircuitProver`].
//!
//! ```
#![doc = include_str!("../examples/cube.rs")]
//! ```

#![forbid(unsafe_code)]

#[cfg(feature = "bellman")]
pub mod bellman;
mod circuit_prover;
mod select;

pub use circuit_prover::CircuitProver;
pub use cuzk_batch as batch;
#[doc(hidden)]
pub use cuzk_core::host;
pub use cuzk_core::{
    Blame, Blinding, Blocks, Cancel, Destination, Device, DeviceMemory, Error, Instance, LoadedKey,
    Origin, Parameters, Placement, Progress, Proof, Prover, Relation, Repeated, Result, Scalar,
    Shape, Synthesis, Task, Trapdoor, VerifyingKey, Witness, read_verifying_key,
    write_verifying_key,
};
#[cfg(feature = "filecoin")]
pub use cuzk_filecoin as filecoin;
pub use select::{BackendChoice, Chosen, Options, devices, open};
#[doc(hidden)]
pub use select::{WithBackend, gpus, open_with, preferred};
pub use {bellperson, blstrs};

/// The manual's examples, so that the tests compile them.
#[cfg(all(doctest, feature = "bellman", feature = "filecoin"))]
#[doc = include_str!("../../docs/library.md")]
struct Manual;
