//! Chooses cases and backends, runs them, and reports.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use cuzk_core::Groth16;
use cuzk_cpu::Cpu;

use crate::backends::{Configuration, Open, Weight};
use crate::cases::{self, Case, Context, Needs};

/// Checks every backend present against blstrs, bellperson and Filecoin's verifier.
#[derive(clap::Parser)]
#[command(name = "cuzk-conformance")]
pub struct Options {
    /// Run only the cases whose names contain one of these
    filters: Vec<String>,
    /// Leave out the cases whose names contain this
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,
    /// Use only these backends
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    backend: Vec<String>,
    /// Use these backends, and fail if one cannot run
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    require: Vec<String>,
    /// Leave out the configurations that force a GPU to split and stream its points
    #[arg(long)]
    plain: bool,
    /// Run only the small cases, which suit a sanitizer
    #[arg(long, group = "weight")]
    small: bool,
    /// Run only the small and medium cases
    #[arg(long, group = "weight")]
    quick: bool,
    /// Also run the cases that take minutes
    #[arg(long, group = "weight")]
    slow: bool,
    /// Keep development keys in this folder, and use those that are there
    #[arg(long, value_name = "DIR")]
    keys: Option<PathBuf>,
    /// Seeds every random input
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Name the chosen cases and stop
    #[arg(long)]
    list: bool,
    /// Be the child process in which Filecoin's library verifies
    #[cfg(feature = "filecoin")]
    #[arg(long, hide = true, value_name = "DIR")]
    judge: Option<PathBuf>,
}

impl Options {
    fn wants(&self, case: &Case) -> bool {
        let named = |texts: &[String]| texts.iter().any(|text| case.name.contains(text));
        (self.filters.is_empty() || named(&self.filters))
            && !named(&self.skip)
            && (!self.small || case.weight == Weight::Small)
            && (!self.quick || case.weight <= Weight::Medium)
            && (self.slow || case.weight < Weight::Slow)
    }
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
    skipped: usize,
}

// Standard output is flushed at each line, so a crash loses no report.
impl Tally {
    fn pass(&mut self, backend: &str, case: &str, started: Instant) {
        self.passed += 1;
        println!("ok    {backend:<30} {case:<36} {:>7.2} s", started.elapsed().as_secs_f64());
    }

    fn fail(&mut self, backend: &str, case: &str, cause: &anyhow::Error) {
        self.failed += 1;
        println!("FAIL  {backend:<30} {case:<36} {cause:#}");
    }

    fn skip(&mut self, backend: &str, case: &str, cause: &str) {
        self.skipped += 1;
        println!("skip  {backend:<30} {case:<36} {cause}");
    }
}

/// Runs the suite on `backends`, of which the fastest is first. It succeeds if something passed and nothing failed.
pub fn run(options: &Options, backends: &[(&str, Open)]) -> Result<ExitCode> {
    #[cfg(feature = "filecoin")]
    if let Some(folder) = &options.judge {
        return cases::filecoin::judge(folder);
    }
    let known: Vec<_> = backends.iter().map(|(name, _)| *name).collect();
    for name in options.backend.iter().chain(&options.require) {
        ensure!(known.contains(&&**name), "{name:?} is not one of the backends {known:?}");
    }
    let cases: Vec<_> = cases::all().into_iter().filter(|case| options.wants(case)).collect();
    if options.list {
        cases.iter().for_each(|case| println!("{:<36} {:?}", case.name, case.weight));
        return Ok(ExitCode::SUCCESS);
    }
    let mut tally = Tally::default();
    let backends = open_backends(backends, options, &mut tally);
    let scratch = tempfile::tempdir()?;
    let cpu = Groth16::new(Cpu::default())?;
    let real = backends.iter().find(|(_, configuration)| !configuration.emulated);
    let context = Context {
        seed: options.seed,
        key_folder: options.keys.as_deref().unwrap_or(scratch.path()),
        fastest: real.map_or(&cpu, |(_, configuration)| configuration.subject.prover()),
    };
    for case in &cases {
        run_case(case, &context, &backends, options, &mut tally);
    }
    let Tally { passed, failed, skipped } = tally;
    if passed + failed == 0 {
        println!("No case ran. --list names the cases that the options choose.");
    }
    println!("{passed} passed, {failed} failed, {skipped} skipped");
    Ok(if failed == 0 && passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn open_backends(
    backends: &[(&str, Open)],
    options: &Options,
    tally: &mut Tally,
) -> Vec<(String, Configuration)> {
    let mut opened = Vec::new();
    for &(name, open) in backends {
        let among = |names: &[String]| names.iter().any(|other| other == name);
        if !(options.backend.is_empty() || among(&options.backend) || among(&options.require)) {
            continue;
        }
        let started = Instant::now();
        match guarded(|| Ok(open(!options.plain)?)) {
            Ok(configurations) => {
                let device = configurations[0].subject.prover().device().name;
                println!(
                    "open  {name:<30} {device:<36} {:>7.2} s",
                    started.elapsed().as_secs_f64()
                );
                let named = |each: Configuration| (format!("{name}{}", each.suffix), each);
                opened.extend(configurations.into_iter().map(named));
            }
            Err(cause) => match cause.downcast_ref() {
                Some(cuzk_core::Error::Unavailable { cause, .. }) if !among(&options.require) => {
                    tally.skip(name, "every case", cause)
                }
                _ => tally.fail(name, "every case", &cause),
            },
        }
    }
    opened
}

fn run_case(
    case: &Case,
    context: &Context,
    backends: &[(String, Configuration)],
    options: &Options,
    tally: &mut Tally,
) {
    let suits = |configuration: &Configuration| {
        configuration.weights.contains(&case.weight)
            && match case.needs {
                Needs::Fields => {
                    configuration.suffix.is_empty() && configuration.subject.has_own_fields()
                }
                Needs::Arithmetic => configuration.suffix.is_empty(),
                Needs::Points => true,
                Needs::OwnMemory => {
                    configuration.suffix.is_empty()
                        && configuration.subject.prover().memory().is_some()
                }
            }
    };
    let mut chosen = Vec::new();
    for (name, configuration) in backends.iter().filter(|(_, configuration)| suits(configuration)) {
        if configuration.emulated && case.weight >= Weight::Large && !options.slow {
            tally.skip(name, &case.name, "the device is no GPU; --slow runs it");
        } else {
            chosen.push((name, &*configuration.subject));
        }
    }
    if chosen.is_empty() {
        return;
    }
    let started = Instant::now();
    let check = match guarded(|| (case.prepare)(context)) {
        Ok(check) => check,
        Err(cause) => return tally.fail("(reference)", &case.name, &cause),
    };
    let seconds = started.elapsed().as_secs_f64();
    if seconds > 1.0 {
        println!("      {:<30} {:<36} {seconds:>7.2} s", "(reference)", case.name);
    }
    for (name, subject) in chosen {
        let started = Instant::now();
        match guarded(|| check(subject)) {
            Ok(()) => tally.pass(name, &case.name, started),
            Err(cause) => tally.fail(name, &case.name, &cause),
        }
    }
}

fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("it panicked")))
}
