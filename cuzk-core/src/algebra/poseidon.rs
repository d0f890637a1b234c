//! Poseidon, the hash of Filecoin's trees.

mod matrix;
mod schedule;

use std::collections::HashMap;
use std::sync::Arc;

use blstrs::Scalar;
use ff::Field;
use parking_lot::Mutex;

use self::matrix::Matrix;
pub use self::schedule::{Radix, Schedule};
use crate::error::{Error, Result};

/// One instance of Poseidon over the scalar field, with the S-box `x^5`.
///
/// Its state is a domain tag and then the preimage. Entry `(i, j)` of its matrix is
/// `1 / (width + i + j)`. [`Poseidon::hash`] is the definition.
#[derive(Debug)]
pub struct Poseidon {
    tag: Scalar,
    /// What each round adds to the state.
    keys: Vec<Vec<Scalar>>,
    matrix: Matrix,
    schedules: Mutex<HashMap<Radix, Arc<Schedule>>>,
}

impl Poseidon {
    /// The lengths of preimage that backends take.
    pub const ARITIES: [usize; 3] = [2, 8, 11];
    /// So many rounds at the start, and at the end, put the whole state through the S-box.
    pub const OUTER_ROUNDS: usize = 4;

    /// `round_keys` has `arity + 1` keys for each round, in order.
    pub fn new(arity: usize, tag: Scalar, round_keys: &[Scalar]) -> Result<Self> {
        if !Self::ARITIES.contains(&arity) {
            return Err(Error::Input(format!("a preimage has 2, 8 or 11 elements, not {arity}")));
        }
        let width = arity + 1;
        let count = round_keys.len();
        if !count.is_multiple_of(width) || count < 2 * Self::OUTER_ROUNDS * width {
            return Err(Error::Input(format!("{count} keys are not 8 or more rounds of {width}")));
        }
        let keys = round_keys.chunks(width).map(<[_]>::to_vec).collect();
        Ok(Self { tag, keys, matrix: Matrix::cauchy(width), schedules: Mutex::default() })
    }

    /// The number of elements in a preimage.
    pub fn arity(&self) -> usize {
        self.keys[0].len() - 1
    }

    /// The number of rounds that put only the state's first element through the S-box.
    pub fn partial_rounds(&self) -> usize {
        self.keys.len() - 2 * Self::OUTER_ROUNDS
    }

    /// The digest of the preimage whose elements are `element(0)`, `element(1)` and so on.
    pub fn hash(&self, element: impl Fn(usize) -> Scalar) -> Scalar {
        let partial = Self::OUTER_ROUNDS..Self::OUTER_ROUNDS + self.partial_rounds();
        let mut state =
            Vec::from_iter([self.tag].into_iter().chain((0..self.arity()).map(element)));
        for (round, keys) in self.keys.iter().enumerate() {
            state.iter_mut().zip(keys).for_each(|(x, key)| *x += key);
            let boxes = if partial.contains(&round) { 1 } else { state.len() };
            state[..boxes].iter_mut().for_each(|x| *x = s_box(*x));
            state = self.matrix.times(&state);
        }
        state[1]
    }

    /// The same hash in a quarter of the arithmetic. It is derived once for each `radix`.
    pub fn schedule(&self, radix: Radix) -> Arc<Schedule> {
        let mut schedules = self.schedules.lock();
        schedules.entry(radix).or_insert_with(|| Arc::new(Schedule::derive(self, radix))).clone()
    }
}

fn s_box(x: Scalar) -> Scalar {
    x.square().square() * x
}
