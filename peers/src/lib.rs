//! What the peers' programs share: bellperson's prover for this build, and a watch on its log.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow, ensure};
use bellperson::groth16;
use blstrs::Bls12;

pub fn name() -> &'static str {
    let no_gpu = std::env::var("BELLMAN_NO_GPU").is_ok_and(|value| value != "0");
    match (cfg!(feature = "supraseal"), cfg!(feature = "opencl") && !no_gpu) {
        (true, _) => "bellperson with SupraSeal",
        (false, true) => "bellperson on OpenCL",
        (false, false) => "bellperson on the CPU",
    }
}

#[cfg(feature = "supraseal")]
pub fn open_key(path: &Path) -> Result<groth16::SuprasealParameters<Bls12>> {
    Ok(groth16::SuprasealParameters::new(path.to_owned())?)
}

#[cfg(not(feature = "supraseal"))]
pub fn open_key(path: &Path) -> Result<groth16::MappedParameters<Bls12>> {
    Ok(groth16::Parameters::build_mapped_parameters(path.to_owned(), false)?)
}

/// Shows bellperson's own timings, and notices when it warns that it has left the GPU.
pub struct Log(AtomicBool);

impl Log {
    pub fn start() -> Result<&'static Self> {
        static LOG: Log = Log(AtomicBool::new(false));
        log::set_logger(&LOG).map_err(|cause| anyhow!("{cause}"))?;
        log::set_max_level(log::LevelFilter::Info);
        Ok(&LOG)
    }

    pub fn check_no_warning(&self) -> Result<()> {
        ensure!(!self.0.load(Ordering::Relaxed), "bellperson warned, so it may have left the GPU");
        Ok(())
    }
}

impl log::Log for Log {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("bellperson")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            eprintln!("{}: {}", record.level(), record.args());
            self.0.fetch_or(record.level() <= log::Level::Warn, Ordering::Relaxed);
        }
    }

    fn flush(&self) {}
}
