//! Times pre-commit phase 2 of one 512 MiB sector in Filecoin's library and in `cuzk precommit2`,
//! which is the program beside this one. Prints both as JSON.

use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Error, Result, ensure};
use cuzk_filecoin::api::RegisteredSealProof::StackedDrg512MiBV1_1;
use cuzk_filecoin::reference::Labelled;
use cuzk_tests::inputs::seeded;
use serde_json::json;

fn main() -> Result<()> {
    let Labelled { sector, phase1, sealed_files, .. } =
        Labelled::new(StackedDrg512MiBV1_1, &mut seeded(1)).map_err(Error::from_boxed)?;
    let time = |name: &str, build: &mut dyn FnMut() -> Result<()>| {
        sector.undo_trees()?;
        let began = Instant::now();
        build()?;
        let seconds = began.elapsed().as_secs_f64();
        ensure!(sector.files()? == sealed_files, "{name} wrote other files");
        Ok(seconds)
    };
    let library = time("Filecoin's library", &mut || {
        sector.pre_commit(phase1.clone()).map(drop).map_err(Error::from_boxed)
    })?;

    let phase1_file = sector.folder.path().join("phase1.json");
    fs::write(&phase1_file, json!(phase1).to_string())?;
    let mut command = Command::new(env::current_exe()?.with_file_name("cuzk"));
    command.args(["precommit2", "--backend=cpu", "--phase1"]).arg(phase1_file);
    command.arg("--cache").arg(sector.cache()).arg("--sealed").arg(sector.replica());
    let cuzk = time("cuzk", &mut || {
        let status = command.stdout(Stdio::null()).status()?;
        ensure!(status.success(), "cuzk precommit2 failed: {status}");
        Ok(())
    })?;
    println!("{}", json!({ "library_seconds": library, "cuzk_seconds": cuzk }));
    Ok(())
}
