//! The plot of throughput, as SVG.

use std::time::{Duration, SystemTime};

use plotters::prelude::*;
use serde::Deserialize;

use crate::jobs::history::{DAY, History, Rate, Throughput};

const HEIGHT: u32 = 200;
const LEAST_SPAN_SECONDS: u64 = 300;
/// A slow card takes about this long over one partition.
const LEAST_STEP_SECONDS: u64 = 30;
const PIXELS_PER_STEP: u64 = 4;
const PIXELS_PER_TICK: u64 = 70;
const TICK_MINUTES: [i64; 11] = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720];
// These can be read on both a light and a dark page.
const INK: RGBColor = RGBColor(128, 128, 128);
const WORK: RGBColor = RGBColor(49, 120, 214);
const STALL: RGBColor = RGBColor(214, 69, 61);

/// What the page asks for.
#[derive(Deserialize)]
#[serde(default)]
pub struct View {
    seconds: u64,
    width: u32,
    /// The minutes by which the reader's clock is ahead of UTC.
    zone: i16,
}

impl Default for View {
    fn default() -> Self {
        Self { seconds: DAY, width: 900, zone: 0 }
    }
}

pub struct Plot {
    throughput: Throughput,
    width: u32,
    span: i64,
    /// The reader's time now and when the daemon started, in seconds since 1970.
    now: i64,
    started: i64,
}

impl Plot {
    pub fn new(history: &History, view: &View, uptime: Duration, now: SystemTime) -> Self {
        let uptime = uptime.as_secs();
        let width = view.width.clamp(240, 2400);
        let span = view.seconds.min(uptime).clamp(LEAST_SPAN_SECONDS, DAY);
        let step =
            (span * PIXELS_PER_STEP / u64::from(width) + 1).next_multiple_of(LEAST_STEP_SECONDS);
        let utc = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let now = utc as i64 + 60 * i64::from(view.zone);
        let throughput = history.throughput(uptime.saturating_sub(span), step);
        Self { throughput, width, span: span as i64, now, started: now - uptime as i64 }
    }

    /// Round times of day, as many as the width has room for.
    fn ticks(&self) -> Vec<i64> {
        let least = self.span * PIXELS_PER_TICK as i64 / i64::from(self.width);
        let apart =
            TICK_MINUTES.map(|minutes| 60 * minutes).into_iter().find(|&time| time >= least);
        let apart = apart.unwrap_or(DAY as i64);
        let ticks = (0..).map(|count| (self.now / apart - count) * apart);
        ticks.take_while(|&tick| tick >= self.now - self.span).collect()
    }

    pub fn to_svg(&self) -> Result<String, DrawingAreaErrorKind<std::io::Error>> {
        let Throughput { runs, stalls } = &self.throughput;
        let first = self.now - self.span;
        let time = |second: u64| (self.started + second as i64).max(first);
        let peak = runs.iter().flatten().map(|rate| rate.per_minute).fold(1.0, f64::max);
        let top = 1.1 * peak;
        let font = ("sans-serif", 15).into_font().color(&INK);

        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, (self.width, HEIGHT)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(8)
            .margin_right(20)
            .x_label_area_size(26)
            .y_label_area_size(56)
            .build_cartesian_2d((first..self.now).with_key_points(self.ticks()), 0.0..top)?;
        chart
            .configure_mesh()
            .axis_style(INK)
            .bold_line_style(INK.mix(0.2))
            .max_light_lines(0)
            .label_style(font)
            .x_label_formatter(&|time| format!("{:02}:{:02}", time / 3600 % 24, time / 60 % 60))
            .y_labels(6)
            .y_label_formatter(&|rate| format!("{}", (rate * 10.0).round() / 10.0))
            .y_desc("partitions a minute")
            .draw()?;
        chart.draw_series(stalls.iter().map(|stall| {
            let corners = [(time(stall.start), 0.0), (time(stall.end), top)];
            Rectangle::new(corners, STALL.mix(0.25).filled())
        }))?;
        for run in runs.iter().filter(|run| !run.is_empty()) {
            let level = |Rate { seconds, per_minute }: &Rate| {
                [(time(seconds.start), *per_minute), (time(seconds.end), *per_minute)]
            };
            let series = AreaSeries::new(run.iter().flat_map(level), 0.0, WORK.mix(0.25));
            chart.draw_series(series.border_style(WORK.stroke_width(2)))?;
        }
        area.present()?;
        drop(chart);
        drop(area);
        Ok(svg)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// At noon UTC, of a daemon that has proved 12 partitions a minute for two days, but for an hour.
    fn drawn(view: &str) -> String {
        let mut history = History::default();
        for second in (0..=2 * DAY).step_by(5).filter(|second| second / 3600 != 40) {
            history.sample(Duration::from_secs(second), second / 5);
        }
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(20_000 * DAY + DAY / 2);
        let view = serde_urlencoded::from_str(view).unwrap();
        Plot::new(&history, &view, Duration::from_secs(2 * DAY), now).to_svg().unwrap()
    }

    fn labels(svg: &str) -> Vec<&str> {
        svg.lines().filter(|line| !line.is_empty() && !line.starts_with('<')).collect()
    }

    #[test]
    fn a_day_has_axes_in_the_readers_time_and_a_gap_for_a_stall() {
        let svg = drawn("width=340&zone=-120");
        let expected = ["partitions a minute", "0", "5", "10", "06:00", "00:00", "18:00", "12:00"];
        assert_eq!(labels(&svg), expected);
        assert_eq!((svg.matches("<polygon").count(), svg.matches("#D6453D").count()), (2, 1));
        assert_eq!(drawn("seconds=3600").matches("<polygon").count(), 1);
    }

    /// A card seals 90 partitions a minute for six hours, idles for twelve, and then seals 30.
    #[test]
    fn a_busy_day_is_drawn_at_its_rates_and_stays_small_on_a_phone() {
        let mut history = History::default();
        let mut proved = 0;
        for second in (0..=DAY).step_by(10) {
            history.sample(Duration::from_secs(second), proved);
            proved += match second / 3600 {
                0..6 => 15,
                6..18 => 0,
                _ => 5,
            };
        }
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(20_000 * DAY + 13 * 3600);
        let phone = View { width: 358, ..View::default() };
        let plot = Plot::new(&history, &phone, Duration::from_secs(DAY), now);

        let [rates] = &plot.throughput.runs[..] else { panic!("the daemon never stalled") };
        let rate_after = |hours: u64| {
            rates.iter().find(|rate| rate.seconds.contains(&(hours * 3600))).unwrap().per_minute
        };
        assert_eq!([3, 12, 21].map(rate_after), [90.0, 0.0, 30.0]);
        let svg = plot.to_svg().unwrap();
        let rates_and_times = ["0", "20", "40", "60", "80", "12:00", "06:00", "00:00", "18:00"];
        assert_eq!(labels(&svg)[1..], rates_and_times);
        assert!(svg.len() < 20_000, "the page asks for these {} bytes every 5 s", svg.len());
    }

    #[test]
    fn any_view_is_held_to_a_sensible_size() {
        assert!(drawn("width=4000000000&seconds=0&zone=32767").starts_with("<svg width=\"2400\""));
        assert!(drawn("width=0&seconds=18446744073709551615").starts_with("<svg width=\"240\""));
    }
}
