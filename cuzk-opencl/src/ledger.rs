//! What this process holds of each device. Most drivers cannot say what is free, and the
//! daemon opens one card twice, so each backend has to learn here what the other has taken.

use std::collections::BTreeMap;

use opencl3::device::Device;
use parking_lot::Mutex;

/// This much of a card is left for each context, and as much again for its display.
pub(crate) const GPU_RESERVE: u64 = 512 << 20;

/// Bytes, by the device's handle.
static HELD: Mutex<BTreeMap<usize, u64>> = Mutex::new(BTreeMap::new());

/// Bytes that count as held until this is dropped.
pub(crate) struct Claim {
    device: usize,
    bytes: u64,
}

impl Claim {
    pub fn new(device: &Device, bytes: u64) -> Self {
        let device = device.id().addr();
        *HELD.lock().entry(device).or_default() += bytes;
        Self { device, bytes }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        *HELD.lock().entry(self.device).or_default() -= self.bytes;
    }
}

pub(crate) fn held(device: &Device) -> u64 {
    HELD.lock().get(&device.id().addr()).copied().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use cuzk_gpu::Options;
    use cuzk_gpu::driver::Driver;

    use crate::{OpenClDriver, describe, handles};

    #[test]
    #[ignore = "needs an OpenCL device"]
    fn two_drivers_on_one_device_count_each_others_memory() {
        let handle = handles().unwrap()[0];
        let open = || OpenClDriver::open(handle, describe(0, &handle)?, &Options::default());
        let first = open().unwrap();
        let alone = first.free_memory().unwrap();
        let second = open().unwrap();
        let shared = first.free_memory().unwrap();
        assert_eq!(alone - shared, second.properties().overhead / 2);

        let buffer = second.allocate(3 << 20).unwrap();
        assert_eq!(first.free_memory(), Some(shared - (3 << 20)));
        drop((second, buffer));
        assert_eq!(first.free_memory(), Some(alone));
    }
}
