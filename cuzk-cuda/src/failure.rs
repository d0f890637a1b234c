//! What the driver's failures mean: a lack of memory, a lost context, or a fault of one call.

use cust::error::CudaError;
use cust::sys::CUresult;
use cuzk_core::{Error, Result};

use crate::library::Code;

/// The most that a context, its kernels and their stacks are taken to need of a card.
/// The driver does not tell.
pub(crate) const CONTEXT_BYTES: u64 = 1 << 30;

impl Code {
    pub const OUT_OF_MEMORY: Self = Self(2);
    pub const OPERATING_SYSTEM: Self = Self(304);

    /// Whether every later call will fail too. cuda.h says that after most of these "the process
    /// must be terminated and relaunched". The others are uncorrectable errors of the card's
    /// memory (214) or its links (220), and a context that is destroyed (709) or must be (710).
    fn loses_the_context(self) -> bool {
        matches!(self.0, 214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 810 | 911)
    }
}

/// The error for this thread's latest failed call, which wanted `bytes` of the card.
pub(crate) fn last_failure(action: &str, bytes: u64) -> Error {
    let code = Code::last_failure();
    if code == Code::OUT_OF_MEMORY {
        let free = cust::memory::mem_get_info().map_or(0, |(free, _)| free as u64);
        return Error::OutOfDeviceMemory { needed: bytes, free };
    }
    let text = format!("CUDA reported {code}, while {action}");
    if code.loses_the_context() { Error::DeviceLost(text) } else { Error::Device(text) }
}

/// For the result of one of cust's calls.
pub(crate) fn failed(action: &'static str) -> impl Fn(CudaError) -> Error {
    move |_| last_failure(action, CONTEXT_BYTES)
}

/// For the result of one of the driver's own calls.
pub(crate) fn checked(status: CUresult, action: &'static str) -> Result<()> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        _ => Err(last_failure(action, CONTEXT_BYTES)),
    }
}

/// For a step of opening a card. A card that is only full may open later. Any other failure
/// means that this backend cannot use it, for the reason that `explain` gives.
pub(crate) fn refused(explain: impl Fn(Code) -> String) -> impl Fn(CudaError) -> Error {
    move |_| match Code::last_failure() {
        // Without a context of its own, the card cannot be asked what is free.
        Code::OUT_OF_MEMORY => Error::OutOfDeviceMemory { needed: CONTEXT_BYTES, free: 0 },
        code => unavailable(explain(code)),
    }
}

pub(crate) fn unavailable(cause: String) -> Error {
    Error::Unavailable { backend: "cuda", cause }
}
