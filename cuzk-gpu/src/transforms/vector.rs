//! A vector that is on the card or, where two do not fit, waits in pinned host memory.

use std::sync::atomic::Ordering;

use blstrs::Scalar;
use cuzk_core::{Error, Result};
use parking_lot::Mutex;

use crate::card::{Card, Grid, PIECE_BYTES, PinnedPool};
use crate::driver::{ALIGNMENT, Driver, Queue, Unit};
use crate::kernels::ntt::{CopyStart, MergePiece};
use crate::memory::Region;
use crate::scalars::{SCALAR_BYTES, Scalars};

/// The scalars in one pinned buffer.
const PIECE: usize = PIECE_BYTES / SCALAR_BYTES;

/// Scalars for a device.
pub struct Vector<D: Driver>(pub(crate) Home<D>);

pub(crate) enum Home<D: Driver> {
    Card(Scalars<D>),
    Host(Aside<D>),
}

pub(crate) struct Aside<D: Driver> {
    /// The first scalars, as many as the card has room for, which are spared the bus.
    start: Option<Region<D>>,
    /// Each buffer, with the place and number of its scalars.
    pieces: Mutex<Vec<(D::Staging, usize, usize)>>,
    pool: PinnedPool<D>,
    count: usize,
    pub scale: Scalar,
}

/// How a vector on the card is merged with one that is set aside.
#[derive(Clone, Copy)]
pub(crate) enum Merge {
    Multiply,
    /// The first times this, less the second.
    ScaleAndSubtract(Scalar),
}

impl<D: Driver> Aside<D> {
    /// Keeps up to `room` bytes of them on the card.
    fn new(card: &Card<D>, scalars: &Scalars<D>, room: usize) -> Result<Self> {
        let count = scalars.count();
        let scale = scalars.scale;
        let kept_bytes = room.min(scalars.parts()[0].len()) / ALIGNMENT * ALIGNMENT;
        let start = (kept_bytes > 0).then(|| card.memory.scratch(kept_bytes)).transpose()?;
        let mut first = kept_bytes / SCALAR_BYTES;
        if let Some(out) = &start {
            let kernel = CopyStart { out, data: scalars, count: first };
            // SAFETY: both have so many scalars.
            unsafe { card.launch(Queue::Main, Unit::Scalar, Grid::Threads(first), kernel) }?;
        }
        let aside =
            Self { start, pieces: Mutex::default(), pool: card.pinned_pool.clone(), count, scale };
        for (part, skipped) in scalars.parts().iter().zip([kept_bytes, 0]) {
            for start in (skipped..part.len()).step_by(PIECE_BYTES) {
                let len = PIECE_BYTES.min(part.len() - start);
                let mut pieces = aside.pieces.lock();
                let pooled = card.pinned_pool.lock().pop();
                pieces.push((
                    pooled.map_or_else(|| card.pin(PIECE_BYTES), Ok)?,
                    first,
                    len / SCALAR_BYTES,
                ));
                first += len / SCALAR_BYTES;
                if let Some((staging, ..)) = pieces.last_mut() {
                    // SAFETY: the host never touches these buffers, which outlive their copies.
                    unsafe {
                        card.driver.read(
                            Queue::Main,
                            part.span(start..start + len),
                            &mut staging.as_mut()[..len],
                        )
                    }?;
                }
            }
        }
        Ok(aside)
    }

    /// Merges the stored values into `data`, whose scale is the caller's to mend.
    pub fn merge_into(&self, card: &Card<D>, data: &Scalars<D>, merge: Merge) -> Result<()> {
        if data.count() != self.count {
            let len = data.count();
            let other = self.count;
            return Err(Error::Input(format!(
                "polynomials need one length, not {len} and {other}"
            )));
        }
        // Small enough for the least workspace, and large enough to hide the launches.
        let step = (card.memory.room() / SCALAR_BYTES).clamp(1, PIECE).min(self.count.max(1));
        let other = &card.memory.scratch(step * SCALAR_BYTES)?;
        let (multiply, factor) = match merge {
            Merge::Multiply => (true, Scalar::from(0)),
            Merge::ScaleAndSubtract(factor) => (false, factor),
        };
        if let Some(other) = &self.start {
            let count = other.len() / SCALAR_BYTES;
            let kernel = MergePiece { data, other, factor, first: 0, count, multiply };
            // SAFETY: both have so many scalars.
            unsafe { card.launch(Queue::Main, Unit::Scalar, Grid::Threads(count), kernel) }?;
        }
        for (staging, start, len) in self.pieces.lock().iter_mut() {
            let stored = staging.as_mut()[..*len * SCALAR_BYTES].chunks(step * SCALAR_BYTES);
            for (bytes, first) in stored.zip((*start..).step_by(step)) {
                let count = bytes.len() / SCALAR_BYTES;
                let kernel = MergePiece { data, other, factor, first, count, multiply };
                // SAFETY: the buffer is as in `new`, and both vectors have these scalars.
                unsafe {
                    card.driver.write(Queue::Main, other.span(0..bytes.len()), bytes)?;
                    card.launch(Queue::Main, Unit::Scalar, Grid::Threads(count), kernel)?;
                }
            }
        }
        Ok(())
    }

    fn restore(&self, card: &Card<D>) -> Result<Scalars<D>> {
        let mut scalars = card.scalars(self.count)?;
        scalars.zero_from(card, 0)?;
        self.merge_into(card, &scalars, Merge::ScaleAndSubtract(Scalar::from(0)))?;
        scalars.scale = -self.scale;
        Ok(scalars)
    }
}

impl<D: Driver> Drop for Aside<D> {
    fn drop(&mut self) {
        self.pool.lock().extend(self.pieces.lock().drain(..).map(|(staging, ..)| staging));
    }
}

impl<D: Driver> From<Scalars<D>> for Vector<D> {
    fn from(scalars: Scalars<D>) -> Self {
        Self(Home::Card(scalars))
    }
}

impl<D: Driver> Vector<D> {
    /// The scalars on the card, for the caller to read or, if it owns the vector, to overwrite.
    pub(crate) fn on_card(&self, card: &Card<D>) -> Result<Scalars<D>> {
        match &self.0 {
            Home::Card(scalars) => Ok(scalars.clone()),
            Home::Host(aside) => aside.restore(card),
        }
    }

    /// Moves to the host, unless a matrix product can make another vector beside this one.
    pub(crate) fn set_aside(&mut self, card: &Card<D>) -> Result<()> {
        let Home::Card(scalars) = &self.0 else { return Ok(()) };
        let product =
            card.part_bytes(scalars.count()).into_iter().chain([card.memory.demand().product]);
        let has_room = card.memory.workspace().is_none_or(|workspace| workspace.holds(product));
        let is_forced =
            card.options.force_streaming || card.takes_rare_paths.load(Ordering::Relaxed);
        if is_forced || !has_room {
            // What is left must let a witness pass through in windows of a fair size.
            let room = card.memory.room();
            let spare = room.saturating_sub((room / 4).max(2 * card.memory.demand().product));
            let most = if is_forced { scalars.count() / 2 * SCALAR_BYTES } else { usize::MAX };
            self.0 = Home::Host(Aside::new(card, scalars, spare.min(most))?);
        }
        Ok(())
    }
}
