//! Two provers, each with a scheduler of its own, on a card that holds the proofs of only one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use cuzk_batch::{Config, Job, Scheduler};
use cuzk_core::{Error, Prover, Synthesis, Task};
use futures::executor::block_on;

use crate::wrapper::Controls;
use crate::{Card, Rig, Statement};

/// On a card that says it has so little, even a small circuit's memory is worth sharing.
const CARD_BYTES: u64 = 64 << 20;
/// What cuzk leaves of the driver's count.
const HEADROOM: u64 = 256 << 20;

struct SharedCard {
    rig: Rig,
    schedulers: [Scheduler; 2],
    job: Job,
}

impl SharedCard {
    fn new(serial: u128, hides_free_memory: bool) -> Self {
        let rig = Rig::new(1);
        let controls = Arc::<Controls>::default();
        let open = || {
            Card::open_with(controls.clone(), |properties| {
                let uuid = u128::from(std::process::id()) << 64 | serial;
                properties.device.uuid = Some(uuid.to_be_bytes());
                properties.total_memory = CARD_BYTES;
                properties.overhead = 0;
            })
        };
        let cards = [open(), open()];
        let idle = controls.allocated_bytes.load(Ordering::Relaxed) as u64;
        let headroom = if hides_free_memory { 0 } else { HEADROOM };
        controls.hides_free_memory.store(hides_free_memory, Ordering::Relaxed);
        *controls.room.lock().unwrap() = Some(idle + headroom + bytes_for_proof(&rig) * 3 / 2);
        let scheduler =
            |card| Scheduler::new(Config::default(), [card as Arc<dyn Prover>]).unwrap();
        Self { job: rig.job(), schedulers: cards.map(scheduler), rig }
    }

    fn prove_in(&self, process: usize) {
        let proved = block_on(self.schedulers[process].submit(self.job.clone()).unwrap()).unwrap();
        assert_eq!(proved.proofs, self.rig.expected);
    }
}

/// The least that a proof needs, by the card's own refusal.
fn bytes_for_proof(rig: &Rig) -> u64 {
    let card = &rig.cards[0];
    let key = block_on(card.load(rig.shape.clone(), rig.parameters.clone())).unwrap();
    *card.controls.room.lock().unwrap() = Some(card.allocated_when_released() as u64 + HEADROOM);
    match block_on(card.prove(&key, vec![Task::new(Statement.witness(0).unwrap())])).remove(0) {
        Err(Error::OutOfDeviceMemory { needed, free }) => needed - free,
        other => panic!("a full card gave {other:?}"),
    }
}

#[test]
#[ignore = "needs an OpenCL device"]
fn two_processes_share_a_card_when_one_is_idle() {
    for hides_free_memory in [false, true] {
        let card = SharedCard::new(hides_free_memory.into(), hides_free_memory);
        [0, 1, 0].into_iter().for_each(|process| card.prove_in(process));
    }
}

#[test]
#[ignore = "needs an OpenCL device"]
fn two_processes_share_a_card_when_one_is_always_busy() {
    let card = SharedCard::new(2, false);
    let is_done = AtomicBool::new(false);
    card.prove_in(0);
    thread::scope(|scope| {
        // Two callers, so that the first process always has a job waiting.
        for _ in 0..2 {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    card.prove_in(0);
                }
            });
        }
        let outcome = scope.spawn(|| card.prove_in(1)).join();
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}
