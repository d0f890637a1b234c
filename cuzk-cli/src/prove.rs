//! `cuzk prove`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Args;
use cuzk::Prover;
use cuzk::batch::Config;
use cuzk::filecoin::parts::KeyStore;
use cuzk::filecoin::{CircuitId, Request, Submission};
use cuzk_daemon::{Answer, Client};
use tracing::Level;

use crate::args::{DeviceArgs, Identity, KeyArgs};
use crate::files::Output;
use crate::pipeline::{beside, key_status, load};
use crate::request::PublicValues;
use crate::terminal::{Activity, note, say, seconds, warn_if_unofficial};
use crate::timeline::Timeline;

#[derive(Args)]
pub struct Prove {
    /// The request: a commit-phase-1 output, a request file, or any file of `lotus-bench simple`
    file: PathBuf,
    /// Where to write the proof, as the raw bytes that the chain takes
    #[arg(long, value_name = "PROOF")]
    out: PathBuf,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    keys: KeyArgs,
    /// Use a key that is not Filecoin's, even from the default folder. --params implies it
    #[arg(long)]
    allow_dev_params: bool,
    #[command(flatten)]
    device: DeviceArgs,
    /// Have the daemon at HOST:PORT or unix://PATH prove, with its own keys and devices
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["DeviceArgs", "params", "prepared_dir", "allow_dev_params"])]
    daemon: Option<String>,
    #[command(flatten)]
    public: PublicValues,
}

impl Prove {
    pub fn run(self) -> Result<()> {
        let timeline = Timeline::install(Level::INFO);
        let began = Instant::now();
        let out = Output::new(&self.out)?;
        ensure!(!out.is(&self.file), "--out names the request itself; name another file");
        let bytes = self.public.read(&self.file, self.identity)?;
        let request = self.identity.parse(&bytes, &self.file)?;
        let id = request.circuit();
        let folder = self.keys.folder()?;
        let keys = [folder.params_path(id), folder.vk_path(id), folder.prepared_path(id)];
        ensure!(!keys.iter().any(|key| out.is(key)), "--out names a key file; name another file");
        let proof = match &self.daemon {
            Some(address) => prove_remotely(address, id, self.identity.submission(&bytes)?, began)?,
            None => {
                drop(bytes);
                let is_asked_for = self.allow_dev_params || self.keys.params.is_some();
                let keys = KeyStore::new(folder).allowing_development(is_asked_for);
                prove(request, keys, || self.device.open(), &timeline, began)?
            }
        };
        out.write(&proof)?;
        say(format_args!("Wrote {} bytes to {}", proof.len(), self.out.display()));
        Ok(())
    }
}

/// Loads the key and proves, saying on what and how long each stage since `began` took.
pub fn prove(
    request: Request,
    keys: KeyStore,
    device: impl FnOnce() -> Result<Arc<dyn Prover>>,
    timeline: &Timeline,
    began: Instant,
) -> Result<Vec<u8>> {
    let id = request.circuit();
    let prepared_path = keys.folder().prepared_path(id);
    let activity = Activity::new(format!("Loading the {id} key"));
    request.needs_srs().then(|| keys.srs()).transpose()?;
    let key = keys.get(id).key;
    // The device opens while the shape is recorded.
    let (device, ()) = beside(device, move || key.prepare())?;
    let prover = load(device.clone(), Arc::new(keys), id, Config::default())?;
    if key_status(&prover, id)?.is_prepared {
        note(format_args!("note: using the prepared key {}", prepared_path.display()));
    }
    let device = device.device();
    drop(activity);

    let ready = Instant::now();
    let activity = Activity::new(format!("Proving {id} on {}", device.backend));
    let (proof, _) = prover.prove_watched(Arc::new(request), activity.progress())?;
    drop(activity);

    say(format_args!("Proved and verified {id} on {device}"));
    let start = ["shape", "load_key"].map(|name| (name, timeline.total(name, began)));
    let totals = [("proving", ready), ("total", began)];
    let totals = totals.map(|(name, since)| (name, since.elapsed().as_secs_f64()));
    say_times(start.into_iter().chain(timeline.stages(began)).chain(totals));
    Ok(proof)
}

fn prove_remotely(
    address: &str,
    id: CircuitId,
    submission: Submission,
    began: Instant,
) -> Result<Vec<u8>> {
    let client = Client::connect(address)?;
    let activity = Activity::new(format!("Proving {id} at {address}"));
    let devices = client.devices()?;
    let Answer { proof, provenance, times, .. } = client.prove(submission)?;
    drop(activity);
    warn_if_unofficial(provenance);
    say(format_args!("Proved and verified {id} at {address}, on {}", devices.join(", ")));
    say_times(times.into_iter().chain([("total", began.elapsed().as_secs_f64())]));
    Ok(proof)
}

fn say_times(times: impl Iterator<Item = (&'static str, f64)>) {
    times.for_each(|(name, time)| say(format_args!("  {name:<10}{:>10}", seconds(time))));
}
