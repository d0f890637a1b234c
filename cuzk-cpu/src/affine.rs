//! Affine points of either group, and their encoding in a key.

use group::UncompressedEncoding;
use group::prime::PrimeCurve;

use crate::field::Coordinate;

type Blstrs<F> = <<F as Coordinate>::Group as PrimeCurve>::Affine;

/// Set in the first byte of a compressed point.
const COMPRESSED: u8 = 0x80;

/// A point on the curve, or the identity as (0, 0).
#[derive(Clone, Copy, Default)]
pub(crate) struct Affine<F> {
    pub x: F,
    pub y: F,
}

impl<F: Coordinate> Affine<F> {
    /// Both curves have odd order, so no other point has `y = 0`.
    #[inline(always)]
    pub fn is_identity(&self) -> bool {
        self.y.low_limb() == 0 && self.y == F::default()
    }

    /// Checks that the point is on the curve, but not that it is in the subgroup.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        // blst would decompress the first half and ignore the second.
        if bytes[0] & COMPRESSED != 0 {
            return None;
        }
        let mut encoded = <Blstrs<F> as UncompressedEncoding>::Uncompressed::default();
        encoded.as_mut().copy_from_slice(bytes);
        let point = Blstrs::<F>::from_uncompressed_unchecked(&encoded).into_option()?;
        Some(F::from_blstrs(&point))
    }

    /// Fills `points` from `bytes`, or gives the index of the first that is damaged.
    pub fn decode_all(bytes: &[u8], points: &mut [Self]) -> Result<(), usize> {
        if !F::decode_in_lanes(bytes, points) {
            let encodings = bytes.chunks(bytes.len() / points.len()).enumerate();
            for (point, (index, encoding)) in points.iter_mut().zip(encodings) {
                *point = Self::decode(encoding).ok_or(index)?;
            }
        }
        Ok(())
    }

    pub fn encode(&self, out: &mut [u8]) {
        out.copy_from_slice(F::to_blstrs(self).to_uncompressed().as_ref());
    }
}
