//! The `cuzk` command.

#![deny(unsafe_code)]

mod args;
mod bench;
mod demo;
mod doctor;
mod files;
mod log;
mod lotus;
mod machine;
#[cfg(test)]
mod manual;
mod params;
mod pipeline;
mod processor;
mod prove;
mod request;
mod serve;
mod service;
mod terminal;
mod timeline;
mod trees;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use cuzk::filecoin::parts::remedy;

/// A fast Groth16 prover for Filecoin
#[derive(Parser)]
#[command(name = "cuzk", version = args::VERSION, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten, next_help_heading = "With no command, as `cuzk serve`")]
    serve: serve::Serve,
}

#[derive(Subcommand)]
enum Command {
    /// Seal a 2 KiB sector, prove it, and have Filecoin's own library verify the proof
    Demo(demo::Demo),
    /// Prove a request file
    Prove(prove::Prove),
    /// Check a proof against its request
    Verify(verify::Verify),
    /// Work with keys
    #[command(subcommand)]
    Params(params::Params),
    /// Make up a request for the real circuit, without sealing a sector
    Fixture(params::Fixture),
    /// Measure whole proofs, trees or one kernel
    Bench(Box<bench::Bench>),
    /// Run the daemon that Curio calls
    Serve(serve::Serve),
    /// Show a daemon's health, devices, keys and queues
    Status(serve::Status),
    /// Prove for lotus-miner, as a remote worker
    LotusWorker(Box<lotus::LotusWorker>),
    /// Prove or build trees for Damocles, as an external processor
    Processor(processor::Processor),
    /// Do a sector's pre-commit phase 2, by hand or as `lotus-worker run --external-pc2`
    Precommit2(trees::Precommit2),
    /// Make a lost or damaged tree-r-last again, from the sealed file
    RebuildTree(trees::RebuildTree),
    /// Show the memory and GPUs that this process may use
    Memcheck(machine::Memcheck),
    /// Try the devices, keys and configuration as `serve` would, and say what to mend
    Doctor(Box<doctor::Doctor>),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Judge(verify::Judge),
}

/// With no arguments, it serves if a daemon has been configured, as Curio's guide expects.
fn command_line(is_configured: bool) -> clap::Command {
    Cli::command().arg_required_else_help(!is_configured)
}

fn main() -> ExitCode {
    let arguments = command_line(cuzk_daemon::default_file().is_some()).get_matches();
    let Cli { command, serve } =
        Cli::from_arg_matches(&arguments).unwrap_or_else(|error| error.exit());
    let outcome = match command.unwrap_or(Command::Serve(serve)) {
        Command::Demo(command) => command.run(),
        Command::Prove(command) => command.run(),
        Command::Verify(command) => command.run(),
        Command::Params(command) => command.run(),
        Command::Fixture(command) => command.run(),
        Command::Bench(command) => command.run(),
        Command::Serve(command) => command.run(),
        Command::Status(command) => command.run(),
        Command::LotusWorker(command) => command.run(),
        Command::Processor(command) => command.run(),
        Command::Precommit2(command) => command.run(),
        Command::RebuildTree(command) => command.run(),
        Command::Memcheck(command) => command.run(),
        Command::Doctor(command) => command.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "cuzk", &mut script);
            terminal::say(String::from_utf8_lossy(&script));
            Ok(())
        }
        Command::Judge(command) => command.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let remedy = error.downcast_ref().and_then(remedy).unwrap_or_default();
            terminal::note(format_args!("error: {}{remedy}", cuzk_daemon::shorten(error)));
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_no_arguments_it_serves_only_if_the_default_file_exists() {
        let parse = |is_configured| command_line(is_configured).try_get_matches_from(["cuzk"]);
        assert!(Cli::from_arg_matches(&parse(true).unwrap()).unwrap().command.is_none());
        assert_eq!(parse(false).unwrap_err().exit_code(), 2);
    }
}
