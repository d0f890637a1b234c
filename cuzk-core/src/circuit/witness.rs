//! The packed witness. Circuits built on SHA-256 assign 0 or 1 to 99% of their variables,
//! so those take two bits each and only the other, "wide", values take 32 bytes.

use blstrs::Scalar;
use ff::Field;
use rayon::prelude::*;

use super::bitmap::{Bitmap, Selection};
use crate::error::{Error, Result};
use crate::host::{extend_in_parallel, reserve_huge};

/// A stretch of a witness, written in allocation order. Stretches can be written on
/// separate threads and joined by [`Witness::from_parts`].
#[derive(Clone, Debug, Default)]
pub struct WitnessPart {
    inputs: Vec<Scalar>,
    ones: Bitmap,
    /// Shorter than `ones` when the last variables are all bits.
    wide: Bitmap,
    values: Vec<Scalar>,
}

impl WitnessPart {
    /// The number of public inputs written so far.
    pub(super) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// The number of auxiliary variables written so far.
    pub(super) fn aux_count(&self) -> usize {
        self.ones.len()
    }

    /// Appends a public input. The constant one is not written; a witness adds it itself.
    pub fn push_input(&mut self, value: Scalar) {
        self.inputs.push(value);
    }

    /// Appends an auxiliary variable.
    #[inline]
    pub fn push(&mut self, value: Scalar) {
        let is_one = value == Scalar::ONE;
        if !is_one && value != Scalar::ZERO {
            self.wide.pad_to(self.ones.len());
            self.wide.push(1, 1);
            self.values.push(value);
        }
        self.ones.push(is_one.into(), 1);
    }

    /// Appends `count` auxiliary variables: the bits of `bits`, least significant first,
    /// and zeros after the 64th.
    #[inline]
    pub fn push_bits(&mut self, bits: u64, count: usize) {
        self.ones.push(bits, count.min(64));
        if count > 64 {
            self.ones.pad_to(self.ones.len() + count - 64);
        }
    }

    /// Appends everything in `other`.
    pub fn append(&mut self, other: &Self) {
        self.append_marks(other);
        self.values.extend_from_slice(&other.values);
    }

    /// The constant one and `inputs`, which a witness starts with.
    fn head(inputs: &[Scalar]) -> Self {
        let mut head = Self::default();
        head.push(Scalar::ONE);
        inputs.iter().for_each(|&input| head.push(input));
        head
    }

    /// Appends all of `other` but its wide values.
    fn append_marks(&mut self, other: &Self) {
        self.inputs.extend_from_slice(&other.inputs);
        self.wide.pad_to(self.ones.len());
        self.wide.append(&other.wide);
        self.ones.append(&other.ones);
    }

    fn append_all(&mut self, parts: &[Self]) {
        let mut values = std::mem::take(&mut self.values);
        let pieces: Vec<_> = parts.iter().flat_map(|part| part.values.chunks(1 << 16)).collect();
        rayon::join(
            || parts.iter().for_each(|part| self.append_marks(part)),
            || extend_in_parallel(&mut values, &pieces),
        );
        self.values = values;
    }

    /// Keeps the memory.
    fn clear(&mut self) {
        self.inputs.clear();
        self.ones.clear();
        self.wide.clear();
        self.values.clear();
    }

    /// This part starts with its own [`WitnessPart::head`].
    fn into_witness(mut self) -> Witness {
        self.wide.pad_to(self.ones.len());
        let Self { inputs, ones, wide, values } = self;
        Witness { public_inputs: inputs, ones, wide: Selection::new(wide), values }
    }
}

/// The values of all of a circuit's variables: the constant one, the public inputs, and
/// then the auxiliary variables.
#[derive(Clone, PartialEq, Eq)]
pub struct Witness {
    public_inputs: Vec<Scalar>,
    ones: Bitmap,
    wide: Selection,
    values: Vec<Scalar>,
}

impl Witness {
    /// Joins `parts` in order.
    pub fn from_parts(parts: Vec<WitnessPart>) -> Self {
        let public_inputs: Vec<_> = parts.iter().flat_map(|part| &part.inputs).copied().collect();
        let mut whole = WitnessPart::head(&public_inputs);
        reserve_huge(&mut whole.values, parts.iter().map(|part| part.values.len()).sum());
        whole.append_all(&parts);
        whole.into_witness()
    }

    /// Joins `blocks` parts of similar size, which `write(index, part)` fills on the current
    /// rayon pool. Together they must push exactly `public_inputs`.
    ///
    /// A few parts are reused for all the blocks, so a large witness takes little more memory
    /// than its own. The error is that of the first block that fails.
    pub fn from_blocks(
        public_inputs: &[Scalar],
        blocks: usize,
        write: impl Fn(usize, &mut WitnessPart) -> Result<()> + Sync,
    ) -> Result<Self> {
        // Enough that threads seldom wait for the last block of a wave.
        let wave = 8 * rayon::current_num_threads();
        let mut parts = vec![WitnessPart::default(); wave.min(blocks)];
        let mut whole = WitnessPart::head(public_inputs);
        for first in (0..blocks).step_by(wave) {
            parts.truncate(blocks - first);
            let failure = |(index, part): (usize, &mut WitnessPart)| {
                part.clear();
                write(first + index, part).err()
            };
            let each = parts.par_iter_mut().with_max_len(1).enumerate();
            if let Some(error) = each.find_map_first(failure) {
                return Err(error);
            }
            if first == 0 {
                let largest = parts.iter().map(|part| part.values.len()).max().unwrap_or(0);
                // Blocks differ by the few values that happen to be zero or one.
                reserve_huge(&mut whole.values, (largest + largest / 64) * blocks);
            }
            whole.append_all(&parts);
        }
        if whole.inputs != public_inputs {
            let cause = "the witness has other public inputs than were declared for it";
            return Err(Error::Input(cause.to_owned()));
        }
        Ok(whole.into_witness())
    }

    /// The public inputs as a verifier takes them, without the constant one.
    pub fn public_inputs(&self) -> &[Scalar] {
        &self.public_inputs
    }

    /// The number of variables, the constant one and the inputs included.
    pub fn variables(&self) -> usize {
        self.ones.len()
    }

    /// The value of `variable`, or zero past the end.
    #[inline]
    pub fn value(&self, variable: usize) -> Scalar {
        match self.wide.rank(variable) {
            Some(rank) => self.values[rank],
            None if self.ones.get(variable) => Scalar::ONE,
            None => Scalar::ZERO,
        }
    }

    /// The variables whose value is one.
    pub fn ones(&self) -> &Bitmap {
        &self.ones
    }

    /// The variables whose value is neither zero nor one.
    pub fn wide(&self) -> &Selection {
        &self.wide
    }

    /// The values of the wide variables, in order.
    pub fn wide_values(&self) -> &[Scalar] {
        &self.values
    }

    /// The memory that the packed form takes.
    pub fn bytes(&self) -> usize {
        2 * size_of_val(self.ones.words())
            + size_of_val(self.wide.ranks())
            + size_of_val(&self.values[..])
    }
}

// The values are secret, and far too many to print.
impl std::fmt::Debug for Witness {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Witness")
            .field("variables", &self.variables())
            .field("public_inputs", &self.public_inputs.len())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Later blocks are longer, and end in bits.
    fn write(block: usize, part: &mut WitnessPart) {
        part.push_input(Scalar::from(block as u64));
        (0..50 * block as u64).for_each(|value| part.push(Scalar::from(value)));
        part.push_bits(block as u64, block % 70);
    }

    fn inputs(blocks: usize) -> Vec<Scalar> {
        (0..blocks as u64).map(Scalar::from).collect()
    }

    #[test]
    fn blocks_join_as_if_written_in_one_part() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        for blocks in [0, 1, 16, 17, 100] {
            let mut one = WitnessPart::default();
            (0..blocks).for_each(|block| write(block, &mut one));
            let write = |block, part: &mut WitnessPart| {
                write(block, part);
                Ok(())
            };
            let joined = pool.install(|| Witness::from_blocks(&inputs(blocks), blocks, write));
            assert_eq!(joined.unwrap(), Witness::from_parts(vec![one]));
        }
    }

    #[test]
    fn the_first_bad_block_and_wrong_inputs_are_errors() {
        let fail = |row, _: &mut _| {
            if row < 37 { Ok(()) } else { Err(Error::Unsatisfied { row, path: None }) }
        };
        assert!(matches!(
            Witness::from_blocks(&[], 100, fail),
            Err(Error::Unsatisfied { row: 37, path: None })
        ));
        let no_inputs = Witness::from_blocks(&inputs(1), 1, |_, _| Ok(()));
        assert!(matches!(no_inputs, Err(Error::Input(_))));
    }
}
