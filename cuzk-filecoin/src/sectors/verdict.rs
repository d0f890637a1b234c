//! What a read can show. Evidence and trouble are two types, and neither converts to the other.

use std::collections::BTreeMap;
use std::fmt;

use crate::ProofError;
use crate::sectors::Question;

/// Why a sector is faulty: a file is missing or short, its bytes do not hash to its commitment,
/// or its disk has stopped.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Evidence(pub String);

/// A fault of a host, the network, the miner, a setting or cuzk. It says nothing of any sector.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Trouble(pub String);

/// A sector's checked vanilla proof, or the evidence against it.
pub type Finding = Result<Vec<u8>, Evidence>;

/// Why one read of one copy gave no proof.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub enum Failure {
    /// The copy is bad.
    Evidence(Evidence),
    /// The copy may be bad, or the store may be unwell. Only the store's other reads can tell.
    Suspect(String),
    /// The server could not be reached.
    NoContact(String),
    /// The copy is not to blame.
    Trouble(Trouble),
}

/// Where a copy of a sector is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    /// A storage server's URL, or a mount. Reads in flight are limited for each.
    pub server: String,
    /// One of its stores, which can stop while the others go on.
    pub disk: String,
}

/// A store that gave nothing for the whole of the read limit. Whose fault that is remains open.
#[derive(Clone, Debug)]
pub struct Outage {
    pub place: Place,
    pub symptom: Symptom,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// Reads began, and did not end.
    Silent,
    /// Every read failed.
    Failing,
    /// The server could not be reached.
    NoContact,
}

impl Trouble {
    /// Whether this error number is about a host's resources or rights, and so about no disk.
    pub fn is_errno(number: i32) -> bool {
        use libc::{EACCES, EADDRNOTAVAIL, EAGAIN, EINTR, EMFILE, ENFILE, ENOBUFS, ENOMEM, EPERM};
        [EMFILE, ENFILE, ENOMEM, ENOBUFS, EADDRNOTAVAIL, EAGAIN, EINTR, EACCES, EPERM]
            .contains(&number)
    }
}

impl From<Trouble> for ProofError {
    fn from(Trouble(cause): Trouble) -> Self {
        Self::Storage(cause)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "store {} on {}", self.disk, self.server)
    }
}

/// The vanilla proofs if every sector has one, or else an error that names all that have none.
pub fn sound(questions: &[Question], findings: Vec<Finding>) -> Result<Vec<Vec<u8>>, ProofError> {
    let fault = |(question, finding): (&Question, &Finding)| {
        Some((question.sector().into(), finding.as_ref().err()?.to_string()))
    };
    let faults: BTreeMap<_, _> = questions.iter().zip(&findings).filter_map(fault).collect();
    match faults.is_empty() {
        true => Ok(findings.into_iter().flatten().collect()),
        false => Err(ProofError::FaultySectors(faults)),
    }
}
