//! The OpenCL driver on a real device, behind a library that makes chosen calls fail.

#[path = "fakes/exercise.rs"]
mod exercise;
mod fakes;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use cuzk_core::{Error, Result};
use cuzk_gpu::Options;
use cuzk_gpu::driver::Driver;
use cuzk_opencl::OpenClDriver;
use exercise::round_trip;
use fakes::{Fake, error_of};

const ALLOCATION_FAILURE: i64 = -4;
const OUT_OF_RESOURCES: i64 = -5;
const OUT_OF_HOST_MEMORY: i64 = -6;
const MAP_FAILURE: i64 = -12;
const FAILED_EVENT: i64 = -14;

/// Lets one test run at a time.
fn fake() -> MutexGuard<'static, Fake> {
    static FAKE: LazyLock<Mutex<Fake>> = LazyLock::new(|| {
        let fake = Fake::opencl();
        // SAFETY: every test starts here, so no thread is in C code that reads the environment.
        unsafe { std::env::set_var("OPENCL_DYLIB_PATH", &fake.library) };
        Mutex::new(fake)
    });
    let fake = FAKE.lock().unwrap_or_else(PoisonError::into_inner);
    fake.reset();
    fake
}

fn open() -> Result<OpenClDriver> {
    cuzk_opencl::open_driver(0, &Options::default())
}

fn is_full(error: &Error) -> bool {
    matches!(error, Error::OutOfDeviceMemory { .. })
}

#[test]
#[ignore = "needs an OpenCL device"]
fn a_lack_of_memory_is_put_down_to_the_card_or_the_host_and_passes() {
    let fake = fake();
    for code in [OUT_OF_RESOURCES, OUT_OF_HOST_MEMORY] {
        fake.fail_once("clCreateContext", code);
        assert!(is_full(&error_of(open())));
    }
    let driver = open().unwrap();
    let free = driver.free_memory();

    // The device's own refusal.
    let too_much = 2 * driver.properties().total_memory as usize;
    assert!(is_full(&error_of(driver.allocate(too_much))));
    assert!(matches!(error_of(driver.staging(too_much)), Error::OutOfHostMemory(_)));
    for (function, code) in [
        ("clCreateBuffer", OUT_OF_HOST_MEMORY),
        ("clEnqueueFillBuffer", ALLOCATION_FAILURE),
        ("clEnqueueFillBuffer", OUT_OF_RESOURCES),
        ("clWaitForEvents", ALLOCATION_FAILURE),
        ("clEnqueueMapBuffer", MAP_FAILURE),
        ("clEnqueueNDRangeKernel", ALLOCATION_FAILURE),
        ("clEnqueueNDRangeKernel", OUT_OF_HOST_MEMORY),
    ] {
        fake.fail_once(function, code);
        let error = error_of(round_trip(&driver));
        match code {
            OUT_OF_HOST_MEMORY | MAP_FAILURE => {
                assert!(matches!(error, Error::OutOfHostMemory(_)), "{function}: {error}")
            }
            _ => assert!(is_full(&error), "{function} {code}: {error}"),
        }
        round_trip(&driver).unwrap();
    }
    assert_eq!(driver.free_memory(), free);
}

#[test]
#[ignore = "needs an OpenCL device"]
fn a_device_is_lost_only_when_nothing_runs_on_it() {
    let fake = fake();
    let driver = open().unwrap();
    fake.fail_once("clEnqueueNDRangeKernel", OUT_OF_RESOURCES);
    assert!(matches!(error_of(round_trip(&driver)), Error::Device(_)));
    let event = driver.record(cuzk_gpu::driver::Queue::Main).unwrap();
    fake.fail_once("clWaitForEvents", FAILED_EVENT);
    assert!(matches!(error_of(driver.wait(&event)), Error::Device(_)));
    round_trip(&driver).unwrap();

    // The code that a full card gives, but now for every command.
    fake.set("clWaitForEvents", OUT_OF_RESOURCES);
    assert!(matches!(error_of(driver.wait(&event)), Error::DeviceLost(_)));
    assert!(matches!(error_of(driver.allocate(16)), Error::DeviceLost(_)));
}

#[test]
#[ignore = "needs an OpenCL device"]
fn free_memory_follows_other_programs_where_the_driver_tells() {
    let fake = fake();
    fake.set("free_kib", 3000);
    let driver = open().unwrap();
    assert_eq!(driver.free_memory(), Some(3000 << 10));
    fake.set("free_kib", 20);
    assert_eq!(driver.free_memory(), Some(20 << 10));
}

#[test]
#[ignore = "needs an OpenCL device"]
fn a_gpu_that_shares_the_hosts_memory_is_integrated() {
    let fake = fake();
    let first_is_integrated = || cuzk_opencl::gpus().unwrap()[0].integrated;
    fake.set("cards", -1);
    assert!(!first_is_integrated());
    fake.set("integrated", -1);
    assert!(first_is_integrated());
}
