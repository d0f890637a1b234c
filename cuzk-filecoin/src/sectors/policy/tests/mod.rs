//! The policy among simulated stores. Times here are the simulation's, and none is measured.

mod world;

use std::time::Duration;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::world::Ill::{self, Corrupt, Denied, Hangs, Opaque, Refused};
use self::world::Store::{self, Broken, Erratic, Fast, Flaky, Flapping, InOrder, Overloaded};
use self::world::{Call, Copy, DESCRIPTORS, Ended, LIMIT, PER_SERVER, World};
use super::{Fate, Limits, Loss, Policy};
use crate::sectors::Place;

const PARTITION: usize = 2349;

fn seconds(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

fn partition(copies: impl Fn(usize) -> Vec<Copy>) -> Call {
    Call::window((0..PARTITION).map(copies))
}

fn is_trouble(fate: &Fate) -> bool {
    fate.losses().iter().any(|loss| matches!(loss, Loss::Trouble(_)))
}

#[track_caller]
fn named(ended: &Ended) -> Vec<usize> {
    let fates = ended.outcome.as_ref().unwrap();
    assert!(!fates.iter().any(is_trouble));
    (0..fates.len()).filter(|&sector| matches!(fates[sector], Fate::Lost(_))).collect()
}

#[test]
fn a_slow_store_is_waited_for_and_gets_no_more_than_the_limit_from_all_calls() {
    let mut world = World::new(0, &[(InOrder(seconds(0.25)), 0)]);
    let sound = || partition(|_| vec![(0, None)]);
    assert!(world.run(&[sound(), sound()]).iter().all(|ended| named(ended).is_empty()));
    assert_eq!(world.peak, PER_SERVER);

    // Each read waits in this store's queue for several times the limit.
    let mut world = World::new(0, &[(InOrder(seconds(20.0)), 0)]);
    assert_eq!(named(&world.run(&[Call::window(vec![vec![(0, None)]; 80])])[0]), [0; 0]);
}

#[test]
fn a_store_too_slow_for_the_deadline_fails_the_call() {
    let ended = World::new(0, &[(InOrder(seconds(2.0)), 0)]).run(&[partition(|_| vec![(0, None)])]);
    let trouble = ended[0].outcome.as_ref().err().unwrap();
    assert!(trouble.0.contains("of 2349 sectors were still unread after 1800 s"), "{trouble}");
}

#[test]
fn a_dead_store_costs_its_own_sectors_and_little_more_than_the_limit() {
    for (ill, server, can_cancel) in [
        (Hangs, 0, true),
        (Hangs, 0, false),
        (Hangs, 1, false),
        (Refused, 1, true),
        (Opaque, 0, true),
    ] {
        let mut world = World::new(0, &[(Fast, 0), (Broken(ill), server)]);
        world.can_cancel = can_cancel;
        let ended = &world.run(&[partition(|sector| vec![(usize::from(sector < 2000), None)])])[0];
        assert!(named(ended).into_iter().eq(0..2000), "{ill:?} on {server}");
        assert!(ended.took < 2 * LIMIT, "{ill:?} on {server}: {:?}", ended.took);
    }
}

#[test]
fn sectors_that_hang_do_not_take_their_neighbours_with_them() {
    let call = partition(|sector| vec![(0, (sector < 1000).then_some(Hangs))]);
    let mut world = World::new(0, &[(Fast, 0)]);
    assert!(named(&world.run(&[call])[0]).into_iter().eq(0..1000));
    assert!(world.peak <= DESCRIPTORS / 2);
}

#[test]
fn a_mount_that_stays_dead_never_takes_the_descriptors_of_the_others() {
    let mut world = World::new(0, &[(Fast, 0), (Broken(Hangs), 1)]);
    world.can_cancel = false;
    let call = |deadline: u32| Call {
        begins: seconds(400.0) * deadline,
        ..Call::window((0..200).map(|sector| vec![(sector % 2, None)]))
    };
    for ended in world.run(&Vec::from_iter((0..12).map(call))) {
        assert!(named(&ended).into_iter().eq((1..200).step_by(2)));
    }
    assert_eq!(world.peaks[&1], DESCRIPTORS / 2);
}

#[test]
fn a_winning_post_waits_for_no_window_post_and_a_second_for_a_copy_that_hangs() {
    let mut world = World::new(0, &[(Broken(Hangs), 0), (Fast, 1)]);
    let crowd = Call::window(vec![vec![(1, Some(Hangs))]; 100]);
    let winning = Call::winning(seconds(2.0), vec![(0, None), (1, None)]);
    let ended = &world.run(&[crowd, winning])[1];
    assert!(named(ended).is_empty() && ended.took < seconds(1.5), "{:?}", ended.took);
}

#[test]
fn a_store_in_trouble_is_tried_again_and_then_blames_no_sector() {
    let call = || [Call::window(vec![vec![(0, None)]; 100])];
    let ended = World::new(0, &[(Flapping(Denied, seconds(100.0), LIMIT), 0)]).run(&call());
    assert_eq!(named(&ended[0]), [0; 0]);
    let ended = World::new(0, &[(Broken(Denied), 0)]).run(&call());
    assert!(ended[0].outcome.as_ref().unwrap().iter().all(is_trouble));
}

#[test]
fn a_stall_of_this_process_is_not_a_stores_silence() {
    let mut world = World::new(0, &[(Fast, 0)]);
    world.stall = seconds(0.1)..3 * LIMIT;
    assert_eq!(named(&world.run(&[Call::window(vec![vec![(0, None)]; 100])])[0]), [0; 0]);
}

#[test]
fn a_read_that_moves_is_not_given_up() {
    let mut policy = Policy::new(Limits { silence: LIMIT, per_server: PER_SERVER });
    let place = Place { server: "mount".into(), disk: "store".into() };
    let call = policy.begin(Duration::ZERO, &[&[place]], 10 * LIMIT, false, DESCRIPTORS);
    let read = policy.step(Duration::ZERO, call).start.remove(0);
    let given_up = (1..1000).find(|&second| {
        if [100, 200].contains(&second) {
            policy.progress(Duration::from_secs(second), &read);
        }
        policy.step(Duration::from_secs(second), call).abandon == [read.id]
    });
    assert_eq!(given_up, Some(200 + LIMIT.as_secs()));
}

fn random_store(rng: &mut ChaCha8Rng) -> Store {
    let passing = *[Opaque, Hangs, Refused, Denied].choose(rng).unwrap();
    match rng.gen_range(0..10) {
        0 => Fast,
        1 => InOrder(seconds(rng.gen_range(0.05..1.0))),
        2 => Erratic(seconds(rng.gen_range(1.0..15.0))),
        3 => Overloaded(rng.gen_range(4..20)),
        4 => Flaky(rng.gen_range(0.01..0.3)),
        5 | 6 => {
            Flapping(passing, seconds(rng.gen_range(0.5..90.0)), seconds(rng.gen_range(20.0..90.0)))
        }
        7 => Broken(Corrupt),
        _ => Broken(passing),
    }
}

fn random_sector(rng: &mut ChaCha8Rng, stores: usize, bad_part: f64) -> Vec<Copy> {
    let count = rng.gen_range(1..=stores.min(2));
    let mut copies = Vec::new();
    for store in rand::seq::index::sample(rng, stores, count) {
        let ill: Ill = *[Corrupt, Corrupt, Opaque, Opaque, Hangs].choose(rng).unwrap();
        copies.push((store, rng.gen_bool(bad_part).then_some(ill)));
    }
    copies
}

/// Gives how many sectors were proved, and how many were named.
fn simulate(seed: u64) -> [usize; 2] {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let count = rng.gen_range(1..6);
    let stores: Vec<_> = (0..count).map(|_| (random_store(rng), rng.gen_range(0..3))).collect();
    let bad_part = *[0.0, 0.02, 0.1].choose(rng).unwrap();
    let call = |is_urgent| {
        let size = if is_urgent { 1 } else { *[1, 2, 30, 300].choose(rng).unwrap() };
        let sectors = (0..size).map(|_| random_sector(rng, count, bad_part)).collect();
        Call { begins: seconds(rng.gen_range(0.0..100.0)), is_urgent, sectors }
    };
    let calls = [false, false, true, true].map(call);
    let mut world = World::new(seed, &stores);
    world.can_cancel = rng.r#gen();

    let is_good = |&(store, ill): &Copy| ill.is_none() && !matches!(stores[store].0, Broken(_));
    let is_quick = |&(store, ill): &Copy| ill.is_none() && stores[store].0 == Fast;
    let is_denied = |copy: &Copy| stores[copy.0].0 == Broken(Denied);
    let may_deny = |copy: &Copy| matches!(stores[copy.0].0, Broken(Denied) | Flapping(Denied, ..));
    let mut counts = [0; 2];
    let ended = world.run(&calls);
    // Reads of files that hang can take all of a mount's descriptors, which is trouble too.
    let is_clogged = |copy: &Copy| {
        let peak = world.peaks.get(&stores[copy.0].1);
        !world.can_cancel && peak.is_some_and(|&peak| peak >= DESCRIPTORS / 3)
    };
    for (call, Ended { took, outcome }) in calls.iter().zip(ended) {
        let case = format!("seed {seed}, {stores:?}");
        if call.is_urgent && call.sectors[0].iter().any(is_quick) {
            assert!(took < seconds(2.0), "{case}: a WinningPoSt took {took:?}");
        }
        let fates = match outcome {
            Err(_) if call.is_urgent => continue,
            outcome => outcome.unwrap_or_else(|trouble| panic!("{case}: {trouble}")),
        };
        for (copies, fate) in call.sectors.iter().zip(&fates) {
            if is_trouble(fate) && copies.iter().any(is_clogged) {
                continue;
            }
            let is_proved = matches!(fate, Fate::Proved(_));
            assert_eq!(is_proved, copies.iter().any(is_good), "{case}: {copies:?}");
            if is_trouble(fate) {
                assert!(copies.iter().any(may_deny), "{case}: {copies:?} is not named");
            } else {
                assert!(is_proved || !copies.iter().any(is_denied), "{case}: {copies:?} is named");
                counts[usize::from(!is_proved)] += 1;
            }
        }
    }
    assert!(world.peak <= DESCRIPTORS, "seed {seed}");
    counts
}

#[test]
fn no_sound_sector_on_a_working_store_is_named_and_every_bad_one_is() {
    let counts: Vec<_> = (0..300).map(simulate).collect();
    let [proved, named] = [0, 1].map(|kind| counts.iter().map(|it| it[kind]).sum::<usize>());
    assert!(proved > 10_000 && named > 1_000, "{proved} proved, {named} named");
}

#[test]
#[ignore = "slow"]
fn the_same_holds_in_many_more_worlds() {
    for seed in 300..10_000 {
        simulate(seed);
    }
}
