//! Filecoin's proofs for cuzk: PoRep, WinningPoSt, WindowPoSt and SnapDeals.
//!
//! [`FilecoinProver`] does it all, and has the calls of `filecoin-proofs-api`.
//!
//! Beneath it, a [`Request`] of any kind names its [`CircuitId`], gives a witness for each partition,
//! and joins the partitions' proofs into the bytes that the chain takes. A [`KeyFolder`]
//! holds the circuits' keys. Nothing here knows which backend proves.
//!
//! ```
//! use cuzk_core::{Relation, Synthesis};
//! use cuzk_filecoin::{Request, fixture};
//!
//! let file = fixture("wpost-2k".parse()?, 1000, 1)?;
//! let request = Request::from_file(&file, Some(1000), None)?;
//! request.circuit().shape()?.check(&request.witness(0)?)?;
//! # Ok::<(), cuzk_core::Error>(())
//! ```

#![forbid(unsafe_code)]

mod aggregate;
mod circuit;
mod error;
mod file;
mod gadgets;
mod input;
mod keys;
mod kinds;
mod merkle;
mod porep;
mod post;
mod prover;
pub mod reference;
mod registry;
mod remedy;
mod request;
#[allow(missing_docs, reason = "what lacks them is hidden")]
mod sectors;
mod shape;
mod snap;
mod sparse;
mod statement;
mod submission;
#[cfg(test)]
mod tests;
mod trees;

pub use aggregate::Srs;
pub use circuit::{CircuitId, Kind};
pub use error::ProofError;
/// The version of `filecoin-proofs-api` whose types [`FilecoinProver`] takes.
pub use filecoin_proofs_api as api;
pub use input::MAX_REQUEST_BYTES;
pub use keys::{KeyFolder, Provenance};
pub use kinds::{cc_fixture, fixture};
pub use prover::FilecoinProver;
pub use request::Request;
pub use submission::Submission;

/// What cuzk's own programs share. It may change in any release.
#[doc(hidden)]
pub mod parts {
    pub use crate::porep::{non_interactive_stand_in, stand_in_sectors};
    pub use crate::prover::{Edition, KeyStore, Order, Stamp};
    pub use crate::registry::post_proof;
    pub use crate::remedy::remedy;
    pub use crate::sectors::{
        Evidence, Failure, Finding, Outage, PARALLEL_READS, Place, PostTask, Question, READ_LIMIT,
        Replica, Reply, SectorReader, Source, Submit, Symptom, Trouble, sound,
    };
    pub use crate::trees::{TreeBuilder, Update, phase1_output, wait_for_room};
}
