//! Copies between ordinary host memory and the device, through small pinned buffers.
//!
//! The bus is several times faster from pinned memory, but pinning a whole key would take
//! longer than a proof and lock tens of gigabytes. So each of the host's threads fills one
//! buffer while the device empties another. No thread waits for the others, since any of them
//! may lose its core to a witness.

use cuzk_core::Result;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::Card;
use crate::driver::{ALIGNMENT, Driver, Queue};
use crate::memory::Region;

/// The most threads that copy at once. So many fill the fastest bus.
const LANES: usize = 16;
const SLOT_BYTES: usize = 4 << 20;
pub(super) const RING_BYTES: usize = 2 * LANES * SLOT_BYTES;
/// A short transfer is cut into so many pieces, of at least this size. With more, the threads
/// would only queue for the driver.
const SHORT_PIECES: usize = 8;
const LEAST_PIECE_BYTES: usize = 256 << 10;

fn piece_bytes(transfer: usize) -> usize {
    transfer.div_ceil(SHORT_PIECES).next_multiple_of(ALIGNMENT).clamp(LEAST_PIECE_BYTES, SLOT_BYTES)
}

struct Slot<D: Driver> {
    staging: D::Staging,
    /// The end of the last copy that used it.
    busy_until: Option<D::Event>,
}

impl<D: Driver> Slot<D> {
    fn idle(&mut self, driver: &D) -> Result<&mut [u8]> {
        if let Some(event) = self.busy_until.take() {
            driver.wait(&event)?;
        }
        Ok(self.staging.as_mut())
    }
}

/// Lanes of two slots. In each, the slot to use next is the first.
pub(super) struct Ring<D: Driver>(Vec<[Slot<D>; 2]>);

impl<D: Driver> Ring<D> {
    pub fn new(driver: &D) -> Result<Self> {
        let slot = || driver.staging(SLOT_BYTES).map(|staging| Slot { staging, busy_until: None });
        (0..LANES).map(|_| Ok([slot()?, slot()?])).collect::<Result<_>>().map(Self)
    }

    /// Calls `copy` with each piece, in order but many at once, and a slot for it.
    fn share<T>(
        &mut self,
        pieces: impl ExactSizeIterator<Item = T> + Send,
        copy: impl Fn(T, &mut Slot<D>) -> Result<()> + Sync,
    ) -> Result<()> {
        // Small transfers take the lanes by turns, so that none waits for the one before.
        let lanes = pieces.len().min(LANES);
        self.0.rotate_right(lanes);
        let pieces = Mutex::new(pieces);
        let next = || pieces.lock().next();
        self.0[..lanes].par_iter_mut().with_max_len(1).try_for_each(|lane| {
            std::iter::from_fn(next).try_for_each(|piece| {
                lane.swap(0, 1);
                copy(piece, &mut lane[1])
            })
        })
    }
}

impl<D: Driver> Card<D> {
    /// Enqueues `len` bytes for the start of `region` on the copy queue, which the caller orders.
    /// `read(offset, out)` gives them.
    pub fn send(
        &self,
        region: &Region<D>,
        len: usize,
        read: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        if len > RING_BYTES / 2 {
            self.await_copies()?;
        }
        let driver = &*self.driver;
        let step = piece_bytes(len);
        self.ring.lock().share((0..len).step_by(step), |start, slot| {
            let staged = &mut slot.idle(driver)?[..step.min(len - start)];
            read(start, staged)?;
            self.pulse.beat();
            // SAFETY: the slot is left alone until the event below, and the card drains its
            // queues after any failure and before it frees the ring.
            unsafe { driver.write(Queue::Copy, region.span(start..start + staged.len()), staged) }?;
            slot.busy_until = Some(driver.record(Queue::Copy)?);
            Ok(())
        })
    }

    /// A thread spins while it waits for the device, so one waits before all the lanes would.
    fn await_copies(&self) -> Result<()> {
        self.driver.wait(&self.driver.record(Queue::Copy)?)
    }

    /// Fills `region` in the main queue's order.
    pub fn fill<T: bytemuck::Pod>(&self, region: &Region<D>, items: &[T]) -> Result<()> {
        self.order(Queue::Main, Queue::Copy)?;
        let bytes: &[u8] = bytemuck::cast_slice(items);
        self.send(region, bytes.len(), |start, staged| {
            staged.copy_from_slice(&bytes[start..start + staged.len()]);
            Ok(())
        })?;
        self.order(Queue::Copy, Queue::Main)
    }

    /// `items`, in scratch memory.
    pub fn upload<T: bytemuck::Pod>(&self, items: &[T]) -> Result<Region<D>> {
        let region = self.memory.scratch(size_of_val(items))?;
        self.fill(&region, items).map(|()| region)
    }

    /// Waits for the main queue, and fills `out` from the start of `region`.
    pub fn receive<T: bytemuck::Pod>(&self, region: &Region<D>, out: &mut [T]) -> Result<()> {
        self.order(Queue::Main, Queue::Copy)?;
        self.await_copies()?;
        self.fetch(region, out)
    }

    /// Fills `out` from the start of `region`, which no enqueued work still writes. It takes the
    /// side queue, so as not to wait for what is being sent.
    pub fn fetch<T: bytemuck::Pod>(&self, region: &Region<D>, out: &mut [T]) -> Result<()> {
        let driver = &*self.driver;
        let out = bytemuck::cast_slice_mut::<T, u8>(out);
        let step = piece_bytes(out.len());
        self.ring.lock().share(out.chunks_mut(step).enumerate(), |(index, piece), slot| {
            let start = index * step;
            let len = piece.len();
            let staged = &mut slot.idle(driver)?[..len];
            // SAFETY: as in `send`.
            unsafe { driver.read(Queue::Side, region.span(start..start + len), staged) }?;
            slot.busy_until = Some(driver.record(Queue::Side)?);
            piece.copy_from_slice(&slot.idle(driver)?[..len]);
            Ok(())
        })
    }
}
