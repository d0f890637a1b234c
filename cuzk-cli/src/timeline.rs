//! Records the `tracing` spans of a run, for a table of stages and for Perfetto.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use crate::terminal::note;

/// The stages of a proof that run on the device.
pub const DEVICE_STAGES: [&str; 8] =
    ["upload", "matrices", "ntt", "msm_h", "msm_l", "msm_a", "msm_b1", "msm_b2"];

#[derive(Clone)]
pub struct Timeline {
    pub origin: Instant,
    spans: Arc<Mutex<Vec<Record>>>,
}

struct Record {
    name: &'static str,
    fields: Map<String, Value>,
    start: Instant,
    length: Duration,
}

fn ours(level: Level) -> Targets {
    Targets::new().with_target("cuzk", level)
}

/// Prints the libraries' warnings as the command prints its own, clear of any progress bar.
struct Warnings;

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = "warning:".to_owned();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => line += &format!(" {value:?}"),
            name => line += &format!(" {name}={value:?}"),
        });
        note(line);
    }
}

fn warnings<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    Warnings.with_filter(ours(Level::WARN))
}

/// For a process that lives too long to keep every span.
pub fn print_warnings() {
    tracing_subscriber::registry().with(warnings()).init();
}

impl Timeline {
    /// Records the process's spans from now on, and prints its warnings.
    pub fn install(level: Level) -> Self {
        let timeline = Self { origin: Instant::now(), spans: Arc::default() };
        let spans = timeline.clone().with_filter(ours(level));
        tracing_subscriber::registry().with(spans).with(warnings()).init();
        timeline
    }

    /// The seconds in spans of this name that began at `since` or later.
    pub fn total(&self, name: &str, since: Instant) -> f64 {
        let spans = self.spans.lock();
        let spans = spans.iter().filter(|span| span.name == name && span.start >= since);
        spans.map(|span| span.length).sum::<Duration>().as_secs_f64()
    }

    /// The seconds in each stage of proving, from request to verified proof.
    pub fn stages(&self, since: Instant) -> Vec<(&'static str, f64)> {
        let names = ["parse", "witness"].into_iter().chain(DEVICE_STAGES).chain(["verify", "join"]);
        names.map(|name| (name, self.total(name, since))).collect()
    }

    /// Chrome's trace format. Spans move between a pool's threads, so a track is one kind of
    /// work, with more tracks where spans of that kind overlap.
    pub fn to_trace(&self) -> Value {
        let mut spans = self.spans.lock();
        spans.sort_by_key(|span| span.start);
        let mut tracks: Vec<(&str, Instant)> = Vec::new();
        let mut events = Vec::new();
        for span in spans.iter() {
            let kind = if DEVICE_STAGES.contains(&span.name) { "device" } else { span.name };
            let free = tracks.iter().position(|&(other, end)| other == kind && end <= span.start);
            let track = free.unwrap_or_else(|| {
                tracks.push((kind, span.start));
                tracks.len() - 1
            });
            tracks[track].1 = span.start + span.length;
            events.push(json!({
                "ph": "X", "pid": 1, "tid": track + 1, "name": span.name, "args": span.fields,
                "ts": (span.start - self.origin).as_micros(), "dur": span.length.as_micros(),
            }));
        }
        events.extend((1..).zip(&tracks).map(|(track, (kind, _))| {
            json!({ "ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": { "name": kind } })
        }));
        json!({ "traceEvents": events })
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Timeline {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut fields = Map::new();
        attributes.record(&mut |field: &Field, value: &dyn Debug| {
            fields.insert(field.name().to_owned(), format!("{value:?}").into());
        });
        let start = Instant::now();
        let length = Duration::ZERO;
        span.extensions_mut().insert(Record { name: span.name(), fields, start, length });
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if let Some(record) = context.span(&id).and_then(|span| span.extensions_mut().remove()) {
            let record: Record = record;
            self.spans.lock().push(Record { length: record.start.elapsed(), ..record });
        }
    }
}
