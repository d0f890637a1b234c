//! Affine points of either group, and their encoding in a key.

use std::any::Any;

use cuzk_core::backend::Curve;
use group::UncompressedEncoding;
use group::prime::PrimeCurve;

use super::field::Coordinate;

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
    #[inline]
    pub fn from_blstrs(point: &Blstrs<F>) -> Self {
        let [x, y] = F::coordinates(point);
        Self { x, y }
    }

    #[inline]
    pub fn to_blstrs(self) -> Blstrs<F> {
        F::point(self.x, self.y)
    }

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
        Some(Self::from_blstrs(&point))
    }

    pub fn encode(&self, out: &mut [u8]) {
        out.copy_from_slice(self.to_blstrs().to_uncompressed().as_ref());
    }
}

/// Gives a point its group's other name, once [`Curve::ID`] has told which group it is.
pub(crate) fn rename<A: Curve, B: Curve>(point: A) -> B {
    *(&point as &dyn Any).downcast_ref().expect("each group has one type")
}
