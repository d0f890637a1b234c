//! What is asked of a circuit, and answered by the module of its kind.

use blstrs::Scalar;
use cuzk_core::{Error, Relation, Result, Shape};
use ff::Field;

use crate::sparse::{random_stripes, seeded_rng};
use crate::{CircuitId, Kind, porep, post, snap};

impl Relation for CircuitId {
    fn shape(&self) -> Result<Shape> {
        let _span = tracing::info_span!("record_shape").entered();
        match self.kind() {
            Kind::Porep => porep::shape(*self),
            Kind::WinningPost | Kind::WindowPost => post::shape(*self),
            Kind::Snap => snap::shape(*self),
        }
    }
}

impl CircuitId {
    /// A close upper estimate of the memory of one partition's witness. Making it takes up
    /// to eight of the circuit's blocks more for each thread, and at most as much again.
    pub fn witness_bytes(self) -> u64 {
        let variables = match self.kind() {
            Kind::Porep => porep::variables(self),
            Kind::WinningPost | Kind::WindowPost => post::variables(self),
            Kind::Snap => snap::variables(self),
        };
        variables.witness_bytes()
    }
}

/// A request file that satisfies the circuit `id`, though no sector stands behind it.
///
/// The same arguments give the same bytes, and other arguments give another witness. A
/// WindowPoSt fixture is a full partition of distinct sectors, numbered from `sector`.
pub fn fixture(id: CircuitId, miner: u64, sector: u64) -> Result<Vec<u8>> {
    let mut rng = seeded_rng(id, miner, sector);
    match id.kind() {
        Kind::Porep => {
            let data = random_stripes(id.data_tree(), &mut rng);
            porep::fixture(id, miner, sector, &data, &mut rng)
        }
        Kind::WinningPost | Kind::WindowPost => {
            post::fixture(id, id.post_proof(), 0, miner, sector, &mut rng)
        }
        Kind::Snap => Ok(snap::fixture(id, miner, &mut rng)),
    }
    .map_err(Error::Input)
}

/// As [`fixture`], for a sector that holds no data: committed capacity, or CC. Only PoRep has one.
pub fn cc_fixture(id: CircuitId, miner: u64, sector: u64) -> Result<Vec<u8>> {
    if id.kind() != Kind::Porep {
        return Err(Error::Input(format!("only porep has a fixture with no data (CC), not {id}")));
    }
    porep::fixture(id, miner, sector, &[Scalar::ZERO], &mut seeded_rng(id, miner, sector))
        .map_err(Error::Input)
}
