//! The number-theoretic transform on vector instructions, by Bailey's four steps.
//!
//! The values are laid out as a square. Transforming its columns, multiplying entry `j` of the
//! row for frequency `k` by `root^(j k)`, and transforming its rows gives the whole transform.
//! Several columns or rows go through the same butterflies at once, each in a lane.

use std::array::from_fn;
use std::iter::zip;

use blstrs::Scalar;
use cuzk_core::backend::reversed;
use ff::Field;
use rayon::prelude::*;

use crate::algebra::reversed_powers;
use crate::memory::prefetch;

/// How many rows ahead a column is fetched. Rows are too far apart for the processor to guess.
const LOOKAHEAD: usize = 4;

/// Arithmetic on `L` scalars at once. Only a processor with its instructions has such a value.
///
/// What `load` or `product` gives may go through 16 stages, which the longest line has, and is
/// then still good as the value of a product and for `store`.
pub(crate) trait Lanes<const L: usize>: Copy + Sync {
    type Elements: Copy;
    /// One factor for every lane.
    type Twiddle: Send + Sync;

    /// A product is divided by `2^(256 + SURPLUS)`, where blst keeps a scalar times 2^256.
    const SURPLUS: usize;

    fn load(self, scalars: [&Scalar; L]) -> Self::Elements;
    fn store(self, value: &Self::Elements) -> [Scalar; L];
    fn product(self, value: &Self::Elements, factor: &Self::Elements) -> Self::Elements;
    fn twiddle(self, scalar: &Scalar) -> Self::Twiddle;
    /// Sets each pair to `low + twiddle * high` and `low - twiddle * high`. A twiddle of one may
    /// be left out, but only in the first stage: after that, its product is what bounds the values.
    fn stage(
        self,
        low: &mut [Self::Elements],
        high: &mut [Self::Elements],
        twiddle: Option<&Self::Twiddle>,
    );

    /// Scalars in the form that `product` takes as a factor. A product of two such is one too.
    fn factors(self, scalars: [&Scalar; L]) -> Self::Elements {
        let surplus = Scalar::from(1 << Self::SURPLUS);
        self.load(scalars.map(|scalar| scalar * surplus).each_ref())
    }
}

/// The transform by `root` of at least `L * L` values, times `scale`. `REVERSING` goes from
/// natural to bit-reversed order, and otherwise it goes back.
pub(crate) fn transform<const REVERSING: bool, const L: usize>(
    lanes: impl Lanes<L>,
    values: &mut [Scalar],
    root: Scalar,
    scale: Scalar,
) {
    let height = 1 << (values.len().ilog2() / 2);
    let width = values.len() / height;
    let twiddles = reversed_powers(Scalar::ONE, root.pow_vartime([height as u64]), width / 2);
    let twiddles = twiddles.par_iter().map(|twiddle| lanes.twiddle(twiddle)).collect();
    let lines = Lines::<_, L, REVERSING> { lanes, twiddles };
    if REVERSING {
        lines.columns(values, width);
    }
    let ratios = reversed_powers(Scalar::ONE, root, height);
    let bands = values.par_chunks_mut(L * width).zip(ratios.as_chunks().0);
    bands.for_each_init(
        || lines.blank(width),
        |line, (band, ratios)| lines.rows(band, line, scale, ratios),
    );
    if !REVERSING {
        lines.columns(values, width);
    }
}

/// Transforms the rows and columns of one square.
struct Lines<V: Lanes<L>, const L: usize, const REVERSING: bool> {
    lanes: V,
    /// A shorter line's twiddles are the first of a longer one's.
    twiddles: Vec<V::Twiddle>,
}

impl<V: Lanes<L>, const L: usize, const REVERSING: bool> Lines<V, L, REVERSING> {
    fn blank(&self, length: usize) -> Vec<V::Elements> {
        vec![self.lanes.load([&Scalar::ZERO; L]); length]
    }

    /// Where [`Self::butterflies`] wants, and leaves, entry `index` of a line.
    #[inline(always)]
    fn place(index: usize, length: usize) -> usize {
        if REVERSING { index } else { reversed(index, length) }
    }

    fn columns(&self, values: &mut [Scalar], width: usize) {
        let height = values.len() / width;
        let mut bands: Vec<_> = (0..width / L).map(|_| Vec::with_capacity(height)).collect();
        for row in values.chunks_mut(width) {
            zip(&mut bands, row.as_chunks_mut::<L>().0).for_each(|(band, part)| band.push(part));
        }
        bands.into_par_iter().for_each_init(
            || self.blank(height),
            |line, mut band| {
                let fetch = |band: &[&mut [Scalar; L]], index: usize| {
                    band.get(index + LOOKAHEAD).inspect(|part| prefetch::<[Scalar; L]>(part));
                };
                for (index, part) in band.iter().enumerate() {
                    fetch(&band, index);
                    line[Self::place(index, height)] = self.lanes.load(part.each_ref());
                }
                self.butterflies(line, 0, true);
                for index in 0..height {
                    fetch(&band, index);
                    *band[index] = self.lanes.store(&line[Self::place(index, height)]);
                }
            },
        );
    }

    /// Transforms `L` rows. On the side that is in natural order, entry `j` of each is multiplied
    /// by `scale * ratio^j`.
    fn rows(
        &self,
        band: &mut [Scalar],
        line: &mut [V::Elements],
        scale: Scalar,
        ratios: &[Scalar; L],
    ) {
        let lanes = self.lanes;
        let width = line.len();
        let ratio = lanes.factors(ratios.each_ref());
        let mut power = lanes.factors([&scale; L]);
        let mut twist = |value: &V::Elements| {
            let twisted = lanes.product(value, &power);
            power = lanes.product(&power, &ratio);
            twisted
        };
        for index in 0..width {
            let value = lanes.load(from_fn(|lane| &band[lane * width + index]));
            line[Self::place(index, width)] = if REVERSING { twist(&value) } else { value };
        }
        self.butterflies(line, 0, true);
        for index in 0..width {
            let value = &line[Self::place(index, width)];
            let scalars = if REVERSING { lanes.store(value) } else { lanes.store(&twist(value)) };
            zip(0.., scalars).for_each(|(lane, scalar)| band[lane * width + index] = scalar);
        }
    }

    /// All the stages of block `block`, from natural to bit-reversed order, depth first.
    fn butterflies(&self, line: &mut [V::Elements], block: usize, is_first_stage: bool) {
        let (low, high) = line.split_at_mut(line.len() / 2);
        self.lanes.stage(low, high, (!is_first_stage).then(|| &self.twiddles[block]));
        if low.len() > 1 {
            self.butterflies(low, 2 * block, false);
            self.butterflies(high, 2 * block + 1, false);
        }
    }
}
