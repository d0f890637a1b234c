//! Filecoin's own library as the outside judge: its sealing, its gadgets and its verifiers.
//!
//! Nothing in the proving path uses this module. The library keeps process-wide state: it reads
//! its settings once and caches keys by sector size.

pub(crate) mod sealing;
mod sector;
pub(crate) mod stock;

use cuzk_core::{Error, Result};

pub use self::sealing::{Sample, seal, seal_sector};
#[doc(hidden)]
pub use self::sector::{Files, Labelled, Sector, Staged};
pub use self::stock::{StockCircuit, circuit};
use crate::Request;

type Fallible<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Asks `verify_seal`, `verify_winning_post`, `verify_window_post` or
/// `verify_empty_sector_update_proof` whether `proof` proves `request`, at any sector size.
///
/// Call it in a child process that has the key folder in `FIL_PROOFS_PARAMETER_CACHE`.
pub fn verify(request: &Request, proof: &[u8]) -> Result<bool> {
    let verdict = request.0.verify_by_reference(proof);
    verdict.map_err(|cause| Error::Input(format!("Filecoin's verifier gave no verdict: {cause}")))
}
