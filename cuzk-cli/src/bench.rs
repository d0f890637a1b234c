//! `cuzk bench`: whole proofs from request bytes to verified proof, a mixed load, trees or one kernel.

mod kernels;
mod keys;
mod local;
mod memory;
mod mixed;
mod remote;
mod report;
mod room;
mod run;
mod settings;
mod trees;
mod workload;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use cuzk::filecoin::CircuitId;

use self::settings::{ALSO_HELP, Common, Setup};
use crate::args::{CIRCUIT_HELP, Identity};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Bench {
    #[command(subcommand)]
    other: Option<Other>,
    #[arg(help = CIRCUIT_HELP, required_unless_present = "request")]
    id: Option<CircuitId>,
    /// Prove this request each time, not distinct fixtures
    #[arg(long, value_name = "FILE")]
    request: Option<PathBuf>,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    common: Common,
    /// Measure the daemon at HOST:PORT or unix://PATH; with --params, check its proofs here too
    #[arg(
        long, value_name = "ADDR",
        conflicts_with_all = ["DeviceArgs", "trace", "prepared", "plain", "prepared_dir", "also"]
    )]
    daemon: Option<String>,
    /// Prove a stand-in for a non-interactive PoRep: as many partitions, and their aggregate
    #[arg(long, conflicts_with_all = ["request", "daemon", "reference", "out"])]
    non_interactive: bool,
    /// Leave out the timing of one witness on one core
    #[arg(long)]
    no_single_core: bool,
    /// Have Filecoin's own library verify each proof afterwards
    #[arg(long)]
    reference: bool,
    /// Keep the last run's requests, proofs and .vk file in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[arg(
        long, value_name = "OPTIONS", help = ALSO_HELP, allow_hyphen_values = true,
        value_parser = settings::parse::<Settings>
    )]
    also: Vec<Settings>,
    #[command(flatten, next_help_heading = "Options of one run")]
    settings: Settings,
}

// What may differ between the runs of one command.
#[derive(Args, Clone)]
struct Settings {
    #[command(flatten)]
    setup: Setup,
    /// How many sectors to sustain, after the first has been proved alone [default: 5, or 1 with --request or --non-interactive]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    sectors: Option<u32>,
    /// Sectors with no data (committed capacity); for porep only
    #[arg(long)]
    cc: bool,
    /// How many requests are open at once [default: two batches and one more]
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroUsize>,
    /// Leave out the proof of one sector alone
    #[arg(long)]
    no_alone: bool,
}

#[derive(Subcommand)]
enum Other {
    /// Time WindowPoSt and WinningPoSt while sectors are sealing on the same device
    Mixed(Box<mixed::Mixed>),
    /// Time multi-scalar multiplications, with points and scalars on the device
    Msm {
        #[command(flatten)]
        sizes: kernels::Sizes,
        /// In G2, not G1
        #[arg(long)]
        g2: bool,
    },
    /// Time inverse number-theoretic transforms, with the values on the device
    Ntt(kernels::Sizes),
    /// Time all the hashing of a sector's trees, with the inputs in memory
    Trees(trees::Trees),
}

impl Bench {
    pub fn run(self) -> Result<()> {
        match &self.other {
            Some(Other::Mixed(mixed)) => mixed.run(),
            Some(Other::Msm { sizes, g2: false }) => sizes.run(kernels::Kind::MsmG1),
            Some(Other::Msm { sizes, g2: true }) => sizes.run(kernels::Kind::MsmG2),
            Some(Other::Ntt(sizes)) => sizes.run(kernels::Kind::Ntt),
            Some(Other::Trees(trees)) => trees.run(),
            None => run::run(&self),
        }
    }
}
