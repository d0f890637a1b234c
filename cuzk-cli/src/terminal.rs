//! Messages and progress bars. Bars are drawn on standard error, and only if it is a terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use cuzk::Progress;
use cuzk::filecoin::Provenance;
use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static STDOUT_IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Sends results to standard error from now on, since a file is being written to standard output.
pub fn give_up_stdout() {
    STDOUT_IS_TAKEN.store(true, Ordering::Relaxed);
}

/// Prints a result. A reader that has gone is no reason to abandon a proof.
pub fn say(line: impl Display) {
    if STDOUT_IS_TAKEN.load(Ordering::Relaxed) {
        return note(line);
    }
    let _ = BARS.suspend(|| writeln!(io::stdout(), "{line}"));
}

/// Prints a remark on standard error.
pub fn note(line: impl Display) {
    let _ = BARS.suspend(|| writeln!(io::stderr(), "{line}"));
}

pub fn warn_if_unofficial(provenance: Provenance) {
    if let Some(warning) = provenance.warning() {
        note(format_args!("warning: {warning}"));
    }
}

/// A time, to about three figures.
pub fn seconds(seconds: f64) -> String {
    match seconds {
        ..0.01 => format!("{:.2} ms", seconds * 1e3),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

/// Shows that work is going on, until it is dropped.
pub struct Activity(ProgressBar);

impl Activity {
    pub fn new(message: impl Into<String>) -> Self {
        let bar = BARS.add(ProgressBar::no_length().with_finish(ProgressFinish::AndClear));
        bar.set_style(style("{spinner} {msg} {elapsed}"));
        bar.set_message(message.into());
        bar.enable_steady_tick(Duration::from_millis(120));
        Self(bar)
    }

    /// Turns the spinner into a bar at the first report.
    pub fn progress(&self) -> Progress {
        let bar = self.0.clone();
        Progress::new(move |done, total| {
            if bar.length().is_none() {
                bar.set_style(style("{spinner} {msg} {elapsed} [{wide_bar}] {percent}%"));
                bar.set_length(total);
            }
            bar.set_position(done.max(bar.position()));
        })
    }

    /// For work that takes minutes: shows the time left too. Where no bar can be drawn, as in
    /// a service's log, it writes a line at each tenth.
    pub fn countdown(&self) -> Progress {
        let bar = self.0.clone();
        let message = self.0.message();
        let start = OnceLock::new();
        let tenths_told = AtomicU64::new(0);
        Progress::new(move |done, total| {
            // Work that is resumed starts part of the way, so the rate counts from there.
            let &(since, first) = start.get_or_init(|| (Instant::now(), done));
            let percent = 100 * done / total.max(1);
            let mut line = format!("{message}: {percent}%");
            if let Some(left) = time_left(since.elapsed(), first, done, total) {
                line += &format!(", about {} left", HumanDuration(left));
            }
            if !bar.is_hidden() {
                bar.set_message(line);
            } else if tenths_told.fetch_max(percent / 10, Ordering::Relaxed) < percent / 10 {
                note(line);
            }
        })
    }
}

/// How long the rest will take, if going from `first` to `done` took `spent`.
fn time_left(spent: Duration, first: u64, done: u64, total: u64) -> Option<Duration> {
    (first < done && done < total)
        .then(|| spent.mul_f64((total - done) as f64 / (done - first) as f64))
}

impl Drop for Activity {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        BARS.remove(&self.0);
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are fixed").progress_chars("=> ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_of_resumed_work_counts_only_what_this_run_did() {
        let minute = Duration::from_secs(60);
        assert_eq!(time_left(minute, 0, 25, 100), Some(3 * minute));
        assert_eq!(time_left(minute, 70, 80, 100), Some(2 * minute));
        assert_eq!(time_left(minute, 70, 70, 100), None);
    }
}
