//! The hashing of a sector's trees, with its inputs in memory.

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use cuzk::filecoin::parts::TreeBuilder;
use serde_json::json;

use super::memory::warn_if_shared;
use crate::args::DeviceArgs;
use crate::terminal::{Activity, say, seconds};

#[derive(Args)]
pub struct Trees {
    /// The size of the sector
    #[arg(default_value = "32GiB")]
    size: ByteSize,
    /// Only TreeR, as SnapDeals and rebuild-tree need
    #[arg(long)]
    tree_r: bool,
    #[command(flatten)]
    device: DeviceArgs,
    /// Print JSON, not a sentence
    #[arg(long)]
    json: bool,
}

impl Trees {
    pub fn run(&self) -> Result<()> {
        let prover = self.device.open()?;
        warn_if_shared(prover.memory());
        let device = prover.device().to_string();
        let trees = if self.tree_r { "TreeR" } else { "TreeC and TreeR" };
        let activity = Activity::new(format!("Hashing {trees}"));
        let builder = TreeBuilder::new(prover, activity.progress());
        let took = builder.time_hashing(self.size.as_u64(), !self.tree_r)?.as_secs_f64();
        drop(activity);
        if self.json {
            let bytes = self.size.as_u64();
            say(
                json!({ "trees": trees, "sector_bytes": bytes, "device": device, "seconds": took }),
            );
        } else {
            say(format_args!("{trees} of {}: {}, on {device}", self.size, seconds(took)));
        }
        Ok(())
    }
}
