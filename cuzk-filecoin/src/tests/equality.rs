//! The fast witnesses and compact shapes against those of the stock gadgets.

use cuzk_core::{Relation, Shape, Synthesis, Witness};

use super::{MINER, SECTOR, alone, fields, fixture, id, read, sealed};
use crate::Kind;
use crate::circuit::with_tree;
use crate::reference::{self, Sample, stock};
use crate::shape::FirstBlock;

/// Compares the last partition, so that its index is not always zero.
fn assert_same_witness(file: &[u8]) -> Witness {
    let request = read(file);
    let circuit = request.circuit();
    let last = request.partitions() - 1;
    let fast = request.witness(last).unwrap();
    let plain = Witness::synthesize(reference::circuit(&fields(file), last).unwrap()).unwrap();
    if fast != plain {
        let differs = (0..plain.variables()).find(|&at| fast.value(at) != plain.value(at));
        panic!("{circuit}: {fast:?} and {plain:?} first differ at {differs:?}");
    }
    let bytes = fast.bytes() as u64;
    let estimate = circuit.witness_bytes();
    assert!((bytes..bytes * 5 / 4).contains(&estimate), "{circuit}: {estimate} for {bytes}");
    fast
}

fn assert_same_witness_and_shape(name: &str) -> Shape {
    let file = fixture(name);
    let witness = assert_same_witness(&file);
    let shape = id(name).shape().unwrap();
    shape.check(&witness).unwrap();
    let plain = Shape::record(reference::circuit(&fields(&file), 0).unwrap()).unwrap();
    assert_eq!(shape, plain, "{name}");
    shape
}

fn constraints(shape: &Shape) -> usize {
    shape.rows() - shape.inputs()
}

#[test]
fn really_sealed_sectors() {
    for sample in Sample::ALL {
        let file = sealed(sample);
        let request = read(&file);
        assert_eq!(request.circuit(), sample.circuit());
        assert_eq!(request.needs_srs(), sample == Sample::NonInteractivePorep);
        assert_eq!(request.partitions(), if request.needs_srs() { 13 } else { 1 });
        assert_same_witness(&file);
        if matches!(sample.circuit().kind(), Kind::WinningPost | Kind::WindowPost) {
            let (_, inputs) =
                stock::post::<filecoin_proofs::SectorShape2KiB>(&fields(&file)).unwrap();
            assert_eq!(request.public_inputs(), [inputs], "{sample:?}");
        }
    }
}

#[test]
fn fixtures_and_shapes_at_2k() {
    assert_eq!(constraints(&assert_same_witness_and_shape("porep-2k")), 2_687_921);
    for name in ["winning-2k", "wpost-2k", "snap-2k"] {
        assert_same_witness_and_shape(name);
    }
}

/// The least size with several partitions, and with challenges from more than one stripe.
#[test]
fn fixtures_at_8m() {
    for name in ["porep-8m", "wpost-8m", "snap-8m"] {
        assert_same_witness(&fixture(name));
    }
}

#[test]
fn fixtures_are_repeatable_and_distinct() {
    for name in ["porep-2k", "winning-2k", "wpost-2k", "snap-2k"] {
        assert_eq!(fixture(name), fixture(name));
        let other = crate::fixture(id(name), MINER, SECTOR + 1).unwrap();
        assert_ne!(read(&fixture(name)).public_inputs(), read(&other).public_inputs());
    }
}

#[test]
#[ignore = "slow: the stock gadgets at 8 and 512 MiB"]
fn middle_sizes() {
    assert_eq!(constraints(&assert_same_witness_and_shape("porep-512m")), 4_423_433);
    for name in ["porep-8m", "winning-8m", "winning-512m", "wpost-8m", "wpost-512m", "snap-8m"] {
        assert_same_witness_and_shape(name);
    }
}

macro_rules! full_size {
    ($($test:ident: $name:literal,)*) => {$(
        #[test]
        #[ignore = "slow: the stock gadgets on a whole partition, in up to 9 GiB"]
        fn $test() {
            let _alone = alone();
            assert_same_witness_and_shape($name);
        }
    )*};
}

full_size! {
    porep_32g: "porep-32g",
    porep_64g: "porep-64g",
    winning_32g: "winning-32g",
    winning_64g: "winning-64g",
    snap_512m: "snap-512m",
    snap_32g: "snap-32g",
    snap_64g: "snap-64g",
}

/// A full recording of WindowPoSt takes about 20 GiB. So the stock gadgets run on the last
/// three sectors, and the whole witness is checked against the whole compact shape.
fn assert_window_post(name: &str, expected_constraints: usize) {
    const COMPARED: usize = 3;
    let _alone = alone();
    let file = fixture(name);
    let request = read(&file);
    let witness = request.witness(0).unwrap();
    with_tree!(id(name), T => {
        let (mut circuit, inputs) = stock::post::<T>(&fields(&file)).unwrap();
        assert!(request.public_inputs() == [inputs]);
        circuit.sectors.drain(..circuit.sectors.len() - COMPARED);
        let plain = Witness::synthesize(circuit.clone()).unwrap();
        let from_end = |witness: &Witness, back| witness.value(witness.variables() - back);
        let mut auxiliaries = 1..plain.variables() - plain.public_inputs().len();
        assert!(auxiliaries.all(|back| from_end(&witness, back) == from_end(&plain, back)));
        let block = FirstBlock::record(circuit.clone(), ["sector_0", "sector_1"]).unwrap();
        assert_eq!(block.repeat(COMPARED, |_, aux| aux).unwrap(), Shape::record(circuit).unwrap());
    });
    let shape = id(name).shape().unwrap();
    assert_eq!(constraints(&shape), expected_constraints);
    shape.check(&witness).unwrap();
}

// The counts are those in the source of `filecoin_proofs::WINDOW_POST_SECTOR_COUNT`.

#[test]
#[ignore = "slow: 2,349 sectors, in 5 GiB"]
fn wpost_32g() {
    assert_window_post("wpost-32g", 125_279_217);
}

#[test]
#[ignore = "slow: 2,300 sectors, in 5 GiB"]
fn wpost_64g() {
    assert_window_post("wpost-64g", 129_887_900);
}
