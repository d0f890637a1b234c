//! What any driver that works can do.

use cuzk_core::Result;
use cuzk_gpu::driver::{Driver, Queue, Span};

/// Sends bytes to the device, zeroes half of them on another queue, and reads them back.
pub fn round_trip<D: Driver>(driver: &D) -> Result<()> {
    let buffer = driver.allocate(16)?;
    let mut staging = driver.staging(16)?;
    let span = |offset, len| Span { buffer: &buffer, offset, len };
    let finish = |queue| driver.wait(&driver.record(queue)?);
    staging.as_mut().copy_from_slice(b"sixteen letters!");
    // SAFETY: the staging buffer is left alone until the copy is done.
    unsafe { driver.write(Queue::Copy, span(0, 16), staging.as_mut()) }?;
    driver.enqueue_wait(Queue::Main, &driver.record(Queue::Copy)?)?;
    driver.zero(Queue::Main, span(8, 8))?;
    finish(Queue::Main)?;
    staging.as_mut().fill(1);
    // SAFETY: as above.
    unsafe { driver.read(Queue::Copy, span(0, 16), staging.as_mut()) }?;
    finish(Queue::Copy)?;
    assert_eq!(staging.as_mut(), b"sixteen \0\0\0\0\0\0\0\0");
    Ok(())
}
