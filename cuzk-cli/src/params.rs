//! `cuzk params` and `cuzk fixture`: Filecoin's keys, and the keys and requests that development needs.

mod digests;
mod download;
mod manifest;
mod prepare;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use cuzk::Prover;
use cuzk::filecoin::{CircuitId, KeyFolder, Provenance, cc_fixture, fixture};
use futures::executor::block_on;

pub use self::manifest::Circuits;
use crate::args::{CIRCUIT_HELP, DeviceArgs, KeyArgs, PreparedFolder, actor_id};
use crate::files::Output;
use crate::terminal::{Activity, say, seconds, warn_if_unofficial};

/// The miner of made-up requests, as in lotus-bench.
pub const MINER: u64 = 1000;

#[derive(Subcommand)]
pub enum Params {
    /// Show which keys a folder has, and whose they are
    List(KeyArgs),
    /// Hash key files against Filecoin's manifest, and prepared keys against their checksums
    Check {
        /// Circuits or sector sizes whose keys must be there [default: check whatever is]
        #[arg(value_name = "ID|SIZE")]
        circuits: Vec<Circuits>,
        #[command(flatten)]
        keys: KeyArgs,
    },
    /// Download Filecoin's keys, where they are missing or damaged
    ///
    /// Asks the gateways in $IPFS_GATEWAY, separated by commas, or else those that Lotus asks:
    /// filecoin-proofs.chainsafe.dev, then vault.ezpdpz.net. It takes turns with a Lotus or Curio
    /// that fetches into the same folder, and resumes what they left unfinished.
    Fetch {
        /// Circuits such as porep-32g, or a sector size such as 32GiB for all four
        #[arg(value_name = "ID|SIZE", required = true)]
        circuits: Vec<Circuits>,
        #[command(flatten)]
        keys: KeyArgs,
    },
    /// Derive prepared keys, which give the same proofs with less arithmetic
    ///
    /// A large key needs a GPU. If it is stopped, the same command goes on from there.
    Prepare {
        /// Circuits such as porep-32g, or a sector size such as 32GiB for its PoRep and SnapDeals keys
        #[arg(value_name = "ID|SIZE", required = true)]
        circuits: Vec<Circuits>,
        #[command(flatten)]
        keys: KeyArgs,
        #[command(flatten)]
        device: DeviceArgs,
    },
    /// Make a development key, whose proofs the chain rejects
    Generate {
        #[arg(help = CIRCUIT_HELP)]
        id: CircuitId,
        /// The folder for the key; never the one that Lotus or Curio use
        #[arg(long)]
        dir: PathBuf,
        /// Gives the same key each time [default: random]
        #[arg(long, value_name = "N")]
        seed: Option<u64>,
        /// Also make its prepared key, by a shortcut that only the key's maker has
        #[arg(long)]
        prepared: bool,
        #[command(flatten)]
        prepared_folder: PreparedFolder,
        #[command(flatten)]
        device: DeviceArgs,
    },
}

impl Params {
    pub fn run(self) -> Result<()> {
        match self {
            Self::List(keys) => manifest::list(&keys.folder()?)?,
            Self::Check { circuits, keys } => manifest::check(&keys.folder()?, &circuits)?,
            Self::Fetch { circuits, keys } => manifest::fetch(&keys.folder()?, &circuits)?,
            Self::Prepare { circuits, keys, device } => {
                prepare::run(&keys.folder()?, &circuits, &device)?;
            }
            Self::Generate { id, dir, seed, prepared, prepared_folder, device } => {
                let make = if prepared { prepare::generate_both } else { generate };
                make(&*device.open()?, &prepared_folder.of(KeyFolder::new(dir)), id, seed)?;
                warn_if_unofficial(Provenance::Development);
            }
        }
        Ok(())
    }
}

pub fn generate(
    prover: &dyn Prover,
    folder: &KeyFolder,
    id: CircuitId,
    seed: Option<u64>,
) -> Result<()> {
    let activity = Activity::new(format!("Making the {id} key"));
    let began = Instant::now();
    let parameters = block_on(folder.generate(prover, id, seed, activity.progress()))?;
    drop(activity);
    say(format_args!(
        "Made a development key for {id} in {} ({}) on {} in {}",
        folder.path().display(),
        ByteSize(parameters.size()),
        prover.device(),
        seconds(began.elapsed().as_secs_f64())
    ));
    Ok(())
}

#[derive(Args)]
pub struct Fixture {
    #[arg(help = CIRCUIT_HELP)]
    id: CircuitId,
    /// Where to write the request
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The miner's actor id
    #[arg(long, value_name = "N", default_value_t = MINER, value_parser = actor_id)]
    miner: u64,
    /// The sector's number
    #[arg(long, value_name = "N", default_value_t = 1)]
    sector: u64,
    /// A sector with no data (committed capacity); for porep only
    #[arg(long)]
    cc: bool,
}

impl Fixture {
    pub fn run(self) -> Result<()> {
        let Self { id, out, miner, sector, cc } = self;
        let output = Output::new(&out)?;
        let activity = Activity::new(format!("Making a {id} request"));
        let make = if cc { cc_fixture } else { fixture };
        output.write(&make(id, miner, sector)?)?;
        drop(activity);
        say(format_args!("Wrote {}: {id}, miner {miner}, sector {sector}", out.display()));
        Ok(())
    }
}
