//! The two groups.

use blstrs::{G1Projective, G2Projective, Scalar};
use group::prime::PrimeCurve;
use group::{Curve as _, UncompressedEncoding};

/// Names a group, for code that differs between the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupId {
    /// Over the base field.
    G1,
    /// Over its quadratic extension.
    G2,
}

/// G1 or G2 of BLS12-381.
///
/// ```
/// use blstrs::G1Projective;
/// use cuzk_core::backend::Curve;
/// use group::Group;
///
/// assert_eq!(G1Projective::identity().affine_limbs(), [0; G1Projective::POINT_BYTES / 8]);
/// ```
pub trait Curve:
    PrimeCurve<Scalar = Scalar, Affine: UncompressedEncoding> + sealed::Sealed
{
    /// Which of the two this is.
    const ID: GroupId;
    /// The size of an affine point, in a key file and in memory.
    const POINT_BYTES: usize;

    /// The point whose Jacobian X, Y and Z have these Montgomery limbs, six to a base
    /// field element, least significant first. Missing limbs are zero, and nothing is checked.
    fn from_jacobian_limbs(limbs: &[u64]) -> Self;

    /// The Montgomery limbs of the affine x and y, which are zero for the identity.
    fn affine_limbs(&self) -> Vec<u64>;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for blstrs::G1Projective {}
    impl Sealed for blstrs::G2Projective {}
}

fn fill<'a>(elements: impl IntoIterator<Item = &'a mut blst::blst_fp>, limbs: &[u64]) {
    let slots = elements.into_iter().flat_map(|element| &mut element.l);
    slots.zip(limbs).for_each(|(slot, &limb)| *slot = limb);
}

impl Curve for G1Projective {
    const ID: GroupId = GroupId::G1;
    const POINT_BYTES: usize = 96;

    fn from_jacobian_limbs(limbs: &[u64]) -> Self {
        let mut point = <Self as group::Group>::identity();
        let blst::blst_p1 { x, y, z } = point.as_mut();
        fill([x, y, z], limbs);
        point
    }

    fn affine_limbs(&self) -> Vec<u64> {
        let blst::blst_p1_affine { x, y } = *self.to_affine().as_ref();
        [x.l, y.l].concat()
    }
}

impl Curve for G2Projective {
    const ID: GroupId = GroupId::G2;
    const POINT_BYTES: usize = 192;

    fn from_jacobian_limbs(limbs: &[u64]) -> Self {
        let mut point = <Self as group::Group>::identity();
        let blst::blst_p2 { x, y, z } = point.as_mut();
        fill([x, y, z].into_iter().flat_map(|coordinate| &mut coordinate.fp), limbs);
        point
    }

    fn affine_limbs(&self) -> Vec<u64> {
        let blst::blst_p2_affine { x, y } = *self.to_affine().as_ref();
        [x.fp[0].l, x.fp[1].l, y.fp[0].l, y.fp[1].l].concat()
    }
}
