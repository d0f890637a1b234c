use std::time::Duration;

use cuzk_core::Error as Cause;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::simulation::*;
use crate::Priority::{Critical, High, Low, Normal};
use crate::Role::{Fallback, Regular, Urgent};
use crate::{Config, Error};

pub fn one_card(config: Config) -> Simulation {
    Simulation::new(config, &[Regular])
}

fn streamed(max_batch_size: usize) -> Simulation {
    let mut sim = one_card(Config { max_batch_size, ..Config::default() });
    sim.is_streamed = true;
    sim
}

pub fn submit_sectors(sim: &mut Simulation, count: usize) -> Vec<u64> {
    (0..count).map(|_| sim.submit(&key("porep"), 10, Normal).unwrap()).collect()
}

pub fn call_sizes(sim: &Simulation) -> Vec<usize> {
    sim.calls.iter().map(|(_, tags)| tags.len()).collect()
}

pub fn loaded_names(sim: &Simulation) -> Vec<&str> {
    sim.loads.iter().map(|(_, name)| &**name).collect()
}

#[test]
fn a_card_never_waits_once_its_key_is_loaded() {
    let mut sim = one_card(Config::default());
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
    for is_streamed in [false, true] {
        let [one, four] = [1, 4].map(|cards| {
            let mut sim = Simulation::new(Config::default(), &vec![Regular; cards]);
            sim.is_streamed = is_streamed;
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
    for is_streamed in [false, true] {
        let [short, long] = [(13, 10), (1, 126)].map(|(jobs, partitions)| {
            let mut sim = one_card(Config { max_batch_size: 1, ..Config::default() });
            sim.is_streamed = is_streamed;
            for _ in 0..jobs {
                sim.submit(&key("porep"), partitions, Normal).unwrap();
            }
            sim.finish();
            assert_eq!(sim.proved(0).proofs.len(), partitions);
            sim.peak_witnesses
        });
        assert_eq!((short, long), if is_streamed { (20, 20) } else { (4, 4) });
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
        let mut sim =
            one_card(Config { max_batch_size: 4, max_batch_wait: wait, ..Config::default() });
        sim.is_streamed = true;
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
    sim.fail_proofs(|_, tag| (tag == (1, 3)).then_some(Cause::Unsatisfied { row: 5 }));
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
    let mut sim = one_card(Config::default());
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
    let mut sim = Simulation::new(Config::default(), &[Regular, Urgent]);
    sim.is_streamed = true;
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

#[test]
fn keys_take_turns_on_a_card_with_room_for_one() {
    let mut sim = one_card(Config::default());
    sim.keys_per_card = 1;
    let sector = submit_sectors(&mut sim, 2)[1];
    sim.run_for(LOAD + PARTITION);
    assert!(matches!(sim.state.evict("porep"), Err(Error::KeyInUse(_))));
    let post = sim.submit(&key("wpost"), 1, High).unwrap();
    sim.finish();
    assert_eq!(loaded_names(&sim), ["porep", "wpost", "porep"]);
    assert!(sim.proved(post).timings.total < sim.proved(sector).timings.total);

    sim.keys_per_card = 0;
    let job = sim.submit(&key("snap"), 1, Normal).unwrap();
    sim.finish();
    let error = sim.result(job).unwrap_err();
    assert!(matches!(error, Error::Device { cause: Cause::OutOfDeviceMemory { .. }, .. }));
    assert!(sim.state.has_devices());
}

#[test]
fn a_streamed_key_takes_the_room_of_one_long_idle() {
    let mut sim = streamed(1);
    for (name, pause) in [("wpost", 60), ("porep", 60), ("porep", 600), ("porep", 0)] {
        sim.submit(&key(name), 1, Normal).unwrap();
        sim.run_for(Duration::from_secs(pause));
    }
    sim.finish();
    assert_eq!(loaded_names(&sim), ["wpost", "porep", "porep"]);
}

#[test]
fn a_flood_stays_within_the_budget_and_leaves_room_for_post() {
    let memory_reserve = 2 * (REQUEST_BYTES + 2 * witness_bytes());
    let memory_budget = memory_reserve + 2 * SHAPE_BYTES + 6 * witness_bytes() + 5 * REQUEST_BYTES;
    let mut sim = one_card(Config { memory_budget, memory_reserve, ..Config::default() });
    let (mut taken, mut refused) = (Vec::new(), 0);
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
    let mut sim = one_card(Config { memory_budget: needed - 1, ..Config::default() });
    let refusal = sim.submit(&key("porep"), 1, Normal);
    assert!(matches!(refusal, Err(Error::TooLarge { needed: found, .. }) if found == needed));

    let mut sim = one_card(Config { max_jobs: 2, ..Config::default() });
    submit_sectors(&mut sim, 2);
    assert!(matches!(sim.submit(&key("porep"), 1, Normal), Err(Error::QueueFull(2))));
    sim.submit(&key("wpost"), 1, High).unwrap();
    sim.finish();
}

#[test]
fn a_bad_card_is_set_aside_and_costs_no_job() {
    let mut sim = Simulation::new(Config::default(), &[Regular, Regular]);
    sim.fail_proofs(|lane, _| (lane == 0).then_some(Cause::InvalidProof));
    let jobs = submit_sectors(&mut sim, 6);
    sim.finish();
    jobs.into_iter().for_each(|job| assert_eq!(sim.proved(job).devices[0].index, 1));
    assert_eq!(sim.disgraced, [0].into());
}

#[test]
fn a_key_that_never_proves_is_reloaded_and_then_blamed() {
    let mut sim = one_card(Config::default());
    sim.fail_proofs(|_, _| Some(Cause::InvalidProof));
    let job = sim.submit(&key("porep"), 1, Normal).unwrap();
    sim.finish();
    assert!(matches!(sim.result(job), Err(Error::Key { cause: Cause::InvalidProof, .. })));
    assert_eq!((sim.loads.len(), sim.state.status().retries), (3, 2));
    assert!(sim.state.has_devices());
}

#[test]
fn the_fallback_works_only_when_no_card_is_left() {
    for roles in [&[Regular][..], &[Regular, Fallback]] {
        let mut sim = Simulation::new(Config::default(), roles);
        sim.fail_proofs(|lane, (job, _)| {
            (lane == 0 && job > 0).then(|| Cause::Device("fell off the bus".to_owned()))
        });
        let jobs = submit_sectors(&mut sim, 3);
        sim.finish();
        assert_eq!(sim.proved(jobs[0]).devices[0].index, 0);
        if roles.len() == 1 {
            assert!(matches!(sim.result(jobs[2]), Err(Error::NoDevice)));
            assert!(matches!(sim.submit(&key("porep"), 1, Normal), Err(Error::NoDevice)));
        } else {
            assert_eq!(sim.proved(jobs[2]).devices[0].index, 1);
        }
    }
}

#[test]
fn every_job_of_a_random_mix_ends_with_its_own_proofs_or_an_error() {
    for seed in 0..300 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let memory_budget = witness_bytes() * rng.gen_range(4..60);
        let max_batch_size = rng.gen_range(0..5);
        let config = Config { memory_budget, max_batch_size, ..Config::default() };
        let mut sim = Simulation::new(config, &[Regular, Urgent, Regular][..rng.gen_range(1..=3)]);
        (sim.is_streamed, sim.keys_per_card) = (rng.r#gen(), rng.gen_range(2..4));
        sim.is_elastic = rng.r#gen();
        if sim.is_elastic {
            sim.keys_per_card = usize::MAX;
            sim.disk_bytes = u64::from(sim.is_streamed) * (rng.gen_range(0..3) << 33);
            sim.crowded_until = Duration::from_secs(rng.gen_range(0..30));
        }
        let mut faults = ChaCha8Rng::seed_from_u64(seed);
        sim.fail_proofs(move |_, _| faults.gen_bool(0.02).then_some(Cause::InvalidProof));
        let keys = [key("a"), key("b"), key("c"), key("winning").reserved()];
        let mut jobs = Vec::new();
        for _ in 0..25 {
            let (key, partitions) = (&keys[rng.gen_range(0..4)], rng.gen_range(1..20));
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
