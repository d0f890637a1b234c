//! Who is blamed for a failure, and what it costs the job and the prover.

use std::time::Duration;

use cuzk_core::Error as Cause;

use super::simulation::Hardware::{Cpu, LargeCard, SmallCard};
use super::simulation::*;
use crate::Priority::{Critical, Normal};
use crate::Role::{Fallback, Regular, Urgent};
use crate::{Config, Error};

#[test]
fn a_bad_card_is_set_aside_and_costs_no_job() {
    let mut sim = Simulation::new(Config::default(), LargeCard, &[Regular, Regular]);
    sim.fail_proofs(|worker, _| (worker == 0).then_some(Cause::InvalidProof));
    let jobs = submit_sectors(&mut sim, 6);
    sim.finish();
    jobs.into_iter().for_each(|job| assert_eq!(sim.proved(job).devices[0].index, 1));
    assert_eq!(sim.ever_set_aside, [0].into());
}

#[test]
fn a_key_that_never_proves_is_reloaded_and_then_blamed() {
    let mut sim = one_prover(Config::default(), LargeCard);
    sim.fail_proofs(|_, _| Some(Cause::InvalidProof));
    let job = sim.submit(&key("porep"), 1, Normal).unwrap();
    sim.finish();
    assert!(matches!(sim.result(job), Err(Error::Key { cause: Cause::InvalidProof, .. })));
    assert_eq!((sim.loads.len(), sim.state.status().retries), (3, 2));
    assert!(sim.state.ordinary_worker().is_some());
}

#[test]
fn the_fallback_works_only_when_no_card_is_left() {
    for roles in [&[Regular][..], &[Regular, Fallback]] {
        let mut sim = Simulation::new(Config::default(), LargeCard, roles);
        sim.fail_proofs(|worker, (job, _)| {
            (worker == 0 && job > 0).then(|| Cause::Device("fell off the bus".to_owned()))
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
fn a_lost_card_is_set_aside_at_once() {
    let mut sim = Simulation::new(Config::default(), LargeCard, &[Regular, Regular]);
    sim.fail_proofs(|worker, _| (worker == 0).then(|| Cause::DeviceLost("gone".to_owned())));
    let job = submit_sectors(&mut sim, 1)[0];
    sim.run_for(LOAD + WITNESS + 5 * PARTITION);
    assert_eq!(sim.ever_set_aside, [0].into());
    sim.finish();
    assert_eq!(sim.proved(job).devices[0].index, 1);
}

#[test]
fn a_prover_that_spoils_a_third_of_its_partitions_is_set_aside_and_a_fiftieth_is_borne() {
    for hardware in Hardware::ALL {
        for (period, set_aside) in [(3, vec![0]), (50, vec![])] {
            let mut sim = Simulation::new(Config::default(), hardware, &[Regular, Regular]);
            let mut tried = 0;
            sim.fail_proofs(move |worker, _| {
                tried += u32::from(worker == 0);
                (worker == 0 && tried % period == 0).then_some(Cause::InvalidProof)
            });
            let jobs = submit_sectors(&mut sim, 40);
            sim.finish();
            jobs.into_iter().for_each(|job| drop(sim.proved(job)));
            assert_eq!(Vec::from_iter(sim.ever_set_aside), set_aside, "{hardware:?}");
        }
    }
}

#[test]
fn a_partition_that_the_urgent_prover_fails_goes_to_another() {
    let mut sim = Simulation::new(Config::default(), LargeCard, &[Regular, Urgent]);
    sim.fail_proofs(|worker, tag| (worker == 1 && tag == (0, 0)).then_some(Cause::InvalidProof));
    let job = sim.submit(&key("winning").reserved(), 4, Critical).unwrap();
    sim.finish();
    assert_eq!(sim.proved(job).devices.len(), 2);
    assert!(sim.ever_set_aside.is_empty());
}

#[test]
fn a_job_that_panics_fails_alone_however_often_it_is_sent() {
    let mut sim = one_prover(Config { max_batch_size: 4, ..Config::default() }, SmallCard);
    sim.fail_proofs(|_, (job, _)| (job % 2 == 1).then_some(Cause::Panic));
    let jobs = submit_sectors(&mut sim, 10);
    sim.finish();
    for job in jobs {
        match job % 2 {
            0 => drop(sim.proved(job)),
            _ => assert!(matches!(sim.result(job), Err(Error::Panic))),
        }
    }
    assert!(sim.ever_set_aside.is_empty());
}

/// The loads of the key named "bad" fail, and perhaps every self-test too.
struct BadLoad {
    cause: Cause,
    fails_test: bool,
}

impl Faults for BadLoad {
    fn proof(&mut self, _: usize, _: Tag, _: Duration) -> Option<Cause> {
        None
    }

    fn load(&mut self, _: usize, key: &str, _: Duration) -> Option<Cause> {
        (key == "bad").then(|| self.cause.clone())
    }

    fn self_test(&mut self, _: usize, _: Duration) -> Option<Cause> {
        self.fails_test.then(|| self.cause.clone())
    }
}

#[test]
fn a_load_that_panics_sets_a_card_aside_only_if_it_fails_its_test() {
    for fails_test in [false, true] {
        let mut sim = one_prover(Config::default(), LargeCard);
        sim.faults = Box::new(BadLoad { cause: Cause::Panic, fails_test });
        let job = sim.submit(&key("bad"), 1, Normal).unwrap();
        sim.finish();
        assert_eq!(matches!(sim.result(job), Err(Error::Panic)), !fails_test);
        assert_eq!(sim.state.ordinary_worker().is_some(), !fails_test);
    }
}

#[test]
fn a_lack_of_host_memory_is_named_at_once_and_is_no_fault_of_the_prover() {
    let cause = || Cause::OutOfHostMemory("pinning 32 MiB".to_owned());
    for hardware in [Cpu, LargeCard] {
        let mut sim = one_prover(Config::default(), hardware);
        sim.fail_proofs(move |_, _| Some(cause()));
        let mut jobs = Vec::from_iter((0..4).map(|_| sim.submit(&key("good"), 1, Normal).unwrap()));
        sim.finish();
        sim.faults = Box::new(BadLoad { cause: cause(), fails_test: true });
        jobs.push(sim.submit(&key("bad"), 1, Normal).unwrap());
        sim.finish();
        for job in jobs {
            let error = sim.result(job).unwrap_err();
            assert!(matches!(error, Error::Host(_)) && error.to_string().contains("host"));
        }
        assert!(sim.now < Duration::from_secs(60) && sim.ever_set_aside.is_empty());
    }
}
