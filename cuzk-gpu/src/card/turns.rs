//! Taking turns with other cuzk processes, on a card that has no room for the proofs of both.
//!
//! A prover that finds no room asks for it by binding an abstract Unix socket that is named after
//! the card. Nothing is ever sent there. The name needs no file and no permission, and the kernel
//! drops it with its process.

use std::io;
#[cfg(target_os = "linux")]
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use cuzk_core::Device;

/// A busy prover keeps the card at least so long. A change of hands idles it for about a second.
const TURN: Duration = Duration::from_secs(15);
/// How long a prover stands back for one that has asked, which tries again every second. One that
/// still has no room by then is waiting for some other program, and must not stop this prover too.
const HANDOVER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
enum Turn {
    None,
    Held { since: Instant },
    Yielded { at: Instant },
}

pub(super) struct Turns {
    socket_name: String,
    /// Bound while this prover asks for room. One prover asks at a time.
    request: Option<UnixDatagram>,
    turn: Turn,
}

impl Turns {
    pub fn on(device: &Device) -> Self {
        let socket_name = match device.uuid {
            Some(uuid) => format!("cuzk-wants-{:032x}", u128::from_be_bytes(uuid)),
            None => format!("cuzk-wants-{}-{}", device.backend, device.index),
        };
        Self { socket_name, request: None, turn: Turn::None }
    }

    fn address(&self) -> io::Result<SocketAddr> {
        #[cfg(target_os = "linux")]
        return SocketAddr::from_abstract_name(&self.socket_name);
        #[cfg(not(target_os = "linux"))]
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Whether another prover is asking for room.
    pub fn is_wanted(&self) -> bool {
        let connect = || UnixDatagram::unbound()?.connect_addr(&self.address()?);
        self.request.is_none() && connect().is_ok()
    }

    /// Whether this prover must leave the card to another now.
    pub fn must_yield(&mut self, now: Instant) -> bool {
        match self.turn {
            Turn::Held { since } if now - since >= TURN && self.is_wanted() => {
                self.turn = Turn::Yielded { at: now };
                true
            }
            Turn::Yielded { at } => now - at < HANDOVER && self.is_wanted(),
            _ => false,
        }
    }

    pub fn found_room(&mut self, now: Instant) {
        self.request = None;
        if !matches!(self.turn, Turn::Held { .. }) {
            self.turn = Turn::Held { since: now };
        }
    }

    pub fn found_no_room(&mut self) {
        self.turn = Turn::None;
        if self.request.is_none() {
            self.request = self.address().and_then(|name| UnixDatagram::bind_addr(&name)).ok();
        }
    }

    /// This prover has no work, so it neither has a turn nor asks for one.
    pub fn leave(&mut self) {
        self.request = None;
        self.turn = Turn::None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOMENT: Duration = Duration::from_millis(1);

    /// A prover on a card that no other test or process has.
    fn prover_on(card: u128) -> Turns {
        let mut device = Device::new("test", "card", 0);
        device.uuid = Some((u128::from(std::process::id()) << 64 | card).to_be_bytes());
        Turns::on(&device)
    }

    #[test]
    fn a_busy_prover_yields_after_its_turn_and_gets_the_card_back() {
        let [mut first, mut second] = [1, 1].map(prover_on);
        let start = Instant::now();
        first.found_room(start);
        assert!(!first.must_yield(start + 2 * TURN), "nobody has asked");
        second.found_no_room();
        first.found_room(start + TURN - MOMENT);
        assert!(!first.must_yield(start + TURN - MOMENT));
        assert!(first.must_yield(start + TURN));

        second.found_room(start + TURN);
        assert!(!first.must_yield(start + TURN + MOMENT));
        first.found_no_room();
        assert!(!second.must_yield(start + 2 * TURN - MOMENT));
        assert!(second.must_yield(start + 2 * TURN));
    }

    #[test]
    fn a_prover_that_never_finds_room_costs_another_only_the_handovers() {
        let [mut working, mut stuck] = [2, 2].map(prover_on);
        let start = Instant::now();
        working.found_room(start);
        stuck.found_no_room();
        let resumed = start + TURN + HANDOVER;
        assert!(working.must_yield(start + TURN));
        assert!(working.must_yield(resumed - MOMENT));
        assert!(!working.must_yield(resumed));
        working.found_room(resumed);
        assert!(!working.must_yield(resumed + TURN - MOMENT));
    }

    #[test]
    fn a_request_is_for_one_card_and_ends_with_its_prover() {
        let [mut asking, beside, elsewhere] = [3, 3, 4].map(prover_on);
        asking.found_no_room();
        assert_eq!([&asking, &beside, &elsewhere].map(Turns::is_wanted), [false, true, false]);
        asking.leave();
        assert!(!beside.is_wanted());
        asking.found_no_room();
        drop(asking);
        assert!(!beside.is_wanted());
    }
}
