//! Runs a bellperson circuit for its values alone.

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;

use super::witness::{Witness, WitnessPart};
use crate::error::Result;

impl Witness {
    /// Computes the witness of any bellperson circuit, without building its constraints.
    pub fn synthesize(circuit: impl Circuit<Scalar>) -> Result<Self> {
        let mut values = Values::after(&WitnessPart::default());
        circuit.synthesize(&mut values)?;
        Ok(Self::from_parts(vec![values.part]))
    }
}

pub(crate) struct Values {
    pub part: WitnessPart,
    /// The inputs and auxiliary variables that other parts hold before this one.
    before: (usize, usize),
    /// An extensible circuit starts each sub-system by allocating a stand-in for the
    /// constant one, which is left out when the systems are joined.
    has_one: bool,
}

impl Values {
    /// Its variables are numbered on from those of `header`, so that a gadget can tell them apart.
    pub fn after(header: &WitnessPart) -> Self {
        let before = (header.input_count(), header.aux_count());
        Self { part: WitnessPart::default(), before, has_one: true }
    }
}

impl ConstraintSystem<Scalar> for Values {
    type Root = Self;

    fn new() -> Self {
        Self { part: WitnessPart::default(), before: (0, 0), has_one: false }
    }

    fn alloc<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        self.part.push(value()?);
        Ok(Variable(Index::Aux(self.before.1 + self.part.aux_count() - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        let value = value()?;
        if std::mem::replace(&mut self.has_one, true) {
            self.part.push_input(value);
        }
        Ok(Variable(Index::Input(self.before.0 + self.part.input_count())))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, _: LA, _: LB, _: LC)
    where
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }

    fn is_extensible() -> bool {
        true
    }

    fn extend(&mut self, other: &Self) {
        self.part.append(&other.part);
    }
}
