//! Sectors that Filecoin's library really sealed, proved by us and judged by that library.
//! The first partition's proof must also be the one that bellperson makes with the stock gadgets.

use std::cell::OnceCell;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context as _, Result, ensure};
use bellperson::groth16;
use blstrs::Scalar;
use cuzk_core::{Blinding, Progress, Proof, Relation, Synthesis, Task};
use cuzk_filecoin::reference::{self, Sample};
use cuzk_filecoin::{KeyFolder, Request, Submission};
use ff::Field;
use futures::executor::block_on;

use super::Needs::Points;
use super::proofs::same_proof;
use super::{Case, Context};
use crate::backends::Weight::{Large, Medium, Slow};
use crate::inputs::seeded;
use crate::subject::Subject;

const MINER: u64 = 1001;
const SECTOR: u64 = 7;

pub(super) fn cases() -> Vec<Case> {
    let samples = [
        ("window-post", Medium, Sample::WindowPost),
        ("window-post-v1", Large, Sample::WindowPostV1),
        ("window-post-short", Large, Sample::ShortWindowPost),
        ("winning-post", Large, Sample::WinningPost),
        ("porep", Large, Sample::Porep),
        ("synthetic-porep", Slow, Sample::SyntheticPorep),
        ("snap", Slow, Sample::Snap),
        ("non-interactive-porep", Slow, Sample::NonInteractivePorep),
    ];
    let case = |(name, weight, sample)| {
        Case::new(format!("filecoin/{name}"), weight, Points, move |context| {
            sealed(sample, context)
        })
    };
    samples.into_iter().map(case).collect()
}

fn sealed(
    sample: Sample,
    context: &Context,
) -> Result<impl Fn(&dyn Subject) -> Result<()> + use<>> {
    let id = sample.circuit();
    let keys = KeyFolder::new(context.key_folder);
    if !keys.params_path(id).exists() {
        block_on(keys.generate(context.fastest, id, Some(context.seed), Progress::default()))?;
    }
    let file = reference::seal(sample, MINER, SECTOR)?;
    let submission = Submission::from_file(&file, Some(MINER), None)?;
    let request = Request::from_submission(&submission)?;
    let mut rng = seeded(context.seed);
    let blinding = Blinding { r: Scalar::random(&mut rng), s: Scalar::random(&mut rng) };
    let task = |partition| Ok(Task::new(request.witness(partition)?).with_blinding(blinding));
    let tasks: Vec<_> = (0..request.partitions()).map(task).collect::<Result<_>>()?;
    let shape = Arc::new(id.shape()?);
    let srs = request.needs_srs().then(|| keys.srs()).transpose()?.map(|(srs, _)| srs);
    let mapped = groth16::Parameters::build_mapped_parameters(keys.params_path(id), false)?;
    let circuit = reference::circuit(&submission, 0)?;
    let bellpersons = groth16::create_proof(circuit, &mapped, blinding.r, blinding.s)?;
    let accepted = OnceCell::new();

    Ok(move |subject: &dyn Subject| {
        let prover = subject.prover();
        let key = block_on(prover.load(shape.clone(), keys.open(id)?.0))?;
        let proofs = block_on(prover.prove(&key, tasks.clone()));
        let proofs = proofs.into_iter().collect::<cuzk_core::Result<Vec<Proof>>>()?;
        same_proof(Ok(proofs[0].clone()), &bellpersons)?;
        let mut bytes = request.join(&proofs, key.verifying_key(), srs.as_ref())?;
        if let Some(accepted) = accepted.get() {
            ensure!(bytes == *accepted, "the proof differs from another backend's");
            return Ok(());
        }
        ask_judge(&keys, &file, &bytes).context("Filecoin's verifier")?;
        accepted.get_or_init(|| bytes.clone());
        // In a plain proof this negates A, which still decodes.
        bytes[0] ^= 0x20;
        ensure!(ask_judge(&keys, &file, &bytes).is_err(), "the verifier takes a changed proof too");
        Ok(())
    })
}

/// Filecoin's library reads its key folder once for a whole process, so it gets one of its own.
fn ask_judge(keys: &KeyFolder, request: &[u8], proof: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("request"), request)?;
    fs::write(folder.path().join("proof"), proof)?;
    let mut child = Command::new(env::current_exe()?);
    child.arg("--judge").arg(folder.path()).env("FIL_PROOFS_PARAMETER_CACHE", keys.path());
    let output = child.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// The child's side of [`ask_judge`].
pub(crate) fn judge(folder: &Path) -> Result<ExitCode> {
    let request = Request::from_file(&fs::read(folder.join("request"))?, Some(MINER), None)?;
    ensure!(reference::verify(&request, &fs::read(folder.join("proof"))?)?, "it rejects the proof");
    Ok(ExitCode::SUCCESS)
}
