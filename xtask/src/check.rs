//! The conventions of ARCHITECTURE.md, as checks.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{cargo, chart, output, root};

const FILECOIN: &[&str] = &["cuzk-filecoin", "filecoin-*", "storage-proofs-*"];
const DEVICE_APIS: &[&str] = &["cust*", "opencl3", "cl3"];
const BACKENDS: &[&str] = &["cuzk-cpu", "cuzk-gpu", "cuzk-cuda", "cuzk-opencl"];
const GRPC: &[&str] = &["tonic*", "prost*"];
const CURVE_ARITHMETIC: &[&str] = &["blst", "blstrs", "ff", "group", "pairing"];
/// The crates that bring in everything else.
const ABOVE: &[&str] = &["cuzk", "cuzk-daemon", "cuzk-lotus", "cuzk-cli", "cuzk-tests"];
const PEERS: &[&str] = &["sppark", "supraseal*", "ec-gpu*"];

/// What each crate must not depend on, except in its tests. A `*` stands for any ending.
const FORBIDDEN: &[(&str, &[&[&str]])] = &[
    ("cuzk-core", &[&["cuzk*"], FILECOIN, DEVICE_APIS, GRPC]),
    ("cuzk-cpu", &[ABOVE, BACKENDS, FILECOIN, DEVICE_APIS, GRPC]),
    ("cuzk-gpu", &[ABOVE, &["cuzk-cuda", "cuzk-opencl"], FILECOIN, DEVICE_APIS, GRPC]),
    ("cuzk-cuda", &[ABOVE, &["cuzk-opencl", "opencl3"], FILECOIN, GRPC]),
    ("cuzk-opencl", &[ABOVE, &["cuzk-cuda", "cust*"], FILECOIN, GRPC]),
    ("cuzk-batch", &[ABOVE, BACKENDS, DEVICE_APIS, GRPC]),
    ("cuzk-filecoin", &[ABOVE, BACKENDS, DEVICE_APIS, GRPC]),
    ("cuzk-daemon", &[CURVE_ARITHMETIC, DEVICE_APIS]),
    (
        "cuzk-lotus",
        &[&["cuzk", "cuzk-cli", "cuzk-tests"], BACKENDS, CURVE_ARITHMETIC, DEVICE_APIS, GRPC],
    ),
    ("cuzk", &[ABOVE, &["clap"], GRPC]),
    ("cuzk-cli", &[DEVICE_APIS]),
    ("cuzk-tests", &[]),
    ("xtask", &[&["cuzk*"]]),
];

/// The modules of these crates, each of which may use only those before it.
const LAYERS: [(&str, &str); 5] = [
    ("cuzk-core/src", "error host algebra circuit keyfile backend setup groth16 runtime"),
    ("cuzk-cpu/src", "memory algebra simd transforms sums circuits setup hashes"),
    (
        "cuzk-daemon/src",
        "error signals config wire engine jobs net observe grpc serve client doctor",
    ),
    (
        "cuzk-filecoin/src",
        "input merkle gadgets circuit registry submission file aggregate keys remedy error sparse \
         shape statement porep post snap kinds request sectors trees prover reference",
    ),
    (
        "cuzk-gpu/src",
        "options units driver background watch memory card scalars kernels transforms circuit sums \
         setup hashes probe backend",
    ),
];

const MAX_LINES: usize = 600;

pub fn repository() -> Result<()> {
    let metadata = output(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
    let mut faults = dependency_faults(&serde_json::from_slice(&metadata)?)?;
    visit(root(), &mut faults)?;
    if chart::is_stale()? {
        faults.push("the chart is out of date; run `cargo xtask chart`".to_owned());
    }
    ensure!(faults.is_empty(), "the repository breaks its rules:\n{}", faults.join("\n"));
    println!("The repository keeps its rules.");
    Ok(())
}

fn dependency_faults(metadata: &Value) -> Result<Vec<String>> {
    let mut faults = Vec::new();
    for package in metadata["packages"].as_array().context("cargo named no packages")? {
        let name = package["name"].as_str().unwrap_or_default();
        let Some((_, lists)) = FORBIDDEN.iter().find(|(ruled, _)| *ruled == name) else {
            faults.push(format!("{name} has no entry among the dependency rules"));
            continue;
        };
        let dependencies = package["dependencies"].as_array().into_iter().flatten();
        for dependency in dependencies.filter(|dependency| dependency["kind"] != "dev") {
            let dependency = dependency["name"].as_str().unwrap_or_default();
            let matches = |pattern: &&str| match pattern.strip_suffix('*') {
                Some(start) => dependency.starts_with(start),
                None => dependency == *pattern,
            };
            if lists.iter().copied().flatten().chain(PEERS).any(matches) {
                faults.push(format!("{name} must not depend on {dependency}"));
            }
        }
    }
    Ok(faults)
}

fn visit(folder: &Path, faults: &mut Vec<String>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let name = entry.file_name();
        if entry.file_type()?.is_dir() && name != "target" && name != ".git" {
            visit(&path, faults)?;
        }
        let read = || fs::read_to_string(&path).with_context(|| format!("{path:?}"));
        let mut found = match path.extension().and_then(|extension| extension.to_str()) {
            Some("rs" | "cu" | "cuh" | "cl" | "h") => source_faults(&read()?),
            Some("md") => dead_links(&read()?, folder),
            _ => continue,
        };
        let shown = path.strip_prefix(root())?;
        found.extend(upward_imports(shown, &read()?));
        faults.extend(found.into_iter().map(|fault| format!("{} {fault}", shown.display())));
    }
    Ok(())
}

fn source_faults(text: &str) -> Vec<String> {
    let lines = text.lines().count();
    let too_long = (lines > MAX_LINES).then(|| format!("has {lines} lines; split it"));
    let calls = ["todo", "unimplemented", "dbg"].map(|name| format!("{name}!("));
    let calls = calls.into_iter().filter(|call| text.contains(call));
    calls.map(|call| format!("calls {call})")).chain(too_long).collect()
}

/// Unit tests may use any module.
fn upward_imports(path: &Path, text: &str) -> Vec<String> {
    if path.iter().any(|part| Path::new(part).file_stem() == Some("tests".as_ref())) {
        return Vec::new();
    }
    let code = text.split("#[cfg(test)]").next().unwrap_or_default();
    let above = |(folder, layers): (&str, &'static str)| {
        let own = Path::new(path.strip_prefix(folder).ok()?.iter().next()?).file_stem()?;
        Some(layers.split(' ').skip_while(move |layer| own != *layer).skip(1))
    };
    let above = LAYERS.into_iter().filter_map(above).flatten();
    let used = above.filter(|layer| code.contains(&format!("use crate::{layer}::")));
    used.map(|layer| format!("uses {layer}, which is built on it")).collect()
}

fn dead_links(text: &str, folder: &Path) -> Vec<String> {
    let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
    let dead = targets.filter(|target| !target.contains("://") && !folder.join(target).exists());
    dead.map(|target| format!("links to {target}, which does not exist")).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn forbidden_dependencies_are_found_outside_tests() {
        let metadata = json!({"packages": [
            {"name": "cuzk-gpu", "dependencies": [
                {"name": "cuzk-core", "kind": null},
                {"name": "cust_raw", "kind": null},
                {"name": "sppark", "kind": "build"},
                {"name": "cuzk-opencl", "kind": "dev"},
            ]},
            {"name": "cuzk-new", "dependencies": []},
        ]});
        let expected = [
            "cuzk-gpu must not depend on cust_raw",
            "cuzk-gpu must not depend on sppark",
            "cuzk-new has no entry among the dependency rules",
        ];
        assert_eq!(dependency_faults(&metadata).unwrap(), expected);
    }

    #[test]
    fn long_and_unfinished_sources_are_found() {
        assert!(source_faults(&"\n".repeat(MAX_LINES)).is_empty());
        assert_eq!(source_faults(&"\n".repeat(MAX_LINES + 1)).len(), 1);
        assert_eq!(source_faults(concat!("fn f() { todo", "!() }")).len(), 1);
    }

    #[test]
    fn only_an_import_from_a_later_layer_is_a_fault() {
        let text = "use crate::error::Result;\nuse crate::runtime::Prover;";
        let faults = |path| upward_imports(Path::new(path), text).len();
        assert_eq!(faults("cuzk-core/src/circuit/shape.rs"), 1);
        assert_eq!(faults("cuzk-core/src/backend.rs"), 1);
        assert_eq!(faults("cuzk-core/src/runtime/engine.rs"), 0);
        assert_eq!(faults("cuzk-batch/src/error.rs"), 0);
    }

    #[test]
    fn only_links_to_missing_files_are_dead() {
        let text = "[a](Cargo.toml#x) [b](#top) [c](https://example.com) [d](gone.md)";
        assert_eq!(dead_links(text, root()), ["links to gone.md, which does not exist"]);
    }
}
