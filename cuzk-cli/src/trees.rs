//! `cuzk precommit2` and `cuzk rebuild-tree`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use cuzk::filecoin::api::seal::SealPreCommitPhase1Output;
use cuzk::filecoin::parts::{TreeBuilder, phase1_output, wait_for_room};
use cuzk::{Options, Prover};
use cuzk_daemon::{Config, open_first, open_unless_hung, unless_hung};

use crate::args::DeviceArgs;
use crate::files::read_phase1_output;
use crate::log;
use crate::terminal::{Activity, note, say, seconds};

/// The most that trees take of a card, with the driver's own share.
const CARD_BYTES: u64 = 2 << 30;
const BACKEND_HELP: &str =
    "auto (gpus.backend, else CUDA, else an OpenCL GPU; never the CPU), cuda, opencl or cpu";

#[derive(Args)]
#[command(mut_arg("backend", |backend| backend.help(BACKEND_HELP)))]
pub struct Precommit2 {
    /// The sector's cache folder, with the layers and tree-d that phase 1 left
    #[arg(long, value_name = "DIR", env = "EXTSEAL_PC2_CACHE")]
    cache: PathBuf,
    /// The sector's sealed file, which is written over
    #[arg(long, value_name = "FILE", env = "EXTSEAL_PC2_SEALED")]
    sealed: PathBuf,
    /// The output of phase 1, as JSON [default: the base64 in $EXTSEAL_PC2_PC1OUT]
    #[arg(long, value_name = "FILE")]
    phase1: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Precommit2 {
    pub fn run(self) -> Result<()> {
        let phase1 = self.phase1()?;
        let bytes = u64::from(phase1.registered_proof.sector_size());
        if let Some(expected) = lotus_variable("SECTOR_SIZE") {
            ensure!(
                expected == bytes.to_string(),
                "EXTSEAL_PC2_SECTOR_SIZE is {expected:?}, but phase 1 was for {bytes} bytes"
            );
        }
        let Self { cache, sealed, device, .. } = self;
        let title = format!("Building the trees of {sealed:?}");
        let output = with_builder(&device.config()?, title, move |builder| {
            builder.seal_pre_commit_phase2(phase1, &cache, &sealed)
        })?;
        say(format_args!("comm_r {}", hex::encode(output.comm_r)));
        Ok(())
    }

    fn phase1(&self) -> Result<SealPreCommitPhase1Output> {
        if let Some(file) = &self.phase1 {
            return phase1_output(&read_phase1_output(file)?)
                .with_context(|| format!("in {file:?}"));
        }
        let text = lotus_variable("PC1OUT")
            .context("give the output of phase 1 with --phase1, or in EXTSEAL_PC2_PC1OUT")?;
        let json = BASE64_STANDARD.decode(text).context("EXTSEAL_PC2_PC1OUT is not base64")?;
        phase1_output(&json).context("in EXTSEAL_PC2_PC1OUT")
    }
}

fn lotus_variable(name: &str) -> Option<String> {
    let value = std::env::var_os(format!("EXTSEAL_PC2_{name}"))?;
    Some(value.to_string_lossy().trim().to_owned())
}

#[derive(Args)]
#[command(mut_arg("backend", |backend| backend.help(BACKEND_HELP)))]
pub struct RebuildTree {
    /// The sector's sealed file, or after SnapDeals its update; it is only read
    #[arg(long, value_name = "FILE")]
    sealed: PathBuf,
    /// That file's cache folder, with its p_aux
    #[arg(long, value_name = "DIR")]
    cache: PathBuf,
    #[command(flatten)]
    device: DeviceArgs,
}

impl RebuildTree {
    pub fn run(self) -> Result<()> {
        let Self { sealed, cache, device } = self;
        let title = format!("Building the tree of {sealed:?}");
        let success = format!("The new tree-r-last matches p_aux, and is in {cache:?}.");
        with_builder(&device.config()?, title, move |it| it.rebuild_replica_tree(&sealed, &cache))?;
        say(success);
        Ok(())
    }
}

/// Does `work` on the first device that a daemon would use, and shows how far it has come.
pub fn with_builder<T: Send + 'static>(
    config: &Config,
    title: String,
    work: impl FnOnce(&TreeBuilder) -> cuzk::Result<T> + Send + 'static,
) -> Result<T> {
    let _log = log::start(config.log_level(), config.log_format())?;
    let began = Instant::now();
    let prover = wait_for_room(|| open_first(config, |options| open(options, config)))?;
    note(format_args!("{title}, on {}", prover.device()));
    let activity = Activity::new(&title);
    let progress = activity.countdown();
    let build = move |prover| work(&TreeBuilder::new(prover, progress));
    let output = unless_hung(&prover, config.hang_timeout(), build)??;
    drop(activity);
    note(format_args!("{title}: done in {}", seconds(began.elapsed().as_secs_f64())));
    Ok(output)
}

/// A limit that is too low looks like a full card, which would be waited for.
fn open(options: Options, config: &Config) -> cuzk::Result<Arc<dyn Prover>> {
    if options.memory_limit.is_some_and(|limit| limit < CARD_BYTES) {
        let cause = "trees need a limit of 2GiB or more; raise --vram-limit or gpus.vram_limit";
        return Err(cuzk::Error::Input(cause.to_owned()));
    }
    open_unless_hung(options, config.hang_timeout())
}
