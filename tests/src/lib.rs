//! One suite that holds every backend to the same references, and the inputs that it shares
//! with other tests and the benchmarks.

pub mod backends;
mod cases;
pub mod circuits;
pub mod hashes;
pub mod inputs;
pub mod runner;
pub mod subject;
