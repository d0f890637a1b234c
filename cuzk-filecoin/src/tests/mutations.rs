//! Random damage to requests. Whatever the bytes, a reader does not panic, and a request that
//! gives a witness gives one that satisfies the circuit.

use cuzk_core::{Error, Relation, Synthesis};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{MINER, SECTOR, fields, fixture, id, read};
use crate::file::Outline;
use crate::{Kind, Request};

#[derive(Clone, Debug)]
enum Damage {
    Set(u8),
    Flip(u8),
    Insert(u8),
    Remove(usize),
    Repeat(usize),
    Length(u64),
    Truncate,
}

impl Damage {
    fn any() -> impl Strategy<Value = Self> {
        let json_byte = || prop::sample::select(&b"0123456789,:[]{}\"-e. "[..]);
        prop_oneof![
            3 => prop_oneof![any::<u8>(), json_byte()].prop_map(Self::Set),
            6 => (0..8u8).prop_map(Self::Flip),
            1 => json_byte().prop_map(Self::Insert),
            1 => (1..300usize).prop_map(Self::Remove),
            1 => (1..300usize).prop_map(Self::Repeat),
            2 => prop_oneof![0..12u64, any::<u64>(), Just(u64::MAX)].prop_map(Self::Length),
            1 => Just(Self::Truncate),
        ]
    }

    fn apply(&self, bytes: &mut Vec<u8>, place: Index) {
        if bytes.is_empty() {
            return;
        }
        let at = place.index(bytes.len());
        let len = bytes.len();
        let span = |count: usize| at..len.min(at + count);
        match *self {
            Self::Set(byte) => bytes[at] = byte,
            Self::Flip(bit) => bytes[at] ^= 1 << bit,
            Self::Insert(byte) => bytes.insert(at, byte),
            Self::Remove(count) => drop(bytes.drain(span(count))),
            Self::Repeat(count) => drop(bytes.splice(at..at, bytes[span(count)].to_vec())),
            Self::Length(length) => drop(bytes.splice(span(8), length.to_le_bytes())),
            Self::Truncate => bytes.truncate(at),
        }
    }
}

fn damage_requests(cases: u32) {
    for name in ["porep-2k", "winning-2k", "wpost-2k", "snap-2k"] {
        let file = fixture(name);
        let expected = read(&file).witness(0).unwrap();
        let mut good = fields(&file);
        if good.kind == Kind::Porep {
            good.vanilla_proof = Outline::read("", &file).unwrap().commit_output().unwrap().into();
        }
        let shape = std::cell::LazyCell::new(|| id(name).shape().unwrap());

        let damages = vec((Damage::any(), any::<Index>()), 1..3);
        let rng_seed = RngSeed::Fixed(1);
        let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
        let outcome = TestRunner::new(config).run(&(damages, 0..4u8), |(damages, target)| {
            let mut fields = good.clone();
            let mut file = file.clone();
            let bytes = match (target, fields.vanilla_proofs.last_mut()) {
                (0, _) => &mut file,
                (_, Some(bincode)) => bincode,
                (_, None) => &mut fields.vanilla_proof,
            };
            damages.iter().for_each(|(damage, place)| damage.apply(bytes, *place));
            let request = match target {
                0 => Request::from_file(&file, Some(MINER), Some(SECTOR)),
                _ => Request::from_submission(&fields),
            };
            match request.and_then(|request| request.witness(0)) {
                Ok(witness) => prop_assert!(witness == expected || shape.check(&witness).is_ok()),
                Err(Error::Input(message)) => {
                    prop_assert!(!message.contains(char::is_control), "{message:?}");
                    prop_assert!(!message.contains("other public inputs"), "{message}");
                }
                Err(other) => prop_assert!(false, "{other}"),
            }
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{name}: {failure}"));
    }
}

#[test]
fn damaged_requests_are_refused_or_sound() {
    damage_requests(400);
}

#[test]
#[ignore = "slow: 80,000 damaged requests"]
fn many_damaged_requests_are_refused_or_sound() {
    damage_requests(20_000);
}
