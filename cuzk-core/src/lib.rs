//! Groth16 over BLS12-381, written once for every cuzk backend.
//!
//! A circuit is recorded once as a [`Shape`]. A [`Prover`] loads the shape with its
//! [`Parameters`], and then turns each [`Witness`] into a verified [`Proof`]. The
//! arithmetic runs on a [`backend::Backend`], which [`Groth16`] makes into a prover.

#![deny(unsafe_code)]

mod algebra;
pub mod backend;
mod circuit;
mod error;
mod groth16;
#[doc(hidden)]
pub mod host;
mod keyfile;
mod runtime;
mod setup;

pub use blstrs::Scalar;

pub use self::backend::{Device, DeviceMemory, Placement};
pub use self::circuit::{
    Blocks, Extent, Instance, Recording, Relation, Repeated, Shape, Synthesis, Witness, WitnessPart,
};
pub use self::error::{Blame, Error, Origin, Result};
pub use self::groth16::{Blinding, Cancel, Proof, SelfTest, Task};
#[doc(hidden)]
pub use self::host::reserve_huge;
#[doc(hidden)]
pub use self::keyfile::FileStamp;
pub use self::keyfile::{Parameters, VerifyingKey, read_verifying_key, write_verifying_key};
pub use self::runtime::{Groth16, LoadedKey, Prover};
pub use self::setup::{Destination, Progress, Trapdoor};
