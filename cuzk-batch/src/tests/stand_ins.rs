//! Jobs, keys and proofs that cost nothing to make, for the simulation.

use std::cell::RefCell;
use std::collections::BTreeMap;

use blstrs::{G1Affine, G2Affine};
use cuzk_core::{
    LoadedKey, Placement, Proof, Scalar, Synthesis, VerifyingKey, Witness, WitnessPart,
};
use group::prime::PrimeCurveAffine;

use crate::Key;

/// A job's number and a partition's.
pub type Tag = (u64, usize);

pub struct Tagged {
    pub job: u64,
    pub partitions: usize,
}

impl Synthesis for Tagged {
    fn partitions(&self) -> usize {
        self.partitions
    }

    fn witness(&self, partition: usize) -> cuzk_core::Result<Witness> {
        let mut part = WitnessPart::default();
        part.push_input(Scalar::from(self.job + 2));
        part.push_input(Scalar::from(partition as u64 + 2));
        (0..100).for_each(|_| part.push(Scalar::from(7)));
        Ok(Witness::from_parts(vec![part]))
    }
}

pub fn witness_bytes() -> u64 {
    Tagged { job: 0, partitions: 1 }.witness(0).unwrap().bytes() as u64
}

pub fn tag_of(witness: &Witness) -> Tag {
    let number = |index: usize| {
        let bytes = witness.public_inputs()[index].to_bytes_le();
        u64::from_le_bytes(*bytes.first_chunk().unwrap()) - 2
    };
    (number(0), number(1) as usize)
}

/// A proof that says which partition of which job it is for. Its points are on no curve.
pub fn proof_of((job, partition): Tag) -> Proof {
    let mut a = G1Affine::generator();
    a.as_mut().x.l[0] = job;
    a.as_mut().x.l[1] = partition as u64;
    Proof { a, b: G2Affine::generator(), c: G1Affine::generator() }
}

/// The same key each time, since a new one would take the place of the last.
pub fn key(name: &str) -> Key {
    thread_local!(static KEYS: RefCell<BTreeMap<String, Key>> = RefCell::default());
    KEYS.with_borrow_mut(|keys| {
        keys.entry(name.to_owned()).or_insert_with(|| new_key(name)).clone()
    })
}

pub fn new_key(name: &str) -> Key {
    Key::new(name, || unreachable!(), || unreachable!()).with_witness_bytes(witness_bytes())
}

pub struct FakeKey {
    verifying_key: VerifyingKey,
    placement: Placement,
    disk_bytes: u64,
}

impl FakeKey {
    pub fn new(placement: Placement, disk_bytes: u64) -> Self {
        let g1 = G1Affine::generator();
        let g2 = G2Affine::generator();
        let verifying_key = VerifyingKey {
            alpha_g1: g1,
            beta_g1: g1,
            beta_g2: g2,
            gamma_g2: g2,
            delta_g1: g1,
            delta_g2: g2,
            ic: Vec::new(),
        };
        Self { verifying_key, placement, disk_bytes }
    }
}

impl LoadedKey for FakeKey {
    fn verifying_key(&self) -> &VerifyingKey {
        &self.verifying_key
    }

    fn placement(&self) -> Placement {
        self.placement
    }

    fn is_prepared(&self) -> bool {
        false
    }

    fn prepared_fault(&self) -> Option<cuzk_core::Error> {
        None
    }

    fn disk_bytes(&self) -> u64 {
        self.disk_bytes
    }
}
