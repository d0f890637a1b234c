//! Damocles's stages that build trees.
//!
//! Each task gets a process of its own. That leaves the card free between tasks, and a lost card
//! costs only the task that lost it.

use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, anyhow};
use cuzk::filecoin::api::seal::SealPreCommitPhase1Output;
use cuzk::filecoin::api::{PieceInfo, RegisteredUpdateProof};
use cuzk::filecoin::parts::Update;
use cuzk_daemon::{Config, shorten};
use serde::Deserialize;
use serde_json::{Value, json};

use super::stage::{Stage, task_in};
use crate::trees::with_builder;

#[derive(Deserialize)]
struct PreCommitTask {
    pc1out: SealPreCommitPhase1Output,
    cache_dir: PathBuf,
    sealed_file: PathBuf,
}

#[derive(Deserialize)]
struct EncodeTask {
    registered_proof: RegisteredUpdateProof,
    new_replica_path: PathBuf,
    new_cache_path: PathBuf,
    sector_path: PathBuf,
    sector_cache_path: PathBuf,
    staged_data_path: PathBuf,
    piece_infos: Vec<PieceInfo>,
}

/// The output for the task in `line`, from a `child` that calls [`answer_parent`].
pub fn ask_child(mut child: Command, line: &[u8]) -> Result<Value> {
    let child = child.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = child.context("cannot start a process for the task")?;
    // Held until the child has ended, which it does at once if this closes.
    let mut lifeline = child.stdin.take().context("the process has no input")?;
    // If this fails, the child has ended, and its status tells more.
    let _ = lifeline.write_all(&[line.trim_ascii_end(), b"\n"].concat());
    let ended = child.wait_with_output()?;
    let answer: Result<Value, String> = serde_json::from_slice(&ended.stdout)
        .map_err(|_| anyhow!("the task's process ended with no answer ({})", ended.status))?;
    answer.map_err(|reason| anyhow!(reason))
}

/// Does the one task on standard input, unless the parent dies first.
pub fn answer_parent(stage: Stage, config: &Config) -> Result<()> {
    let mut line = Vec::new();
    io::stdin().lock().read_until(b'\n', &mut line)?;
    thread::Builder::new().spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1)
    })?;
    let output =
        if stage == Stage::Pc2 { pre_commit(&line, config) } else { encode(&line, config) };
    Ok(writeln!(io::stdout(), "{}", json!(output.map_err(shorten)))?)
}

fn pre_commit(line: &[u8], config: &Config) -> Result<Value> {
    let PreCommitTask { pc1out, cache_dir, sealed_file } = task_in(line)?;
    let title = format!("Building the trees of {sealed_file:?}");
    let output = with_builder(config, title, move |builder| {
        builder.seal_pre_commit_phase2(pc1out, &cache_dir, &sealed_file)
    })?;
    Ok(json!(output))
}

fn encode(line: &[u8], config: &Config) -> Result<Value> {
    let task: EncodeTask = task_in(line)?;
    let update = Update {
        sector_bytes: task.registered_proof.sector_size().into(),
        new_replica: task.new_replica_path,
        new_cache: task.new_cache_path,
        old_replica: task.sector_path,
        old_cache: task.sector_cache_path,
        data: task.staged_data_path,
        pieces: task.piece_infos,
    };
    let title = format!("Encoding {:?}", update.new_replica);
    let output = with_builder(config, title, move |builder| builder.encode_update(&update))?;
    Ok(json!({
        "comm_r_new": output.comm_r_new,
        "comm_r_last_new": output.comm_r_last_new,
        "comm_d_new": output.comm_d_new,
    }))
}
