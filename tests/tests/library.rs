//! The calls that a library user starts from, judged by bellperson and by bellman.

use std::sync::atomic::{AtomicUsize, Ordering};

use bellperson::gadgets::num::AllocatedNum;
use bellperson::groth16::{generate_random_parameters, prepare_verifying_key, verify_proof};
use bellperson::{Circuit, ConstraintSystem, SynthesisError, Variable};
use blstrs::{Bls12, G1Affine};
use cuzk::{
    BackendChoice, Blocks, CircuitProver, Error, Instance, Parameters, Proof, Repeated, Scalar,
};
use ff::Field;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

const ROUNDS: usize = 12;

/// Cubes a secret again and again, adding a constant each time, and makes each result public.
#[derive(Clone, Copy)]
struct Cubes {
    secret: Option<u64>,
    constant: u64,
    /// The round whose result is claimed wrongly.
    lie: Option<usize>,
}

const BLANK: Cubes = Cubes { secret: None, constant: 5, lie: None };

fn cubes(secret: u64) -> Cubes {
    Cubes { secret: Some(secret), ..BLANK }
}

impl Cubes {
    fn values(self) -> Vec<Scalar> {
        let mut values = vec![Scalar::from(self.secret.unwrap_or(0))];
        for round in 0..ROUNDS {
            let added = self.constant + u64::from(self.lie == Some(round));
            values.push(values[round].cube() + Scalar::from(added));
        }
        values
    }
}

impl Blocks for Cubes {
    type Block = (Scalar, [AllocatedNum<Scalar>; 2]);

    fn header<CS: ConstraintSystem<Scalar>>(
        self,
        cs: &mut CS,
    ) -> Result<Vec<Self::Block>, SynthesisError> {
        let allocate = |(at, value)| {
            let value = || self.secret.map(|_| value).ok_or(SynthesisError::AssignmentMissing);
            AllocatedNum::alloc(cs.namespace(|| format!("value {at}")), value)
        };
        let values: Vec<_> =
            self.values().into_iter().enumerate().map(allocate).collect::<Result<_, _>>()?;
        Ok(values
            .windows(2)
            .map(|pair| (self.constant.into(), [pair[0].clone(), pair[1].clone()]))
            .collect())
    }

    fn links((_, pair): &Self::Block) -> Vec<Variable> {
        pair.iter().map(AllocatedNum::get_variable).collect()
    }

    fn block<CS: ConstraintSystem<Scalar>>(
        cs: &mut CS,
        (constant, [x, y]): &Self::Block,
    ) -> Result<(), SynthesisError> {
        let square = x.square(cs.namespace(|| "square"))?;
        let [square, x_at, y_at] = [&square, x, y].map(AllocatedNum::get_variable);
        cs.enforce(
            || "cube",
            |lc| lc + square,
            |lc| lc + x_at,
            |lc| lc + y_at - (*constant, CS::one()),
        );
        y.inputize(cs.namespace(|| "public"))
    }
}

fn plain(cubes: Cubes) -> impl Circuit<Scalar> {
    Repeated(cubes).written_out()
}

fn stock_key() -> bellperson::groth16::Parameters<Bls12> {
    generate_random_parameters(plain(BLANK), &mut ChaCha8Rng::seed_from_u64(0)).unwrap()
}

fn on_cpu<C: Instance + 'static>(blank: impl Fn() -> C + Send + Sync + 'static) -> CircuitProver {
    let key = Parameters::from_bellperson(&stock_key()).unwrap();
    CircuitProver::new(cuzk::open(BackendChoice::Cpu).unwrap().value, key, blank).unwrap()
}

fn proves(proof: &Proof, secret: u64) -> bool {
    verify_proof(&prepare_verifying_key(&stock_key().vk), proof, &cubes(secret).values()[1..])
        .unwrap()
}

#[test]
fn both_forms_prove_with_the_key_that_bellperson_makes_of_the_written_out_one() {
    assert!(Repeated(cubes(3)).witness().unwrap() == plain(cubes(3)).witness().unwrap());
    assert!(proves(&on_cpu(|| plain(BLANK)).prove(plain(cubes(3))).unwrap(), 3));
    let proof = on_cpu(|| Repeated(BLANK)).prove(Repeated(cubes(3))).unwrap();
    assert!(proves(&proof, 3) && !proves(&proof, 4));
}

/// How the third of four blocks is written.
#[derive(Clone, Copy, PartialEq)]
enum Third {
    Alike,
    WithOneVariableTwice,
    WithALinkLeftOut,
    WithAnotherConstant,
    WithAnotherInput,
    WithOneMoreRow,
    WithOneMoreVariable,
}

/// Each block says that two variables of the header add up to one.
impl Blocks for Third {
    type Block = (Self, [Variable; 4]);

    fn header<CS: ConstraintSystem<Scalar>>(
        self,
        cs: &mut CS,
    ) -> Result<Vec<Self::Block>, SynthesisError> {
        let blank = || Err(SynthesisError::AssignmentMissing);
        let [input, other_input] = [cs.alloc_input(|| "p", blank)?, cs.alloc_input(|| "q", blank)?];
        let block = |index| {
            let mut cs = cs.namespace(|| format!("header {index}"));
            let [x, y, z] = ["x", "y", "z"].map(|name| cs.alloc(|| name, blank).unwrap());
            match if index == 2 { self } else { Self::Alike } {
                Self::WithOneVariableTwice => (self, [x, x, x, input]),
                Self::WithALinkLeftOut => (self, [x, y, z, input]),
                Self::WithAnotherInput => (self, [x, y, y, other_input]),
                way => (way, [x, y, y, input]),
            }
        };
        Ok((0..4).map(block).collect())
    }

    fn links((_, [x, y, ..]): &Self::Block) -> Vec<Variable> {
        vec![*x, *y]
    }

    fn block<CS: ConstraintSystem<Scalar>>(
        cs: &mut CS,
        &(way, [x, _, read, input]): &Self::Block,
    ) -> Result<(), SynthesisError> {
        let total = Scalar::from(1 + u64::from(way == Self::WithAnotherConstant));
        cs.enforce(|| "first", |lc| lc + x, |lc| lc, |lc| lc);
        cs.enforce(|| "sum", |lc| lc + x + read, |lc| lc + input, |lc| lc + (total, input));
        match way {
            Self::WithOneMoreRow => cs.enforce(|| "more", |lc| lc, |lc| lc, |lc| lc),
            Self::WithOneMoreVariable => drop(cs.alloc(|| "more", || Ok(total))?),
            _ => {}
        }
        Ok(())
    }
}

#[test]
fn a_block_that_differs_from_the_first_is_refused_and_named() {
    assert_eq!(
        Repeated(Third::Alike).record().unwrap(),
        Repeated(Third::Alike).written_out().record().unwrap()
    );
    assert_eq!(Repeated(Third::WithOneVariableTwice).record().unwrap().rows(), 4 * 2 + 3);
    for (way, words) in [
        (Third::WithALinkLeftOut, "`block 2/sum` differs"),
        (Third::WithAnotherConstant, "`block 2/sum` differs"),
        (Third::WithAnotherInput, "`block 2/sum` differs"),
        (Third::WithOneMoreRow, "block 2 has more or fewer"),
        (Third::WithOneMoreVariable, "block 2 has more or fewer"),
    ] {
        let error = Repeated(way).record().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn many_proofs_keep_their_order_and_a_bad_one_is_named_and_costs_no_other() {
    static BLANKS: AtomicUsize = AtomicUsize::new(0);
    let prover = on_cpu(|| {
        BLANKS.fetch_add(1, Ordering::Relaxed);
        Repeated(BLANK)
    });
    let instance = |secret| Repeated(Cubes { lie: (secret == 4).then_some(7), ..cubes(secret) });
    for (secret, proof) in (0..).zip(prover.prove_many((0..9).map(instance))) {
        match proof {
            Ok(proof) => assert!(secret != 4 && proves(&proof, secret)),
            Err(Error::Unsatisfied { row, path: Some(path) }) => {
                assert_eq!((secret, row, &*path), (4, 22, "block 7/cube"))
            }
            Err(other) => panic!("{other}"),
        }
    }
    assert_eq!(BLANKS.load(Ordering::Relaxed), 2, "names are looked for only after a failure");
    assert!(prover.prove_many((0..0).map(instance)).is_empty());
}

#[test]
fn a_saved_key_proves_again_and_the_inputs_are_those_that_the_verifier_takes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cubes.params");
    let maker = CircuitProver::generate(|| plain(BLANK)).unwrap();
    maker.parameters().save(&path).unwrap();
    let prover = CircuitProver::open(&path, || plain(BLANK)).unwrap();
    let (proof, inputs) = prover.prove_with_inputs(plain(cubes(3))).unwrap();
    assert_eq!(inputs, cubes(3).values()[1..]);
    assert!(verify_proof(&prepare_verifying_key(maker.verifying_key()), &proof, &inputs).unwrap());

    // One reason for each backend that is faster than the one in use.
    let place = ["cuda", "opencl", "cpu"].iter().position(|name| *name == prover.device().backend);
    assert_eq!([maker.passed_over().len(), prover.passed_over().len()], [place.unwrap(); 2]);
}

#[test]
fn a_circuit_that_has_changed_since_its_key_is_named_first() {
    let changed = |cubes| plain(Cubes { constant: 6, ..cubes });
    let error = on_cpu(move || changed(BLANK)).prove(changed(cubes(3))).unwrap_err();
    assert!(error.to_string().starts_with("the circuit may have changed"), "{error}");
}

#[test]
fn only_the_checked_load_finds_a_point_outside_the_subgroup() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut bytes = Vec::new();
    stock_key().write(&mut bytes).unwrap();
    std::fs::write(&file, &bytes).unwrap();
    Parameters::open_checked(&file).unwrap();

    // Hardly any point of the curve is in the subgroup.
    let with_x = |x: u8| {
        let mut compressed = [0; 48];
        compressed[0] = 0x80;
        compressed[47] = x;
        G1Affine::from_compressed_unchecked(&compressed).into_option()
    };
    let outside = (1..).find_map(with_x).unwrap().to_uncompressed();
    let second_of_h = 864 + 4 + (ROUNDS + 1) * 96 + 4 + 96;
    bytes[second_of_h..][..96].copy_from_slice(&outside);
    std::fs::write(&file, &bytes).unwrap();
    CircuitProver::open(&file, || plain(BLANK)).unwrap();
    let error = Parameters::open_checked(&file).unwrap_err().to_string();
    assert!(
        error.contains(&format!("byte {second_of_h} is not in the curve's subgroup")),
        "{error}"
    );
}

#[test]
fn a_snarkjs_key_is_named_and_not_called_damaged() {
    let error = Parameters::from_bytes(b"zkey\x01\0\0\0\x0a\0\0\0".repeat(100)).unwrap_err();
    assert!(
        matches!(error, Error::KeyFormat { .. }) && error.to_string().contains(".zkey"),
        "{error}"
    );
}

mod with_bellman {
    use bellman::gadgets::boolean::{AllocatedBit, Boolean};
    use bellman::gadgets::multipack::{compute_multipacking, pack_into_inputs};
    use bellman::{Circuit, ConstraintSystem, SynthesisError};
    use bls12_381::{Bls12, G1Projective, G2Projective, Scalar};
    use cuzk::bellman::CircuitProver;
    use cuzk::{BackendChoice, Error, Parameters};

    /// Makes public the exclusive or of each two neighbouring bits of a byte, whose top bit is clear.
    struct Neighbours(Option<u8>);

    impl Circuit<Scalar> for Neighbours {
        fn synthesize<CS: ConstraintSystem<Scalar>>(
            self,
            cs: &mut CS,
        ) -> Result<(), SynthesisError> {
            let bit = |at: u8| {
                AllocatedBit::alloc(
                    cs.namespace(|| format!("bit {at}")),
                    self.0.map(|byte| byte >> at & 1 == 1),
                )
            };
            let bits: Vec<_> = (0..8).map(bit).collect::<Result<_, _>>()?;
            // The terms of the first bit cancel, so the key has no point for them.
            let [first, top] = [0, 7].map(|at| bits[at].get_variable());
            cs.namespace(|| "range").enforce(
                || "top",
                |lc| lc + top,
                |lc| lc + CS::one() + first - first,
                |lc| lc,
            );
            let xor = |at: usize| {
                AllocatedBit::xor(cs.namespace(|| format!("xor {at}")), &bits[at], &bits[at + 1])
                    .map(Boolean::from)
            };
            let xors: Vec<_> = (0..7).map(xor).collect::<Result<_, _>>()?;
            pack_into_inputs(cs.namespace(|| "public"), &xors)
        }
    }

    #[test]
    fn its_circuit_proves_with_its_key_and_its_verifier_accepts() {
        let [alpha, beta, gamma, delta, tau] = [2, 3, 5, 7, 11].map(Scalar::from);
        let g1 = G1Projective::generator();
        let g2 = G2Projective::generator();
        let mut bytes = Vec::new();
        let key = groth16::generate_parameters::<Bls12, _>(
            Neighbours(None),
            g1,
            g2,
            alpha,
            beta,
            gamma,
            delta,
            tau,
        )
        .unwrap();
        key.write(&mut bytes).unwrap();
        let cpu = cuzk::open(BackendChoice::Cpu).unwrap().value;
        let parameters = Parameters::from_bytes(bytes).unwrap();
        let prover = CircuitProver::new(cpu, parameters, || Neighbours(None)).unwrap();
        assert!(prover.verifying_key().unwrap() == key.vk);

        let accepts = |proof, byte: u8| {
            let xors: Vec<_> = (0..7u8).map(|at| (byte ^ byte >> 1) >> at & 1 == 1).collect();
            groth16::verify_proof(
                &groth16::prepare_verifying_key(&key.vk),
                proof,
                &compute_multipacking(&xors),
            )
            .is_ok()
        };
        let proof = prover.prove(Neighbours(Some(0x35))).unwrap();
        assert!(accepts(&proof, 0x35) && !accepts(&proof, 0x34));
        let proofs = prover.prove_many([Some(0x12), Some(0x80), None].map(Neighbours));
        assert!(accepts(proofs[0].as_ref().unwrap(), 0x12));
        assert!(
            matches!(&proofs[1], Err(Error::Unsatisfied { path: Some(path), .. }) if path == "range/top")
        );
        assert!(matches!(proofs[2], Err(Error::Synthesis(_))));
    }
}
