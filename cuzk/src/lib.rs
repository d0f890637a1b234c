//! A fast Groth16 prover over BLS12-381, for any bellperson circuit and for Filecoin's.
//!
//! The features `cpu` (the default), `cuda` and `opencl` put backends in the build, and
//! [`open`] picks one of them at run time. The feature `filecoin` adds Filecoin's proofs.
//!
//! ```
#![doc = include_str!("../examples/cube.rs")]
//! ```

#![forbid(unsafe_code)]

mod select;

pub use cuzk_batch as batch;
pub use cuzk_core::{
    Blinding, Cancel, Destination, Device, DeviceMemory, Error, Gadgets, LoadedKey, Parameters,
    Placement, Progress, Proof, Prover, Relation, Result, Scalar, Shape, Synthesis, Task, Trapdoor,
    VerifyingKey, Witness, read_verifying_key, write_verifying_key,
};
#[cfg(feature = "filecoin")]
pub use cuzk_filecoin as filecoin;
pub use select::{BackendChoice, Chosen, Options, devices, open};
#[doc(hidden)]
pub use select::{WithBackend, gpus, open_with, preferred};
