//! Groth16 over BLS12-381, written once for every cuzk backend.
//!
//! A circuit is recorded once as a [`Shape`]. A [`Prover`] loads the shape with its
//! [`Parameters`], and then turns each [`Witness`] into a verified [`Proof`]. The
//! arithmetic runs on a [`backend::Backend`], which [`Groth16`] makes into a prover.

#![deny(unsafe_code)]

pub mod backend;
mod bitmap;
mod circuit;
mod curve;
mod domain;
mod draft;
mod engine;
mod error;
mod fallback;
mod groth16;
#[doc(hidden)]
pub mod host;
mod key;
mod keyfile;
mod naming;
mod pages;
mod points;
mod polynomials;
mod prepared;
mod products;
mod prover;
mod query;
mod recording;
mod repeated;
mod selftest;
mod setup;
mod shape;
mod storage;
mod synthesis;
mod verifier;
mod witness;
mod worker;

pub use blstrs::Scalar;
pub use circuit::{Gadgets, Instance, Relation, Synthesis};
pub use engine::Groth16;
pub use error::{Error, Result};
pub use keyfile::{Parameters, read_verifying_key, write_verifying_key};
#[doc(hidden)]
pub use pages::reserve as reserve_huge;
pub use prover::{
    Blinding, Cancel, Device, DeviceMemory, LoadedKey, Placement, Progress, Prover, Task,
};
pub use recording::{Extent, Recording};
pub use repeated::{Blocks, Repeated};
pub use setup::{Destination, Trapdoor};
pub use shape::Shape;
pub use witness::{Witness, WitnessPart};

/// A Groth16 proof. Its `write` method gives the 192 bytes that verifiers take.
pub type Proof = bellperson::groth16::Proof<blstrs::Bls12>;

/// What a verifier needs of a key.
pub type VerifyingKey = bellperson::groth16::VerifyingKey<blstrs::Bls12>;
