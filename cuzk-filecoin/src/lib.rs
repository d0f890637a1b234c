//! Filecoin's proofs for cuzk: PoRep, WinningPoSt, WindowPoSt and SnapDeals.
//!
//! A [`Request`] of any kind names its [`CircuitId`], gives a witness for each partition,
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
mod file;
mod fixture;
mod gadgets;
mod input;
mod keys;
mod merkle;
mod porep;
mod post;
pub mod reference;
mod registry;
mod request;
mod shape;
mod snap;
mod submission;
#[cfg(test)]
mod tests;

pub use aggregate::Srs;
pub use circuit::{CircuitId, Kind};
pub use fixture::{cc_fixture, fixture};
pub use input::MAX_REQUEST_BYTES;
pub use keys::{KeyFolder, Provenance};
pub use request::Request;
pub use submission::Submission;
