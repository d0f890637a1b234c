//! Whole keys and proofs of random circuits, against bellperson's.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use bellperson::groth16;
use blstrs::{Bls12, Scalar};
use cuzk_core::{
    Blinding, Cancel, Destination, Error, LoadedKey, Parameters, Progress, Proof, Prover, Shape,
    Task, Trapdoor, Witness,
};
use ff::Field;
use futures::executor::block_on;

use super::Needs::{Arithmetic, Points};
use super::{Case, same};
use crate::backends::Weight::{Medium, Small};
use crate::circuits::{Evaluation, RandomCircuit, small_circuits};
use crate::inputs::{Scalars, seeded, witness_of};
use crate::subject::Subject;

pub(super) fn cases() -> Vec<Case> {
    let none = RandomCircuit { copies: 1, bit_percent: 50, long_row: 20, ..Default::default() };
    let mixed = RandomCircuit { header: 40, block: 110, copies: 3, tail: 15, ..none };
    let fixed = |name: &str, weight, witnesses, circuit: RandomCircuit| {
        Case::new(format!("proof/{name}"), weight, Points, move |context| {
            like_bellperson(RandomCircuit { seed: context.seed, ..circuit }, witnesses)
        })
    };
    vec![
        fixed("one-row", Small, 1, RandomCircuit { header: 1, ..none }),
        fixed("repeated", Small, 2, mixed),
        fixed("no-rows", Medium, 1, none),
        fixed("extensible", Medium, 2, RandomCircuit { extensible: true, ..mixed }),
        fixed("only-bits", Medium, 2, RandomCircuit { bit_percent: 100, ..mixed }),
        fixed("no-bits", Medium, 2, RandomCircuit { bit_percent: 0, ..mixed }),
        fixed("long-rows", Medium, 1, RandomCircuit { header: 1200, long_row: 2500, ..mixed }),
        fixed("batch-of-eleven", Medium, 11, RandomCircuit { block: 30, ..mixed }),
        fixed("thousands", Medium, 2, RandomCircuit { block: 1500, bit_percent: 95, ..mixed }),
        Case::property(
            "proof/properties",
            Medium,
            Points,
            8,
            small_circuits,
            |subject, circuit| like_bellperson(circuit, 1)?(subject),
        ),
        Case::new("proof/bad-tasks-fail-alone", Medium, Points, move |_| bad_tasks(mixed)),
        Case::new("proof/cancelled-and-sent-again", Medium, Points, move |_| sent_again(mixed)),
        Case::new("proof/fresh-blinding", Medium, Points, move |_| fresh_blinding(mixed)),
        Case::new("proof/key-cut-while-in-use", Medium, Points, move |_| cut_key(mixed)),
        Case::new("key/proves-in-bellperson", Medium, Arithmetic, move |_| {
            Ok(move |subject: &dyn Subject| proves_in_bellperson(subject.prover(), mixed))
        }),
    ]
}

/// A circuit with the key that bellperson makes for it.
pub(super) struct Reference {
    circuit: RandomCircuit,
    pub shape: Arc<Shape>,
    pub trapdoor: Trapdoor,
    parameters: groth16::Parameters<Bls12>,
    bytes: Vec<u8>,
}

impl Reference {
    pub fn new(circuit: RandomCircuit) -> Result<Self> {
        let parameters = groth16::generate_random_parameters(circuit, &mut seeded(circuit.seed))?;
        let mut bytes = Vec::new();
        parameters.write(&mut bytes)?;
        let shape = circuit.compact_shape()?;
        let trapdoor = Trapdoor::random(seeded(circuit.seed));
        Ok(Self { circuit, shape: Arc::new(shape), trapdoor, parameters, bytes })
    }

    /// The same key, made sooner. The cases of this file show that the bytes are bellperson's.
    pub fn with_key_from(prover: &dyn Prover, circuit: RandomCircuit) -> Result<Self> {
        let shape = Arc::new(circuit.compact_shape()?);
        let trapdoor = Trapdoor::random(seeded(circuit.seed));
        let key =
            prover.generate(shape.clone(), trapdoor, Destination::Memory, Progress::default());
        let bytes = block_on(key)?.to_bytes()?;
        let parameters = groth16::Parameters::read(&bytes[..], false)?;
        Ok(Self { circuit, shape, trapdoor, parameters, bytes })
    }

    pub fn plain(&self) -> Result<Parameters> {
        Ok(Parameters::from_bytes(self.bytes.clone())?)
    }

    pub fn prepared(&self, prover: &dyn Prover) -> Result<Parameters> {
        let shape = self.shape.clone();
        let trapdoor = Some(self.trapdoor);
        let silent = Progress::default();
        block_on(prover.prepare(shape, self.plain()?, trapdoor, Destination::Memory, silent))
            .context("preparing")
    }

    /// A task with fixed blinding, and the proof that bellperson makes of it.
    pub fn proved(&self, values: u64) -> Result<(Task, Proof)> {
        let circuit = RandomCircuit { values, ..self.circuit };
        let [r, s] = Scalars::Random.draw(values, 2)[..] else { unreachable!("two were drawn") };
        let task = Task::new(Witness::synthesize(circuit)?).with_blinding(Blinding { r, s });
        Ok((task, groth16::create_proof(circuit, &self.parameters, r, s)?))
    }

    fn load(&self, prover: &dyn Prover) -> Result<Arc<dyn LoadedKey>> {
        block_on(prover.load(self.shape.clone(), self.plain()?)).context("loading")
    }
}

pub(super) fn bytes_of(proof: &Proof) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    proof.write(&mut bytes)?;
    Ok(bytes)
}

pub(super) fn same_proof(found: cuzk_core::Result<Proof>, expected: &Proof) -> Result<()> {
    ensure!(bytes_of(&found?)? == bytes_of(expected)?, "the proof is not bellperson's");
    Ok(())
}

fn like_bellperson(
    circuit: RandomCircuit,
    witnesses: u64,
) -> Result<impl Fn(&dyn Subject) -> Result<()> + use<>> {
    let reference = Reference::new(circuit)?;
    let proved = (0..witnesses).map(|values| reference.proved(values));
    let (tasks, expected): (Vec<_>, Vec<_>) = proved.collect::<Result<_>>()?;
    Ok(move |subject: &dyn Subject| {
        let prover = subject.prover();
        for (parameters, prepared) in
            [(reference.plain()?, false), (reference.prepared(prover)?, true)]
        {
            let key =
                block_on(prover.load(reference.shape.clone(), parameters)).context("loading")?;
            let proofs = block_on(prover.prove(&key, tasks.clone()));
            ensure!(proofs.len() == expected.len(), "{} proofs came back", proofs.len());
            for (index, (proof, expected)) in proofs.into_iter().zip(&expected).enumerate() {
                same_proof(proof, expected)
                    .with_context(|| format!("witness {index}, prepared: {prepared}"))?;
            }
            ensure!(key.is_prepared() == prepared, "the prepared key was not used");
        }
        let shape = reference.shape.clone();
        let trapdoor = reference.trapdoor;
        let key = prover.generate(shape, trapdoor, Destination::Memory, Progress::default());
        same(&block_on(key)?.to_bytes()?, &reference.bytes).context("the key's bytes")
    })
}

fn bad_tasks(circuit: RandomCircuit) -> Result<impl Fn(&dyn Subject) -> Result<()>> {
    const ROW: usize = 217;
    let reference = Reference::new(circuit)?;
    let first = reference.proved(1)?;
    let last = reference.proved(2)?;
    let spoiled = Witness::synthesize(RandomCircuit { spoiled_row: Some(ROW), ..circuit })?;
    let cancel = Cancel::default();
    cancel.cancel();
    let tasks = vec![
        first.0.clone(),
        Task::new(spoiled),
        Task::new(witness_of([Scalar::ONE])),
        first.0.clone().with_cancel(cancel),
        last.0.clone(),
    ];
    Ok(move |subject: &dyn Subject| {
        let prover = subject.prover();
        match &block_on(prover.prove(&reference.load(prover)?, tasks.clone()))[..] {
            [
                before,
                Err(Error::Unsatisfied { row: ROW, path: None }),
                Err(Error::Input(_)),
                Err(Error::Cancelled),
                after,
            ] => same_proof(before.clone(), &first.1).and(same_proof(after.clone(), &last.1)),
            other => anyhow::bail!("the batch gave {other:?}"),
        }
    })
}

/// On a backend that shares passes, a task that is cancelled beside a live one gets its sums and
/// keeps them. It is sent again before, after and without a task that has none.
fn sent_again(circuit: RandomCircuit) -> Result<impl Fn(&dyn Subject) -> Result<()>> {
    let reference = Reference::new(circuit)?;
    let proved = [reference.proved(1)?, reference.proved(2)?];
    let cancel = Cancel::default();
    cancel.cancel();
    Ok(move |subject: &dyn Subject| {
        let prover = subject.prover();
        let [(kept, _), (other, _)] = &proved;
        let key = reference.load(prover)?;
        // Without fixed blinding there is no sum over B in G1 to keep.
        let unblinded = |task: &Task| Task::new(task.witness.clone());
        for (first, order) in [
            ([kept.clone(), other.clone()], &[0, 1][..]),
            ([kept.clone(), other.clone()], &[1, 0]),
            ([kept, other].map(unblinded), &[0]),
        ] {
            let [stopped, live] = first;
            let stopped = stopped.with_cancel(cancel.clone());
            let outcomes = block_on(prover.prove(&key, vec![stopped, live]));
            ensure!(matches!(outcomes[..], [Err(Error::Cancelled), Ok(_)]), "{outcomes:?}");
            let tasks = order.iter().map(|&index| proved[index].0.clone()).collect();
            for (proof, &index) in block_on(prover.prove(&key, tasks)).into_iter().zip(order) {
                same_proof(proof, &proved[index].1)?;
            }
        }
        Ok(())
    })
}

fn fresh_blinding(circuit: RandomCircuit) -> Result<impl Fn(&dyn Subject) -> Result<()>> {
    let reference = Reference::new(circuit)?;
    let task = Task::new(Witness::synthesize(circuit)?);
    Ok(move |subject: &dyn Subject| {
        let prover = subject.prover();
        let key = reference.load(prover)?;
        let prove = || block_on(prover.prove(&key, vec![task.clone()])).remove(0);
        let one = prove()?;
        let other = prove()?;
        ensure!(one.a != other.a && one.b != other.b, "two proofs share their blinding");
        [one, other].iter().try_for_each(|proof| verify(&reference.parameters.vk, proof, circuit))
    })
}

/// `cp` over a key first cuts it to nothing. A prover that reads the file must survive that.
fn cut_key(circuit: RandomCircuit) -> Result<impl Fn(&dyn Subject) -> Result<()>> {
    let reference = Reference::new(circuit)?;
    let (task, expected) = reference.proved(1)?;
    Ok(move |subject: &dyn Subject| {
        let prover = subject.prover();
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("cut.params");
        std::fs::write(&path, &reference.bytes)?;
        let key = block_on(prover.load(reference.shape.clone(), Parameters::open(&path)?))?;
        let prove = || block_on(prover.prove(&key, vec![task.clone()])).remove(0);
        std::fs::write(&path, b"")?;
        // Fixed blinding reads B in G1, which no load has.
        let cut = prove();
        ensure!(matches!(cut, Err(Error::DamagedKey { .. })), "the cut key gave {cut:?}");
        std::fs::write(&path, &reference.bytes)?;
        same_proof(prove(), &expected)
    })
}

fn proves_in_bellperson(prover: &dyn Prover, circuit: RandomCircuit) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("random.params");
    let shape = Arc::new(Shape::record(circuit)?);
    let file = Destination::File(path.clone());
    block_on(prover.generate(shape, Trapdoor::from_seed(7), file, Progress::default()))?;
    let parameters = groth16::Parameters::<Bls12>::build_mapped_parameters(path, true)?;
    let proof = groth16::create_random_proof(circuit, &parameters, &mut seeded(7))?;
    verify(&parameters.vk, &proof, circuit)
}

fn verify(key: &cuzk_core::VerifyingKey, proof: &Proof, circuit: RandomCircuit) -> Result<()> {
    let key = groth16::prepare_verifying_key(key);
    let inputs = Evaluation::of(circuit)?.inputs;
    ensure!(groth16::verify_proof(&key, proof, &inputs[1..])?, "bellperson rejects the proof");
    Ok(())
}
