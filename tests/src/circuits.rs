//! Random circuits, and a plain evaluation of any circuit to compare with.

use bellperson::{Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use cuzk_core::{Recording, Result, Shape};
use ff::Field;
use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use rand::Rng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use crate::inputs::{edge_scalar, seeded};

/// A header, copies of a block, and a tail, each of random rows with one new variable apiece.
///
/// Rows have repeated variables, coefficients that are zero or cancel, and empty factors.
/// Inputs are allocated all the way through.
#[derive(Clone, Copy, Debug, Default)]
pub struct RandomCircuit {
    /// Fixes the constraints.
    pub seed: u64,
    /// Fixes the witness.
    pub values: u64,
    /// The rows of the header.
    pub header: usize,
    /// The rows of a block.
    pub block: usize,
    /// The number of blocks. Each reads different variables of the header.
    pub copies: usize,
    /// The rows of the tail, which reads the header and the last block.
    pub tail: usize,
    /// The share of rows that only say that their variable is a bit.
    pub bit_percent: u32,
    /// About one factor in fifty has up to this many terms.
    pub long_row: usize,
    /// Builds each block in a system of its own where it can, as Filecoin's PoSt does.
    /// Blocks then read nothing of the header, and the tail nothing of them.
    pub extensible: bool,
    /// Gives a value that fails this row, and no other.
    pub spoiled_row: Option<usize>,
}

impl RandomCircuit {
    /// The shape, from a recording of one block.
    pub fn compact_shape(self) -> Result<Shape> {
        let up_to = |copies| Recording::of(Self { copies, tail: 0, ..self }).map(|r| r.extent());
        let start = up_to(0)?;
        let end = up_to(1)?;
        let recording = Recording::of(Self { copies: 1, ..self })?;
        recording.repeat(start..end, self.copies, |copy, aux| (aux + copy) % start.aux)
    }
}

/// Circuits of up to a few hundred rows, with any part empty.
pub fn small_circuits() -> impl Strategy<Value = RandomCircuit> {
    let rows = || (0..90usize).prop_map(|rows| rows.saturating_sub(20));
    let sizes = (rows(), rows(), 1..5usize, rows(), 0..200usize);
    (sizes, select(&[0, 50, 97, 100][..]), any::<bool>(), any::<u64>()).prop_map(
        |((header, block, copies, tail, long_row), bit_percent, extensible, seed)| RandomCircuit {
            seed,
            header,
            block,
            copies,
            tail,
            bit_percent,
            long_row,
            extensible,
            ..Default::default()
        },
    )
}

type Known = (Variable, Scalar);

/// The variables that a row may read, apart from the constant.
#[derive(Clone, Default)]
struct Scope {
    inputs: Vec<Known>,
    aux: Vec<Known>,
}

struct Builder {
    circuit: RandomCircuit,
    structure: ChaCha8Rng,
    values: ChaCha8Rng,
    row: usize,
}

impl Circuit<Scalar> for RandomCircuit {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let structure = seeded(self.seed);
        let values = seeded(!self.values);
        let mut builder = Builder { circuit: self, structure, values, row: 0 };
        let mut header = Scope::default();
        builder.rows(cs, &mut header, 0, self.header)?;
        let mut seen_by_tail = header.clone();
        for copy in 0..self.copies {
            let mut scope = if self.extensible { Scope::default() } else { header.clone() };
            let borrowed = scope.aux.len();
            scope.aux.rotate_left(copy % borrowed.max(1));
            if self.extensible && CS::is_extensible() {
                let mut part = CS::new();
                part.alloc_input(|| "one", || Ok(Scalar::ONE))?;
                builder.rows(&mut part, &mut scope, 1, self.block)?;
                cs.extend(&part);
            } else {
                builder.rows(cs, &mut scope, 1, self.block)?;
            }
            if !self.extensible && copy + 1 == self.copies {
                scope.aux[..borrowed].copy_from_slice(&header.aux);
                seen_by_tail = scope;
            }
        }
        builder.rows(cs, &mut seen_by_tail, 2, self.tail)
    }
}

impl Builder {
    /// The same `stream` gives the same constraints.
    fn rows<CS: ConstraintSystem<Scalar>>(
        &mut self,
        cs: &mut CS,
        scope: &mut Scope,
        stream: u64,
        count: usize,
    ) -> Result<(), SynthesisError> {
        self.structure.set_stream(stream);
        self.structure.set_word_pos(0);
        for _ in 0..count {
            if self.structure.gen_ratio(1, 40) {
                let value = self.free_value();
                scope.inputs.push((cs.alloc_input(|| "input", || Ok(value))?, value));
            }
            let spoiled = self.circuit.spoiled_row == Some(self.row);
            let error = if spoiled { Scalar::from(2) } else { Scalar::ZERO };
            let known = if self.structure.gen_ratio(self.circuit.bit_percent, 100) {
                let value = Scalar::from(self.values.gen_range(0..2)) + error;
                let bit = cs.alloc(|| "bit", || Ok(value))?;
                cs.enforce(|| "bit", |a| a + CS::one() - bit, |b| b + bit, |c| c);
                (bit, value)
            } else {
                let [a, b, c] = [(); 3].map(|()| self.combination(scope, CS::one()));
                let value = a.1 * b.1 - c.1 + error;
                let out = cs.alloc(|| "out", || Ok(value))?;
                cs.enforce(|| "product", |_| a.0, |_| b.0, |_| c.0 + out);
                (out, value)
            };
            scope.aux.push(known);
            self.row += 1;
        }
        Ok(())
    }

    fn free_value(&mut self) -> Scalar {
        let rng = &mut self.values;
        if rng.r#gen() { edge_scalar(rng) } else { Scalar::random(rng) }
    }

    fn combination(&mut self, scope: &Scope, one: Variable) -> (LinearCombination<Scalar>, Scalar) {
        let rng = &mut self.structure;
        let most = if rng.gen_ratio(1, 50) { self.circuit.long_row } else { 3 };
        let mut combination = LinearCombination::zero();
        let mut sum = Scalar::ZERO;
        for _ in 0..rng.gen_range(0..=most) {
            let pool = [&scope.inputs[..], &[]].get(rng.gen_range(0..8)).copied();
            let known = pool.unwrap_or(&scope.aux).choose(rng);
            let (variable, value) = known.copied().unwrap_or((one, Scalar::ONE));
            let coefficient = match rng.gen_range(0..6) {
                0 => Scalar::random(&mut *rng),
                1 => edge_scalar(rng),
                2 | 3 => -Scalar::ONE,
                _ => Scalar::ONE,
            };
            combination = combination + (coefficient, variable);
            if rng.gen_ratio(1, 8) {
                combination = combination - (coefficient, variable);
            } else {
                sum += coefficient * value;
            }
        }
        (combination, sum)
    }
}

/// A circuit's values, and those of its rows, each computed as it is stated.
pub struct Evaluation {
    /// The constant one and the inputs.
    pub inputs: Vec<Scalar>,
    /// The auxiliary variables.
    pub aux: Vec<Scalar>,
    /// A, B and C times the witness.
    pub products: [Vec<Scalar>; 3],
}

impl Evaluation {
    /// Evaluates `circuit`, adds the row for each input, and pads to a power of two.
    pub fn of(circuit: impl Circuit<Scalar>) -> Result<Self> {
        let mut this =
            Self { inputs: vec![Scalar::ONE], aux: vec![], products: Default::default() };
        circuit.synthesize(&mut this)?;
        this.products[0].extend(&this.inputs);
        let size = this.products[0].len().next_power_of_two();
        this.products.iter_mut().for_each(|product| product.resize(size, Scalar::ZERO));
        Ok(this)
    }
}

impl ConstraintSystem<Scalar> for Evaluation {
    type Root = Self;

    fn alloc<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        self.aux.push(value()?);
        Ok(Variable(Index::Aux(self.aux.len() - 1)))
    }

    fn alloc_input<F, A, AR>(&mut self, _: A, value: F) -> Result<Variable, SynthesisError>
    where
        F: FnOnce() -> Result<Scalar, SynthesisError>,
    {
        self.inputs.push(value()?);
        Ok(Variable(Index::Input(self.inputs.len() - 1)))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        LA: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LB: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
        LC: FnOnce(LinearCombination<Scalar>) -> LinearCombination<Scalar>,
    {
        let zero = LinearCombination::zero;
        for (product, row) in self.products.iter_mut().zip([a(zero()), b(zero()), c(zero())]) {
            product.push(row.eval(&self.inputs, &self.aux));
        }
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
