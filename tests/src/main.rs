//! The conformance suite as one program, which needs no cargo to run.

use std::process::ExitCode;

use clap::Parser;
use cuzk_tests::backends::BACKENDS;
use cuzk_tests::runner::{Options, run};

fn main() -> anyhow::Result<ExitCode> {
    run(&Options::parse(), BACKENDS)
}
