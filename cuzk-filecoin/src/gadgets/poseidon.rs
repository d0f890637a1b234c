//! Poseidon, with the variables of neptune's `circuit::poseidon_hash`.

use std::sync::LazyLock;

use blstrs::Scalar;
use cuzk_core::WitnessPart;
use ff::Field;
use filecoin_hashers::{POSEIDON_CONSTANTS_2, POSEIDON_CONSTANTS_8, POSEIDON_CONSTANTS_11};
use neptune::poseidon::{Arity, PoseidonConstants};
use storage_proofs_update::constants::POSEIDON_CONSTANTS_GEN_RANDOMNESS;

use super::linear::{Form, Reciprocals};

/// The domain tag and a column of eleven labels.
const MAX_WIDTH: usize = 12;
/// Partial rounds to a batch. At width 9, larger batches save as many limb products in
/// reductions as they add in cross terms.
const BATCH: usize = 4;

/// `comm_r`, from `comm_c` and the root of the replica's tree.
pub(crate) fn commitment(comm_c: Scalar, replica_root: Scalar) -> Scalar {
    Poseidon::of_arity(2).hash(&[comm_c, replica_root])
}

/// One instance of the hash, in neptune's optimised form: round keys are added after the
/// S-boxes, and partial rounds mix with sparse matrices.
pub(crate) struct Poseidon {
    /// The domain tag after the first S-box, which is a constant of the circuit.
    tag: Scalar,
    /// Added to the inputs before the first S-boxes.
    input_keys: Vec<Scalar>,
    first_half: Vec<FullRound>,
    partial: Vec<PartialRounds>,
    second_half: Vec<FullRound>,
}

struct FullRound {
    keys: Vec<Scalar>,
    matrix: Matrix,
}

/// Column by column.
enum Matrix {
    /// Entry `(i, j)` is `1 / (width + i + j)`. The last round has only the digest's column.
    Cauchy(Vec<Reciprocals>),
    /// The one before the partial rounds, which makes theirs sparse.
    Dense(Vec<Form>),
}

/// A batch of partial rounds. Each adds a multiple of its S-box's output to the other elements
/// of the state, and none of those is a variable. So they are brought up to date once a batch.
struct PartialRounds {
    /// Each round's key, and its next first element, as a form in the other elements as they
    /// were before the batch and in the S-box outputs so far.
    rounds: Vec<(Scalar, Form)>,
    /// What each other element gains, as a form in the S-box outputs.
    gains: Vec<Form>,
}

impl Poseidon {
    /// The instance that hashes tree nodes, columns and commitments of `arity` 2, 8 or 11.
    pub fn of_arity(arity: usize) -> &'static Self {
        static TWO: LazyLock<Poseidon> = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_2));
        static EIGHT: LazyLock<Poseidon> = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_8));
        static ELEVEN: LazyLock<Poseidon> = LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_11));
        match arity {
            2 => &TWO,
            8 => &EIGHT,
            11 => &ELEVEN,
            _ => unreachable!("no circuit hashes {arity} elements"),
        }
    }

    /// The instance of arity 2 from which SnapDeals draws its challenges and encoding factors.
    pub fn randomness() -> &'static Self {
        static INSTANCE: LazyLock<Poseidon> =
            LazyLock::new(|| Poseidon::new(&POSEIDON_CONSTANTS_GEN_RANDOMNESS));
        &INSTANCE
    }

    fn new<A: Arity<Scalar>>(constants: &PoseidonConstants<Scalar, A>) -> Self {
        let width = constants.width();
        let half = constants.half_full_rounds;
        // The last round has no keys.
        let mut keys = constants.compressed_round_constants.iter().copied();
        let mut take =
            |count| -> Vec<_> { (0..count).map(|_| keys.next().unwrap_or(Scalar::ZERO)).collect() };
        let full_round = |round, keys| {
            let dense =
                |j| Form::new(constants.pre_sparse_matrix.iter().map(|row: &Vec<_>| row[j]));
            let cauchy = |j| Reciprocals::new((width + j) as u64..(2 * width + j) as u64);
            let matrix = match round + 1 {
                done if done == half => Matrix::Dense((0..width).map(dense).collect()),
                done if done == 2 * half => Matrix::Cauchy(vec![cauchy(1)]),
                _ => Matrix::Cauchy((0..width).map(cauchy).collect()),
            };
            FullRound { keys, matrix }
        };

        let mut input_keys = take(width);
        let first_half: Vec<_> = (0..half).map(|round| full_round(round, take(width))).collect();
        let partial: Vec<_> = (take(constants.partial_rounds)
            .into_iter()
            .zip(&constants.sparse_matrixes))
        .map(|(key, matrix)| SparseRound { key, column: &matrix.w_hat, row: &matrix.v_rest })
        .collect();
        let partial = partial.chunks(BATCH).map(PartialRounds::new).collect();
        let second_half = (half..2 * half).map(|round| full_round(round, take(width))).collect();
        let tag = constants.domain_tag + input_keys.remove(0);
        let tag = s_box(tag, &first_half[0].keys[0], &mut drop);
        Self { tag, input_keys, first_half, partial, second_half }
    }

    /// The number of variables that [`Poseidon::synthesize`] allocates.
    pub fn variables(&self) -> usize {
        let arity = self.input_keys.len();
        let full = 2 * self.first_half.len();
        let partial: usize = self.partial.iter().map(|batch| batch.rounds.len()).sum();
        3 * arity + 4 * ((full - 1) * (arity + 1) + partial) + 1
    }

    pub fn hash(&self, inputs: &[Scalar]) -> Scalar {
        self.run(inputs, &mut drop)
    }

    pub fn synthesize(&self, out: &mut WitnessPart, inputs: &[Scalar]) -> Scalar {
        self.run(inputs, &mut |value| out.push(value))
    }

    fn run(&self, inputs: &[Scalar], emit: &mut impl FnMut(Scalar)) -> Scalar {
        debug_assert_eq!(inputs.len(), self.input_keys.len());
        let state = &mut [self.tag; MAX_WIDTH][..=inputs.len()];
        // The inputs are variables already, so the first round does not allocate them.
        let first = &self.first_half[0];
        for (i, (input, key)) in inputs.iter().zip(&self.input_keys).enumerate() {
            state[i + 1] = s_box(input + key, &first.keys[i + 1], emit);
        }
        first.mix(state);
        self.first_half[1..].iter().for_each(|round| round.apply(state, emit));
        self.partial.iter().for_each(|batch| batch.apply(state, emit));
        self.second_half.iter().for_each(|round| round.apply(state, emit));
        emit(state[0]);
        state[0]
    }
}

impl FullRound {
    fn apply(&self, state: &mut [Scalar], emit: &mut impl FnMut(Scalar)) {
        for (element, key) in state.iter_mut().zip(&self.keys) {
            emit(*element);
            *element = s_box(*element, key, emit);
        }
        self.mix(state);
    }

    fn mix(&self, state: &mut [Scalar]) {
        let before = &mut [Scalar::ZERO; MAX_WIDTH][..state.len()];
        before.copy_from_slice(state);
        let state = state.iter_mut();
        match &self.matrix {
            Matrix::Cauchy(columns) => state.zip(columns).for_each(|(x, f)| *x = f.apply(before)),
            Matrix::Dense(columns) => state.zip(columns).for_each(|(x, f)| *x = f.apply(before)),
        }
    }
}

/// A partial round, whose matrix is the identity but for its first column and row.
struct SparseRound<'a> {
    key: Scalar,
    column: &'a [Scalar],
    /// Without its first entry.
    row: &'a [Scalar],
}

impl PartialRounds {
    fn new(batch: &[SparseRound]) -> Self {
        let round = |(index, round): (usize, &SparseRound)| {
            let own = round.column[0];
            let others = &round.column[1..];
            let through_others =
                |earlier: &SparseRound| others.iter().zip(earlier.row).map(|(w, v)| w * v).sum();
            let earlier = batch[..index].iter().map(through_others);
            (round.key, Form::new(others.iter().copied().chain(earlier).chain([own])))
        };
        let gain = |j| Form::new(batch.iter().map(|round| round.row[j]));
        Self {
            rounds: batch.iter().enumerate().map(round).collect(),
            gains: (0..batch[0].row.len()).map(gain).collect(),
        }
    }

    fn apply(&self, state: &mut [Scalar], emit: &mut impl FnMut(Scalar)) {
        let others = state.len() - 1;
        let mut terms = [Scalar::ZERO; MAX_WIDTH - 1 + BATCH];
        terms[..others].copy_from_slice(&state[1..]);
        for (index, (key, next)) in self.rounds.iter().enumerate() {
            emit(state[0]);
            terms[others + index] = s_box(state[0], key, emit);
            state[0] = next.apply(&terms);
        }
        for (element, gain) in state[1..].iter_mut().zip(&self.gains) {
            *element += gain.apply(&terms[others..]);
        }
    }
}

/// `x^5 + key`, by way of `x^2` and `x^4`.
#[inline]
fn s_box(x: Scalar, key: &Scalar, emit: &mut impl FnMut(Scalar)) -> Scalar {
    let square = x.square();
    let fourth = square.square();
    let result = fourth * x + key;
    [square, fourth, result].into_iter().for_each(emit);
    result
}
