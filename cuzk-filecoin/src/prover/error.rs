//! Why a [`FilecoinProver`](super::FilecoinProver) gave no proof.

use std::collections::BTreeMap;

use cuzk_core::Error;
use filecoin_proofs_api::SectorId;

use crate::remedy::remedy;

/// Why there is no proof, by who is to blame.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProofError {
    /// These sectors of a PoSt cannot be read or are corrupt, each for the reason given. They are
    /// all of them, so the same call without them can succeed.
    #[error("{}", describe(.0))]
    FaultySectors(BTreeMap<SectorId, String>),
    /// The request is wrong, and sending it again will not help.
    #[error("{0}")]
    Input(Error),
    /// A key is missing, damaged or not allowed.
    #[error("{0}{remedy}", remedy = remedy(.0).unwrap_or_default())]
    Key(Error),
    /// A device failed, or there is no room for the job.
    #[error("{0}")]
    Prover(cuzk_batch::Error),
    /// A daemon or a device could not be used. With `may_pass`, the same call may succeed later.
    #[doc(hidden)]
    #[error("{cause}")]
    Service { cause: String, may_pass: bool },
}

impl From<cuzk_batch::Error> for ProofError {
    fn from(error: cuzk_batch::Error) -> Self {
        match error {
            cuzk_batch::Error::Input { cause, .. } => Self::Input(cause),
            cuzk_batch::Error::Key { cause, .. } => Self::Key(cause),
            other => Self::Prover(other),
        }
    }
}

impl ProofError {
    /// Whether only a new process can use the device again.
    #[doc(hidden)]
    pub fn is_fatal(&self) -> bool {
        use cuzk_batch::Error::{Device, NoDevice};
        matches!(self, Self::Prover(NoDevice | Device { cause: Error::DeviceLost(_), .. }))
    }
}

fn describe(faults: &BTreeMap<SectorId, String>) -> String {
    const NAMED: usize = 32;
    let mut faults = faults.iter().map(|(&sector, cause)| (u64::from(sector), cause));
    let Some((first, cause)) = faults.next() else { return "a sector is faulty".to_owned() };
    let mut text = format!("sector {first} is faulty: {cause}");
    let others: Vec<_> = faults.by_ref().take(NAMED).map(|fault| fault.0.to_string()).collect();
    if !others.is_empty() {
        text += &format!("; also faulty: {}", others.join(", "));
    }
    if faults.len() > 0 {
        text += &format!(" and {} more", faults.len());
    }
    text
}
