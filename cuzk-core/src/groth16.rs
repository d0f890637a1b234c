//! The Groth16 prover (Groth, "On the Size of Pairing-based Non-interactive Arguments",
//! section 3.2), over any backend.
//!
//! The mathematics is in `prove.rs`. The other files load its key, feed it and check its proofs.

mod batch;
mod key;
mod prove;
mod query;
mod selftest;
mod stages;
mod task;
mod tasks;
mod verifier;

pub(crate) use self::key::{HostKey, ProvingKey};
pub use self::selftest::SelfTest;
pub use self::task::{Blinding, Cancel, Proof, Task};
pub(crate) use self::tasks::{only_plain_key_proves, prove_tasks};
