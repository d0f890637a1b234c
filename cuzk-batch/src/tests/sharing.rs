//! Cards whose keys share memory with one another and with other programs.

use std::time::Duration;

use cuzk_core::Error as Cause;

use super::simulation::Hardware::{LargeCard, SmallCard};
use super::simulation::*;
use crate::Priority::{Critical, High, Normal};
use crate::Role::{Regular, Urgent};
use crate::{Config, Error};

#[test]
fn a_resident_sector_is_one_call_and_the_card_never_waits_between_sectors() {
    let mut sim = one_prover(Config { max_batch_size: 4, ..Config::default() }, LargeCard);
    let jobs = submit_sectors(&mut sim, 5);
    sim.finish();
    assert_eq!(call_sizes(&sim), [10; 5]);
    assert_eq!(sim.now, LOAD + WITNESS + 50 * PARTITION);
    jobs.into_iter().for_each(|job| drop(sim.proved(job)));
}

#[test]
fn a_post_whose_key_is_ready_waits_for_one_partition_and_no_key_is_loaded_twice() {
    let mut sim = one_prover(Config::default(), SmallCard);
    let mut ready = sim.preload(&key("wpost"));
    let sectors = submit_sectors(&mut sim, 3);
    sim.run_for(2 * LOAD + 3 * PARTITION);
    assert!(ready.try_recv().unwrap().unwrap().is_ok());
    for pause in [10, 1000, 10] {
        let post = sim.submit(&key("wpost"), 1, High).unwrap();
        sim.run_for(Duration::from_secs(pause));
        assert!(sim.proved(post).timings.total <= WITNESS + 2 * PARTITION);
    }
    sim.finish();
    sectors.into_iter().for_each(|job| drop(sim.proved(job)));
    assert_eq!(loaded_names(&sim), ["wpost", "porep"]);
}

#[test]
fn the_batch_grows_with_what_comes_from_the_disk_unless_it_is_set() {
    let cases: [(usize, u64, &[usize]); 5] = [
        (0, 0, &[10, 20, 20, 20, 20]),
        (0, 7 << 30, &[40, 40, 10]),
        (0, 200 << 30, &[80, 10]),
        (1, 20 << 30, &[10; 9]),
        (3, 20 << 30, &[30, 30, 30]),
    ];
    for (max_batch_size, disk_bytes, calls) in cases {
        let mut sim = one_prover(Config { max_batch_size, ..Config::default() }, SmallCard);
        sim.disk_bytes = disk_bytes;
        submit_sectors(&mut sim, 9);
        sim.finish();
        assert_eq!(call_sizes(&sim), calls);
        assert_eq!(sim.peak_witnesses, if disk_bytes == 0 { 40 } else { calls[0].max(20) });
    }
}

#[test]
fn a_batch_from_the_disk_leaves_half_of_the_memory_budget_for_the_page_cache() {
    let memory_budget = 2 * 30 * witness_bytes();
    let mut sim = one_prover(Config { memory_budget, ..Config::default() }, SmallCard);
    sim.disk_bytes = 200 << 30;
    submit_sectors(&mut sim, 9);
    sim.finish();
    assert_eq!(call_sizes(&sim), [30, 30, 30]);
}

#[test]
fn a_job_waits_for_room_with_its_key_kept_and_the_card_unblamed() {
    let mut sim = one_prover(Config::default(), LargeCard);
    sim.full_until = Duration::from_secs(20);
    let jobs = submit_sectors(&mut sim, 2);
    sim.finish();
    jobs.into_iter().for_each(|job| drop(sim.proved(job)));
    assert!(sim.now <= sim.full_until + 21 * PARTITION);
    let status = sim.state.status();
    assert_eq!(
        (sim.loads.len(), status.retries, status.workers[0].set_aside.is_some()),
        (1, 0, false)
    );
}

#[test]
fn a_job_waits_for_room_no_longer_than_the_limit() {
    let max_room_wait = Duration::from_secs(30);
    let mut sim = one_prover(Config { max_room_wait, ..Config::default() }, LargeCard);
    sim.full_until = Duration::from_secs(60);
    let early = submit_sectors(&mut sim, 2);
    sim.run_for(LOAD + max_room_wait - PARTITION);
    assert_eq!(sim.state.status().jobs.len(), 2);
    sim.run_for(5 * PARTITION);
    for job in early {
        let error = sim.result(job).unwrap_err();
        assert!(matches!(error, Error::Device { cause: Cause::OutOfDeviceMemory { .. }, .. }));
    }
    let late = submit_sectors(&mut sim, 1)[0];
    sim.finish();
    assert_eq!(sim.proved(late).proofs.len(), 10);
}

#[test]
fn a_quiet_card_is_given_back_once_and_the_urgent_share_never() {
    let quiet = Duration::from_secs(30);
    let config = Config { release_after: Some(quiet), ..Config::default() };
    let mut sim = Simulation::new(config, LargeCard, &[Regular, Urgent]);
    sim.submit(&key("winning").reserved(), 1, Critical).unwrap();
    for pause in [LOAD + quiet, 4 * quiet, 4 * quiet] {
        sim.submit(&key("porep"), 1, Normal).unwrap();
        sim.run_for(pause);
    }
    let times: Vec<_> =
        sim.releases.iter().map(|(worker, time)| (*worker, time.as_secs())).collect();
    assert_eq!(times, [(0, 35 + 2 + 30), (0, 155 + 2 + 30)]);
    assert_eq!(sim.loads.len(), 2);
}

#[test]
fn a_reserved_key_goes_to_another_prover_while_the_urgent_one_has_no_room() {
    let mut sim = Simulation::new(Config::default(), LargeCard, &[Regular, Urgent]);
    sim.fail_proofs(|worker, (job, _)| (worker == 1 && job == 0).then(no_room));
    let devices = [(); 2].map(|()| {
        let job = sim.submit(&key("winning").reserved(), 1, Critical).unwrap();
        sim.run_for(4 * LOAD);
        sim.proved(job).devices[0].index
    });
    assert_eq!(devices, [0, 1]);
}
