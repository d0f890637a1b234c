//! NVIDIA's driver library, loaded when it is first needed.
//!
//! cust links to `libcuda.so.1`, which would keep a program from starting on a host without it.
//! So this module defines the driver functions that this crate reaches, each of which calls the
//! real one through `dlopen`. The linker then has no use for the library, and leaves it out.
//!
//! A function that is missing from the list below brings the dependency back. The tests look for that.

#![allow(non_snake_case, reason = "the functions have the driver's names")]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;
use std::{fmt, mem, ptr};

use cust::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction,
    CUfunction_attribute, CUjit_option, CUmodule, CUresult, CUstream, CUuuid,
};
use dlopen2::raw::Library;

static DRIVER: LazyLock<Result<Functions, dlopen2::Error>> = LazyLock::new(|| {
    let library = Library::open("libcuda.so.1")?;
    let functions = Functions::find(&library);
    // The driver starts threads of its own, so it is never unloaded.
    mem::forget(library);
    functions
});

thread_local! {
    static LAST_FAILURE: Cell<Code> = const { Cell::new(Code(0)) };
}

/// Loads the library, or gives the loader's reason.
pub(crate) fn load() -> Result<(), &'static dlopen2::Error> {
    DRIVER.as_ref().map(drop)
}

/// A `CUresult` as the driver gave it. cust has no name for many, and calls those unknown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Code(pub c_int);

impl Code {
    /// The result of this thread's latest call that failed.
    pub fn last_failure() -> Self {
        LAST_FAILURE.get()
    }

    /// cust's enum dates from CUDA 11.4, and to return a later code in it would be undefined.
    fn for_cust(self) -> CUresult {
        match self.0 {
            0..=8
            | 34
            | 100..=102
            | 200..=202
            | 205..=224
            | 300..=304
            | 400
            | 401
            | 500
            | 600
            | 700..=705
            | 708..=720
            | 800..=809
            | 900..=911 => {
                // SAFETY: the enum is a C `int`, and has a variant for each of these.
                unsafe { mem::transmute::<c_int, CUresult>(self.0) }
            }
            _ => CUresult::CUDA_ERROR_UNKNOWN,
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {}", self.0)?;
        let mut name = ptr::null();
        if let Ok(driver) = &*DRIVER
            // SAFETY: the pointer is to a live pointer.
            && unsafe { (driver.cuGetErrorName)(self.0, &mut name) } == 0
            && !name.is_null()
        {
            // SAFETY: the driver's names are static C strings.
            write!(f, ", {}", unsafe { CStr::from_ptr(name) }.to_string_lossy())?;
        }
        Ok(())
    }
}

fn forward(call: impl FnOnce(&Functions) -> c_int) -> CUresult {
    let absent = CUresult::CUDA_ERROR_SHARED_OBJECT_INIT_FAILED as c_int;
    let code = Code(DRIVER.as_ref().map_or(absent, call));
    if code.0 != 0 {
        LAST_FAILURE.set(code);
    }
    code.for_cust()
}

macro_rules! driver_functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        struct Functions {
            cuGetErrorName: unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int,
            $($name: unsafe extern "C" fn($($type),*) -> c_int,)*
        }

        impl Functions {
            fn find(library: &Library) -> Result<Self, dlopen2::Error> {
                // SAFETY: each field has the type that cuda.h gives the function of its name.
                unsafe {
                    Ok(Self {
                        cuGetErrorName: library.symbol("cuGetErrorName")?,
                        $($name: library.symbol(stringify!($name))?,)*
                    })
                }
            }
        }

        $(
            // The compiler checks the signature against cust's declaration.
            const _: unsafe extern "C" fn($($type),*) -> CUresult = sys::$name;

            // Other shared libraries in the process, the driver among them, must not see this one.
            #[cfg(target_os = "linux")]
            std::arch::global_asm!(concat!(".hidden ", stringify!($name)));

            // SAFETY: it has the signature and the meaning of the function whose name it takes.
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> CUresult {
                // SAFETY: the caller meets the terms of the driver's function.
                forward(|driver| unsafe { (driver.$name)($($argument),*) })
            }
        )*
    };
}

driver_functions! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);

    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);

    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuCtxSetCurrent(context: CUcontext);

    cuModuleLoadDataEx(module: *mut CUmodule, image: *const c_void, count: c_uint,
        options: *mut CUjit_option, values: *mut *mut c_void);
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuFuncGetAttribute(value: *mut c_int, attribute: CUfunction_attribute, function: CUfunction);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    cuLaunchKernel(function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: CUstream,
        parameters: *mut *mut c_void, extra: *mut *mut c_void);

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemHostAlloc(start: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(start: *mut c_void);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemsetD32Async(address: CUdeviceptr, value: c_uint, words: usize, stream: CUstream);

    cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);

    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
    cuEventDestroy_v2(event: CUevent);
}
