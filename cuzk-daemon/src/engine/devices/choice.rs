//! Which devices the configuration means, and through which backend each is reached.

use cuzk::{BackendChoice, Chosen, Device};
use tracing::{info, warn};

use super::describe;
use crate::config::Gpus;
use crate::{Error, Result};

/// Each device, with what came of opening it.
pub type Tried<T> = Vec<(Device, cuzk::Result<T>)>;

/// Calls `open` for each device that the configuration means.
///
/// CUDA lists cards that this build's kernels do not run on, such as Pascal's, or any under an old
/// driver. Unless the configuration names its backend, OpenCL then takes them.
pub fn open_each<T>(
    config: &Gpus,
    mut open: impl FnMut(&Device) -> cuzk::Result<T>,
) -> Result<Tried<T>> {
    let found = cuzk::devices(config.backend.0)?;
    found.passed_over.iter().for_each(|why| info!("{why}"));
    let attempt = |device: Device| (device.clone(), open(&device));
    let mut tried: Tried<T> = meant(config, found)?.into_iter().map(attempt).collect();
    if config.backend.0 == BackendChoice::Auto && tried.iter().any(is_refused_by_cuda) {
        let gpus = cuzk::gpus(BackendChoice::OpenCl).unwrap_or_default();
        turn_to_opencl(&mut tried, gpus, config.devices.is_empty(), open);
    }
    Ok(tried)
}

fn meant(config: &Gpus, found: Chosen<Vec<Device>>) -> Result<Vec<Device>> {
    let mut devices = found.value;
    let reasons: Vec<_> = found.passed_over.iter().map(ToString::to_string).collect();
    if devices.iter().any(|device| device.backend == "cpu") {
        return match config.backend.0 {
            BackendChoice::Cpu => Ok(devices),
            _ => Err(Error::Setting(format!(
                "there is no usable GPU ({}); install its driver, or ask for `--backend cpu`",
                reasons.join("; ")
            ))),
        };
    }
    if config.devices.is_empty() {
        let preferred = cuzk::preferred(devices.clone());
        for device in devices.iter().filter(|device| !preferred.contains(device)) {
            let device = describe(device);
            info!(
                "device {device} is an integrated GPU, so it is used only if gpus.devices names it"
            );
        }
        return Ok(preferred);
    }
    let names = || config.devices.iter().map(|name| name.0);
    if let Some(name) = names().find(|name| !devices.iter().any(|device| name.matches(device))) {
        let known: Vec<_> = devices.iter().map(describe).collect();
        let known = known.join(", ");
        return Err(Error::Setting(format!(
            "gpus.devices names {name}, but there is only {known}"
        )));
    }
    devices.retain(|device| names().any(|name| name.matches(device)));
    Ok(devices)
}

fn is_refused_by_cuda<T>((_, outcome): &(Device, cuzk::Result<T>)) -> bool {
    matches!(outcome, Err(cuzk::Error::Unavailable { backend: "cuda", .. }))
}

/// Replaces the cards that CUDA refused with those of OpenCL's `gpus` that stand for them.
///
/// If CUDA refused every card and `any_will_do`, it is as if there were no CUDA. Otherwise only
/// the same card is taken, so that none is opened twice and none that was not named is opened.
fn turn_to_opencl<T>(
    tried: &mut Tried<T>,
    mut gpus: Vec<Device>,
    any_will_do: bool,
    mut open: impl FnMut(&Device) -> cuzk::Result<T>,
) {
    let mut attempt = |gpu: Device| (gpu.clone(), open(&gpu));
    let explain = |(_, outcome): &(Device, cuzk::Result<T>)| {
        outcome.as_ref().err().inspect(|why| warn!("{why}; OpenCL is used in its place"));
    };
    if any_will_do && !gpus.is_empty() && tried.iter().all(is_refused_by_cuda) {
        tried.iter().for_each(explain);
        *tried = cuzk::preferred(gpus).into_iter().map(attempt).collect();
        return;
    }
    for entry in tried.iter_mut().filter(|entry| is_refused_by_cuda(entry)) {
        if let Some(position) = gpus.iter().position(|gpu| is_same_card(gpu, &entry.0)) {
            explain(entry);
            *entry = attempt(gpus.remove(position));
        }
    }
}

/// Old OpenCL drivers tell no UUID. Cards of one name are then alike, and CUDA refuses them all.
fn is_same_card(opencl: &Device, cuda: &Device) -> bool {
    opencl.uuid.zip(cuda.uuid).map_or(opencl.name == cuda.name, |(one, other)| one == other)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(backend: &'static str, name: &str, index: usize, uuid: Option<u8>) -> Device {
        let mut device = Device::new(backend, name, index);
        device.uuid = uuid.map(|byte| [byte; 16]);
        device.integrated = name == "integrated";
        device
    }

    /// The devices in use, where CUDA lists `cards` and refuses those named "old".
    fn used(cards: &[(&str, u8)], gpus: &[(&str, Option<u8>)], any_will_do: bool) -> Vec<String> {
        let open = |device: &Device| match (device.backend, &*device.name) {
            ("cuda", "old") => Err(cuzk::Error::Unavailable { backend: "cuda", cause: "".into() }),
            _ => Ok(()),
        };
        let cards = (0..).zip(cards).map(|(i, &(name, uuid))| device("cuda", name, i, Some(uuid)));
        let gpus = (0..).zip(gpus).map(|(i, &(name, uuid))| device("opencl", name, i, uuid));
        let mut tried = cards.map(|card| (card.clone(), open(&card))).collect();
        turn_to_opencl(&mut tried, gpus.collect(), any_will_do, open);
        let good = tried.iter().filter(|(_, outcome)| outcome.is_ok());
        good.map(|(device, _)| format!("{} {}", device.backend, device.index)).collect()
    }

    #[test]
    fn opencl_takes_the_cards_that_cuda_refuses_and_no_card_twice() {
        let gpus = [("integrated", None), ("new", Some(2)), ("old", Some(1)), ("other", Some(3))];
        assert_eq!(used(&[("old", 1), ("new", 2)], &gpus, true), ["opencl 2", "cuda 1"]);
        assert_eq!(used(&[("old", 1)], &gpus, false), ["opencl 2"]);
        assert_eq!(used(&[("old", 1)], &gpus, true), ["opencl 1", "opencl 2", "opencl 3"]);
        assert!(used(&[("old", 9)], &gpus, false).is_empty());

        let cards = [("old", 1), ("old", 2)];
        let unmarked = [("old", None), ("old", None)];
        assert_eq!(used(&cards, &unmarked, false), ["opencl 0", "opencl 1"]);
    }
}
