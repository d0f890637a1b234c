//! What a benchmark of whole proofs found, as JSON and as a table.

use std::fmt::{self, Display};

use bytesize::ByteSize;
use cuzk::batch::status;
use serde::{Serialize, Serializer};

use super::Settings;
use super::memory::{Level, Usage};
use crate::terminal::seconds;
use crate::timeline::DEVICE_STAGES;

#[derive(Default, Serialize)]
pub struct Report {
    pub circuit: String,
    pub cc: bool,
    pub device: String,
    pub vram_limit_bytes: Option<u64>,
    pub host_threads: usize,
    pub partitions: usize,
    pub sectors: usize,
    pub batch: usize,
    pub concurrency: usize,
    pub verified_proofs: usize,
    pub accepted_by_filecoin: usize,
    pub alone_seconds: Option<f64>,
    /// The time of all the sectors, proved with several open at once, over their number.
    pub sustained_seconds: Option<f64>,
    /// The longest that one of those requests was open.
    pub slowest_seconds: Option<f64>,
    /// For one sector, of the sustained run if there was one.
    #[serde(serialize_with = "as_map")]
    pub stage_seconds: Vec<(&'static str, f64)>,
    pub single_core_witness_seconds: Option<f64>,
    pub fixture_seconds: f64,
    pub key_seconds: Option<f64>,
    pub prepare_seconds: Option<f64>,
    /// Opening the device, recording the shape and loading the key, but not making the key.
    pub ready_seconds: Option<f64>,
    #[serde(serialize_with = "as_map")]
    pub ready_stage_seconds: Vec<(&'static str, f64)>,
    /// From the start of the command to the first verified proof.
    pub first_proof_seconds: Option<f64>,
    #[serde(flatten)]
    pub key: KeyReport,
    #[serde(flatten)]
    pub usage: Option<Usage>,
    pub free_vram_after_first_bytes: Option<u64>,
    pub free_vram_after_last_bytes: Option<u64>,
}

/// A key's form, and where its points are. A daemon's are not known.
#[derive(Default, Serialize)]
pub struct KeyReport {
    prepared: Option<bool>,
    resident_bytes: Option<u64>,
    streamed_bytes: Option<u64>,
    /// What each pass reads from the disk.
    disk_bytes: Option<u64>,
}

impl From<&status::KeyStatus> for KeyReport {
    fn from(key: &status::KeyStatus) -> Self {
        Self {
            prepared: Some(key.is_prepared),
            resident_bytes: key.placement.map(|placement| placement.resident_bytes),
            streamed_bytes: key.placement.map(|placement| placement.streamed_bytes),
            disk_bytes: Some(key.disk_bytes),
        }
    }
}

impl KeyReport {
    pub fn describe(&self) -> Option<String> {
        let form = if self.prepared? { "prepared" } else { "plain" };
        let [resident, streamed, disk] =
            [self.resident_bytes?, self.streamed_bytes?, self.disk_bytes?].map(ByteSize);
        Some(format!("{form}: {resident} resident, {streamed} streamed, {disk} a pass from disk"))
    }
}

/// Writes a line for each row that has a value.
pub fn write_rows<'a>(
    f: &mut fmt::Formatter<'_>,
    rows: impl IntoIterator<Item = (&'a str, Option<String>)>,
) -> fmt::Result {
    let mut rows = rows.into_iter().filter_map(|(name, value)| Some((name, value?)));
    rows.try_for_each(|(name, value)| write!(f, "\n{name:<22}{value}"))
}

pub fn usage_rows(usage: Option<&Usage>) -> [(&'static str, Option<String>); 4] {
    let level = |of: fn(&Usage) -> Level| {
        let Level { average, peak } = of(usage?);
        Some(format!("{} average, {} peak", ByteSize(average), ByteSize(peak)))
    };
    let peak_vram = usage.map(|usage| usage.peak_vram_bytes).filter(|&peak| peak > 0);
    [
        ("host RSS", level(|usage| usage.rss_bytes)),
        ("  anonymous + pinned", level(|usage| usage.anonymous_and_pinned_bytes)),
        ("  mapped files", level(|usage| usage.mapped_bytes)),
        ("peak VRAM", peak_vram.map(|peak| ByteSize(peak).to_string())),
    ]
}

pub fn limit_row(bytes: Option<u64>) -> (&'static str, Option<String>) {
    ("VRAM limit", bytes.map(|limit| ByteSize(limit).to_string()))
}

pub fn verdict_row(count: usize) -> (&'static str, Option<String>) {
    ("Filecoin's library", (count > 0).then(|| format!("accepts {count} of {count} proofs")))
}

fn as_map<S: Serializer>(pairs: &[(&str, f64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().copied())
}

fn list(stages: &[(&str, f64)]) -> String {
    let stages = stages.iter().map(|(name, time)| format!("{name} {}", seconds(*time)));
    stages.collect::<Vec<_>>().join(", ")
}

impl Report {
    /// Enough requests are kept open for the next batch to be full when one ends.
    pub(super) fn set_batch(&mut self, batch: usize, settings: &Settings) {
        self.batch = batch;
        self.concurrency = settings.concurrency.map_or(batch.saturating_mul(2) | 1, usize::from);
    }

    fn time_rows(&self) -> Vec<(&str, Option<String>)> {
        let (device, host): (Vec<_>, Vec<_>) =
            self.stage_seconds.iter().copied().partition(|(name, _)| DEVICE_STAGES.contains(name));
        let busy = seconds(device.iter().map(|(_, time)| time).sum());
        let (sums, rest): (Vec<_>, Vec<_>) =
            device.into_iter().partition(|(name, _)| name.starts_with("msm"));
        let Self { sectors, batch, concurrency, .. } = self;
        let sustained = self.sustained_seconds.zip(self.slowest_seconds).map(|(mean, slowest)| {
            let mean = seconds(mean);
            let slowest = seconds(slowest);
            format!(
                "{mean} a sector over {sectors}; batches of {batch}, {concurrency} open at once, \
                 slowest {slowest}"
            )
        });
        let stages = if rest.is_empty() { "daemon, a sector" } else { "host, a sector" };
        let ready = |time| format!("{} ({})", seconds(time), list(&self.ready_stage_seconds));
        vec![
            ("sustained", sustained),
            ("one sector alone", self.alone_seconds.map(seconds)),
            (stages, Some(list(&host))),
            ("device, a sector", (!rest.is_empty()).then(|| format!("{busy}: {}", list(&rest)))),
            ("", (!sums.is_empty()).then(|| list(&sums))),
            (
                "witness, one core",
                self.single_core_witness_seconds.map(|time| seconds(time) + " a partition"),
            ),
            ("making the requests", Some(seconds(self.fixture_seconds))),
            ("making the key", self.key_seconds.map(seconds)),
            ("preparing the key", self.prepare_seconds.map(seconds)),
            ("start to ready", self.ready_seconds.map(ready)),
            ("start to first proof", self.first_proof_seconds.map(seconds)),
        ]
    }

    fn free_vram(&self) -> Option<String> {
        let first = self.free_vram_after_first_bytes?;
        let last = self.free_vram_after_last_bytes?;
        Some(format!(
            "{} MiB after the first sector, {} MiB after the last",
            first >> 20,
            last >> 20
        ))
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { circuit, device, partitions, verified_proofs, .. } = self;
        let data = if self.cc { " with no data" } else { "" };
        write!(
            f,
            "{circuit}{data} on {device}; partitions: {partitions}, verified proofs: {verified_proofs}"
        )?;
        write_rows(f, self.time_rows())?;
        write_rows(f, [("key", self.key.describe()), limit_row(self.vram_limit_bytes)])?;
        write_rows(f, usage_rows(self.usage.as_ref()))?;
        write_rows(f, [("free VRAM", self.free_vram()), verdict_row(self.accepted_by_filecoin)])
    }
}
