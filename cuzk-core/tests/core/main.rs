//! cuzk-core through its public interface. Its proofs are checked by the conformance suite.

mod keys;
mod prepared;
mod prover;
mod shapes;
mod witnesses;

use std::sync::Arc;

use cuzk_core::{Destination, Groth16, Parameters, Progress, Prover, Result, Shape, Trapdoor};
use cuzk_cpu::Cpu;
use cuzk_tests::circuits::RandomCircuit;
use futures::executor::block_on;
use proptest::test_runner::{Config, RngSeed};

fn seeded_cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

fn circuit() -> RandomCircuit {
    RandomCircuit {
        header: 20,
        block: 15,
        copies: 2,
        tail: 5,
        bit_percent: 50,
        ..Default::default()
    }
}

fn shape() -> Arc<Shape> {
    Arc::new(Shape::record(circuit()).unwrap())
}

fn prover() -> Groth16<Cpu> {
    Groth16::new(Cpu::default()).unwrap()
}

fn generate(seed: u64, destination: Destination) -> Result<Parameters> {
    block_on(prover().generate(
        shape(),
        Trapdoor::from_seed(seed),
        destination,
        Progress::default(),
    ))
}

fn key_bytes() -> Vec<u8> {
    key().to_bytes().unwrap()
}

fn key() -> Parameters {
    generate(1, Destination::Memory).unwrap()
}
