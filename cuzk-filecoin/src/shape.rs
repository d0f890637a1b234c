//! Compact shapes. Each circuit is a header and then identical blocks, so the stock gadgets
//! are recorded as far as the end of the first block and no further.

use bellperson::{Circuit, ConstraintSystem, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use cuzk_core::{Error, Extent, Recording, Result, Shape};

/// A circuit's header and first block.
pub(crate) struct FirstBlock {
    recording: Recording,
    /// Where the header ends.
    pub start: Extent,
}

impl FirstBlock {
    /// `namespaces` are those that the gadgets open at the start of the first and second blocks.
    pub fn record(circuit: impl Circuit<Scalar>, namespaces: [&str; 2]) -> Result<Self> {
        let mut marks = Vec::new();
        let recording = Recording::of(CutShort { circuit, namespaces, marks: &mut marks })?;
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

/// `circuit`, stopped at the first allocation of its second block.
struct CutShort<'a, C> {
    circuit: C,
    namespaces: [&'a str; 2],
    marks: &'a mut Vec<Extent>,
}

impl<C: Circuit<Scalar>> Circuit<Scalar> for CutShort<'_, C> {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let Self { circuit, namespaces, marks } = self;
        let extent = Extent { inputs: 1, ..Extent::default() };
        let mut watcher = Watcher { inner: cs, namespaces, marks, extent, depth: 0 };
        let outcome = circuit.synthesize(&mut watcher);
        if watcher.is_done() { Ok(()) } else { outcome }
    }
}

/// Passes a circuit on to `inner`, and marks how far it had come at each of `namespaces`.
struct Watcher<'a, CS> {
    inner: &'a mut CS,
    namespaces: [&'a str; 2],
    marks: &'a mut Vec<Extent>,
    extent: Extent,
    depth: usize,
}

impl<CS> Watcher<'_, CS> {
    fn is_done(&self) -> bool {
        self.marks.len() == self.namespaces.len()
    }
}

impl<CS: ConstraintSystem<Scalar>> ConstraintSystem<Scalar> for Watcher<'_, CS> {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, name: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
        A: FnOnce() -> AR,
        AR: Into<String>,
    {
        if self.is_done() {
            return Err(SynthesisError::AssignmentMissing);
        }
        self.extent.aux += 1;
        self.inner.alloc(name, value)
    }

    fn alloc_input<F, A, AR>(&mut self, name: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
        A: FnOnce() -> AR,
        AR: Into<String>,
    {
        self.extent.inputs += 1;
        self.inner.alloc_input(name, value)
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, name: A, a: LA, b: LB, c: LC)
    where
        A: FnOnce() -> AR,
        AR: Into<String>,
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LB: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LC: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
        self.extent.rows += 1;
        self.inner.enforce(name, a, b, c);
    }

    fn push_namespace<NR: Into<String>, N: FnOnce() -> NR>(&mut self, name: N) {
        self.depth += 1;
        // Blocks start near the top, and formatting the millions of deeper names would be slow.
        if self.depth <= 2 && self.namespaces.get(self.marks.len()) == Some(&&*name().into()) {
            self.marks.push(self.extent);
        }
    }

    fn pop_namespace(&mut self) {
        self.depth -= 1;
    }

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
