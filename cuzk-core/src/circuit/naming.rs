//! Finds a constraint's name by running its circuit again, so that good proofs pay nothing for names.

use bellperson::{ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;

/// The namespaces and name of constraint `row` of those that `synthesize` makes, as in `round 200/cube`.
pub(super) fn path_of(
    row: usize,
    synthesize: impl FnOnce(&mut Finder) -> Result<(), SynthesisError>,
) -> Option<String> {
    let mut finder =
        Finder { rows_to_go: Some(row), inputs: 1, aux: 0, namespaces: Vec::new(), path: None };
    // The finder stops the circuit with an error once it has the name.
    let _ = synthesize(&mut finder);
    finder.path
}

pub(super) struct Finder {
    rows_to_go: Option<usize>,
    inputs: usize,
    aux: usize,
    namespaces: Vec<String>,
    path: Option<String>,
}

impl ConstraintSystem<Scalar> for Finder {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError> {
        self.rows_to_go.ok_or(SynthesisError::Unsatisfiable)?;
        self.aux += 1;
        Ok(Variable(Index::Aux(self.aux - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError> {
        self.inputs += 1;
        Ok(Variable(Index::Input(self.inputs - 1)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, name: A, _: LA, _: LB, _: LC)
    where
        A: FnOnce() -> AR,
        AR: Into<String>,
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
        if self.rows_to_go == Some(0) {
            self.path = Some([&self.namespaces[..], &[name().into()]].concat().join("/"));
        }
        self.rows_to_go = self.rows_to_go.and_then(|rows| rows.checked_sub(1));
    }

    fn push_namespace<NR: Into<String>, N: FnOnce() -> NR>(&mut self, name: N) {
        self.namespaces.push(name().into());
    }

    fn pop_namespace(&mut self) {
        self.namespaces.pop();
    }

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
