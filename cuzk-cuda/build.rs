//! Compiles the kernels to one fatbin for each unit, when the `cuda` feature is on.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

/// Turing, Ampere (whose code Ada runs too), Hopper, and both kinds of Blackwell.
const ARCHITECTURES: [u32; 6] = [75, 80, 86, 90, 100, 120];

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() {
    println!("cargo::rerun-if-changed=kernels");
    for variable in ["CUZK_CUDA_ARCHS", "NVCC"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    if env::var_os("CARGO_FEATURE_CUDA").is_some()
        && let Err(error) = compile_all()
    {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}

fn compile_all() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let shared = env::var("DEP_CUZK_KERNELS_DIR")?;
    let architectures = architectures()?;
    println!("cargo::rustc-env=CUZK_TOOLKIT_MAJOR={}", toolkit_major()?);
    let out = &out;
    let shared = &shared;
    let architectures = &architectures;
    thread::scope(|scope| {
        let units = ["scalar", "g1", "g2", "hash"]
            .map(|unit| scope.spawn(move || compile(unit, out, shared, architectures)));
        units
            .into_iter()
            .try_for_each(|unit| unit.join().map_err(|_| "a compiler thread panicked")?)
    })
}

/// 13, where nvcc says "Cuda compilation tools, release 13.0, V13.0.88". It is only for
/// advice in an error, so it is zero if nvcc words it otherwise.
fn toolkit_major() -> Result<u32> {
    let version = nvcc(|command| command.arg("--version"))?;
    let major = version.split_once("release ").and_then(|(_, rest)| rest.split('.').next());
    Ok(major.and_then(|major| major.parse().ok()).unwrap_or(0))
}

/// Those named in `CUZK_CUDA_ARCHS`, or all of ours that this nvcc knows, in ascending order.
fn architectures() -> Result<Vec<u32>> {
    let mut chosen: Vec<u32> = match env::var("CUZK_CUDA_ARCHS") {
        Ok(list) if !list.is_empty() => list
            .split(',')
            .map(|number| number.trim().parse())
            .collect::<std::result::Result<_, _>>()
            .map_err(|_| format!("CUZK_CUDA_ARCHS is {list:?}; write numbers such as 86,90"))?,
        _ => {
            let known = nvcc(|command| command.arg("--list-gpu-arch"))?;
            ARCHITECTURES
                .into_iter()
                .filter(|number| known.lines().any(|line| line == format!("compute_{number}")))
                .collect()
        }
    };
    chosen.sort_unstable();
    Ok(chosen)
}

fn compile(unit: &str, out: &Path, shared: &str, architectures: &[u32]) -> Result<()> {
    let newest =
        architectures.last().ok_or("this nvcc is older than Turing; install CUDA 11 or later")?;
    let source = out.join(format!("{unit}.cu"));
    let headers = ["dialect.cuh", "prelude.h", "ptx.h", &format!("{unit}.h")];
    fs::write(&source, headers.map(|header| format!("#include \"{header}\"\n")).concat())?;
    nvcc(|command| {
        command.args([
            "--fatbin",
            "-std=c++17",
            "-Xfatbin=-compress-all",
            "-Ikernels",
            "-I",
            shared,
        ]);
        command.args(
            architectures
                .iter()
                .map(|number| format!("-gencode=arch=compute_{number},code=sm_{number}")),
        );
        // The driver compiles this PTX for cards newer than any above.
        command.arg(format!("-gencode=arch=compute_{newest},code=compute_{newest}"));
        command.arg(&source).arg("-o").arg(source.with_extension("fatbin"))
    })
    .map(drop)
}

fn nvcc(arguments: impl FnOnce(&mut Command) -> &mut Command) -> Result<String> {
    let mut command = Command::new(env::var_os("NVCC").unwrap_or_else(|| "nvcc".into()));
    let output = arguments(&mut command).output().map_err(|cause| {
        format!("cannot run nvcc ({cause}); put the CUDA toolkit on PATH, or set NVCC")
    })?;
    if !output.status.success() {
        return Err(format!("nvcc failed:\n{}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
