//! `cuzk verify`, by this product's verifier or by Filecoin's.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use cuzk::filecoin::{KeyFolder, reference};

use crate::args::{Identity, KeyArgs};
use crate::files;
use crate::pipeline::srs_for;
use crate::request::{PublicValues, unprinted};
use crate::terminal::{say, warn_if_unofficial};

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    claim: Judge,
    #[command(flatten)]
    keys: KeyArgs,
    /// Have Filecoin's own library judge, in a child process
    #[arg(long)]
    reference: bool,
    #[command(flatten)]
    public: PublicValues,
}

/// A request and its proof. As a command, it is the child process that runs Filecoin's verifier.
#[derive(Args)]
pub struct Judge {
    /// The request that was proved
    file: PathBuf,
    /// The proof, as raw bytes or as lotus-bench prints it
    proof: PathBuf,
    #[command(flatten)]
    identity: Identity,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let Judge { file, proof, identity } = &self.claim;
        let bytes = self.public.read(file, *identity)?;
        let request = identity.parse(&bytes, file)?;
        let proof = unprinted(files::read_proof(proof)?);
        let folder = self.keys.folder()?;
        // Also for Filecoin's library, which would start to generate a key that it cannot find.
        let (key, provenance) = folder.verifying_key(request.circuit())?;
        let srs = srs_for(&request, &folder)?;
        warn_if_unofficial(provenance);
        // Run either way, since it names the fault in a key or proof of the wrong size.
        let own_verdict = request.verify(&proof, &key, srs.as_ref())?;
        let (is_valid, judge) = if self.reference {
            (ask_filecoin(&bytes, &proof, *identity, &folder)?, "Filecoin's library")
        } else {
            (own_verdict, "cuzk")
        };
        ensure!(
            is_valid,
            "the proof is not valid, by {judge}; check that it was made from this request and key"
        );
        say(format_args!("The {} proof is valid, by {judge}", request.circuit()));
        Ok(())
    }
}

impl Judge {
    pub fn run(self) -> Result<()> {
        let request = self.identity.parse(&files::read_request(&self.file)?, &self.file)?;
        say(reference::verify(&request, &files::read_proof(&self.proof)?)?);
        Ok(())
    }
}

/// Filecoin's library reads its key folder from the environment, once, so it gets a process
/// of its own.
pub fn ask_filecoin(
    request: &[u8],
    proof: &[u8],
    identity: Identity,
    folder: &KeyFolder,
) -> Result<bool> {
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let mut child = Command::new(std::env::current_exe()?);
    child.arg("judge").env("FIL_PROOFS_PARAMETER_CACHE", folder.path());
    for (name, bytes) in [("request", request), ("proof", proof)] {
        let path = scratch.path().join(name);
        std::fs::write(&path, bytes).with_context(|| format!("cannot write {path:?}"))?;
        child.arg(path);
    }
    child.args(identity.miner.map(|miner| format!("--miner={miner}")));
    child.args(identity.sector.map(|sector| format!("--sector={sector}")));
    let output = child.output().context("cannot start Filecoin's verifier")?;
    match output.stdout.trim_ascii() {
        b"true" if output.status.success() => Ok(true),
        b"false" => Ok(false),
        _ => {
            let cause = String::from_utf8_lossy(&output.stderr);
            bail!("{}", cause.trim().trim_start_matches("error: "))
        }
    }
}
