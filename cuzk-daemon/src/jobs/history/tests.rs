use std::time::SystemTime;

use cuzk::filecoin::Kind;

use super::*;
use crate::jobs::report::{Identity, Times};
use crate::wire::SubmitProofRequest;

/// Samples each of `seconds`, for a daemon that proves a partition every five.
fn run(history: &mut History, seconds: Range<u64>) {
    seconds.for_each(|second| history.sample(Duration::from_secs(second), second / 5));
}

#[test]
fn a_day_is_kept_and_no_more() {
    let mut history = History::default();
    run(&mut history, 0..3 * DAY + 1);
    assert_eq!(history.samples.len() as u64, DAY / SAMPLE_SECONDS + 1);
    let Throughput { runs, stalls } = history.throughput(0, 600);
    assert_eq!((runs.len(), runs[0].len(), stalls.len()), (1, 144, 0));
    assert_eq!(runs[0][0].seconds, 2 * DAY..2 * DAY + 600);
    assert!(runs[0].iter().all(|rate| rate.per_minute == 12.0));
    assert_eq!(history.throughput(3 * DAY - 3600, 600).runs[0].len(), 6);
}

#[test]
fn a_stall_is_a_gap_and_adds_to_no_rate() {
    let mut history = History::default();
    run(&mut history, 0..66);
    run(&mut history, 155..211);
    let rate = |seconds| Rate { seconds, per_minute: 12.0 };
    let runs = vec![vec![rate(0..30), rate(30..65)], vec![rate(155..180), rate(180..210)]];
    assert_eq!(history.throughput(0, 30), Throughput { runs, stalls: Vec::from([65..155; 1]) });
    assert_eq!(History::default().throughput(0, 30), Throughput::default());
}

#[test]
fn failures_are_bounded_newest_first_and_outlast_other_jobs() {
    let report = |number: u64, outcome| Report {
        identity: Identity {
            miner: number,
            ..Identity::new(&SubmitProofRequest::default(), Kind::Porep, "".into())
        },
        outcome,
        cause: "",
        reason: String::new(),
        ended_at: SystemTime::now(),
        devices: Vec::new(),
        times: Times::default(),
    };
    let mut history = History::default();
    (0..150).for_each(|number| history.record(&report(number, Outcome::Failed)));
    assert!(history.last_refusal.is_none());
    for outcome in [Outcome::Proved, Outcome::Cancelled, Outcome::Refused] {
        (0..200).for_each(|number| history.record(&report(number, outcome)));
    }
    let miners =
        |list: &VecDeque<Report>| Vec::from_iter(list.iter().map(|one| one.identity.miner));
    assert_eq!(miners(&history.failures), Vec::from_iter((50..150).rev()));
    assert_eq!(miners(&history.jobs), Vec::from_iter((150..200).rev()));
    assert!(history.last_refusal.is_some());
}
