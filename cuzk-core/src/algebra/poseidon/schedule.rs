//! Poseidon's constants, rearranged so that its matrix costs little.

use std::iter::successors;

use blstrs::Scalar;
use ff::Field;

use super::{Matrix, Poseidon, s_box};
use crate::algebra::inverse;

/// The powers of two that a backend's Montgomery arithmetic divides by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Radix {
    /// It holds `x` as the integer `x * 2^product_bits`, and so divides each product by that.
    pub product_bits: u64,
    /// It divides the sum of a mix by `2^mix_bits`.
    pub mix_bits: u64,
}

/// What a backend needs to compute a [`Poseidon`] of width `t` quickly. Three ideas do that.
///
/// **Mixes.** Times a common denominator, the matrix has entries of at most 44 bits. Full rounds
/// use those. The state then carries a known scale, which the keys allow for. So does reading a
/// plain integer as if it were in Montgomery form, and one product at the end removes the scale.
///
/// **The window.** Partial rounds are a linear filter with one S-box in its loop. In the right
/// basis their state is a window `w` of the last `t` values of one sequence. A round computes
/// two linear forms of the window: the S-box's input `x`, and a feedback. Then the window takes in
/// `x^5` plus the feedback at `w[0]`, and drops its oldest value.
///
/// **Pairs.** With `h = t / 2`, a form with the factors `a` is computed as the sum of
/// `(w[j] + a[j + h]) * (w[j + h] + a[j])` for `j` below `h`, which halves its products (Winograd,
/// 1968). To that are added the last term if `t` is odd, the form's constant, and a *correction*:
/// the sum of `-w[j] * w[j + h]`. All forms share the correction, and when the window takes in
/// `new`, it gains just `w[h - 1] * (w[2h - 1] - new)`.
#[derive(Debug)]
pub struct Schedule {
    /// The small matrix. Its entry `(i, j)` is `mix[i + j]`.
    pub mix: Vec<u64>,
    /// The constants, in Montgomery form and in the order of their use. A form is its `t` factors
    /// and then its constant.
    ///
    /// | Step | Its constants |
    /// |---|---|
    /// | The first round | The tag, past its S-box; a key for each element of the preimage |
    /// | Three times: mix, add keys, S-boxes | `t` keys |
    /// | Into the window | `t` forms |
    /// | Each partial round | The form for `x`; that for the feedback, whose last factor is zero |
    /// | Out of the window, then S-boxes | `t` forms |
    /// | Three times: mix, add keys, S-boxes | `t` keys |
    /// | Row 1 of a mix | The factor that makes it the digest, as a plain integer |
    pub table: Vec<[u64; 4]>,
}

impl Schedule {
    pub(super) fn derive(poseidon: &Poseidon, radix: Radix) -> Self {
        let width = poseidon.arity() + 1;
        let denominators = width as u64..3 * width as u64 - 1;
        let common = denominators.clone().fold(1, least_common_multiple);
        let power_of_two = |bits| Scalar::from(2).pow_vartime([bits]);
        let montgomery = power_of_two(radix.product_bits);
        let mut table = Table {
            constants: Vec::new(),
            scale: inverse(montgomery),
            mix_scale: Scalar::from(common) * inverse(power_of_two(radix.mix_bits)),
        };

        let (early, rest) = poseidon.keys.split_at(Poseidon::OUTER_ROUNDS);
        let (partial, late) = rest.split_at(poseidon.partial_rounds());
        table.add_keys(&early[0]);
        table.constants[0] = s_box(table.constants[0] + poseidon.tag * inverse(montgomery));
        table.add_mixed_rounds(&early[1..]);
        table.add_partial_rounds(&poseidon.matrix, partial, &late[0]);
        table.add_mixed_rounds(&late[1..]);
        table.constants.push(inverse(table.scale * table.mix_scale * montgomery));

        let words = |constant: Scalar| bytemuck::cast((montgomery * constant).to_bytes_le());
        Self {
            mix: denominators.map(|denominator| common / denominator).collect(),
            table: table.constants.into_iter().map(words).collect(),
        }
    }
}

struct Table {
    constants: Vec<Scalar>,
    /// The backend's state is the true one times this.
    scale: Scalar,
    /// The backend's mix is the matrix times this.
    mix_scale: Scalar,
}

impl Table {
    /// The keys of a full round, which its S-boxes follow.
    fn add_keys(&mut self, keys: &[Scalar]) {
        self.constants.extend(keys.iter().map(|key| key * self.scale));
        self.scale = s_box(self.scale);
    }

    fn add_mixed_rounds(&mut self, rounds: &[Vec<Scalar>]) {
        for keys in rounds {
            self.scale *= self.mix_scale;
            self.add_keys(keys);
        }
    }

    /// Also takes from the constant the products of factors, which pairing adds.
    fn add_form(&mut self, factors: &[Scalar], constant: Scalar) {
        let (lower, upper) = factors.split_at(factors.len() / 2);
        let surplus: Scalar = lower.iter().zip(upper).map(|(a, b)| a * b).sum();
        self.constants.extend(factors);
        self.constants.push(constant - surplus);
    }

    /// From the S-boxes of the last early round to those of the first late one, whose keys are
    /// `next_keys`. The state after a round's S-box is `basis * window + offset`.
    fn add_partial_rounds(
        &mut self,
        matrix: &Matrix,
        rounds: &[Vec<Scalar>],
        next_keys: &[Scalar],
    ) {
        let Filter { basis, feedback } = Filter::of(matrix);
        let unscale = inverse(self.scale);
        for row in Matrix::from_columns(&basis).inverse().expect(SPANS).rows {
            self.add_form(&Vec::from_iter(row.iter().map(|entry| entry * unscale)), Scalar::ZERO);
        }
        self.scale = Scalar::ONE;

        let mixed_basis: Vec<_> = basis.iter().map(|column| matrix.times(column)).collect();
        let mixed = Matrix::from_columns(&mixed_basis).rows;
        let advance = |offset: &[Scalar], keys: &[Scalar]| -> Vec<_> {
            matrix.times(offset).iter().zip(keys).map(|(mixed, key)| mixed + key).collect()
        };
        let mut offset = vec![Scalar::ZERO; basis.len()];
        for keys in rounds {
            offset = advance(&offset, keys);
            self.add_form(&mixed[0], std::mem::take(&mut offset[0]));
            self.add_form(&feedback, Scalar::ZERO);
        }
        for (row, constant) in mixed.iter().zip(advance(&offset, next_keys)) {
            self.add_form(row, constant);
        }
    }
}

const SPANS: &str = "at each of the three widths, the S-box's output reaches every state";

/// A partial round takes the state `u` to `A u + y e`. Here `y` is the S-box's output, `e` is the
/// first unit vector, and `A` is the matrix with its first row zeroed. This is that system in
/// controllable canonical form.
struct Filter {
    /// What each place in the window adds to the state.
    basis: Vec<Vec<Scalar>>,
    /// The factors `f` for which `A^t e` is `f[0] A^(t-1) e + ... + f[t-1] e`.
    feedback: Vec<Scalar>,
}

impl Filter {
    fn of(matrix: &Matrix) -> Self {
        let width = matrix.rows.len();
        let step = |state: &[Scalar], y: Scalar| {
            let mut next = matrix.times(state);
            next[0] = y;
            next
        };
        let e = step(&vec![Scalar::ZERO; width], Scalar::ONE);
        let powers = successors(Some(e.clone()), |state| Some(step(state, Scalar::ZERO)));
        let powers: Vec<_> = powers.take(width + 1).collect();
        let solver = Matrix::from_columns(&powers[..width]).inverse().expect(SPANS);
        let feedback: Vec<_> = solver.times(&powers[width]).into_iter().rev().collect();
        let mut basis = vec![e];
        for (place, &factor) in feedback[..width - 1].iter().enumerate() {
            basis.push(step(&basis[place], -factor));
        }
        Self { basis, feedback }
    }
}

fn least_common_multiple(multiple: u64, small: u64) -> u64 {
    let factor = (1..small).find(|factor| (multiple % small * factor).is_multiple_of(small));
    multiple * factor.unwrap_or(small)
}
