//! `cuzk memcheck`: what this machine offers.

use std::path::PathBuf;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::Args;
use cuzk::host::HostMemory;
use cuzk::{BackendChoice, Device, DeviceMemory, Options};
use cuzk_daemon::{CONFIG_HELP, Overrides, uuid};
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use crate::args::config;
use crate::files::kernel_cache;
use crate::terminal::{note, say};

#[derive(Args)]
pub struct Memcheck {
    #[arg(short, long, value_name = "FILE", help = CONFIG_HELP)]
    config: Option<PathBuf>,
    /// Whose devices to list [default: CUDA's, else OpenCL's GPUs]
    #[arg(long)]
    backend: Option<BackendChoice>,
    /// Print JSON, not a table
    #[arg(long)]
    json: bool,
}

impl Memcheck {
    pub fn run(self) -> Result<()> {
        let host = HostMemory::read().context("cannot read the host's memory")?;
        let config = config(Overrides { config: self.config, ..Overrides::default() })?;
        config.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
        config.check()?;
        let budget = config.memory_budget();
        let budget = budget.inspect_err(|why| note(format_args!("warning: {why}"))).unwrap_or(0);
        let devices = cuzk::devices(self.backend.unwrap_or_default())?.value;
        let gpus = devices.into_iter().filter(|device| device.backend != "cpu");
        let gpus: Vec<_> = gpus.map(|device| (try_card(&device), device)).collect();
        // Opening a card pins its transfer buffers through the driver, which no ulimit binds.
        let can_pin = gpus.iter().any(|(card, _)| card.is_some_and(|card| card.pinned_host > 0));
        let memlock = getrlimit(Resource::Memlock).current;

        if self.json {
            let gpu = |(card, device): &(Option<DeviceMemory>, Device)| {
                json!({
                    "backend": device.backend, "index": device.index,
                    "name": device.name, "uuid": uuid(device),
                    "vram_total_bytes": card.map(|card| card.total),
                    "vram_free_bytes": card.map(|card| card.free + card.allocated),
                })
            };
            say(json!({
                "memory": {
                    "host_bytes": host.host,
                    "cgroup_limit_bytes": host.cgroup_limit,
                    "budget_bytes": budget,
                },
                "memlock_limit_bytes": memlock,
                "can_pin": can_pin,
                "gpus": Value::from_iter(gpus.iter().map(gpu)),
            }));
            return Ok(());
        }
        let sizes = [
            ("host memory", Some(host.host)),
            ("cgroup limit", host.cgroup_limit),
            ("budget", Some(budget)),
            ("memlock limit", memlock),
        ];
        for (name, bytes) in sizes {
            say(format_args!(
                "{name:<16}{}",
                bytes.map_or("none".into(), |b| ByteSize(b).to_string())
            ));
        }
        say(format_args!("{:<16}{}", "can pin", if can_pin { "yes" } else { "no" }));
        for (card, device) in &gpus {
            let memory = card.map_or("cannot be opened".to_owned(), |card| {
                format!("{} of {} free", ByteSize(card.free + card.allocated), ByteSize(card.total))
            });
            let uuid = uuid(device).unwrap_or_else(|| "no UUID".to_owned());
            say(format_args!("GPU {:<12}{device}, {uuid}, {memory}", device.index));
        }
        Ok(())
    }
}

fn try_card(device: &Device) -> Option<DeviceMemory> {
    let mut options = Options::default().on(device).ok()?;
    options.kernel_cache = kernel_cache();
    let opened =
        cuzk::open(options).inspect_err(|why| note(format_args!("warning: {device}: {why}")));
    opened.ok()?.value.memory()
}
