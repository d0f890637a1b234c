//! Polynomials on the device.

use blstrs::Scalar;

use crate::error::Result;

/// A polynomial's values on the domain, in order.
#[derive(Debug)]
pub struct Evaluations<V>(pub V);

/// A polynomial's values on the coset, in order.
#[derive(Debug)]
pub struct CosetEvaluations<V>(pub V);

/// A polynomial's coefficients, in bit-reversed order.
#[derive(Debug)]
pub struct Coefficients<V>(pub V);

/// Vectors of scalars, and the transforms between a polynomial's values and its coefficients.
///
/// The length `n` of a polynomial is a power of two, one included. Any other length, or two
/// operands of different lengths, give an [`Error::Input`](crate::Error::Input).
///
/// ```
/// use cuzk_core::Scalar;
/// use cuzk_core::backend::{Evaluations, Transforms};
///
/// let backend = cuzk_cpu::Cpu::default();
/// let constant = backend.write(&[Scalar::from(7); 4])?;
/// let coefficients = backend.interpolate(Evaluations(constant))?;
/// assert_eq!(backend.read(&coefficients.0)?, [7, 0, 0, 0].map(Scalar::from));
/// # Ok::<(), cuzk_core::Error>(())
/// ```
pub trait Transforms {
    /// Scalars on the device.
    type Vector;

    /// Sends scalars to the device.
    fn write(&self, scalars: &[Scalar]) -> Result<Self::Vector>;

    /// Brings scalars back.
    fn read(&self, vector: &Self::Vector) -> Result<Vec<Scalar>>;

    /// The polynomial of degree below `n` with these values on the domain.
    fn interpolate(&self, values: Evaluations<Self::Vector>) -> Result<Coefficients<Self::Vector>>;

    /// The values of a polynomial on the coset.
    fn evaluate_on_coset(
        &self,
        polynomial: Coefficients<Self::Vector>,
    ) -> Result<CosetEvaluations<Self::Vector>>;

    /// The polynomial of degree below `n` whose values on the coset are `a[i] * b[i]`.
    fn interpolate_product(
        &self,
        a: CosetEvaluations<Self::Vector>,
        b: CosetEvaluations<Self::Vector>,
    ) -> Result<Coefficients<Self::Vector>>;

    /// The coefficients of `(c - d) / 2`, in natural order.
    fn half_difference(
        &self,
        c: Coefficients<Self::Vector>,
        d: Coefficients<Self::Vector>,
    ) -> Result<Self::Vector>;

    /// Says that another vector is about to be made, and that this one will next be an operand
    /// of [`Transforms::interpolate_product`] or [`Transforms::half_difference`]. A device with no
    /// room for both keeps it on the host until then.
    fn set_aside(&self, vector: &mut Self::Vector) -> Result<()>;
}
