//! The benchmark of whole proofs: requests first, then the key, one sector alone, and the rest.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cuzk::filecoin::KeyFolder;
use cuzk::filecoin::parts::stand_in_sectors;
use cuzk::{Progress, Synthesis};
use cuzk_daemon::MemorySample;

use super::keys::Source;
use super::local::{Local, single_core_witness};
use super::memory::watch;
use super::report::Report;
use super::workload::{Answer, Fixtures, Workload};
use super::{Bench, Settings, remote, room};
use crate::pipeline::joined;
use crate::terminal::{Activity, note};
use crate::timeline::Timeline;

/// What is measured: a device here, or a daemon.
pub struct Subject<'a> {
    /// From a sector's request bytes to its verified proof.
    pub prove: &'a (dyn Fn(usize, Progress) -> Result<Answer> + Sync),
    pub sample: &'a (dyn Fn() -> Option<MemorySample> + Sync),
    pub free_vram: &'a dyn Fn() -> Option<u64>,
}

pub fn run(bench: &Bench) -> Result<()> {
    if let Some(folder) = &bench.out {
        KeyFolder::new(folder).check_not_production()?;
        std::fs::create_dir_all(folder).with_context(|| format!("cannot make {folder:?}"))?;
    }
    let runs: Vec<_> = [&bench.settings].into_iter().chain(&bench.also).collect();
    ensure!(
        bench.request.is_none() || !runs.iter().any(|settings| settings.cc),
        "--cc is for fixtures; leave it out with --request"
    );
    ensure!(
        !bench.reference || bench.daemon.is_none() || bench.common.folder().is_some(),
        "--reference needs the daemon's verifying key; name its key folder with --params"
    );
    let makes_its_key = bench.daemon.is_none() && bench.common.folder().is_none();
    if let Some(id) = bench.id.filter(|_| makes_its_key) {
        let prepared = runs.iter().any(|settings| settings.setup.prepared);
        room::check(&[room::Wanted { id, prepared }])?;
    }
    bench.common.traced(|timeline| {
        let mut runner =
            Runner { bench, timeline, fixtures: Fixtures::default(), local: None, is_first: true };
        bench.common.run_each(&runs, |settings, is_last| runner.run(settings, is_last))
    })
}

/// What the runs of one command share.
struct Runner<'a> {
    bench: &'a Bench,
    timeline: &'a Timeline,
    fixtures: Fixtures,
    local: Option<Local>,
    is_first: bool,
}

impl Runner<'_> {
    fn run(&mut self, settings: &Settings, is_last: bool) -> Result<Report> {
        let bench = self.bench;
        let timeline = self.timeline;
        let began = Instant::now();
        let one_is_enough = bench.request.is_some() || bench.non_interactive;
        let sectors = settings.sectors.unwrap_or(if one_is_enough { 1 } else { 5 });
        let mut workload = match &bench.request {
            Some(path) => Workload::from_file(path, bench.id, bench.identity)?,
            None => {
                let id = bench.id.context("name a circuit or a --request")?;
                let each = if bench.non_interactive { stand_in_sectors(id)? } else { 1 };
                let count = each * sectors as usize;
                let workload = self.fixtures.workload(id, settings.cc, count, bench.identity)?;
                if bench.non_interactive { workload.non_interactive()? } else { workload }
            }
        };
        let mut report = Report {
            circuit: workload.id.to_string(),
            cc: settings.cc,
            vram_limit_bytes: settings.setup.device.vram_limit.map(|limit| limit.as_u64()),
            host_threads: rayon::current_num_threads(),
            partitions: workload.first.partitions(),
            sectors: sectors as usize,
            fixture_seconds: began.elapsed().as_secs_f64(),
            ..Report::default()
        };
        let is_first = std::mem::take(&mut self.is_first);
        let answers = if let Some(address) = &bench.daemon {
            remote::run(bench, address, &mut workload, timeline, &mut report)?
        } else {
            let source = || Local::new(Source::new(workload.id, bench.common.folder()));
            let local = self.local.get_or_insert_with(source);
            let answers = local.run(settings, is_last, &mut workload, timeline, &mut report)?;
            if is_first && !bench.no_single_core {
                report.single_core_witness_seconds = Some(single_core_witness(&workload.first)?);
            }
            answers
        };
        // A later run does not start from nothing.
        report.first_proof_seconds.take_if(|_| !is_first);
        if bench.reference {
            report.accepted_by_filecoin = workload.judge(&answers)?;
        }
        if let Some(folder) = bench.out.as_ref().filter(|_| is_last) {
            // The figures matter more than the files, so they are not lost with them.
            workload.keep(folder, &answers).inspect_err(|_| note(&report))?;
        }
        Ok(report)
    }
}

/// Proves the first sector alone, then all of them. Gives the last proofs, and when they began.
pub fn measure(
    subject: &Subject,
    settings: &Settings,
    began: Instant,
    report: &mut Report,
) -> Result<(Vec<Answer>, Instant)> {
    let (measured, usage) = watch(subject.sample, || {
        if settings.no_alone {
            return sustain(subject, report);
        }
        let activity = Activity::new("Proving one sector alone");
        let since = Instant::now();
        let answer = (subject.prove)(0, activity.progress())?;
        report.alone_seconds = Some(answer.seconds);
        report.first_proof_seconds = Some(began.elapsed().as_secs_f64());
        report.free_vram_after_first_bytes = (subject.free_vram)();
        report.verified_proofs = 1;
        drop(activity);
        if report.sectors > 1 { sustain(subject, report) } else { Ok((vec![answer], since)) }
    });
    report.free_vram_after_last_bytes = (subject.free_vram)();
    report.usage = usage;
    measured
}

fn sustain(subject: &Subject, report: &mut Report) -> Result<(Vec<Answer>, Instant)> {
    let prove = subject.prove;
    let sectors = report.sectors;
    let activity = Activity::new(format!("Proving {sectors} sectors"));
    let progress = activity.progress();
    let done = AtomicUsize::new(0);
    let since = Instant::now();
    let answers = in_order(sectors, report.concurrency, |sector| {
        let answer = prove(sector, Progress::default())?;
        progress.report(done.fetch_add(1, Ordering::Relaxed) as u64 + 1, sectors as u64);
        Ok(answer)
    })?;
    report.sustained_seconds = Some(since.elapsed().as_secs_f64() / sectors as f64);
    report.slowest_seconds = answers.iter().map(|answer| answer.seconds).reduce(f64::max);
    report.verified_proofs += sectors;
    Ok((answers, since))
}

/// `work(i)` for each `i` below `count`, on so many threads, until one fails.
pub fn in_order<T: Send>(
    count: usize,
    threads: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let turns = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let stop = |_: &_| next.store(count, Ordering::Relaxed);
        let run = |index| (index, work(index).inspect_err(stop));
        indices.take_while(|&index| index < count).map(run).collect::<Vec<_>>()
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..threads.min(count)).map(|_| scope.spawn(turns)).collect();
        threads.into_iter().flat_map(|thread| joined(thread.join())).collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
