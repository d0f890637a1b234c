//! The async [`Prover`] interface, and the threads that run Groth16 behind it.

mod engine;
mod prover;
mod queue;

pub use self::engine::Groth16;
pub use self::prover::{LoadedKey, Prover};
