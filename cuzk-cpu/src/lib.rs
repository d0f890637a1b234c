//! The CPU backend of cuzk, on rayon and blst's field arithmetic.
//!
//! Nearly all of its time goes into adding affine points, hundreds of additions to each
//! field inversion. That takes time that depends on the witness, as in other provers.

mod algebra;
mod circuits;
mod hashes;
mod memory;
mod setup;
mod simd;
mod sums;
mod transforms;

use std::time::Duration;

use cuzk_core::backend::Hardware;
use cuzk_core::{Device, DeviceMemory, Result, SelfTest};

pub use self::sums::Bases;

/// The backend that runs on the current rayon pool. It keeps a loaded key decoded, in as
/// much memory as the key's file takes.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Cpu;

impl Hardware for Cpu {
    fn device(&self) -> Device {
        Device::new("cpu", std::env::consts::ARCH, 0)
    }

    fn memory(&self) -> Option<DeviceMemory> {
        None
    }

    fn release(&self) -> Result<()> {
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn check_alive(&self, _: Duration) -> Result<()> {
        Ok(())
    }

    fn self_test(&self) -> Result<()> {
        let test = SelfTest::new(self)?;
        test.prove_plain()?;
        test.prove_prepared()
    }
}
