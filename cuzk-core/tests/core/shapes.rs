use cuzk_core::{Error, Extent, Recording, Shape, Witness};
use cuzk_tests::circuits::{RandomCircuit, small_circuits};
use proptest::prelude::*;

use crate::{circuit, seeded_cases};

proptest! {
    #![proptest_config(seeded_cases(200))]

    #[test]
    fn a_repeated_block_equals_a_full_recording(circuit in small_circuits()) {
        prop_assert_eq!(circuit.compact_shape().unwrap(), Shape::record(circuit).unwrap());
    }

    #[test]
    fn the_one_failing_row_is_named(circuit in small_circuits(), row: prop::sample::Index) {
        let rows = circuit.header + circuit.copies * circuit.block + circuit.tail;
        prop_assume!(rows > 0);
        let shape = circuit.compact_shape().unwrap();
        let row = row.index(rows);
        prop_assert!(shape.check(&Witness::synthesize(circuit).unwrap()).is_ok());
        let spoiled = Witness::synthesize(RandomCircuit { spoiled_row: Some(row), ..circuit });
        let verdict = shape.check(&spoiled.unwrap());
        prop_assert!(matches!(verdict, Err(Error::Unsatisfied { row: r, path: None }) if r == row), "{verdict:?}");
    }
}

fn block() -> std::ops::Range<Extent> {
    let up_to = |copies| Recording::of(RandomCircuit { copies, tail: 0, ..circuit() }).unwrap();
    up_to(0).extent()..up_to(1).extent()
}

fn one_copy() -> Recording {
    Recording::of(RandomCircuit { copies: 1, ..circuit() }).unwrap()
}

#[test]
fn copies_that_read_the_wrong_variables_make_another_shape() {
    let unlinked = one_copy().repeat(block(), 2, |_, aux| aux).unwrap();
    let whole = Shape::record(circuit()).unwrap();
    assert_eq!((unlinked.rows(), unlinked.variables()), (whole.rows(), whole.variables()));
    assert_ne!(unlinked, whole);
}

#[test]
fn a_block_is_stored_once() {
    let circuit = RandomCircuit { block: 1000, copies: 50, ..circuit() };
    assert!(
        20 * circuit.compact_shape().unwrap().bytes() < Shape::record(circuit).unwrap().bytes()
    );
}

#[test]
fn impossible_repeats_are_refused() {
    let start = block().start;
    let end = block().end;
    let same = |_, aux| aux;
    let refusals = [
        one_copy().repeat(start..end, 0, same),
        one_copy().repeat(end..start, 2, same),
        one_copy().repeat(start..Extent { rows: 1 << 20, ..end }, 2, same),
        one_copy().repeat(start..end, usize::MAX, same),
        one_copy().repeat(start..end, 2, |_, _| start.aux),
    ];
    for refusal in refusals {
        assert!(matches!(refusal, Err(Error::Input(_))), "{refusal:?}");
    }
}
