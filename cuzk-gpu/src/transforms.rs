//! Plans and launches the transforms of ntt.h.

mod roots;
pub(crate) mod vector;

use blstrs::Scalar;
use cuzk_core::{Error, Result};
use ff::{Field, PrimeField};

use self::vector::{Home, Merge, Vector};
use crate::card::{Card, Grid};
use crate::driver::{Driver, Queue, Unit};
use crate::kernels::ntt::{
    DifferentiatePass, EDGE, EvaluatePass, InterpolatePass, LOG_TILE, SubtractReversed,
};
use crate::memory::Region;
use crate::scalars::Scalars;

/// A strided pass keeps at least two columns in a tile, so that it moves 64 bytes at a time.
const MAX_STRIDED_STAGES: usize = LOG_TILE - 1;

/// The passes of a transform as (stages, log of the stride), the contiguous one first.
fn passes(log_size: usize) -> Vec<(usize, usize)> {
    let mut passes = vec![(log_size.min(LOG_TILE), 0)];
    let mut done = passes[0].0;
    for left in (1..=(log_size - done).div_ceil(MAX_STRIDED_STAGES)).rev() {
        let stages = (log_size - done) / left;
        passes.push((stages, done));
        done += stages;
    }
    passes
}

/// The logarithm of the length that polynomials share.
fn log_size<D: Driver>(first: &Scalars<D>, second: &Scalars<D>) -> Result<usize> {
    match (first.count(), second.count()) {
        (len, other) if len == other && len.is_power_of_two() => Ok(len.ilog2() as usize),
        (len, other) => Err(Error::Input(format!(
            "polynomials need one length, a power of two, not {len} and {other}"
        ))),
    }
}

/// The table of roots of unity, which serves every size.
pub(crate) struct Roots<D: Driver>(Region<D>);

/// The inverse of a scale, which is a product of units and so never zero.
fn inverse(scale: Scalar) -> Scalar {
    scale.invert().unwrap_or(Scalar::ZERO)
}

/// The log of the tile, and a group for each tile of a transform.
fn tiles(log_size: usize) -> (usize, Grid) {
    let log_tile = log_size.min(LOG_TILE);
    (log_tile, Grid::Groups(1 << (log_size - log_tile)))
}

impl<D: Driver> Roots<D> {
    pub fn new(card: &Card<D>) -> Result<Self> {
        let table = roots::table();
        let region = card.memory.lasting(size_of_val(&table[..]))?;
        card.fill(&region, &table).map(|()| Self(region))
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// Interpolates `data`, times `other` if there is one, in all passes but the `skipped` last.
    fn interpolate_passes(
        &self,
        card: &Card<D>,
        data: &mut Scalars<D>,
        other: Option<&Scalars<D>>,
        on_coset: bool,
        skipped: usize,
    ) -> Result<()> {
        let log_size = log_size(data, other.unwrap_or(data))?;
        let (log_tile, grid) = tiles(log_size);
        let roots = &self.0;
        for (index, &(stages, log_stride)) in passes(log_size)[skipped..].iter().rev().enumerate() {
            let times_other = index == 0 && other.is_some();
            let other = other.unwrap_or(data);
            let kernel = InterpolatePass {
                data,
                other,
                roots,
                stages,
                log_stride,
                log_tile,
                on_coset,
                times_other,
            };
            // SAFETY: the groups' tiles cover the 2^log_size elements of both vectors exactly.
            unsafe { card.launch(Queue::Main, Unit::Scalar, grid, kernel) }?;
        }
        data.scale *= Scalar::TWO_INV.pow_vartime([log_size as u64])
            * other.map_or(Scalar::ONE, |other| other.scale);
        Ok(())
    }

    /// Evaluates `data` in all passes but the `skipped` first.
    fn evaluate_passes(
        &self,
        card: &Card<D>,
        data: &Scalars<D>,
        on_coset: bool,
        skipped: usize,
    ) -> Result<()> {
        let log_size = log_size(data, data)?;
        let (log_tile, grid) = tiles(log_size);
        let roots = &self.0;
        passes(log_size)[skipped..].iter().try_for_each(|&(stages, log_stride)| {
            let kernel = EvaluatePass { data, roots, stages, log_stride, log_tile, on_coset };
            // SAFETY: the groups' tiles cover the 2^log_size elements exactly.
            unsafe { card.launch(Queue::Main, Unit::Scalar, grid, kernel) }
        })
    }

    pub fn interpolate(&self, card: &Card<D>, mut values: Scalars<D>) -> Result<Scalars<D>> {
        self.interpolate_passes(card, &mut values, None, false, 0).map(|()| values)
    }

    pub fn evaluate_on_coset(&self, card: &Card<D>, polynomial: Scalars<D>) -> Result<Scalars<D>> {
        self.evaluate_passes(card, &polynomial, true, 0).map(|()| polynomial)
    }

    /// The polynomial whose values on the coset are `a * b`, in the memory of one of them.
    pub fn interpolate_product(
        &self,
        card: &Card<D>,
        a: Vector<D>,
        mut b: Scalars<D>,
    ) -> Result<Scalars<D>> {
        match a.0 {
            Home::Card(mut a) => {
                self.interpolate_passes(card, &mut a, Some(&b), true, 0).map(|()| a)
            }
            Home::Host(a) => {
                a.merge_into(card, &b, Merge::Multiply)?;
                b.scale *= a.scale;
                self.interpolate_passes(card, &mut b, None, true, 0).map(|()| b)
            }
        }
    }

    /// From the values of `p` on the domain to those of `x * p'(x)`.
    pub fn differentiate(&self, card: &Card<D>, mut data: Scalars<D>) -> Result<Scalars<D>> {
        let log_size = log_size(&data, &data)?;
        let (log_tile, grid) = tiles(log_size);
        self.interpolate_passes(card, &mut data, None, false, 1)?;
        let kernel = DifferentiatePass { data: &data, roots: &self.0, log_tile, log_size };
        // SAFETY: the groups' tiles cover the 2^log_size elements exactly.
        unsafe { card.launch(Queue::Main, Unit::Scalar, grid, kernel) }?;
        data.scale *= Scalar::from(1 << 32);
        self.evaluate_passes(card, &data, false, 1).map(|()| data)
    }
}

/// `(c - d) / 2` in natural order, in the memory of one of them.
pub(crate) fn half_difference<D: Driver>(
    card: &Card<D>,
    c: Scalars<D>,
    d: Vector<D>,
) -> Result<Scalars<D>> {
    let (mut out, factor) = match &d.0 {
        Home::Card(d) => (d.clone(), c.scale * inverse(d.scale)),
        Home::Host(d) => {
            d.merge_into(card, &c, Merge::ScaleAndSubtract(c.scale * inverse(d.scale)))?;
            let mut difference = c.clone();
            difference.scale = d.scale;
            // Twice the difference, less itself, only puts it in order.
            (difference, Scalar::from(2))
        }
    };
    let log_size = log_size(&c, &out)?;
    let squares = Grid::Groups(1 << (log_size - 2 * EDGE.min(log_size / 2)));
    // SAFETY: the groups' squares cover the 2^log_size elements of both vectors exactly.
    unsafe {
        card.launch(
            Queue::Main,
            Unit::Scalar,
            squares,
            SubtractReversed { d: &out, c: &c, factor, log_size },
        )
    }?;
    out.scale *= Scalar::TWO_INV;
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::passes;

    #[test]
    fn passes_are_as_few_and_as_even_as_a_tile_allows() {
        assert_eq!(passes(0), [(0, 0)]);
        assert_eq!(passes(11), [(10, 0), (1, 10)]);
        assert_eq!(passes(27), [(10, 0), (8, 10), (9, 18)]);
        assert_eq!(passes(31), [(10, 0), (7, 10), (7, 17), (7, 24)]);
    }
}
