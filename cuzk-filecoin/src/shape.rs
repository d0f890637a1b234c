//! Compact shapes. Each circuit is a header and then identical blocks, so the stock gadgets
//! are recorded as far as the end of the first block and no further.

use bellperson::{Circuit, ConstraintSystem, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use cuzk_core::{Error, Extent, Recording, Result, Shape};
use ff::Field;

/// A circuit's header and first block.
pub(crate) struct FirstBlock {
    recording: Recording,
    /// Where the header ends.
    pub start: Extent,
}

impl FirstBlock {
    /// `namespaces` are those that the gadgets open at the start of the first and second blocks.
    pub fn record(circuit: impl Circuit<Scalar>, namespaces: [&str; 2]) -> Result<Self> {
        let mut watcher =
            Watcher { recording: Recording::new(), namespaces, marks: Vec::new(), depth: 0 };
        watcher.alloc_input(|| "one", || Ok(Scalar::ONE))?;
        let outcome = circuit.synthesize(&mut watcher);
        if !watcher.is_done() {
            outcome?;
        }
        let Watcher { recording, marks, .. } = watcher;
        match marks[..] {
            [start, end] if end == recording.extent() => Ok(Self { recording, start }),
            _ => Err(Error::Input(format!(
                "Filecoin's circuit no longer repeats at {namespaces:?}; build with the \
                 versions of its crates in Cargo.lock"
            ))),
        }
    }

    /// See [`Recording::repeat`].
    pub fn repeat(self, copies: usize, relink: impl Fn(usize, usize) -> usize) -> Result<Shape> {
        let block = self.start..self.recording.extent();
        self.recording.repeat(block, copies, relink)
    }
}

/// Records a circuit, and marks how far it had come at each of `namespaces`. It stops the circuit
/// at the first allocation after the last of them.
struct Watcher<'a> {
    recording: Recording,
    namespaces: [&'a str; 2],
    marks: Vec<Extent>,
    depth: usize,
}

impl Watcher<'_> {
    fn is_done(&self) -> bool {
        self.marks.len() == self.namespaces.len()
    }
}

/// A recording reads no names or values, so it is given blank ones.
impl ConstraintSystem<Scalar> for Watcher<'_> {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError> {
        if self.is_done() {
            return Err(SynthesisError::AssignmentMissing);
        }
        self.recording.alloc(|| "", || Ok(Scalar::ZERO))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, _: F) -> Result<Variable, SynthesisError> {
        self.recording.alloc_input(|| "", || Ok(Scalar::ZERO))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LB: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LC: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
        self.recording.enforce(|| "", a, b, c);
    }

    fn push_namespace<NR: Into<String>, N: FnOnce() -> NR>(&mut self, name: N) {
        self.depth += 1;
        // Blocks start near the top, and formatting the millions of deeper names would be slow.
        if self.depth <= 2 && self.namespaces.get(self.marks.len()) == Some(&&*name().into()) {
            self.marks.push(self.recording.extent());
        }
    }

    fn pop_namespace(&mut self) {
        self.depth -= 1;
    }

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
