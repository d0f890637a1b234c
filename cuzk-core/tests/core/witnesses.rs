use cuzk_core::{Scalar, Witness, WitnessPart};
use cuzk_tests::circuits::{Evaluation, small_circuits};
use cuzk_tests::inputs::{Scalars, witness_of};
use ff::Field;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::seeded_cases;

#[derive(Clone, Debug)]
enum Write {
    Input(Scalar),
    Value(Scalar),
    Bits(u64, usize),
}

fn writes() -> impl Strategy<Value = Write> {
    let scalar = || any::<u64>().prop_map(|seed| Scalars::Edges.draw(seed, 1)[0]);
    prop_oneof![
        scalar().prop_map(Write::Input),
        scalar().prop_map(Write::Value),
        (any::<u64>(), prop_oneof![0..200usize, Just(64)])
            .prop_map(|(bits, n)| Write::Bits(bits, n)),
    ]
}

fn values(witness: &Witness) -> Vec<Scalar> {
    (0..witness.variables()).map(|variable| witness.value(variable)).collect()
}

proptest! {
    #![proptest_config(seeded_cases(200))]

    #[test]
    fn a_packed_witness_holds_what_was_written(stretches in vec(vec(writes(), 0..12), 0..5)) {
        let mut inputs = Vec::new();
        let mut aux = Vec::new();
        let mut parts = Vec::new();
        for stretch in stretches {
            let mut part = WitnessPart::default();
            for write in stretch {
                match write {
                    Write::Input(value) => {
                        part.push_input(value);
                        inputs.push(value);
                    }
                    Write::Value(value) => {
                        part.push(value);
                        aux.push(value);
                    }
                    Write::Bits(bits, count) => {
                        part.push_bits(bits, count);
                        aux.extend((0..count as u32).map(|i| Scalar::from(bits.unbounded_shr(i) & 1)));
                    }
                }
            }
            parts.push(part);
        }
        let mut appended = WitnessPart::default();
        parts.iter().for_each(|part| appended.append(part));
        let witness = Witness::from_parts(parts);
        let expected = [&[Scalar::ONE][..], &inputs, &aux].concat();

        prop_assert_eq!(witness.public_inputs(), &inputs);
        prop_assert_eq!(&values(&witness), &expected);
        let wide = expected.iter().filter(|&&value| value != Scalar::ZERO && value != Scalar::ONE);
        prop_assert_eq!(witness.wide_values(), wide.copied().collect::<Vec<_>>());
        prop_assert_eq!(witness.wide().bitmap().len(), expected.len());
        prop_assert_eq!(witness, Witness::from_parts(vec![appended]));
    }

    #[test]
    fn synthesis_gives_the_circuits_values(circuit in small_circuits()) {
        let Evaluation { inputs, aux, .. } = Evaluation::of(circuit).unwrap();
        prop_assert_eq!(values(&Witness::synthesize(circuit).unwrap()), [inputs, aux].concat());
    }
}

#[test]
fn a_witness_of_bits_takes_under_three_bits_a_variable() {
    let witness = witness_of((0..64_000).map(|index| Scalar::from(index % 2)));
    assert!(8 * witness.bytes() < 3 * witness.variables());
}

#[test]
fn debug_output_hides_the_values() {
    let shown = |value: u64| format!("{:?}", witness_of([Scalar::from(value)]));
    assert_eq!(shown(0), shown(0xc0ffee));
}
