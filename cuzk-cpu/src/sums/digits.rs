//! Scalars as signed digits, each of which can be read without the others.

use blstrs::Scalar;

/// A magnitude has 254 bits, and the top digit takes one more for its carry.
const BITS: usize = 255;

/// A scalar as a magnitude below 2^254, with its sign in bit 255.
#[derive(Clone, Copy)]
pub(crate) struct Signed([u8; 32]);

impl Signed {
    pub fn new(scalar: &Scalar) -> Self {
        let mut bytes = scalar.to_bytes_le();
        // The modulus is below 2^255, so the negative of anything from 2^254 up is below 2^254.
        if bytes[31] & 0x40 != 0 {
            bytes = (-scalar).to_bytes_le();
            bytes[31] |= 0x80;
        }
        Self(bytes)
    }

    /// Booth's recoding: the window's bits in two's complement, plus the bit below them.
    #[inline(always)]
    pub fn digit(&self, window: Window) -> Digit {
        let below = window.start.saturating_sub(1);
        let first = (below / 8).min(24);
        let word = self.0[first..].first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
        let bits = word >> (below - 8 * first) << usize::from(window.start == 0);
        let extended = (bits << (63 - window.width)) as i64 >> (63 - window.width);
        let value = (extended + 1) >> 1;
        Digit { size: value.unsigned_abs() as usize, negative: (value < 0) ^ (self.0[31] >= 0x80) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Digit {
    /// From zero to [`Window::largest_digit`].
    pub size: usize,
    pub negative: bool,
}

/// The bits of one digit, whose weight is `2^start`.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub start: usize,
    pub width: usize,
}

impl Window {
    /// `count` windows that cover a scalar, lowest first. Their widths differ by one at most,
    /// so that none is left nearly empty.
    pub fn split(count: usize) -> impl DoubleEndedIterator<Item = Self> {
        (0..count).map(move |index| {
            let start = index * BITS / count;
            Self { start, width: (index + 1) * BITS / count - start }
        })
    }

    /// The numbers of windows that keep each from two bits to `max_width`.
    pub fn counts(max_width: usize) -> impl Iterator<Item = usize> {
        BITS.div_ceil(max_width)..=BITS / 2
    }

    pub fn largest_digit(self) -> usize {
        1 << (self.width - 1)
    }
}

#[cfg(test)]
mod tests {
    use ff::{Field, PrimeField};

    use super::*;

    #[test]
    fn digits_add_up_to_the_scalar_for_every_window_count() {
        let power = |exponent: usize| Scalar::from(2).pow_vartime([exponent as u64]);
        let edges = [0, 1, 63, 64, 200, 253, 254].map(power);
        let scalars = (edges.into_iter().chain([Scalar::TWO_INV, Scalar::ROOT_OF_UNITY]))
            .flat_map(|edge| [edge, edge - Scalar::ONE, -edge, Scalar::ONE - edge]);
        for scalar in scalars {
            for count in Window::counts(24) {
                let term = |window: Window| {
                    let digit = Signed::new(&scalar).digit(window);
                    assert!(digit.size <= window.largest_digit());
                    let size = Scalar::from(digit.size as u64) * power(window.start);
                    if digit.negative { -size } else { size }
                };
                assert_eq!(Window::split(count).map(term).sum::<Scalar>(), scalar, "{count}");
            }
        }
    }
}
