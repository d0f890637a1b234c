//! Why a [`FilecoinProver`](crate::FilecoinProver) gave no proof.

use std::collections::BTreeMap;
use std::io::ErrorKind::NotFound;

use cuzk_core::{Blame, Error};
use filecoin_proofs_api::SectorId;

use crate::remedy::remedy;

/// Why there is no proof, by who is to blame.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProofError {
    /// These sectors of a PoSt are missing, corrupt or on a dead disk, each for the reason given.
    /// They are all of them, so the same call without them can succeed.
    #[error("{}", describe(.0))]
    FaultySectors(BTreeMap<SectorId, String>),
    /// The sectors of a PoSt could not be read in time, through no fault of theirs: the host is
    /// short of descriptors, say, or lacks the right to read them. The same call may succeed later.
    #[error("cannot read the sectors: {0}")]
    Storage(String),
    /// The request is wrong, and sending it again will not help.
    #[error("{0}")]
    Input(Error),
    /// A key is missing, damaged or not allowed.
    #[error("{0}{remedy}", remedy = remedy(.0).unwrap_or_default())]
    Key(Error),
    /// A device failed, or there is no room for the job.
    #[error("{0}")]
    Prover(cuzk_batch::Error),
    /// A sector's trees could not be built. The same call can be made again once the cause is mended.
    #[error("{0}")]
    Trees(Error),
    /// A daemon could not be used.
    #[doc(hidden)]
    #[error("{0}")]
    Service(String),
}

impl From<cuzk_batch::Error> for ProofError {
    fn from(error: cuzk_batch::Error) -> Self {
        match (error.blame(), error) {
            (Blame::Input, cuzk_batch::Error::Input { cause, .. }) => Self::Input(cause),
            (Blame::Key, cuzk_batch::Error::Key { cause, .. }) => Self::Key(cause),
            (_, other) => Self::Prover(other),
        }
    }
}

impl ProofError {
    pub(crate) fn input(cause: impl Into<String>) -> Self {
        Self::Input(Error::Input(cause.into()))
    }

    /// Where the fault lies.
    pub fn blame(&self) -> Blame {
        match self {
            Self::FaultySectors(_) => Blame::Sector,
            Self::Input(_) => Blame::Input,
            Self::Key(cause) if cause.blame() == Blame::Host => Blame::Host,
            Self::Key(_) => Blame::Key,
            Self::Prover(error) => error.blame(),
            Self::Trees(Error::Io { cause, .. }) if cause.kind() == NotFound => Blame::Sector,
            Self::Storage(_) | Self::Service(_) | Self::Trees(Error::Io { .. }) => Blame::Host,
            Self::Trees(cause) => cause.blame(),
        }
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
