//! Tests of the whole crate, with Filecoin's own types, gadgets and verifiers as the oracle.

mod equality;
mod keys;
mod mutations;
mod paths;
mod proofs;
mod refusals;
mod terms;

use std::sync::OnceLock;

use parking_lot::{Mutex, MutexGuard};

use crate::reference::{self, Sample};
use crate::{CircuitId, Request, Submission};

const MINER: u64 = 1000;
const SECTOR: u64 = 7;

fn id(name: &str) -> CircuitId {
    name.parse().unwrap()
}

fn fixture(name: &str) -> Vec<u8> {
    crate::fixture(id(name), MINER, SECTOR).unwrap()
}

fn sealed(sample: Sample) -> Vec<u8> {
    static FILES: [OnceLock<Vec<u8>>; Sample::ALL.len()] = [const { OnceLock::new() }; _];
    FILES[sample as usize].get_or_init(|| reference::seal(sample, MINER, SECTOR).unwrap()).clone()
}

fn read(file: &[u8]) -> Request {
    Request::from_file(file, Some(MINER), None).unwrap()
}

fn fields(file: &[u8]) -> Submission {
    Submission::from_file(file, Some(MINER), None).unwrap()
}

/// Keeps the tests that take gigabytes from running together.
fn alone() -> MutexGuard<'static, ()> {
    static LARGE: Mutex<()> = Mutex::new(());
    LARGE.lock()
}

#[track_caller]
fn assert_refused<T>(outcome: cuzk_core::Result<T>, words: &str) {
    let Err(error) = outcome else { panic!("accepted where {words:?} was expected") };
    let message = error.to_string();
    assert!(message.contains(words), "{words:?} is not in {message:?}");
    assert!(!message.contains('\n') && message.len() < 1000, "{message:?}");
}
