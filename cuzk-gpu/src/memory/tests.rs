//! Provers of 32 GiB PoRep on cards of real sizes, over a driver that only counts bytes.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use cuzk_core::{Device, Error, Result};
use parking_lot::Mutex;

use super::{Cache, Demand, Kind, Workspace};
use crate::Options;
use crate::card::Card;
use crate::driver::{Arg, Driver, Kernel, Properties, Queue, Span};

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
const CONTEXT: usize = 400 * MIB;
const SHAPE: usize = 512 * MIB;
const WINNING_POST: usize = 512 * MIB;
const POREP: Demand = Demand {
    vector: 4 * GIB,
    product: 256 * MIB,
    sum: GIB + MIB,
    most: 18 * GIB,
    hot_points: 12 * GIB,
};
/// The lists of the prepared key: H, L, A and B.
const LISTS: [usize; 4] = [12 * GIB, 12 * GIB, 8 * GIB, 9 * GIB];
/// The memory that a driver shows of cards that are sold as 8, 12, 16, 24, 48 and 80 GB.
const CARDS: [usize; 6] = [7950, 12_000, 16_050, 24_200, 48_600, 81_000];

struct Hardware {
    total: usize,
    used: AtomicUsize,
    /// Whether the driver's count includes what other programs hold, as CUDA's does.
    counts_others: AtomicBool,
    counting_threads: Mutex<HashSet<ThreadId>>,
    device: Device,
}

impl Hardware {
    fn of_mib(mib: usize) -> Arc<Self> {
        static SERIAL: AtomicUsize = AtomicUsize::new(1 << 32);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed) as u128;
        let mut device = Device::new("test", "card", 0);
        device.uuid = Some((u128::from(std::process::id()) << 64 | serial).to_be_bytes());
        Arc::new(Self {
            total: mib * MIB,
            used: 0.into(),
            counts_others: true.into(),
            counting_threads: Mutex::default(),
            device,
        })
    }

    fn free(&self) -> usize {
        self.total - self.used.load(Ordering::Relaxed)
    }

    fn take(self: &Arc<Self>, bytes: usize) -> Result<Taken> {
        if bytes > self.free() {
            return Err(Error::OutOfDeviceMemory { needed: bytes as u64, free: 0 });
        }
        self.used.fetch_add(bytes, Ordering::Relaxed);
        Ok(Taken(self.clone(), bytes))
    }
}

struct Taken(Arc<Hardware>, usize);

impl Drop for Taken {
    fn drop(&mut self) {
        self.0.used.fetch_sub(self.1, Ordering::Relaxed);
    }
}

struct Counter {
    context: Taken,
    properties: Properties,
}

impl Driver for Counter {
    type Buffer = Taken;
    type Staging = Vec<u8>;
    type Event = ();

    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn free_memory(&self) -> Option<u64> {
        let hardware = &self.context.0;
        hardware.counting_threads.lock().insert(thread::current().id());
        hardware.counts_others.load(Ordering::Relaxed).then(|| hardware.free() as u64)
    }

    fn allocate(&self, bytes: usize) -> Result<Taken> {
        self.context.0.take(bytes)
    }

    fn staging(&self, _: usize) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    unsafe fn write(&self, _: Queue, _: Span<'_, Self>, _: &[u8]) -> Result<()> {
        unreachable!()
    }

    unsafe fn read(&self, _: Queue, _: Span<'_, Self>, _: &mut [u8]) -> Result<()> {
        unreachable!()
    }

    fn zero(&self, _: Queue, _: Span<'_, Self>) -> Result<()> {
        unreachable!()
    }

    unsafe fn launch(
        &self,
        _: Queue,
        _: Kernel,
        _: usize,
        _: usize,
        _: &[Arg<Self>],
    ) -> Result<()> {
        unreachable!()
    }

    fn record(&self, _: Queue) -> Result<()> {
        Ok(())
    }

    fn enqueue_wait(&self, _: Queue, (): &()) -> Result<()> {
        Ok(())
    }

    fn wait(&self, (): &()) -> Result<()> {
        Ok(())
    }
}

/// A process with the PoRep key.
struct Process {
    card: Card<Counter>,
    shape: Arc<Cache<Counter>>,
    lists: [Arc<Cache<Counter>>; 4],
    workspace: Option<Arc<Workspace<Counter>>>,
    /// The bytes of points that have ever been put on the card.
    loaded: usize,
}

impl Process {
    fn on(hardware: &Arc<Hardware>) -> Self {
        Self::with_options(hardware, Options::default())
    }

    fn with_options(hardware: &Arc<Hardware>, options: Options) -> Self {
        let properties = Properties {
            device: hardware.device.clone(),
            total_memory: hardware.total as u64,
            max_allocation: hardware.total as u64,
            overhead: CONTEXT as u64,
            compute_units: 1,
            fast_memory: false,
            group_size: 1,
            curve_group_size: 1,
        };
        let driver = Counter { context: hardware.take(CONTEXT).unwrap(), properties };
        let card = Card::new(driver, &options).unwrap();
        let shape = card.memory.new_cache(Kind::Shape);
        let lists = LISTS.map(|_| card.memory.new_cache(Kind::Points));
        Self { card, shape, lists, workspace: None, loaded: 0 }
    }

    /// Takes memory in the order in which a proof does.
    fn prove(&mut self) -> Result<()> {
        let memory = &self.card.memory;
        self.card.take_turn(|| {
            if self.shape.held() == 0 {
                self.shape.push(memory.lasting(SHAPE)?);
            }
            let _in_use = self.shape.pieces();
            self.workspace = Some(memory.workspace_for(POREP, true)?);
            Ok(())
        })?;
        memory.restore_reserve();
        for (list, bytes) in self.lists.iter().zip(LISTS) {
            let room = memory.room_for_points(bytes - list.held(), memory.touch(list));
            if let Some(Ok(piece)) = (room > 0).then(|| memory.vacant(room)) {
                list.push(piece);
                self.loaded += room;
            }
        }
        Ok(())
    }

    fn be_idle(&self) {
        self.card.give_back_if_idle(Instant::now() + Duration::from_secs(60));
    }

    fn workspace_bytes(&self) -> usize {
        self.card.memory.workspace().map_or(0, |workspace| workspace.bytes())
    }

    fn points(&self) -> usize {
        self.lists.iter().map(|list| list.held()).sum()
    }
}

#[test]
fn a_busy_daemon_leaves_room_on_every_card_and_an_idle_one_leaves_two_fifths() {
    let least_free = [GIB, 3 * GIB / 2, 5 * GIB, 15 * GIB / 2, 8 * GIB, 8 * GIB];
    for (mib, least_free) in CARDS.into_iter().zip(least_free) {
        for counts_others in [true, false] {
            let hardware = Hardware::of_mib(mib);
            hardware.counts_others.store(counts_others, Ordering::Relaxed);
            let _winning_post = hardware.take(WINNING_POST).unwrap();
            // Such a driver's own count would include this process's second prover.
            let slack = if counts_others { 0 } else { WINNING_POST };
            let mut daemon = Process::on(&hardware);
            daemon.prove().unwrap();
            assert!(hardware.free() + slack >= least_free, "{mib}: {}", hardware.free() / MIB);
            assert_eq!(daemon.workspace_bytes() > 2 * POREP.vector, mib > 8000, "{mib}");
            daemon.be_idle();
            assert!(hardware.free() >= hardware.total * 2 / 5, "{mib}: {}", hardware.free() / MIB);
        }
    }
}

#[test]
fn a_large_card_holds_the_whole_key_and_keeps_it_while_nobody_needs_the_room() {
    let hardware = Hardware::of_mib(CARDS[5]);
    let mut daemon = Process::on(&hardware);
    for _ in 0..3 {
        daemon.prove().unwrap();
        assert_eq!(daemon.workspace_bytes(), POREP.most);
        let _tree_builder = hardware.take(3 * GIB).unwrap();
        daemon.prove().unwrap();
        daemon.be_idle();
    }
    assert_eq!([daemon.points(), daemon.loaded], [LISTS.iter().sum::<usize>(); 2]);

    let _large_program = hardware.take(hardware.free() - GIB).unwrap();
    daemon.be_idle();
    assert!(hardware.free() >= 8 * GIB && daemon.points() > 0);
}

#[test]
fn a_busy_daemon_makes_room_again_for_a_second_tree_builder() {
    for (mib, builder) in [(CARDS[1], GIB + GIB / 4), (CARDS[3], 5 * GIB)] {
        let hardware = Hardware::of_mib(mib);
        let mut daemon = Process::on(&hardware);
        daemon.prove().unwrap();
        let _first = hardware.take(builder).unwrap();
        daemon.prove().unwrap();
        assert!(hardware.take(builder).is_ok(), "{mib}");
    }
}

#[test]
fn two_processes_prove_side_by_side_on_24_gb() {
    for counts_others in [true, false] {
        let hardware = Hardware::of_mib(CARDS[3]);
        hardware.counts_others.store(counts_others, Ordering::Relaxed);
        let mut first = Process::on(&hardware);
        first.prove().unwrap();
        let mut second = Process::on(&hardware);
        for _ in 0..3 {
            second.prove().unwrap();
            first.prove().unwrap();
        }
        assert!(!counts_others || hardware.free() >= 2 * GIB, "{}", hardware.free() / MIB);
    }
}

#[test]
fn an_idle_process_gives_all_to_one_that_asks_on_8_gb() {
    for counts_others in [true, false] {
        let hardware = Hardware::of_mib(CARDS[0]);
        hardware.counts_others.store(counts_others, Ordering::Relaxed);
        let mut first = Process::on(&hardware);
        first.prove().unwrap();
        let mut second = Process::on(&hardware);
        assert!(matches!(second.prove(), Err(Error::OutOfDeviceMemory { .. })));
        first.be_idle();
        assert_eq!(first.card.memory.report().allocated, 0);
        second.prove().unwrap();
    }
}

#[test]
fn a_limit_is_used_in_full_and_an_urgent_prover_keeps_its_memory() {
    let hardware = Hardware::of_mib(CARDS[3]);
    let options = Options { memory_limit: Some(22 << 30), ..Options::default() };
    let mut limited = Process::with_options(&hardware, options);
    limited.prove().unwrap();
    let used = hardware.total - hardware.free();
    assert!((21 * GIB..=22 * GIB).contains(&used), "{}", used / MIB);
    drop(limited);

    let options = Options { urgent: true, ..Options::default() };
    let mut urgent = Process::with_options(&hardware, options);
    urgent.prove().unwrap();
    let mut other = Process::on(&hardware);
    assert!(other.prove().is_err());
    let free = hardware.free();
    urgent.be_idle();
    assert_eq!(hardware.free(), free);
}

#[test]
fn polls_of_free_memory_share_one_thread() {
    let hardware = Hardware::of_mib(CARDS[0]);
    let process = Process::on(&hardware);
    while process.card.memory.report().free != hardware.free() as u64 {}
    for _ in 0..20 {
        process.card.memory.report();
    }
    assert_eq!(hardware.counting_threads.lock().len(), 1);
}
