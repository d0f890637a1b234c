//! Copies between ordinary host memory and the device, through a ring of pinned buffers.
//!
//! The bus is several times faster from pinned memory, but pinning a whole key would take
//! longer than a proof and lock tens of gigabytes. So the host's threads fill one small
//! buffer while the device empties another.

use cuzk_core::Result;
use rayon::prelude::*;

use super::{Region, lock};
use crate::card::Card;
use crate::driver::{Driver, Queue};

const SLOTS: usize = 4;
const SLOT_BYTES: usize = 32 << 20;
/// One thread's share of a copy.
const STRIPE_BYTES: usize = 512 << 10;
pub(crate) const RING_BYTES: usize = SLOTS * SLOT_BYTES;

struct Slot<D: Driver> {
    staging: D::Staging,
    /// The end of the last copy that used it.
    busy_until: Option<D::Event>,
}

impl<D: Driver> Slot<D> {
    fn idle(&mut self, driver: &D) -> Result<&mut [u8]> {
        if let Some(event) = &self.busy_until {
            driver.wait(event)?;
        }
        self.busy_until = None;
        Ok(self.staging.as_mut())
    }
}

pub(crate) struct Ring<D: Driver> {
    slots: Vec<Slot<D>>,
    turn: usize,
}

impl<D: Driver> Ring<D> {
    pub fn new(driver: &D) -> Result<Self> {
        let slot = |_| Ok(Slot { staging: driver.staging(SLOT_BYTES)?, busy_until: None });
        Ok(Self { slots: (0..SLOTS).map(slot).collect::<Result<_>>()?, turn: 0 })
    }
}

fn copy(to: &mut [u8], from: &[u8]) {
    let stripes = to.par_chunks_mut(STRIPE_BYTES).zip(from.par_chunks(STRIPE_BYTES));
    stripes.for_each(|(to, from)| to.copy_from_slice(from));
}

impl<D: Driver> Card<D> {
    /// Enqueues `len` bytes for the start of `region` on the copy queue, which the caller orders.
    /// `read(offset, out)` gives them.
    pub fn send(
        &self,
        region: &Region<D>,
        len: usize,
        read: impl Fn(usize, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let ring = &mut *lock(&self.ring);
        for start in (0..len).step_by(SLOT_BYTES) {
            ring.turn = (ring.turn + 1) % SLOTS;
            let slot = &mut ring.slots[ring.turn];
            let staged = &mut slot.idle(&self.driver)?[..SLOT_BYTES.min(len - start)];
            read(start, staged)?;
            // SAFETY: the slot is left alone until the event below, and the card drains its
            // queues after any failure and before it frees the ring.
            unsafe {
                self.driver.write(Queue::Copy, region.span(start..start + staged.len()), staged)
            }?;
            slot.busy_until = Some(self.driver.record(Queue::Copy)?);
        }
        Ok(())
    }

    /// Fills `region` in the main queue's order.
    pub fn fill<T: bytemuck::Pod>(&self, region: &Region<D>, items: &[T]) -> Result<()> {
        self.order(Queue::Main, Queue::Copy)?;
        let bytes: &[u8] = bytemuck::cast_slice(items);
        self.send(region, bytes.len(), |start, staged| {
            copy(staged, &bytes[start..start + staged.len()]);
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
        let ring = &mut *lock(&self.ring);
        let mut pieces: Vec<&mut [u8]> =
            bytemuck::cast_slice_mut(out).chunks_mut(SLOT_BYTES).collect();
        // Each turn empties a slot and then starts the copy that is due `SLOTS` turns later.
        for turn in 0..pieces.len() + SLOTS {
            let slot = &mut ring.slots[turn % SLOTS];
            if let Some(piece) = turn.checked_sub(SLOTS).and_then(|index| pieces.get_mut(index)) {
                copy(piece, &slot.idle(&self.driver)?[..piece.len()]);
            }
            if let Some(piece) = pieces.get(turn) {
                let (start, staged) =
                    (turn * SLOT_BYTES, &mut slot.idle(&self.driver)?[..piece.len()]);
                // SAFETY: as in `send`.
                unsafe {
                    self.driver.read(Queue::Copy, region.span(start..start + piece.len()), staged)
                }?;
                slot.busy_until = Some(self.driver.record(Queue::Copy)?);
            }
        }
        Ok(())
    }
}
