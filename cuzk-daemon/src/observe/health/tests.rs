use cuzk::Device;

use super::*;

fn codes(facts: &Facts) -> (State, Vec<&'static str>) {
    let health = Health::of(facts);
    (health.state(), health.0.iter().map(|(code, _)| code.name).collect())
}

#[test]
fn a_daemon_is_down_only_when_it_can_prove_nothing() {
    let card = Device::new("cuda", "card", 0);
    let cpu = Device::new("cpu", "cpu", 0);
    let [wpost, porep] = ["wpost-2k", "porep-2k"].map(|id| id.parse().unwrap());
    let working = |device, role| Standing { device, role, set_aside: None };
    let well = || Facts {
        keys: vec![(wpost, None)],
        provers: vec![working(&card, Role::Regular), working(&card, Role::Urgent)],
        ..Facts::default()
    };
    let fault = cuzk::Error::Device("it failed".to_owned());
    let aside = Standing { set_aside: Some(&fault), ..working(&card, Role::Regular) };
    let cases = [
        (well(), State::Ok, &[][..]),
        (Facts { since_refusal: Some(REFUSAL_MEMORY), ..well() }, State::Ok, &[]),
        (
            Facts { since_refusal: Some(Duration::ZERO), ..well() },
            State::Degraded,
            &["refusing_jobs"],
        ),
        (Facts { is_waiting_for_room: true, ..well() }, State::Degraded, &["card_full"]),
        (
            Facts { since_look: 2 * FOLDER_PATIENCE, ..well() },
            State::Degraded,
            &["key_folder_silent"],
        ),
        (
            Facts { keys: vec![(wpost, None), (porep, Some("cut"))], ..well() },
            State::Degraded,
            &["key_unusable"],
        ),
        (
            Facts { keys: vec![(wpost, Some("cut"))], ..well() },
            State::Down,
            &["no_usable_key", "key_unusable"],
        ),
        (Facts { keys: Vec::new(), ..well() }, State::Down, &["no_usable_key"]),
        (Facts { is_starting: true, ..well() }, State::Down, &["starting"]),
        (Facts { is_draining: true, ..well() }, State::Down, &["draining"]),
        (
            Facts { provers: vec![aside, working(&card, Role::Urgent)], ..well() },
            State::Down,
            &["no_device", "device_set_aside"],
        ),
        (
            Facts { provers: vec![aside, working(&cpu, Role::Fallback)], ..well() },
            State::Degraded,
            &["cpu_fallback", "device_set_aside"],
        ),
    ];
    for (facts, state, reasons) in cases {
        assert_eq!(codes(&facts), (state, reasons.to_vec()));
    }
}
