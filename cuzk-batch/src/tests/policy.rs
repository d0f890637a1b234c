use std::time::Duration;

use cuzk_core::Error as Cause;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::simulation::Hardware::{Cpu, SmallCard};
use super::simulation::*;
use crate::Priority::{Critical, High, Low, Normal};
use crate::Role::{Regular, Urgent};
use crate::{Config, Error, Role};

fn streamed(max_batch_size: usize) -> Simulation {
    one_prover(Config { max_batch_size, ..Config::default() }, SmallCard)
}

#[test]
fn the_cpu_never_waits_once_its_key_is_loaded() {
    let mut sim = one_prover(Config::default(), Cpu);
    let jobs = submit_sectors(&mut sim, 5);
    sim.finish();
    assert_eq!(sim.now, LOAD + 50 * PARTITION);
    assert_eq!(call_sizes(&sim), [1; 50]);
    let timings: Vec<_> = jobs.into_iter().map(|job| sim.proved(job).timings).collect();
    assert_eq!((timings[0].key_load, timings[0].synthesis), (LOAD, 10 * WITNESS));
    assert!(timings.iter().all(|timings| timings.proving == 10 * PARTITION));
}

#[test]
fn four_cards_give_at_least_3_6_times_one() {
    for hardware in [Cpu, SmallCard] {
        let [one, four] = [1, 4].map(|cards| {
            let mut sim = Simulation::new(Config::default(), hardware, &vec![Regular; cards]);
            let jobs = submit_sectors(&mut sim, 20);
            sim.finish();
            assert_eq!(sim.proved(jobs[10]).devices.len(), cards);
            sim.now.as_secs_f64()
        });
        assert!(one / four >= 3.6, "{one} s on one card and {four} s on four");
    }
}

#[test]
fn long_jobs_hold_no_more_witnesses_than_short_ones() {
    for hardware in [Cpu, SmallCard] {
        let [short, long] = [(13, 10), (1, 126)].map(|(jobs, partitions)| {
            let mut sim = one_prover(Config { max_batch_size: 1, ..Config::default() }, hardware);
            for _ in 0..jobs {
                sim.submit(&key("porep"), partitions, Normal).unwrap();
            }
            sim.finish();
            assert_eq!(sim.proved(0).proofs.len(), partitions);
            sim.peak_witnesses
        });
        assert_eq!((short, long), if hardware == SmallCard { (20, 20) } else { (4, 4) });
    }
}

#[test]
fn streamed_keys_get_whole_sectors_in_batches() {
    // The first goes alone, since the card is idle.
    for (size, calls) in [(1, vec![10; 5]), (2, vec![10, 20, 20]), (4, vec![10, 40])] {
        let mut sim = streamed(size);
        let jobs = submit_sectors(&mut sim, 5);
        sim.finish();
        assert_eq!(call_sizes(&sim), calls);
        jobs.into_iter().for_each(|job| assert_eq!(sim.proved(job).proofs.len(), 10));
    }
}

#[test]
fn a_batch_waits_only_while_the_card_is_busy_and_its_time_lasts() {
    for (gap, calls) in [(1, vec![10, 20]), (4, vec![10, 10, 10])] {
        let wait = Duration::from_secs(3);
        let config = Config { max_batch_size: 4, max_batch_wait: wait, ..Config::default() };
        let mut sim = one_prover(config, SmallCard);
        submit_sectors(&mut sim, 1);
        sim.run_for(LOAD + WITNESS);
        assert_eq!(call_sizes(&sim), [10]);
        submit_sectors(&mut sim, 1);
        sim.run_for(Duration::from_secs(gap));
        submit_sectors(&mut sim, 1);
        sim.finish();
        assert_eq!(call_sizes(&sim), calls);
    }
}

#[test]
fn a_bad_or_cancelled_sector_costs_no_other_in_its_batch() {
    let mut sim = streamed(4);
    sim.fail_proofs(|_, tag| (tag == (1, 3)).then_some(Cause::Unsatisfied { row: 5, path: None }));
    submit_sectors(&mut sim, 5);
    sim.run_for(LOAD + 12 * PARTITION);
    sim.cancel(2);
    assert!(matches!(sim.result(2), Err(Error::Cancelled)));
    sim.finish();
    assert!(matches!(sim.result(1), Err(Error::Input { partition: 3, .. })));
    assert_eq!((sim.proved(3).proofs.len(), sim.proved(4).proofs.len()), (10, 10));
    assert_eq!(call_sizes(&sim), [10, 40]);
}

#[test]
fn a_higher_priority_waits_for_one_running_partition() {
    let mut sim = one_prover(Config::default(), Cpu);
    let sectors = submit_sectors(&mut sim, 3);
    sim.run_for(LOAD + 2 * PARTITION);
    let post = sim.submit(&key("porep"), 1, High).unwrap();
    sim.finish();
    assert_eq!(sim.proved(post).timings.total, 2 * PARTITION);
    assert_eq!(sim.now, LOAD + 31 * PARTITION, "the withdrawn call is made once");
    sectors.into_iter().for_each(|job| drop(sim.proved(job)));
}

#[test]
fn a_higher_priority_breaks_into_a_streamed_batch() {
    let mut sim = streamed(4);
    let sectors = submit_sectors(&mut sim, 9);
    sim.run_for(LOAD + 15 * PARTITION);
    for most in [LOAD + 3 * PARTITION, 2 * PARTITION + WITNESS] {
        let post = sim.submit(&key("wpost"), 1, High).unwrap();
        sim.run_for(10 * PARTITION);
        assert!(sim.proved(post).timings.total <= most);
    }
    sim.finish();
    sectors.into_iter().for_each(|job| assert_eq!(sim.proved(job).proofs.len(), 10));
    assert_eq!(sim.state.status().workers[0].proved, 92, "no proof is made twice");
}

#[test]
fn a_reserved_key_runs_beside_a_long_pass_and_is_never_evicted() {
    let mut sim = Simulation::new(Config::default(), SmallCard, &[Regular, Urgent]);
    sim.key_bytes = 1;
    let winning = key("winning").reserved();
    sim.submit(&winning, 1, Critical).unwrap();
    submit_sectors(&mut sim, 4);
    sim.run_for(LOAD + 3 * PARTITION);
    let job = sim.submit(&winning, 1, Critical).unwrap();
    sim.finish();
    assert_eq!(sim.proved(job).timings.total, WITNESS + PARTITION);
    assert_eq!(sim.loads, [(1, "winning".to_owned()), (0, "porep".to_owned())]);
    assert!(matches!(sim.state.evict("winning"), Err(Error::KeyInUse(_))));
    assert_eq!(sim.state.evict("porep").unwrap(), Some(SHAPE_BYTES + 1));
    assert_eq!(sim.state.evict("porep").unwrap(), None);
}

const KEY_BYTES: u64 = 1 << 30;

/// A CPU whose budget holds one decoded key, and not two.
fn room_for_one_key(roles: &[Role]) -> Simulation {
    let config = Config { memory_budget: KEY_BYTES * 3 / 2, ..Config::default() };
    let mut sim = Simulation::new(config, Cpu, roles);
    sim.key_bytes = KEY_BYTES;
    sim
}

#[test]
fn keys_take_turns_in_a_budget_that_holds_one() {
    let mut sim = room_for_one_key(&[Regular]);
    let sector = submit_sectors(&mut sim, 2)[1];
    sim.run_for(LOAD + PARTITION);
    assert!(matches!(sim.state.evict("porep"), Err(Error::KeyInUse(_))));
    let post = sim.submit(&key("wpost"), 1, High).unwrap();
    sim.finish();
    assert_eq!(loaded_names(&sim), ["porep", "wpost", "porep"]);
    assert!(sim.proved(post).timings.total <= 2 * PARTITION + LOAD);
    assert_eq!(sim.proved(sector).proofs.len(), 10);

    sim.key_bytes = 2 * KEY_BYTES;
    let job = sim.submit(&key("snap"), 1, Normal).unwrap();
    sim.finish();
    assert!(matches!(sim.result(job), Err(Error::TooLarge { .. })));
    assert!(sim.state.ordinary_worker().is_some());
}

/// A change to a key's file, even of its permissions, makes a new key of the same name.
#[test]
fn a_reserved_key_that_is_replaced_during_a_proof_gives_way_to_its_successor() {
    let mut sim = room_for_one_key(&[Regular, Urgent]);
    let running = sim.submit(&new_key("winning").reserved(), 1, Critical).unwrap();
    sim.run_for(LOAD + PARTITION / 2);
    let successor = new_key("winning").reserved();
    let mut loaded = sim.preload(&successor);
    let next = sim.submit(&successor, 1, Critical).unwrap();
    sim.finish();
    assert!(loaded.try_recv().unwrap().unwrap().is_ok());
    assert_eq!([running, next].map(|job| sim.proved(job).proofs.len()), [1, 1]);
    assert!(sim.peak_memory < 2 * KEY_BYTES);
}

#[test]
fn a_flood_stays_within_the_budget_and_leaves_room_for_post() {
    let memory_reserve = 2 * (REQUEST_BYTES + 2 * witness_bytes());
    let memory_budget = memory_reserve + 2 * SHAPE_BYTES + 6 * witness_bytes() + 5 * REQUEST_BYTES;
    let mut sim = one_prover(Config { memory_budget, memory_reserve, ..Config::default() }, Cpu);
    let mut taken = Vec::new();
    let mut refused = 0;
    for round in 0..200 {
        match sim.submit(&key("porep"), 10, Normal) {
            Ok(job) => taken.push(job),
            Err(Error::MemoryFull) => refused += 1,
            Err(error) => panic!("{error}"),
        }
        if round % 50 == 49 {
            taken.push(sim.submit(&key("winning").reserved(), 1, Critical).unwrap());
        }
        sim.run_for(PARTITION);
    }
    sim.finish();
    assert!(refused > 100 && taken.len() > 20, "{refused} refused, {} taken", taken.len());
    assert!(sim.peak_memory <= memory_budget);
    taken.into_iter().for_each(|job| drop(sim.proved(job)));
}

#[test]
fn what_cannot_fit_is_refused_at_once() {
    let needed = REQUEST_BYTES + 2 * witness_bytes();
    let mut sim = one_prover(Config { memory_budget: needed - 1, ..Config::default() }, Cpu);
    let refusal = sim.submit(&key("porep"), 1, Normal);
    assert!(matches!(refusal, Err(Error::TooLarge { needed: found, .. }) if found == needed));

    let mut sim = one_prover(Config { max_jobs: 2, ..Config::default() }, Cpu);
    submit_sectors(&mut sim, 2);
    assert!(matches!(sim.submit(&key("porep"), 1, Normal), Err(Error::QueueFull(2))));
    sim.submit(&key("wpost"), 1, High).unwrap();
    sim.finish();
}

#[test]
fn every_job_of_a_random_mix_ends_with_its_own_proofs_or_an_error() {
    for seed in 0..300 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let memory_budget = witness_bytes() * rng.gen_range(4..60);
        let max_batch_size = rng.gen_range(0..5);
        let config = Config { memory_budget, max_batch_size, ..Config::default() };
        let hardware = Hardware::ALL[rng.gen_range(0..3)];
        let roles = &[Regular, Urgent, Regular][..rng.gen_range(1..=3)];
        let mut sim = Simulation::new(config, hardware, roles);
        if hardware == Cpu {
            sim.key_bytes = witness_bytes() * rng.gen_range(0..3);
        } else {
            sim.disk_bytes = u64::from(hardware == SmallCard) * (rng.gen_range(0..3) << 33);
            sim.full_until = Duration::from_secs(rng.gen_range(0..30));
        }
        let mut faults = ChaCha8Rng::seed_from_u64(seed);
        sim.fail_proofs(move |_, _| faults.gen_bool(0.02).then_some(Cause::InvalidProof));
        let keys = [key("a"), key("b"), key("c"), key("winning").reserved()];
        let mut jobs = Vec::new();
        for _ in 0..25 {
            let key = &keys[rng.gen_range(0..4)];
            let partitions = rng.gen_range(1..20);
            let priority = [Low, Normal, Normal, High, Critical][rng.gen_range(0..5)];
            jobs.extend(sim.submit(key, partitions, priority).map(|job| (job, partitions)));
            if !jobs.is_empty() && rng.gen_bool(0.1) {
                sim.cancel(jobs[rng.gen_range(0..jobs.len())].0);
            }
            sim.run_for(Duration::from_millis(rng.gen_range(0..8000)));
        }
        sim.finish();
        for (job, partitions) in jobs {
            match sim.result(job) {
                Ok(proved) => {
                    assert_eq!(proved.proofs.len(), partitions);
                    assert_eq!(proved.proofs.last(), Some(&proof_of((job, partitions - 1))));
                }
                Err(Error::Cancelled) => {}
                Err(Error::MemoryFull | Error::TooLarge { .. })
                    if memory_budget < 30 * witness_bytes() => {}
                Err(error) => panic!("seed {seed}, job {job}: {error}"),
            }
        }
        // A shape's size is known only once it has been recorded.
        assert!(sim.peak_memory <= memory_budget + 4 * SHAPE_BYTES, "seed {seed}");
    }
}
