//! Every `cuzk` command line that the manual shows must be one that the program takes.

use std::fs;
use std::path::{Path, PathBuf};

use clap::builder::ValueParser;
use clap::error::ErrorKind;
use clap::{Command, CommandFactory};

use crate::Cli;

fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let is_page = |path: &PathBuf| path.extension() == Some("md".as_ref());
    docs.filter(is_page).chain([root.join("README.md")]).collect()
}

/// The command lines of a page that the program refuses, each with the reason, and how many it takes.
fn refusals(page: &str) -> (Vec<String>, usize) {
    let mut outcomes = Vec::new();
    for (index, part) in page.split("```").enumerate() {
        if index % 2 == 0 {
            outcomes
                .extend(part.split('`').skip(1).step_by(2).filter_map(|span| parse(span, true)));
        } else {
            let joined = part.replace("\\\n", " ");
            outcomes.extend(joined.lines().filter_map(|line| parse(line, false)));
        }
    }
    let taken = outcomes.iter().filter(|outcome| outcome.is_ok()).count();
    (outcomes.into_iter().filter_map(Result::err).collect(), taken)
}

/// Nothing, unless `line` runs cuzk. A line within a sentence may leave out required arguments.
fn parse(line: &str, is_in_prose: bool) -> Option<Result<(), String>> {
    let line = line.replace("cargo run --release -- ", "cuzk ").replace(['[', ']'], "");
    let words = shlex::split(&line)?.into_iter();
    let words = words.skip_while(|word| word.contains('=') || word == "sudo");
    let ends_command = |word: &String| word.starts_with(['&', '|', '>', '<', ';']);
    let words: Vec<_> = words.take_while(|word| !ends_command(word)).collect();
    // A manifest's `cuzk = ...` is no command.
    if words.first()? != "cuzk" || words.get(1)? == "=" {
        return None;
    }
    let is_placeholder = |word: &String| {
        word.starts_with(['$'])
            || word.starts_with(char::is_uppercase) && !word.contains(char::is_lowercase)
    };
    let command = match words.iter().any(is_placeholder) {
        true => taking_any_values(Cli::command()),
        false => Cli::command(),
    };
    let Err(refusal) = command.try_get_matches_from(&words) else { return Some(Ok(())) };
    Some(match refusal.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => Ok(()),
        ErrorKind::MissingRequiredArgument
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
            if is_in_prose =>
        {
            Ok(())
        }
        _ => Err(format!("{line}\n{refusal}")),
    })
}

fn taking_any_values(command: Command) -> Command {
    let relax = |argument: clap::Arg| match argument.get_action().takes_values() {
        true => argument.value_parser(ValueParser::string()),
        false => argument,
    };
    command.mut_args(relax).mut_subcommands(taking_any_values)
}

#[test]
fn the_program_takes_every_command_line_of_the_manual() {
    let mut all_taken = 0;
    for path in pages() {
        let (refused, taken) = refusals(&fs::read_to_string(&path).unwrap());
        assert!(refused.is_empty(), "{path:?}:\n{}", refused.join("\n"));
        all_taken += taken;
    }
    assert!(all_taken > 50, "only {all_taken} command lines were found");
}

#[test]
fn a_wrong_command_line_is_found_in_a_block_and_in_a_sentence() {
    let page = "Run `cuzk prove`, `cuzk params prepare ID`, `cuzk proof` or `cuzk fixture ID --output FILE`.
```sh
A=b cuzk params prepare 32GiB --params keys &  # fine
cuzk params prepare 33GiB
cuzk params prepare
cuzk params list \\
    --param keys
```";
    let (refused, taken) = refusals(page);
    assert_eq!((refused.len(), taken), (5, 3), "{refused:?}");
}

/// The crate `cuzk` has that page compiled among its doctests.
#[test]
fn only_the_librarys_page_has_rust_programs() {
    for path in pages() {
        let has_rust = fs::read_to_string(&path).unwrap().contains("```rust");
        assert_eq!(has_rust, path.ends_with("library.md"), "{path:?}");
    }
}
