//! The conformance program on the CPU backend, and its own options.

use std::process::{Command, Output};

fn conformance(arguments: &[&str]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cuzk-conformance"));
    let Output { status, stdout, stderr } = command.args(arguments).output().unwrap();
    (status.success(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[test]
fn the_cpu_backend_conforms() {
    let (passed, report) = conformance(&["--backend", "cpu", "--quick"]);
    assert!(passed, "{report}");
}

#[test]
fn a_filter_picks_cases_and_one_that_picks_none_fails() {
    let (passed, report) = conformance(&["--backend", "cpu", "curve/", "--skip", "g2"]);
    assert!(passed && report.ends_with("\n1 passed, 0 failed, 0 skipped\n"), "{report}");
    let (passed, report) = conformance(&["--backend", "cpu", "no-such-case"]);
    assert!(!passed && report.contains("No case ran"), "{report}");
    let (passed, report) = conformance(&["--backend", "cpu", "--require", "cude", "curve/"]);
    assert!(!passed && report.contains("not one of the backends"), "{report}");
}

#[cfg(not(feature = "cuda"))]
#[test]
fn a_missing_backend_is_a_skip_unless_it_is_required() {
    let (passed, report) = conformance(&["--backend", "cpu,cuda", "curve/g1"]);
    assert!(passed && report.ends_with("\n1 passed, 0 failed, 1 skipped\n"), "{report}");
    assert!(report.contains("--features cuda"), "{report}");
    let (passed, report) = conformance(&["--backend", "cpu", "--require", "cuda", "curve/g1"]);
    assert!(!passed && report.ends_with("\n1 passed, 1 failed, 0 skipped\n"), "{report}");
}
