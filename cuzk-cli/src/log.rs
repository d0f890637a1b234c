//! The log of a long-lived command, which goes to standard error and never waits for its reader.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cuzk_daemon::LogFormat;
use tracing::level_filters::LevelFilter;
use tracing::{error, warn};
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

/// The lines that are kept for a slow reader. Further ones are dropped and counted.
const BUFFERED_LINES: usize = 4096;

/// The time that a process which has stopped gives its log.
const LAST_WORDS: Duration = Duration::from_secs(3);

/// Writes the last lines. That waits for the log's reader, as does printing the error in
/// `outcome`, so the process is ended if they take too long.
pub fn finish(last_lines: WorkerGuard, outcome: Result<()>) -> Result<()> {
    let code = outcome.is_err().into();
    thread::Builder::new().spawn(move || {
        thread::sleep(LAST_WORDS);
        std::process::exit(code)
    })?;
    drop(last_lines);
    outcome
}

/// The filter for `level` or `RUST_LOG`, and a warning if the latter may be a slip.
pub fn filter(level: &str) -> Result<(EnvFilter, Option<String>)> {
    let from_env = std::env::var("RUST_LOG").ok().filter(|level| !level.trim().is_empty());
    let level = from_env.as_deref().unwrap_or(level).trim();
    let wrong = || format!("{level:?} is not a log level; use info, debug or the like");
    let as_level = level.to_lowercase().replace("warning", "warn").parse::<LevelFilter>();
    // A filter takes any other word for a module's name, and would then log nothing of ours.
    let is_doubtful =
        as_level.is_err() && !level.contains(['=', ',']) && !level.starts_with("cuzk");
    let filter = match as_level {
        // Filecoin's library says a great deal at `info`.
        Ok(level) => format!("{},cuzk={level}", level.min(LevelFilter::WARN)),
        Err(_) if is_doubtful => format!("warn,cuzk=info,{level}"),
        Err(_) => level.to_owned(),
    };
    ensure!(!is_doubtful || from_env.is_some(), wrong());
    let doubt = || format!("RUST_LOG is taken for a module's name, since {}", wrong());
    Ok((EnvFilter::try_new(filter).with_context(wrong)?, is_doubtful.then(doubt)))
}

/// Gives the count of dropped lines, and a guard whose drop writes the last of the others.
pub fn start(level: &str, format: LogFormat) -> Result<(ErrorCounter, WorkerGuard)> {
    let (filter, doubt) = filter(level)?;
    let queue =
        NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES).thread_name("cuzk-log");
    let (writer, guard) = queue.finish(io::stderr());
    let dropped = writer.error_counter();
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    let log = log.log_internal_errors(false).with_writer(writer);
    match format {
        LogFormat::Text => log.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().init(),
    }
    // The usual hook writes to standard error itself, and would wait for the reader.
    std::panic::set_hook(Box::new(|panic| error!("a thread {panic}")));
    doubt.inspect(|doubt| warn!("{doubt}"));
    Ok((dropped, guard))
}
