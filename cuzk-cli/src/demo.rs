//! `cuzk demo`: from an empty machine to a proof that Filecoin's library accepts.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use cuzk::filecoin::KeyFolder;
use cuzk::filecoin::parts::KeyStore;
use cuzk::filecoin::reference::{self, Sample};
use tracing::Level;

use crate::args::{DeviceArgs, Identity};
use crate::files::cache_folder;
use crate::params::{MINER, generate};
use crate::prove::prove;
use crate::terminal::{Activity, say};
use crate::timeline::Timeline;
use crate::verify::ask_filecoin;

const SECTOR: u64 = 1;

#[derive(Args)]
pub struct Demo {
    #[command(flatten)]
    device: DeviceArgs,
}

impl Demo {
    pub fn run(self) -> Result<()> {
        let timeline = Timeline::install(Level::INFO);
        let id = Sample::Porep.circuit();
        let folder = KeyFolder::new(cache_folder()?);
        let prover = self.device.open()?;

        let activity = Activity::new("Sealing a 2 KiB sector");
        let bytes = reference::seal(Sample::Porep, MINER, SECTOR)?;
        drop(activity);
        say("Sealed a 2 KiB sector with Filecoin's library");

        if folder.params_path(id).exists() || folder.vk_path(id).exists() {
            let remedy =
                || format!("move the folder {:?} away and run the demo again", folder.path());
            folder.open(id).with_context(remedy)?;
            say(format_args!("Using the development key in {}", folder.path().display()));
        } else {
            generate(&*prover, &folder, id, None)?;
        }

        let identity = Identity { miner: Some(MINER), sector: Some(SECTOR) };
        let began = Instant::now();
        let request = identity.parse(&bytes, Path::new("the sealed sector"))?;
        let keys = KeyStore::new(folder.clone()).allowing_development(true);
        let proof = prove(request, keys, || Ok(prover), &timeline, began)?;
        let is_valid = ask_filecoin(&bytes, &proof, identity, &folder)?;
        ensure!(
            is_valid,
            "Filecoin's verifier rejects the proof made with the key in {:?}",
            folder.path()
        );
        say("Filecoin's verify_seal accepts the proof");
        Ok(())
    }
}
