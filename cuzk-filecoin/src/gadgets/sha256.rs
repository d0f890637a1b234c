//! SHA-256 on 32-bit words, with the variables of bellperson's `gadgets::sha256`.
//!
//! The gadget allocates nothing for an operation on a constant bit, and tracks negation
//! for free. Masks carry both facts for a whole word at once.

use blstrs::Scalar;
use cuzk_core::WitnessPart;
use ff::PrimeField;

use super::{SCALAR_BITS, Variables, decompose};

/// One compression of a block of variables.
pub(crate) const COMPRESSION: Variables = Variables::bits(26_400);
/// One [`hash_pair`]. Its second block is padding, which needs no message schedule.
pub(crate) const PAIR: Variables = Variables { bits: 45_000 + 2 * SCALAR_BITS, wide: 1 };

/// The first 32 bits of the fractions of the `degree`th roots of the first primes, as
/// FIPS 180-4 defines its constants.
const fn root_fractions<const N: usize>(degree: u32) -> [u32; N] {
    let mut fractions = [0; N];
    let mut found = 0;
    let mut candidate = 2u128;
    while found < N {
        let mut divisor = 2;
        while !candidate.is_multiple_of(divisor) {
            divisor += 1;
        }
        if divisor == candidate {
            // Every root is below 8, so 35 bits hold it with its fraction.
            let mut root = 0u128;
            let mut bit = 1 << 34;
            while bit != 0 {
                if (root | bit).pow(degree) <= candidate << (32 * degree) {
                    root |= bit;
                }
                bit >>= 1;
            }
            fractions[found] = root as u32;
            found += 1;
        }
        candidate += 1;
    }
    fractions
}

const INITIAL_STATE: [u32; 8] = root_fractions(2);
const ROUND_CONSTANTS: [u32; 64] = root_fractions(3);

/// 32 of the gadget's booleans. Each is a variable, a variable's negation or a constant.
#[derive(Clone, Copy)]
pub(crate) struct Word {
    /// The bits that have a variable.
    live: u32,
    /// The values of those variables, and zero elsewhere.
    variables: u32,
    /// The bits that are negated, or are the constant one.
    flipped: u32,
}

impl Word {
    pub const fn constant(value: u32) -> Self {
        Self { live: 0, variables: 0, flipped: value }
    }

    pub const fn allocated(value: u32) -> Self {
        Self { live: u32::MAX, variables: value, flipped: 0 }
    }

    fn value(self) -> u32 {
        self.variables ^ self.flipped
    }

    fn is_constant(self) -> bool {
        self.live == 0
    }

    fn map(self, shift: impl Fn(u32) -> u32) -> Self {
        Self {
            live: shift(self.live),
            variables: shift(self.variables),
            flipped: shift(self.flipped),
        }
    }

    fn rotate(self, by: u32) -> Self {
        self.map(|mask| mask.rotate_right(by))
    }

    /// Allocates a variable wherever both sides have one.
    #[inline]
    fn xor(self, out: &mut WitnessPart, other: Self) -> Self {
        let variables = self.variables ^ other.variables;
        let mut both = u64::from(self.live & other.live);
        while both != 0 {
            let start = both.trailing_zeros();
            let run = (both >> start).trailing_ones();
            out.push_bits(u64::from(variables) >> start, run as usize);
            both &= u64::MAX << (start + run);
        }
        Self { live: self.live | other.live, variables, flipped: self.flipped ^ other.flipped }
    }

    /// The message schedule's σ.
    #[inline]
    fn small_sigma(self, out: &mut WitnessPart, [first, second, shift]: [u32; 3]) -> Self {
        self.rotate(first).xor(out, self.rotate(second)).xor(out, self.map(|mask| mask >> shift))
    }

    /// A round's Σ.
    #[inline]
    fn big_sigma(self, out: &mut WitnessPart, [first, second, third]: [u32; 3]) -> Self {
        self.rotate(first).xor(out, self.rotate(second)).xor(out, self.rotate(third))
    }
}

/// Words that are yet to be added.
#[derive(Clone, Copy, Default)]
struct Sum {
    total: u64,
    operands: u64,
    live: bool,
}

impl Sum {
    #[inline]
    fn of(words: &[Word]) -> Self {
        Self::default().plus(words)
    }

    #[inline]
    fn plus(self, words: &[Word]) -> Self {
        words.iter().fold(self, |sum, word| Self {
            total: sum.total + u64::from(word.value()),
            operands: sum.operands + 1,
            live: sum.live || !word.is_constant(),
        })
    }

    /// Allocates as many bits as the largest sum of that many operands has, carries included.
    #[inline]
    fn finish(self, out: &mut WitnessPart) -> Word {
        if !self.live {
            return Word::constant(self.total as u32);
        }
        out.push_bits(self.total, (self.operands * u64::from(u32::MAX)).ilog2() as usize + 1);
        Word::allocated(self.total as u32)
    }
}

// A state word is a sum or an initial value: all variables or all constants, and never negated.
// Constants are also the oldest, so of three successive words only the last ones can be constant.
// The results of `choose` and `majority` are only added, in a sum that is constant exactly when
// their first argument is.

#[inline]
fn choose(out: &mut WitnessPart, e: Word, f: Word, g: Word) -> Word {
    let x = e.value();
    let y = f.value();
    let z = g.value();
    let result = (x & y) ^ (!x & z);
    match (f.is_constant(), g.is_constant()) {
        (false, false) => out.push_bits(result.into(), 32),
        (false, true) => out.push_bits((x & (y ^ z)).into(), 32),
        (true, _) => {}
    }
    if e.is_constant() { Word::constant(result) } else { Word::allocated(result) }
}

#[inline]
fn majority(out: &mut WitnessPart, a: Word, b: Word, c: Word) -> Word {
    let x = a.value();
    let y = b.value();
    let z = c.value();
    let result = (x & y) ^ (x & z) ^ (y & z);
    match (b.is_constant(), c.is_constant()) {
        (false, false) => out.push_bits(spread(result) | spread(y & z) << 1, 64),
        (false, true) => out.push_bits(((x ^ z) & (y ^ z)).into(), 32),
        (true, _) => {}
    }
    if a.is_constant() { Word::constant(result) } else { Word::allocated(result) }
}

/// Moves bit `i` to bit `2i`.
#[inline]
fn spread(word: u32) -> u64 {
    let step = |bits: u64, shift: u32| (bits | bits << shift) & (u64::MAX / ((1 << shift) + 1));
    [16, 8, 4, 2, 1].into_iter().fold(word.into(), step)
}

fn compress(out: &mut WitnessPart, state: [Word; 8], block: &[Word; 16]) -> [Word; 8] {
    let mut w = [Word::constant(0); 64];
    w[..16].copy_from_slice(block);
    for i in 16..64 {
        let s0 = w[i - 15].small_sigma(out, [7, 18, 3]);
        let s1 = w[i - 2].small_sigma(out, [17, 19, 10]);
        w[i] = Sum::of(&[w[i - 16], s0, w[i - 7], s1]).finish(out);
    }

    // A round leaves its two sums unfinished, so that the last round's can take in the old state.
    let [mut a, mut b, mut c, mut d, mut e, mut f, mut g, mut h] = state;
    let mut next_a = Sum::default();
    let mut next_e = Sum::default();
    for (round, (w, k)) in w.into_iter().zip(ROUND_CONSTANTS).enumerate() {
        if round > 0 {
            e = next_e.finish(out);
        }
        let t1 = Sum::of(&[h, e.big_sigma(out, [6, 11, 25]), choose(out, e, f, g)]);
        let t1 = t1.plus(&[Word::constant(k), w]);
        if round > 0 {
            a = next_a.finish(out);
        }
        next_a = t1.plus(&[a.big_sigma(out, [2, 13, 22]), majority(out, a, b, c)]);
        next_e = t1.plus(&[d]);
        (b, c, d, f, g, h) = (a, b, c, e, f, g);
    }
    let [b, c, d, f, g, h] = [b, c, d, f, g, h].map(|word| Sum::of(&[word]));
    let sums = [next_a, b, c, d, next_e, f, g, h];
    std::array::from_fn(|i| sums[i].plus(&[state[i]]).finish(out))
}

/// Allocates the bits of `value`, and gives them as 32 bytes of a message.
pub(crate) fn words(out: &mut WitnessPart, value: &Scalar) -> [Word; 8] {
    let bytes = decompose(out, value);
    let chunks = bytes.as_chunks().0;
    let mut words = std::array::from_fn(|i| Word::allocated(u32::from_be_bytes(chunks[i])));
    // The top bit of the last byte is padding.
    words[7].live &= !0x80;
    words
}

/// Hashes `message`, and allocates the digest as a field element.
pub(crate) fn hash(out: &mut WitnessPart, message: &[[Word; 8]]) -> Scalar {
    let mut padded = message.as_flattened().to_vec();
    let bits = 32 * padded.len() as u32;
    padded.push(Word::constant(1 << 31));
    padded.resize((padded.len() + 2).next_multiple_of(16) - 1, Word::constant(0));
    padded.push(Word::constant(bits));

    let blocks = padded.as_chunks().0.iter();
    let state = blocks.fold(INITIAL_STATE.map(Word::constant), |old, new| compress(out, old, new));
    let mut digest = [0; 32];
    digest.copy_from_slice(state.map(|word| word.value().to_be_bytes()).as_flattened());
    let digest = truncate(digest);
    out.push(digest);
    digest
}

/// The hash of two nodes of a data tree.
pub(crate) fn hash_pair(out: &mut WitnessPart, left: &Scalar, right: &Scalar) -> Scalar {
    let message = [words(out, left), words(out, right)];
    hash(out, &message)
}

/// The low 254 bits of `digest`.
pub(crate) fn truncate(mut digest: [u8; 32]) -> Scalar {
    digest[31] &= 0x3f;
    Scalar::from_repr_vartime(digest).expect("the modulus has 255 bits")
}
