//! The CUDA driver over a fake `libcuda.so.1`, which fails in the ways that the real one can.

#![cfg(feature = "cuda")]

#[path = "fakes/exercise.rs"]
mod exercise;
mod fakes;

use std::sync::{LazyLock, Mutex, PoisonError};

use cuzk_core::{Error, Result};
use cuzk_cuda::CudaDriver;
use cuzk_gpu::Options;
use cuzk_gpu::driver::{Arg, Driver, Queue, Unit};
use dlopen2::raw::Library;
use exercise::round_trip;
use fakes::{Fake, error_of};

const GIB: u64 = 1 << 30;

/// Once loaded, the fake answers to its name, even on a host with the real library.
static FAKE: LazyLock<Mutex<(Fake, Library)>> = LazyLock::new(|| {
    let mapped = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(!mapped.contains("libcuda.so"), "the program needs libcuda in order to start");
    let fake = Fake::cuda();
    let library = Library::open(&fake.library).unwrap();
    Mutex::new((fake, library))
});

fn variable<T: Copy>(library: &Library, name: &str) -> T {
    // SAFETY: callers give the type that cuda.c does, and no other test is running.
    unsafe { library.symbol::<*const T>(name).unwrap().read() }
}

/// Runs one test at a time, and checks that it leaves nothing of the driver's behind.
fn with_fake(test: impl FnOnce(&Fake, &Library)) {
    let (fake, library) = &*FAKE.lock().unwrap_or_else(PoisonError::into_inner);
    let live_objects = || variable::<i64>(library, "fake_live_objects");
    let before = live_objects();
    fake.reset();
    test(fake, library);
    assert_eq!(live_objects(), before);
}

fn open() -> Result<CudaDriver> {
    cuzk_cuda::open_driver(0, &Options::default())
}

fn launch(driver: &CudaDriver) -> Result<()> {
    let kernel = Unit::Scalar.kernels().next().unwrap();
    // SAFETY: the fake runs no kernel.
    unsafe { driver.launch(Queue::Main, kernel, 7, 128, &[Arg::Number(42)]) }
}

fn is_full(error: &Error) -> bool {
    matches!(error, Error::OutOfDeviceMemory { .. })
}

#[test]
fn calls_reach_the_driver_with_their_arguments_from_any_thread() {
    with_fake(|_, library| {
        let driver = open().unwrap();
        let device = &driver.properties().device;
        assert_eq!((&*device.name, device.uuid), ("Fake card", Some([0xa0; 16])));
        std::thread::scope(|scope| scope.spawn(|| round_trip(&driver).unwrap()).join().unwrap());
        launch(&driver).unwrap();
        let seen = variable::<[u64; 9]>(library, "fake_last_launch");
        assert_eq!(seen, [7, 1, 1, 128, 1, 1, 0, 42, 1]);
    });
}

#[test]
fn a_mig_device_has_its_own_uuid() {
    with_fake(|fake, _| {
        fake.set("mig", 0x5b);
        assert_eq!(cuzk_cuda::devices().unwrap()[0].uuid, Some([0x5b; 16]));
    });
}

#[test]
fn free_memory_follows_other_programs() {
    with_fake(|fake, _| {
        let driver = open().unwrap();
        let idle = driver.free_memory().unwrap();
        fake.set("taken", 5 << 30);
        assert_eq!(driver.free_memory(), Some(idle - 5 * GIB));

        let error = error_of(driver.allocate(4 << 30));
        let Error::OutOfDeviceMemory { needed, free } = error else { panic!("{error}") };
        assert_eq!((needed, free), (4 * GIB, idle - 5 * GIB));
        fake.set("taken", 0);
        round_trip(&driver).unwrap();
    });
}

#[test]
fn a_lack_of_memory_is_put_down_to_the_card_or_the_host_and_passes() {
    with_fake(|fake, _| {
        let driver = open().unwrap();
        for code in [2, 304] {
            fake.fail_once("cuMemHostAlloc", code);
            assert!(matches!(error_of(round_trip(&driver)), Error::OutOfHostMemory(_)), "{code}");
        }
        fake.fail_once("cuEventCreate", 2);
        assert!(is_full(&error_of(round_trip(&driver))));
        round_trip(&driver).unwrap();
        fake.fail_once("cuLaunchKernel", 2);
        assert!(is_full(&error_of(launch(&driver))));
        launch(&driver).unwrap();
    });
}

#[test]
fn a_full_card_is_full_at_each_step_of_opening_and_opens_later() {
    with_fake(|fake, _| {
        let open = || cuzk_cuda::open(0, &Options::default());
        fake.set("taken", 8 << 30);
        assert!(is_full(&error_of(open())));
        fake.set("taken", 0);
        for step in ["cuStreamCreateWithPriority", "cuModuleLoadDataEx", "cuFuncGetAttribute"] {
            fake.fail_once(step, 2);
            assert!(is_full(&error_of(open())), "{step}");
        }
        open().unwrap();
    });
}

#[test]
fn only_the_errors_that_kill_a_context_lose_the_device() {
    with_fake(|fake, _| {
        let driver = open().unwrap();
        // cust has no name for 226 or 810, nor for 46.
        let codes = [700, 702, 719, 214, 226, 810].map(|code| (code, true));
        for (code, kills) in codes.into_iter().chain([1, 46, 701, 999].map(|code| (code, false))) {
            for function in
                ["cuMemAlloc_v2", "cuMemHostAlloc", "cuLaunchKernel", "cuEventSynchronize"]
            {
                fake.fail_once(function, code);
                let error = error_of(round_trip(&driver).and_then(|()| launch(&driver)));
                let (Error::DeviceLost(text) | Error::Device(text)) = &error else {
                    panic!("{error}")
                };
                assert_eq!(matches!(error, Error::DeviceLost(_)), kills, "{function}: {error}");
                assert!(text.contains(&format!("error {code},")), "{text}");
            }
        }
    });
}

#[test]
fn a_card_that_cannot_be_used_says_why() {
    with_fake(|fake, _| {
        let refusal = || match error_of(open()) {
            Error::Unavailable { backend: "cuda", cause } => cause,
            other => panic!("{other}"),
        };
        fake.fail_once("cuInit", 803);
        assert!(refusal().contains("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"));
        fake.fail_once("cuDevicePrimaryCtxRetain", 46);
        assert!(refusal().contains("exclusive"));

        fake.set("cuModuleLoadDataEx", 209);
        assert!(refusal().contains("CUZK_CUDA_ARCHS=86"));
        fake.set("driver_version", 10_020);
        assert!(refusal().contains("is for CUDA 10.2") && refusal().contains("needs driver "));
        fake.set("architecture", 61);
        assert!(refusal().contains("older than Turing"));
    });
}
