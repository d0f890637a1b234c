//! Uses cuzk from outside the checkout, in each way that it is handed out.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{cargo, has_gpu, has_nvcc, output, root, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn check() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let outside = Outside::unpack(scratch.path())?;

    let program = outside.folder.join(format!("cuzk-cli-{VERSION}"));
    outside
        .install_and_demo(outside.cargo_on_packages().arg("install").arg("--path").arg(program))?;
    let url = format!("file://{}", root().display());
    outside.install_and_demo(
        outside.cargo().args(["install", "--locked", "--git", &url, "cuzk-cli"]),
    )?;

    outside.own_circuit("cpu", "Cpu", "run")?;
    outside.own_circuit("cpu,filecoin", "Cpu", "run")?;
    outside.own_circuit("opencl", "OpenCl", "run")?;
    if has_nvcc() {
        outside.own_circuit("cuda", "Cuda", if has_gpu() { "run" } else { "build" })?;
    }
    println!("The packages and the git repository install, and an outside crate proves with them.");
    if !has_gpu() || !has_nvcc() {
        println!(
            "The cuda feature was {}.",
            if has_nvcc() { "built, not run" } else { "not built" }
        );
    }
    Ok(())
}

/// A folder outside the workspace, with the packages unpacked in it.
struct Outside {
    folder: PathBuf,
    packages: Vec<String>,
}

impl Outside {
    fn unpack(folder: &Path) -> Result<Self> {
        let made = root().join("target/outside");
        let mut package = cargo();
        package.args(["package", "--workspace", "--exclude=xtask", "--exclude=cuzk-tests"]);
        run(package.arg("--target-dir").arg(&made))?;
        let mut packages = Vec::new();
        for entry in fs::read_dir(made.join("package"))? {
            let path = entry?.path();
            let file = path.file_name().unwrap_or_default().to_string_lossy();
            if let Some(name) = file.strip_suffix(&format!("-{VERSION}.crate")) {
                run(Command::new("tar").arg("-xzf").arg(&path).current_dir(folder))?;
                packages.push(name.to_owned());
            }
        }
        Ok(Self { folder: folder.to_owned(), packages })
    }

    fn cargo(&self) -> Command {
        let mut command = cargo();
        command.current_dir(&self.folder).env("CARGO_TARGET_DIR", root().join("target/outside"));
        command
    }

    /// With the packages standing in for a registry's.
    fn cargo_on_packages(&self) -> Command {
        let mut command = self.cargo();
        for name in self.packages.iter().filter(|name| *name != "cuzk-cli") {
            let path = self.folder.join(format!("{name}-{VERSION}"));
            command.arg("--config").arg(format!("patch.crates-io.{name}.path={path:?}"));
        }
        command
    }

    fn install_and_demo(&self, install: &mut Command) -> Result<()> {
        run(install.arg("--force").arg("--root").arg(&self.folder))?;
        let mut demo = Command::new(self.folder.join("bin/cuzk"));
        run(demo.arg("demo").current_dir(&self.folder).env("XDG_CACHE_HOME", &self.folder))
    }

    /// Builds or runs the example as a crate of its own, on one backend.
    fn own_circuit(&self, features: &str, backend: &str, action: &str) -> Result<()> {
        let example = fs::read_to_string(root().join("cuzk/examples/cube.rs"))?;
        let automatic = "CircuitProver::generate(|| Cube(None))?";
        ensure!(example.contains(automatic), "the example no longer makes its own key");
        let chosen = format!(
            "CircuitProver::new(
                cuzk::open(cuzk::BackendChoice::{backend})?.value,
                cuzk::Parameters::from_bellperson(&bellperson::groth16::generate_random_parameters(
                    Cube(None),
                    &mut rand::rngs::OsRng,
                )?)?,
                || Cube(None),
            )?"
        );
        let source = example.replace(automatic, &chosen);
        let features: Vec<_> = features.split(',').collect();
        let manifest = format!(
            r#"package = {{ name = "mine", edition = "2024" }}
[dependencies]
cuzk = {{ version = "{VERSION}", default-features = false, features = {features:?} }}
bellperson = "0.27"
rand = "0.8"
"#
        );
        let folder = self.folder.join("mine");
        fs::create_dir_all(folder.join("src"))?;
        fs::write(folder.join("src/main.rs"), source)?;
        fs::write(folder.join("Cargo.toml"), manifest)?;
        let said =
            output(self.cargo_on_packages().current_dir(folder).args([action, "--release"]))?;
        print!("{}", String::from_utf8_lossy(&said));
        ensure!(action != "run" || said.starts_with(b"proved on"), "{features:?} proved nothing");
        Ok(())
    }
}
