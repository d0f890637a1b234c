//! A prover skips zeros, so a fixture must give it as much to do as a real sector does.

use std::sync::Arc;

use blstrs::Scalar;
use cuzk_core::backend::Circuits;
use cuzk_core::{Relation, Synthesis};
use cuzk_cpu::Cpu;
use ff::Field;

use super::{MINER, SECTOR, alone, fixture, id, read};
use crate::reference::sealing::seal_8_mib;

#[test]
#[ignore = "slow: seals 8 MiB"]
fn a_fixture_has_as_many_terms_as_a_sealed_sector_of_random_data() {
    let _alone = alone();
    let cpu = Cpu::default();
    let shape = Arc::new(id("porep-8m").shape().unwrap());
    let terms = |file: Vec<u8>| {
        let witness = Arc::new(read(&file).witness(0).unwrap());
        let rows = cpu.derivative_form(&shape, &witness).unwrap();
        let in_h = rows.iter().filter(|&&row| row != Scalar::ZERO).count();
        [witness.ones().positions().count(), witness.wide_values().len(), in_h]
    };
    let real = terms(seal_8_mib(MINER, SECTOR).unwrap());
    let made_up = terms(fixture("porep-8m"));
    println!("ones, wide values and terms of a prepared H: {real:?} sealed, {made_up:?} made up");
    assert!(real.iter().zip(made_up).all(|(real, made_up)| real.abs_diff(made_up) < real / 50));
}
