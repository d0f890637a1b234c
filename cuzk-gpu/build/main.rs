//! Joins the kernel sources into the units that a driver compiles, and writes their Rust side.

mod bindings;

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use bindings::Header;

const SCALAR: &str = "fields/fr sums/tasks transforms/ntt sums/bins sums/digits sums/sort \
                      circuit/witness fields/probe";
const CURVE: &str = "curves/curve sums/tasks sums/buckets sums/pairs curves/points fields/probe";

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let units = [
        ("prelude", "prelude".to_owned()),
        ("ptx", "fields/ptx fields/ptx_sum".to_owned()),
        ("scalar", SCALAR.to_owned()),
        ("g1", format!("fields/fp fields/invert curves/g1 {CURVE} setup/scale")),
        ("g2", format!("fields/fp fields/invert curves/g2 {CURVE}")),
        ("hash", "fields/fr hashes/state hashes/paired hashes/tensor hashes/poseidon".to_owned()),
    ];
    let mut modules = BTreeMap::new();
    let mut lists = String::new();
    for (unit, files) in units {
        let mut source = String::new();
        let mut kernels = Vec::new();
        for file in files.split(' ') {
            let text = fs::read_to_string(format!("kernels/{file}.h"))?;
            let header = Header::parse(&text).map_err(|cause| format!("{file}.h: {cause}"))?;
            source += &format!("#line 1 \"{file}.h\"\n{}", header.source);
            kernels.extend(header.kernels);
            let name = file.rsplit('/').next().unwrap_or(file);
            modules.insert(
                name.to_owned(),
                format!("pub mod {name} {{ use super::*; {} }}\n", header.rust),
            );
        }
        if !kernels.is_empty() {
            lists += &format!("const {}_KERNELS: &[&str] = &{kernels:?};\n", unit.to_uppercase());
        }
        fs::write(out.join(format!("{unit}.h")), source)?;
    }
    fs::write(out.join("bindings.rs"), modules.into_values().collect::<String>())?;
    fs::write(out.join("names.rs"), lists)?;
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::metadata=dir={}", out.display());
    Ok(())
}
