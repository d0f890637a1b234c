//! Proves [bellman](::bellman) 0.15 circuits unchanged, with the keys and proofs of `groth16` 0.2.
//!
//! A key file is the same for both libraries. One in memory comes over by its bytes, through
//! `groth16::Parameters::write` and [`Parameters::from_bytes`].

use std::path::Path;
use std::sync::Arc;

use ::bellman::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use bellperson as person;
use bls12_381::{Bls12, Scalar as Fr};
use cuzk_core::{Error, Parameters, Prover, Result, Scalar};
use groth16::{Proof, VerifyingKey};

/// [`cuzk::CircuitProver`](crate::CircuitProver), with bellman's types.
pub struct CircuitProver(crate::CircuitProver);

impl CircuitProver {
    /// Loads the `.params` file at `path` on the fastest device that works.
    pub fn open<C: Circuit<Fr>>(
        path: impl AsRef<Path>,
        blank: impl Fn() -> C + Send + Sync + 'static,
    ) -> Result<Self> {
        crate::CircuitProver::open(path, move || Adapted(blank())).map(Self)
    }

    /// Loads any key on a prover of your choice, from [`open`](crate::open).
    pub fn new<C: Circuit<Fr>>(
        prover: Arc<dyn Prover>,
        parameters: Parameters,
        blank: impl Fn() -> C + Send + Sync + 'static,
    ) -> Result<Self> {
        crate::CircuitProver::new(prover, parameters, move || Adapted(blank())).map(Self)
    }

    /// The key that checks this prover's proofs.
    pub fn verifying_key(&self) -> Result<VerifyingKey<Bls12>> {
        recode(|bytes| self.0.verifying_key().write(bytes), |bytes| VerifyingKey::read(bytes))
    }

    /// See [`cuzk::CircuitProver::prove`](crate::CircuitProver::prove).
    pub fn prove(&self, circuit: impl Circuit<Fr>) -> Result<Proof<Bls12>> {
        self.0.prove(Adapted(circuit)).and_then(their_proof)
    }

    /// See [`cuzk::CircuitProver::prove_many`](crate::CircuitProver::prove_many).
    pub fn prove_many<I>(&self, circuits: I) -> Vec<Result<Proof<Bls12>>>
    where
        I: IntoIterator<Item: Circuit<Fr>, IntoIter: Send>,
    {
        let proofs = self.0.prove_many(circuits.into_iter().map(Adapted));
        proofs.into_iter().map(|proof| proof.and_then(their_proof)).collect()
    }
}

fn their_proof(proof: cuzk_core::Proof) -> Result<Proof<Bls12>> {
    recode(|bytes| proof.write(bytes), |bytes| Proof::read(bytes))
}

/// The two libraries have different types for points, and the same encoding.
fn recode<T>(
    write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>,
    read: impl FnOnce(&[u8]) -> std::io::Result<T>,
) -> Result<T> {
    let mut bytes = Vec::new();
    let recoded = write(&mut bytes).and_then(|()| read(&bytes));
    recoded.map_err(|cause| Error::Input(format!("bellman does not take the result: {cause}")))
}

struct Adapted<C>(C);

impl<C: Circuit<Fr>> person::Circuit<Scalar> for Adapted<C> {
    fn synthesize<CS: person::ConstraintSystem<Scalar>>(
        self,
        cs: &mut CS,
    ) -> Result<(), person::SynthesisError> {
        self.0.synthesize(&mut Adapter(cs)).map_err(our_error)
    }
}

/// Passes a bellman circuit's calls on to a bellperson constraint system.
struct Adapter<'a, CS>(&'a mut CS);

impl<CS: person::ConstraintSystem<Scalar>> ConstraintSystem<Fr> for Adapter<'_, CS> {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, name: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Fr, SynthesisError>,
        A: FnOnce() -> AR,
        AR: Into<String>,
    {
        their_variable(self.0.alloc(name, || value().map(our_scalar).map_err(our_error)))
    }

    fn alloc_input<F, A, AR>(&mut self, name: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Fr, SynthesisError>,
        A: FnOnce() -> AR,
        AR: Into<String>,
    {
        their_variable(self.0.alloc_input(name, || value().map(our_scalar).map_err(our_error)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, name: A, a: LA, b: LB, c: LC)
    where
        A: FnOnce() -> AR,
        AR: Into<String>,
        LA: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
        LB: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
        LC: FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
    {
        self.0.enforce(name, |sum| add(sum, a), |sum| add(sum, b), |sum| add(sum, c));
    }

    fn push_namespace<NR: Into<String>, N: FnOnce() -> NR>(&mut self, name: N) {
        person::ConstraintSystem::push_namespace(self.0.get_root(), name);
    }

    fn pop_namespace(&mut self) {
        person::ConstraintSystem::pop_namespace(self.0.get_root());
    }

    fn get_root(&mut self) -> &mut Self {
        self
    }
}

fn add(
    sum: person::LinearCombination<Scalar>,
    terms: impl FnOnce(LinearCombination<Fr>) -> LinearCombination<Fr>,
) -> person::LinearCombination<Scalar> {
    terms(LinearCombination::zero()).as_ref().iter().fold(sum, |sum, &(variable, coefficient)| {
        let index = match variable.get_unchecked() {
            Index::Input(index) => person::Index::Input(index),
            Index::Aux(index) => person::Index::Aux(index),
        };
        sum + (our_scalar(coefficient), person::Variable(index))
    })
}

fn our_scalar(value: Fr) -> Scalar {
    Scalar::from_bytes_le(&value.to_bytes()).expect("both libraries have the same field")
}

fn their_variable(
    allocated: Result<person::Variable, person::SynthesisError>,
) -> Result<Variable, SynthesisError> {
    match allocated {
        Ok(person::Variable(person::Index::Input(at))) => {
            Ok(Variable::new_unchecked(Index::Input(at)))
        }
        Ok(person::Variable(person::Index::Aux(at))) => Ok(Variable::new_unchecked(Index::Aux(at))),
        Err(person::SynthesisError::AssignmentMissing) => Err(SynthesisError::AssignmentMissing),
        Err(person::SynthesisError::DivisionByZero) => Err(SynthesisError::DivisionByZero),
        Err(person::SynthesisError::Unsatisfiable) => Err(SynthesisError::Unsatisfiable),
        Err(other) => Err(std::io::Error::other(other.to_string()).into()),
    }
}

fn our_error(error: SynthesisError) -> person::SynthesisError {
    match error {
        SynthesisError::AssignmentMissing => person::SynthesisError::AssignmentMissing,
        SynthesisError::DivisionByZero => person::SynthesisError::DivisionByZero,
        SynthesisError::Unsatisfiable => person::SynthesisError::Unsatisfiable,
        other => std::io::Error::other(other.to_string()).into(),
    }
}
