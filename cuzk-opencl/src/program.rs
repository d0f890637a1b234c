//! Builds the kernels for one device.

use std::collections::HashMap;

use cuzk_core::Result;
use cuzk_gpu::Options;
use cuzk_gpu::driver::{Kernel, PRELUDE, PTX_ARITHMETIC, Unit};
use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::kernel::Kernel as ClKernel;
use opencl3::program::Program;

use crate::cache::Entry;
use crate::failure::opening;
use crate::{is_gpu, is_nvidia_driver, unavailable};

const DIALECT: &str = include_str!("../kernels/dialect.cl");
const FIELDS: &str = include_str!("../kernels/field.cl");
const MONTGOMERY: &str = include_str!("../kernels/montgomery.cl");
const SUM: &str = include_str!("../kernels/sum.cl");
const ZERO: &str = include_str!("../kernels/zero.cl");

/// The first architecture whose tensor cores Poseidon uses, and the threads that share them.
const AMPERE: u32 = 8;
const WARP: usize = 32;

/// Kernels that are built for one group size.
pub(crate) struct Built {
    pub kernels: HashMap<Kernel, ClKernel>,
    pub group_size: usize,
}

pub(crate) struct Compiler<'a> {
    pub context: &'a Context,
    pub device: Device,
    pub options: &'a Options,
}

impl Compiler<'_> {
    /// Builds `units` for the largest group, up to `wanted`, that all their kernels can run.
    pub fn build(&self, units: &[Unit], wanted: usize) -> Result<Built> {
        let asking = opening("building kernels");
        let mut group_size =
            1 << wanted.min(self.device.max_work_group_size().map_err(&asking)?).max(1).ilog2();
        loop {
            let mut kernels = HashMap::new();
            let mut allowed = group_size;
            for &unit in units {
                let program = self.program(unit, group_size)?;
                for kernel in unit.kernels() {
                    let handle = ClKernel::create(&program, kernel.name).map_err(&asking)?;
                    allowed =
                        allowed.min(handle.get_work_group_size(self.device.id()).map_err(&asking)?);
                    kernels.insert(kernel, handle);
                }
            }
            if allowed >= group_size || group_size == 1 {
                return Ok(Built { kernels, group_size });
            }
            group_size = 1 << allowed.max(1).ilog2();
        }
    }

    pub fn zero_words(&self) -> Result<ClKernel> {
        ClKernel::create(&self.compile("zeroing", ZERO, "")?, "zero_words")
            .map_err(opening("building kernels"))
    }

    fn program(&self, unit: Unit, group_size: usize) -> Result<Program> {
        let device = &self.device;
        let takes_ptx = is_nvidia_driver(device).map_err(opening("describing the device"))?;
        let uses_ptx = takes_ptx && !self.options.portable_arithmetic;
        let tensor_cores = uses_ptx
            && group_size >= WARP
            && device.compute_capability_major_nv().is_ok_and(|major| major >= AMPERE);
        let arithmetic = if uses_ptx {
            PTX_ARITHMETIC
        } else {
            &FIELDS
                .replace("#include \"montgomery.cl\"", MONTGOMERY)
                .replace("#include \"sum.cl\"", SUM)
        };
        let source = [DIALECT, PRELUDE, arithmetic, unit.source()].concat();
        let on_gpu = if is_gpu(device) { "-DON_GPU" } else { "" };
        let flags = format!(
            "-cl-std=CL1.2 -w -DGROUP_SIZE={group_size} -DCURVE_GROUP_SIZE={group_size} \
             -DTENSOR_CORES={} {on_gpu}",
            u8::from(tensor_cores)
        );
        self.compile(&format!("{unit:?}"), &source, &flags)
    }

    /// From the cache, if it has this source for this device and driver.
    fn compile(&self, name: &str, source: &str, flags: &str) -> Result<Program> {
        let device = &self.device;
        let asking = opening("describing the device");
        let identity = [device.name(), device.version(), device.driver_version()]
            .into_iter()
            .collect::<std::result::Result<Vec<_>, _>>()
            .map_err(&asking)?;
        let key = [source, flags, &identity.join("\0")];
        let entry = self.options.kernel_cache.as_deref().map(|folder| Entry::new(folder, &key));
        let cached = entry.as_ref().and_then(Entry::read);
        if let Some(Ok(program)) = cached
            .map(|binary| Program::create_and_build_from_binary(self.context, &[&binary], flags))
        {
            return Ok(program);
        }
        let program = Program::create_and_build_from_source(self.context, source, flags).map_err(|log| {
            unavailable(format!("its compiler rejected the {name} kernels; update the driver, or choose another backend: {log}"))
        })?;
        if let Some(entry) = entry
            && let Ok([binary]) = program.get_binaries().as_deref()
            && let Err(cause) = entry.write(binary)
        {
            tracing::warn!(%cause, "the compiled OpenCL kernels cannot be kept, so the next start compiles them again");
        }
        Ok(program)
    }
}
