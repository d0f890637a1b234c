//! What a key with many inputs takes on the host. It is a program of its own, to count allocations.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bellperson::gadgets::num::AllocatedNum;
use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use cuzk_core::{Destination, Groth16, Progress, Prover, Scalar, Shape, Task, Trapdoor, Witness};
use cuzk_cpu::Cpu;
use futures::executor::block_on;

const INPUTS: usize = 4000;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let live = LIVE.fetch_add(layout.size(), Ordering::Relaxed) + layout.size();
        PEAK.fetch_max(live, Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct ManyInputs;

impl Circuit<Scalar> for ManyInputs {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        (0..INPUTS as u64).try_for_each(|index| {
            let mut cs = cs.namespace(|| index.to_string());
            AllocatedNum::alloc(&mut cs, || Ok(index.into()))?.inputize(cs)
        })
    }
}

#[test]
fn no_table_is_built_for_each_input() {
    // bellperson's verifier has 255 points for each.
    let tables = INPUTS * 255 * 96;
    let prover = Groth16::new(Cpu::default()).unwrap();
    let shape = Shape::record(ManyInputs);
    let shape = Arc::new(shape.unwrap());
    let trapdoor = Trapdoor::from_seed(1);
    let key = prover.generate(shape.clone(), trapdoor, Destination::Memory, Progress::default());
    let key = block_on(key).unwrap();
    PEAK.store(0, Ordering::Relaxed);

    let key = block_on(prover.load(shape, key)).unwrap();
    let task = Task::new(Witness::synthesize(ManyInputs).unwrap());
    block_on(prover.prove(&key, vec![task])).remove(0).unwrap();
    let peak = PEAK.load(Ordering::Relaxed);
    assert!(peak < tables / 2, "{peak} bytes");
}
