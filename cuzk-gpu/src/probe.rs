//! The device's field arithmetic, one operation at a time, for conformance tests.

use cuzk_core::{Error, Result};

use crate::card::{Card, Grid};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::probe::Probe;
use crate::scalars::check_count;

/// A field of BLS12-381.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldId {
    /// The scalars.
    Fr,
    /// G1's coordinates.
    Fp,
    /// G2's coordinates.
    Fp2,
}

/// An operation on `a` and `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FieldOp {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `-a`
    Neg,
    /// `a * b`
    Mul,
    /// `a * a`
    Square,
    /// `1 / a`, or zero for zero.
    Invert,
    /// `a * b - b * b`, by the routine that reduces once.
    MulSub,
}

pub(crate) fn field_op<D: Driver>(
    card: &Card<D>,
    field: FieldId,
    op: FieldOp,
    a: &[u64],
    b: &[u64],
) -> Result<Vec<u64>> {
    let (unit, limbs) = match field {
        FieldId::Fr => (Unit::Scalar, 4),
        FieldId::Fp => (Unit::G1, 6),
        FieldId::Fp2 => (Unit::G2, 12),
    };
    let count = a.len() / limbs;
    check_count(count)?;
    if a.len() != count * limbs || b.len() != a.len() {
        return Err(Error::Input(format!(
            "{} and {} limbs are not pairs of {field:?} elements",
            a.len(),
            b.len()
        )));
    }
    let left = card.upload(a)?;
    let right = card.upload(b)?;
    let mut out = vec![0; a.len()];
    let kernel = Probe { left: &left, right: &right, count, operation: op as usize };
    // SAFETY: both regions have `count` elements.
    unsafe { card.launch(Queue::Main, unit, Grid::Threads(count), kernel) }?;
    card.receive(&left, &mut out)?;
    Ok(out)
}
