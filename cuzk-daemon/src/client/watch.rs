//! The thread that asks a daemon how it is. It starts a shared daemon that is missing, and its
//! connection keeps that one alive.

use std::sync::Weak;
use std::thread;
use std::time::{Duration, Instant};

use cuzk::filecoin::CircuitId;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::{Client, Launcher};
use crate::wire::{HeartbeatResponse, KEY_LOADING};
use crate::{Error, Result};

pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// Between two tries at a daemon that is away.
pub const PAUSE: Duration = Duration::from_millis(100);
/// Between two starts of a daemon that keeps failing, and two tries at a job that is refused.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A shared daemon that has served, and then says nothing for so long, is started again.
const FROZEN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct State {
    pub wanted: Vec<CircuitId>,
    /// What keeps the caller from serving its miner.
    pub trouble: String,
    pub heard: Heard,
}

/// What came of the last heartbeat.
#[derive(Clone, Default)]
pub enum Heard {
    /// The daemon is starting for the first time.
    #[default]
    Nothing,
    Answer {
        asked: Vec<CircuitId>,
        answer: HeartbeatResponse,
    },
    /// Why there was no answer.
    Silence(String),
    /// Why the shared daemon failed before it had ever served. Only a person can mend that.
    Refusal(String),
}

/// Watches the daemon at `address` until `state` is dropped.
pub fn start(address: &str, state: Weak<Mutex<State>>, launcher: Option<Launcher>) -> Result<()> {
    let watch = Watch {
        address: address.to_owned(),
        launcher,
        client: None,
        last_heard: None,
        next_start: Instant::now(),
        start_pause: PAUSE,
        last_failure: None,
    };
    thread::Builder::new().name("cuzk-watch".to_owned()).spawn(move || watch.run(&state))?;
    Ok(())
}

struct Watch {
    address: String,
    launcher: Option<Launcher>,
    client: Option<Client>,
    /// When the daemon last answered. That of a new shared daemon is `None` until it has.
    last_heard: Option<Instant>,
    next_start: Instant,
    start_pause: Duration,
    /// Why the last shared daemon ended, until the next has answered.
    last_failure: Option<String>,
}

impl Watch {
    fn run(mut self, state: &Weak<Mutex<State>>) {
        while let Some(state) = state.upgrade() {
            let before = state.lock().heard.clone();
            let is_first_start = self.launcher.is_some() && matches!(before, Heard::Nothing);
            if let Some(reason) = self.launcher.as_mut().and_then(Launcher::reap) {
                if is_first_start {
                    state.lock().heard = Heard::Refusal(reason);
                    return;
                }
                warn!("the daemon has failed, and is started again: {reason}");
                self.last_failure = Some(reason);
            }
            let heard = match self.ask(&state) {
                Ok(answer) => answer,
                Err(Error::System(cause)) if is_first_start => Heard::Refusal(cause.to_string()),
                Err(_) if is_first_start => Heard::Nothing,
                Err(error) => {
                    Heard::Silence(self.last_failure.clone().unwrap_or(error.to_string()))
                }
            };
            let pause = match (&before, &heard) {
                (Heard::Answer { .. }, Heard::Answer { answer, .. }) => {
                    let is_loading = answer.unable.values().any(|why| why == KEY_LOADING);
                    if is_loading { 2 * PAUSE } else { HEARTBEAT }
                }
                (_, Heard::Answer { .. }) => {
                    info!("the daemon at {} answers", self.address);
                    PAUSE
                }
                (Heard::Nothing | Heard::Answer { .. }, Heard::Silence(why)) => {
                    warn!("waiting for the daemon: {why}");
                    PAUSE
                }
                _ => 2 * PAUSE,
            };
            state.lock().heard = heard;
            drop(state);
            thread::sleep(pause);
        }
    }

    fn ask(&mut self, state: &Mutex<State>) -> Result<Heard> {
        let client = match self.client.take().map_or_else(|| Client::connect(&self.address), Ok) {
            Ok(client) => client,
            Err(error) => {
                self.last_heard = None;
                self.launch()?;
                return Err(error);
            }
        };
        let wanted = state.lock().wanted.clone();
        let trouble = state.lock().trouble.clone();
        let began = Instant::now();
        let answer = client.heartbeat(&wanted, trouble);
        // A daemon that is only slow must not lose its caller.
        if answer.is_ok() || began.elapsed() > HEARTBEAT {
            self.client = Some(client);
        }
        match (&answer, &mut self.launcher) {
            (Ok(_), _) => {
                self.last_heard = Some(Instant::now());
                self.last_failure = None;
                self.start_pause = PAUSE;
            }
            (Err(_), Some(launcher)) if self.last_heard.is_some_and(|at| at.elapsed() > FROZEN) => {
                launcher.kill();
            }
            _ => {}
        }
        Ok(Heard::Answer { asked: wanted, answer: answer? })
    }

    fn launch(&mut self) -> Result<()> {
        if let Some(launcher) = self.launcher.as_mut().filter(|_| self.next_start <= Instant::now())
        {
            self.next_start = Instant::now() + self.start_pause;
            self.start_pause = (2 * self.start_pause).min(LONGEST_PAUSE);
            launcher.start()?;
        }
        Ok(())
    }
}
