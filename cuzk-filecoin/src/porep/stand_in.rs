//! The work of a non-interactive PoRep, for a benchmark.
//!
//! Its challenges follow from the sector's own commitment, so only a really sealed sector can
//! answer them. The circuit and the aggregation are the same for any challenges, though.

use blstrs::Scalar;
use cuzk_core::{Error, Result, Synthesis, Witness};

use crate::input::Checked;
use crate::statement::Statement;
use crate::{CircuitId, Kind, Request};

/// The partitions of interactive requests, one after another.
struct StandIn {
    requests: Vec<Request>,
    inputs: Vec<Vec<Scalar>>,
}

/// As many partitions as a non-interactive PoRep has, and their aggregate. The chain would reject
/// it. `request` gives each of the interactive requests that this takes.
pub fn non_interactive_stand_in(
    id: CircuitId,
    request: impl FnMut(usize) -> Result<Request>,
) -> Result<Request> {
    let requests: Vec<_> = (0..stand_in_sectors(id)?).map(request).collect::<Result<_>>()?;
    let inputs = requests.iter().flat_map(Request::public_inputs);
    let inputs = inputs.take(id.non_interactive_proof().partitions().into()).cloned().collect();
    Ok(Request(Box::new(StandIn { requests, inputs })))
}

/// How many interactive requests [`non_interactive_stand_in`] takes.
pub fn stand_in_sectors(id: CircuitId) -> Result<usize> {
    if id.kind() != Kind::Porep {
        return Err(Error::Input(format!("only PoRep can be non-interactive, and not {id}")));
    }
    Ok(id.non_interactive_proof().partitions().div_ceil(id.seal_proof().partitions()).into())
}

impl Statement for StandIn {
    fn circuit(&self) -> CircuitId {
        self.requests[0].circuit()
    }

    fn public_inputs(&self) -> &[Vec<Scalar>] {
        &self.inputs
    }

    fn witness(&self, partition: usize) -> Result<Witness> {
        let each = self.requests[0].partitions();
        self.requests[partition / each].witness(partition % each)
    }

    fn transcript(&self) -> Option<[u8; 32]> {
        Some([0; 32])
    }

    fn verify_by_reference(&self, _: &[u8]) -> Checked<bool> {
        Err("a stand-in is no sector's proof".to_owned())
    }
}
