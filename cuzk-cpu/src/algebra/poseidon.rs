//! Poseidon by its [`Schedule`], on any arithmetic that works on several scalars at once.

use std::array::from_fn;

use blst::blst_fr;
use blstrs::Scalar;
use cuzk_core::backend::{Grouping, Node, Poseidon, Radix, Schedule};
use rayon::prelude::*;

/// An integer below 2^256, least significant word first.
pub(crate) type Words = [u64; 4];

/// The arithmetic of `L` hashes at once.
///
/// What `add` and `sub` give may be unreduced. It is used only as a factor or an addend.
pub(crate) trait HashLanes<const L: usize>: Copy + Sync {
    type Value: Copy;
    const RADIX: Radix;

    /// The integers that blst would take these scalars to be stored as.
    fn load(self, integers: [&Scalar; L]) -> Self::Value;
    fn store(self, value: &Self::Value) -> [Scalar; L];
    fn splat(self, integer: &Words) -> Self::Value;
    fn add(self, a: &Self::Value, b: &Self::Value) -> Self::Value;
    fn sub(self, a: &Self::Value, b: &Self::Value) -> Self::Value;
    fn mul(self, a: &Self::Value, b: &Self::Value) -> Self::Value;

    /// `addend` plus the products of `count` pairs, which is up to seven.
    fn dot(
        self,
        addend: &Self::Value,
        count: usize,
        pair: impl Fn(usize) -> [Self::Value; 2],
    ) -> Self::Value {
        (0..count).map(pair).fold(*addend, |sum, [a, b]| self.add(&sum, &self.mul(&a, &b)))
    }

    /// One row of a mix.
    fn mix(self, state: &[Self::Value], entries: &[u64]) -> Self::Value {
        let pair = |j: usize| [state[j], self.splat(&[entries[j], 0, 0, 0])];
        self.dot(&self.splat(&[0; 4]), state.len(), pair)
    }
}

/// blst's arithmetic, which any processor has.
#[derive(Clone, Copy)]
pub(crate) struct OneByOne;

impl HashLanes<1> for OneByOne {
    type Value = Scalar;
    const RADIX: Radix = Radix { product_bits: 256, mix_bits: 256 };

    fn load(self, [integer]: [&Scalar; 1]) -> Scalar {
        *integer
    }

    fn store(self, value: &Scalar) -> [Scalar; 1] {
        [*value]
    }

    fn splat(self, &l: &Words) -> Scalar {
        blst_fr { l }.into()
    }

    fn add(self, a: &Scalar, b: &Scalar) -> Scalar {
        a + b
    }

    fn sub(self, a: &Scalar, b: &Scalar) -> Scalar {
        a - b
    }

    fn mul(self, a: &Scalar, b: &Scalar) -> Scalar {
        a * b
    }
}

/// `nodes` must be a preimage for each digest.
pub(crate) fn hash_all<A: HashLanes<L>, const L: usize>(
    lanes: A,
    poseidon: &Poseidon,
    grouping: Grouping,
    nodes: &[Node],
    digests: &mut [Node],
) {
    let schedule = poseidon.schedule(A::RADIX);
    let [between, within] = grouping.strides(poseidon.arity(), digests.len());
    digests.par_chunks_mut(L).enumerate().for_each(|(group, digests)| {
        // Lanes past the end repeat the last hash.
        let first = |lane: usize| (group * L + lane.min(digests.len() - 1)) * between;
        let element = |index| {
            let integers = from_fn(|lane| integer(&nodes[first(lane) + index * within]));
            lanes.load(integers.each_ref())
        };
        let run = Run { lanes, schedule: &schedule, table: &schedule.table };
        let hashes = match poseidon.arity() {
            2 => run.hash::<3>(element, poseidon.partial_rounds()),
            8 => run.hash::<9>(element, poseidon.partial_rounds()),
            _ => run.hash::<12>(element, poseidon.partial_rounds()),
        };
        for (digest, hash) in digests.iter_mut().zip(lanes.store(&hashes)) {
            *digest = bytemuck::cast(blst_fr::from(hash).l.map(u64::to_le));
        }
    });
}

fn integer(node: &Node) -> Scalar {
    blst_fr { l: bytemuck::cast::<_, Words>(*node).map(u64::from_le) }.into()
}

/// One pass through a schedule, whose documentation explains the steps.
struct Run<'a, A, const L: usize> {
    lanes: A,
    schedule: &'a Schedule,
    /// The constants that are still to be used.
    table: &'a [Words],
}

impl<'a, A: HashLanes<L>, const L: usize> Run<'a, A, L> {
    fn hash<const T: usize>(
        mut self,
        element: impl Fn(usize) -> A::Value,
        partial_rounds: usize,
    ) -> A::Value {
        let lanes = self.lanes;
        let mut state = [self.constant(); T];
        for (index, x) in state[1..].iter_mut().enumerate() {
            *x = self.keyed_s_box(&element(index));
        }
        self.mixed_rounds(&mut state);
        self.partial_rounds(&mut state, partial_rounds);
        self.mixed_rounds(&mut state);
        lanes.mul(&lanes.mix(&state, &self.schedule.mix[1..]), &self.constant())
    }

    fn mixed_rounds<const T: usize>(&mut self, state: &mut [A::Value; T]) {
        for _ in 1..Poseidon::OUTER_ROUNDS {
            let before = *state;
            for (row, x) in state.iter_mut().enumerate() {
                *x = self.keyed_s_box(&self.lanes.mix(&before, &self.schedule.mix[row..]));
            }
        }
    }

    /// From entering the window to the S-boxes after it.
    fn partial_rounds<const T: usize>(&mut self, state: &mut [A::Value; T], rounds: usize) {
        let lanes = self.lanes;
        // The window is a ring, whose newest value is at `start`.
        let mut ring = *state;
        let mut start = 0;
        let mut correction = self.correction(state);
        ring.fill_with(|| self.form::<T>(|j| &state[j], &correction, None));
        correction = self.correction(&ring);
        for _ in 0..rounds {
            let window = |j| &ring[(start + j) % T];
            let x = self.form::<T>(window, &correction, None);
            let new = self.form::<T>(window, &correction, Some([&self.fourth_power(&x), &x]));
            let change = |_| [*window(T / 2 - 1), lanes.sub(window(T / 2 * 2 - 1), &new)];
            correction = lanes.dot(&correction, 1, change);
            start = (start + T - 1) % T;
            ring[start] = new;
        }
        for x in state {
            let value = self.form::<T>(|j| &ring[(start + j) % T], &correction, None);
            *x = self.s_box(&value);
        }
    }

    fn correction<const T: usize>(&self, values: &[A::Value; T]) -> A::Value {
        let zero = self.lanes.splat(&[0; 4]);
        self.lanes.dot(&zero, T / 2, |j| [values[j], self.lanes.sub(&zero, &values[j + T / 2])])
    }

    /// The table's next form of `T` values. A feedback has no last term, and takes the S-box's
    /// last product in its place.
    fn form<'v, const T: usize>(
        &mut self,
        value: impl Fn(usize) -> &'v A::Value,
        correction: &A::Value,
        s_box: Option<[&A::Value; 2]>,
    ) -> A::Value
    where
        A::Value: 'v,
    {
        let lanes = self.lanes;
        let form = self.take(T + 1);
        let count = T / 2 + usize::from(s_box.is_some() || T % 2 == 1);
        let addend = lanes.add(correction, &lanes.splat(&form[T]));
        lanes.dot(
            &addend,
            count,
            #[inline(always)]
            |j| match s_box {
                _ if j < T / 2 => [
                    lanes.add(value(j), &lanes.splat(&form[j + T / 2])),
                    lanes.add(value(j + T / 2), &lanes.splat(&form[j])),
                ],
                Some([fourth, x]) => [*fourth, *x],
                None => [*value(T - 1), lanes.splat(&form[T - 1])],
            },
        )
    }

    fn fourth_power(&self, x: &A::Value) -> A::Value {
        let square = self.lanes.mul(x, x);
        self.lanes.mul(&square, &square)
    }

    fn s_box(&self, x: &A::Value) -> A::Value {
        self.lanes.mul(&self.fourth_power(x), x)
    }

    fn keyed_s_box(&mut self, x: &A::Value) -> A::Value {
        let key = self.constant();
        self.s_box(&self.lanes.add(x, &key))
    }

    fn constant(&mut self) -> A::Value {
        self.lanes.splat(&self.take(1)[0])
    }

    fn take(&mut self, count: usize) -> &'a [Words] {
        let taken;
        (taken, self.table) = self.table.split_at(count);
        taken
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use cuzk_core::backend::geometric_series;
    use ff::{Field, PrimeField};

    use super::*;

    /// The conformance suite has neptune judge whichever arithmetic the processor picks. This
    /// covers the others.
    pub fn check_hashes<const L: usize>(lanes: impl HashLanes<L>) {
        const HASHES: usize = 301;
        let arbitrary = |count| geometric_series(Scalar::DELTA, Scalar::ROOT_OF_UNITY, count);
        for arity in Poseidon::ARITIES {
            let poseidon = Poseidon::new(arity, 5.into(), &arbitrary(65 * (arity + 1))).unwrap();
            let mut values = arbitrary(arity * HASHES);
            values[..arity].fill(Scalar::ZERO);
            values[arity..2 * arity].fill(-Scalar::ONE);
            let nodes: Vec<_> = values.iter().map(Scalar::to_bytes_le).collect();
            let mut digests = vec![[0; 32]; HASHES];
            hash_all(lanes, &poseidon, Grouping::Siblings, &nodes, &mut digests);
            for (digest, preimage) in digests.iter().zip(values.chunks(arity)) {
                assert_eq!(*digest, poseidon.hash(|index| preimage[index]).to_bytes_le());
            }
        }
    }

    #[test]
    fn blst_hashes_as_the_definition_does() {
        check_hashes(OneByOne);
    }
}
