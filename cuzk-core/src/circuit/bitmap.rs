//! Sets of variables, one bit each.

use std::iter;

/// A growable list of bits. Bits past the end of the last word are zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bitmap {
    words: Vec<u64>,
    len: usize,
}

impl Bitmap {
    pub(crate) fn zeros(len: usize) -> Self {
        Self { words: vec![0; len.div_ceil(64)], len }
    }

    /// The number of bits, set or not.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bits at all.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Bit `i` is bit `i % 64` of word `i / 64`.
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    /// Whether bit `index` exists and is set.
    #[inline]
    pub fn get(&self, index: usize) -> bool {
        self.words.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    pub(crate) fn clear(&mut self) {
        self.words.clear();
        self.len = 0;
    }

    pub(crate) fn set(&mut self, index: usize) {
        self.words[index / 64] |= 1 << (index % 64);
    }

    /// Appends the low `count` bits, at most 64, least significant first.
    #[inline]
    pub(crate) fn push(&mut self, bits: u64, count: usize) {
        if count == 0 {
            return;
        }
        let bits = bits & (u64::MAX >> (64 - count));
        let used = self.len % 64;
        match self.words.last_mut() {
            Some(last) if used > 0 => {
                *last |= bits << used;
                if used + count > 64 {
                    self.words.push(bits >> (64 - used));
                }
            }
            _ => self.words.push(bits),
        }
        self.len += count;
    }

    pub(crate) fn append(&mut self, other: &Self) {
        self.words.reserve(other.words.len());
        for (index, &word) in other.words.iter().enumerate() {
            self.push(word, (other.len - 64 * index).min(64));
        }
    }

    /// Adds zero bits up to `len`, which is no less than the present length.
    pub(crate) fn pad_to(&mut self, len: usize) {
        self.words.resize(len.div_ceil(64), 0);
        self.len = len;
    }

    /// The positions of the set bits, in ascending order.
    pub fn positions(&self) -> impl Iterator<Item = usize> + '_ {
        self.words.iter().enumerate().flat_map(|(index, &word)| {
            iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)))
                .take_while(|&rest| rest != 0)
                .map(move |rest| 64 * index + rest.trailing_zeros() as usize)
        })
    }
}

impl FromIterator<bool> for Bitmap {
    fn from_iter<I: IntoIterator<Item = bool>>(bits: I) -> Self {
        let mut bitmap = Self::default();
        bits.into_iter().for_each(|bit| bitmap.push(bit.into(), 1));
        bitmap
    }
}

/// A subset of the variables, which knows where each member stands in a list of members only.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    bitmap: Bitmap,
    ranks: Vec<u32>,
    count: usize,
}

impl Selection {
    /// The members are the set bits, of which there are fewer than 2^32.
    pub fn new(bitmap: Bitmap) -> Self {
        let mut count = 0;
        let rank_word = |word: &u64| {
            let before = count as u32;
            count += word.count_ones() as usize;
            before
        };
        let ranks = bitmap.words.iter().map(rank_word).collect();
        Self { bitmap, ranks, count }
    }

    /// One bit for each variable.
    pub fn bitmap(&self) -> &Bitmap {
        &self.bitmap
    }

    /// For each word of the bitmap, the number of members before it.
    pub fn ranks(&self) -> &[u32] {
        &self.ranks
    }

    /// The number of members.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The number of members before `variable`, if it is one itself.
    #[inline]
    pub fn rank(&self, variable: usize) -> Option<usize> {
        let index = variable / 64;
        let bit = 1u64 << (variable % 64);
        let word = *self.bitmap.words.get(index)?;
        (word & bit != 0).then(|| (self.ranks[index] + (word & (bit - 1)).count_ones()) as usize)
    }
}
