//! `cuzk bench mixed`: both PoSts while sectors are sealing, on one device, as the daemon runs them.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use cuzk::batch::{Role, Scheduler, Worker};
use cuzk::filecoin::parts::KeyStore;
use cuzk::filecoin::{CircuitId, FilecoinProver, Kind};
use cuzk::{Progress, Prover};
use serde::Serialize;

use super::keys::Source;
use super::memory::{Usage, sample_here, ticks, warn_if_shared, watch};
use super::report::{KeyReport, limit_row, usage_rows, verdict_row, write_rows};
use super::room;
use super::run::in_order;
use super::settings::{self, ALSO_HELP, Common, Setup};
use super::workload::{Answer, Fixtures, Workload};
use crate::args::Identity;
use crate::params::Circuits;
use crate::pipeline::{joined, key_status};
use crate::terminal::{Activity, seconds};

const WINDOW_POSTS: usize = 2;
/// The time from one WinningPoSt's proof to the next request.
const WINNING_PAUSE: Duration = Duration::from_millis(500);
/// A key takes the card from another by its second use, so its third is its best.
const RUNS_ALONE: usize = 3;

#[derive(Args)]
pub struct Mixed {
    /// The sector size, such as 32GiB
    #[arg(value_name = "SIZE")]
    circuits: Circuits,
    #[command(flatten)]
    common: Common,
    /// How many sectors are sealing
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=1000))]
    sectors: u32,
    /// Have Filecoin's own library verify the proofs of the mixed load afterwards
    #[arg(long)]
    reference: bool,
    #[arg(
        long, value_name = "OPTIONS", help = ALSO_HELP, allow_hyphen_values = true,
        value_parser = settings::parse::<Setup>
    )]
    also: Vec<Setup>,
    #[command(flatten, next_help_heading = "Options of one run")]
    setup: Setup,
}

/// One kind of proof in the load.
struct Part {
    source: Arc<Source>,
    workload: Workload,
}

#[derive(Default, Serialize)]
struct Report {
    device: String,
    vram_limit_bytes: Option<u64>,
    sectors: usize,
    sector_alone_seconds: f64,
    window_post_alone_seconds: f64,
    window_post_seconds: Vec<f64>,
    winning_posts: usize,
    slowest_winning_post_seconds: f64,
    /// From the first sector's request to the last proof of a sector or a WindowPoSt.
    all_seconds: f64,
    /// The sum of the times that the same jobs take alone.
    all_alone_seconds: f64,
    accepted_by_filecoin: usize,
    porep_key: KeyReport,
    window_post_key: KeyReport,
    #[serde(flatten)]
    usage: Option<Usage>,
}

impl Mixed {
    pub fn run(&self) -> Result<()> {
        let ids = &self.circuits.0;
        let runs: Vec<_> = [&self.setup].into_iter().chain(&self.also).collect();
        if self.common.folder().is_none() {
            let prepared = runs.iter().any(|setup| setup.prepared);
            let wanted = |&id: &CircuitId| room::Wanted {
                id,
                prepared: prepared && id.kind() == Kind::Porep,
            };
            let used = ids.iter().filter(|id| id.kind() != Kind::Snap);
            room::check(&used.map(wanted).collect::<Vec<_>>())?;
        }
        let part = |kind, requests| -> Result<Part> {
            let id = ids.iter().find(|id| id.kind() == kind);
            let id = *id.context("give a sector size, such as 32GiB, and not one circuit")?;
            let identity = Identity { miner: None, sector: None };
            let workload = Fixtures::default().workload(id, false, requests, identity)?;
            Ok(Part { source: Source::new(id, self.common.folder()), workload })
        };
        self.common.traced(|_| {
            let parts = [
                part(Kind::WinningPost, 1)?,
                part(Kind::Porep, self.sectors as usize)?,
                part(Kind::WindowPost, 1)?,
            ];
            self.common.run_each(&runs, |setup, _| self.measure(&parts, setup))
        })
    }

    fn measure(&self, parts: &[Part; 3], setup: &Setup) -> Result<Report> {
        let device = setup.device.open()?;
        warn_if_shared(device.memory());
        let urgent = Worker::new(setup.device.open_urgent(&*device)?, Role::Urgent);
        let scheduler = Scheduler::new(setup.config(), [device.clone().into(), urgent])?;
        let keys = Arc::new(KeyStore::pinned());
        let prover = &FilecoinProver::with_store(scheduler, keys.clone());
        parts.iter().try_for_each(|part| part.load(&*device, prover, &keys, setup))?;
        let [winning, sealing, window] = parts;
        winning.call(prover, 0)?;
        let sectors = self.sectors as usize;
        let sector_alone = sealing.alone(prover, RUNS_ALONE - 1)?;

        let activity = Activity::new("Proving the mixed load");
        let pause = Duration::from_secs_f64(sector_alone / 3.0);
        let sample = || sample_here(device.memory());
        let (load, usage) = watch(sample, || mix(prover, parts, sectors, pause));
        let ([winning_posts, sealed, window_posts], all_seconds) = load?;
        drop(activity);
        let porep_key = key_status(prover, sealing.source.id)?;
        let window_post_key = key_status(prover, window.source.id)?;

        let window_alone = window.alone(prover, RUNS_ALONE)?;
        let times =
            |answers: &[Answer]| answers.iter().map(|answer| answer.seconds).collect::<Vec<_>>();
        let mut report = Report {
            device: device.device().to_string(),
            vram_limit_bytes: setup.device.vram_limit.map(|limit| limit.as_u64()),
            sectors,
            sector_alone_seconds: sector_alone,
            window_post_alone_seconds: window_alone,
            window_post_seconds: times(&window_posts),
            winning_posts: winning_posts.len(),
            slowest_winning_post_seconds: times(&winning_posts).into_iter().fold(0.0, f64::max),
            all_seconds,
            all_alone_seconds: sectors as f64 * sector_alone + WINDOW_POSTS as f64 * window_alone,
            accepted_by_filecoin: 0,
            porep_key: (&porep_key).into(),
            window_post_key: (&window_post_key).into(),
            usage,
        };
        let answers = parts.iter().zip([winning_posts, sealed, window_posts]);
        for (part, answers) in answers.filter(|_| self.reference) {
            report.accepted_by_filecoin += part.workload.judge(&answers)?;
        }
        Ok(report)
    }
}

/// Seals `sectors` at once, with a WindowPoSt after each of two pauses and WinningPoSts
/// throughout. Gives the answers of each kind, and the seconds until the last.
fn mix(
    prover: &FilecoinProver,
    [winning, sealing, window]: &[Part; 3],
    sectors: usize,
    pause: Duration,
) -> Result<([Vec<Answer>; 3], f64)> {
    let after_pause = |_| {
        thread::sleep(pause);
        window.call(prover, 0)
    };
    thread::scope(|scope| {
        let began = Instant::now();
        let (running, ticks) = ticks(WINNING_PAUSE);
        let winning_posts =
            scope.spawn(|| Result::from_iter(ticks.map(|()| winning.call(prover, 0))));
        let window_posts = scope.spawn(|| Result::from_iter((0..WINDOW_POSTS).map(after_pause)));
        let sealed = in_order(sectors, sectors, |sector| sealing.call(prover, sector))?;
        let window_posts = joined(window_posts.join())?;
        let all_seconds = began.elapsed().as_secs_f64();
        drop(running);
        Ok(([joined(winning_posts.join())?, sealed, window_posts], all_seconds))
    })
}

impl Part {
    /// `--prepared` speaks of the sealing key. A PoSt uses a prepared key if its folder has one.
    fn load(
        &self,
        device: &dyn Prover,
        prover: &FilecoinProver,
        keys: &KeyStore,
        setup: &Setup,
    ) -> Result<()> {
        let id = self.source.id;
        let setup =
            &Setup { prepared: setup.prepared && id.kind() == Kind::Porep, ..setup.clone() };
        let _activity = Activity::new(format!("Loading the {id} key"));
        keys.pin(id, self.source.key(setup), None);
        self.source.make(device, setup)?;
        prover.preload(id)?;
        self.source.status(prover, setup).map(drop)
    }

    fn call(&self, prover: &FilecoinProver, request: usize) -> Result<Answer> {
        self.workload.prove(prover, request, Progress::default())
    }

    /// The best of so many calls with nothing beside them.
    fn alone(&self, prover: &FilecoinProver, runs: usize) -> Result<f64> {
        let _activity = Activity::new(format!("Proving {} alone", self.source.id));
        (0..runs).try_fold(f64::INFINITY, |best, _| Ok(best.min(self.call(prover, 0)?.seconds)))
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, sectors, winning_posts, .. } = self;
        write!(
            f,
            "{sectors} sectors, {WINDOW_POSTS} WindowPoSts and {winning_posts} WinningPoSts on {device}"
        )?;
        let window_posts: Vec<_> = self.window_post_seconds.iter().copied().map(seconds).collect();
        let beside = |mixed: String, alone| Some(format!("{mixed}; alone, {}", seconds(alone)));
        let rows = [
            ("WindowPoSt", beside(window_posts.join(", then "), self.window_post_alone_seconds)),
            ("slowest WinningPoSt", Some(seconds(self.slowest_winning_post_seconds))),
            ("all jobs", beside(seconds(self.all_seconds), self.all_alone_seconds)),
            ("one sector alone", Some(seconds(self.sector_alone_seconds))),
            ("PoRep key", self.porep_key.describe()),
            ("WindowPoSt key", self.window_post_key.describe()),
            limit_row(self.vram_limit_bytes),
            verdict_row(self.accepted_by_filecoin),
        ];
        write_rows(f, rows.into_iter().chain(usage_rows(self.usage.as_ref())))
    }
}
