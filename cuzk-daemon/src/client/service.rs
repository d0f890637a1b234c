//! The daemon as a miner's protocol sees it: it outlasts restarts, and says what it can do now.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use cuzk::filecoin::parts::Submit;
use cuzk::filecoin::{CircuitId, Kind, ProofError, Submission};
use parking_lot::Mutex;
use tracing::warn;

use super::watch::{self, HEARTBEAT, Heard, LONGEST_PAUSE, PAUSE, State};
use super::{Client, Launcher, uri_of};
use crate::wire::KEY_LOADING;
use crate::{Error, Result};

/// A job under which a card or the daemon has failed so often may itself be the cause.
const MAX_LOSSES: usize = 5;

/// How long a sector waits for a daemon. An error costs far more than waiting does: Lotus seals
/// the sector again after three, and Damocles pauses its thread after one.
pub const SEALING_PATIENCE: Duration = Duration::from_secs(12 * 3600);

fn patience(kind: Kind) -> Duration {
    match kind {
        // The epoch has 30 s.
        Kind::WinningPost => Duration::from_secs(20),
        // The deadline has 30 minutes, in which the miner can still try another prover.
        Kind::WindowPost => Duration::from_secs(300),
        _ => SEALING_PATIENCE,
    }
}

/// A daemon that is watched for as long as this lives.
pub struct Service {
    address: String,
    state: Arc<Mutex<State>>,
}

impl Service {
    /// The daemon at `address`, which someone else runs.
    pub fn at(address: &str) -> Result<Arc<Self>> {
        uri_of(address)?;
        Self::watched(address.to_owned(), None)
    }

    /// The shared daemon, which is started whenever it is missing.
    pub fn shared(launcher: Launcher) -> Result<Arc<Self>> {
        Self::watched(launcher.address.to_string(), Some(launcher))
    }

    fn watched(address: String, launcher: Option<Launcher>) -> Result<Arc<Self>> {
        let service = Arc::new(Self { address, state: Arc::default() });
        watch::start(&service.address, Arc::downgrade(&service.state), launcher)?;
        Ok(service)
    }

    /// Has the daemon load these keys, now and after each of its restarts.
    pub fn want(&self, ids: Vec<CircuitId>) {
        self.state.lock().wanted = ids;
    }

    /// Shows in the daemon's health why the miner is not served. An empty text shows nothing.
    pub fn report(&self, trouble: String) {
        self.state.lock().trouble = trouble;
    }

    /// Whether a job of a wanted circuit could be proved now, or else why not.
    /// `None` means that the daemon is starting, or loading the key.
    pub fn readiness(&self, id: CircuitId) -> Option<Result<(), String>> {
        match &self.state.lock().heard {
            Heard::Nothing => None,
            Heard::Silence(why) | Heard::Refusal(why) => Some(Err(why.clone())),
            Heard::Answer { asked, answer } => match answer.unable.get(&id.to_string()) {
                None => asked.contains(&id).then_some(Ok(())),
                Some(why) => (why != KEY_LOADING).then(|| Err(why.clone())),
            },
        }
    }

    /// The names of the daemon's working devices, while it answers.
    pub fn devices(&self) -> Option<Vec<String>> {
        match &self.state.lock().heard {
            Heard::Answer { answer, .. } => Some(answer.devices.clone()),
            _ => None,
        }
    }

    /// Why the shared daemon could not start at all.
    pub fn refusal(&self) -> Option<String> {
        match &self.state.lock().heard {
            Heard::Refusal(why) => Some(why.clone()),
            _ => None,
        }
    }

    fn attempt(&self, submission: &Submission) -> Result<Vec<u8>, Setback> {
        match &self.state.lock().heard {
            Heard::Nothing => return Err(Setback::Away("the daemon is starting".to_owned())),
            Heard::Silence(why) => return Err(Setback::Away(why.clone())),
            Heard::Refusal(why) => return Err(Setback::Final(ProofError::Service(why.clone()))),
            Heard::Answer { .. } => {}
        }
        let client =
            Client::connect(&self.address).map_err(|why| Setback::Away(why.to_string()))?;
        let answer = client.prove(submission.clone())?;
        answer.provenance.warning().inspect(|warning| warn!("{warning}"));
        Ok(answer.proof)
    }
}

/// Why one attempt gave no proof.
enum Setback {
    /// The daemon could not be asked.
    Away(String),
    /// It is full, or stopping.
    Busy(String),
    /// It or its card failed while it had the job.
    Lost(String),
    Final(ProofError),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        let text = error.to_string();
        let cause = match &error {
            Error::Later(_) => return Self::Busy(text),
            Error::Unreachable { .. } => return Self::Lost(text),
            Error::Call { cause, .. } => cause.as_str(),
            _ => "",
        };
        match cause {
            "bad_device" | "no_room" => Self::Lost(text),
            "bad_input" => Self::Final(ProofError::Input(cuzk::Error::Input(text))),
            "bad_key" => Self::Final(ProofError::Key(cuzk::Error::Input(text))),
            _ => Self::Final(ProofError::Service(text)),
        }
    }
}

impl Submit for Service {
    /// Waits out a daemon that is away, full or failing, for as long as the kind of proof allows.
    fn submit(&self, submission: &Submission) -> Result<Vec<u8>, ProofError> {
        let began = Instant::now();
        let patience = patience(submission.kind);
        let mut losses = 0;
        loop {
            let (why, pause) = match self.attempt(submission) {
                Ok(proof) => return Ok(proof),
                Err(Setback::Final(error)) => return Err(error),
                Err(Setback::Away(why)) => (why, PAUSE),
                // Each attempt sends the whole request, so they grow rarer.
                Err(Setback::Busy(why)) => (why, (began.elapsed() / 4).clamp(PAUSE, LONGEST_PAUSE)),
                Err(Setback::Lost(why)) => {
                    losses += 1;
                    warn!(kind = %submission.kind, "the daemon lost a job: {why}");
                    // Long enough for a daemon that has lost its card to stop taking jobs.
                    (why, HEARTBEAT)
                }
            };
            if losses >= MAX_LOSSES || began.elapsed() > patience {
                return Err(ProofError::Service(why));
            }
            thread::sleep(pause);
        }
    }
}
