//! Proving for a caller that lives long, in this process or through a daemon.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use cuzk::batch::{Config, Role, Scheduler, Worker};
use cuzk::filecoin::parts::{KeyStore, Submit};
use cuzk::filecoin::{CircuitId, FilecoinProver, Kind, ProofError, Request, Submission, fixture};
use cuzk_daemon::Client;
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tracing::{info, warn};

use crate::args::{DeviceArgs, ProverArgs};
use crate::params::MINER;

pub struct Service {
    daemon: Option<String>,
    device: DeviceArgs,
    pub keys: Arc<KeyStore>,
    /// Whether WinningPoSt shares the device, and so needs a prover of its own on it.
    needs_urgent: bool,
    /// Where a PoSt is parsed, so that it waits for no sector's parsing.
    post_pool: ThreadPool,
    /// Opened by the first call, since Damocles allows a processor only seconds to start.
    prover: Mutex<Option<Arc<FilecoinProver>>>,
    /// A fault that only a new process can get over.
    fatal: OnceLock<String>,
}

impl Service {
    pub fn new(args: ProverArgs, kinds: &[Kind], allow_development: bool) -> Result<Self> {
        let keys = KeyStore::new(args.keys.folder()).allowing_development(allow_development);
        Ok(Self {
            daemon: args.daemon,
            device: args.device,
            keys: Arc::new(keys),
            needs_urgent: kinds.len() > 1 && kinds.contains(&Kind::WinningPost),
            post_pool: ThreadPoolBuilder::new().thread_name(|_| "cuzk-post".into()).build()?,
            prover: Mutex::default(),
            fatal: OnceLock::new(),
        })
    }

    pub fn is_local(&self) -> bool {
        self.daemon.is_none()
    }

    pub fn fatal_fault(&self) -> Option<&str> {
        self.fatal.get().map(String::as_str)
    }

    fn open(&self) -> Result<FilecoinProver> {
        let prover = self.device.open()?;
        info!("proving on {}", prover.device());
        let urgent = self.needs_urgent.then(|| self.device.open_urgent(&*prover)).transpose()?;
        let urgent = urgent.map(|prover| Worker::new(prover, Role::Urgent));
        let scheduler =
            Scheduler::new(Config::default(), [prover.into()].into_iter().chain(urgent))?;
        Ok(FilecoinProver::with_store(scheduler, self.keys.clone()))
    }

    fn locally<T>(
        &self,
        work: impl FnOnce(&FilecoinProver) -> Result<T, ProofError>,
    ) -> Result<T, ProofError> {
        let give_up = |cause: String| drop(self.fatal.set(cause));
        self.check_alive()?;
        let mut kept = self.prover.lock();
        let prover =
            kept.take().map_or_else(|| self.open().map(Arc::new), Ok).map_err(|error| {
                if matches!(error.downcast_ref(), Some(cuzk::Error::DeviceLost(_))) {
                    give_up(format!("{error:#}"));
                }
                ProofError::Service { cause: format!("{error:#}"), may_pass: false }
            })?;
        *kept = Some(prover.clone());
        drop(kept);
        work(&prover).inspect_err(|error| {
            if error.is_fatal() {
                give_up(error.to_string());
            }
        })
    }

    fn check_alive(&self) -> Result<(), ProofError> {
        let failure = |fault: &str| ProofError::Service { cause: fault.into(), may_pass: false };
        self.fatal_fault().map_or(Ok(()), |fault| Err(failure(fault)))
    }
}

fn remotely<T>(
    address: &str,
    work: impl FnOnce(Client) -> cuzk_daemon::Result<T>,
) -> Result<T, ProofError> {
    use cuzk_daemon::Error::{Later, Unreachable};
    Client::connect(address).and_then(work).map_err(|error| ProofError::Service {
        may_pass: matches!(error, Later(_) | Unreachable { .. }),
        cause: error.to_string(),
    })
}

impl Submit for Service {
    fn submit(&self, submission: &Submission) -> Result<Vec<u8>, ProofError> {
        if let Some(address) = &self.daemon {
            let answer = remotely(address, |client| client.prove(submission.clone()))?;
            answer.provenance.warning().inspect(|warning| warn!("{warning}"));
            return Ok(answer.proof);
        }
        let parse = || Request::from_submission(submission).map_err(ProofError::Input);
        let request = match submission.kind {
            Kind::WinningPost | Kind::WindowPost => self.post_pool.install(parse)?,
            _ => parse()?,
        };
        self.locally(|prover| prover.prove(request))
    }
}

impl cuzk_lotus::Prover for Service {
    fn preload(&self, id: CircuitId) -> Result<(), ProofError> {
        if let Some(address) = &self.daemon {
            return remotely(address, |client| client.preload(id));
        }
        self.locally(|prover| {
            prover.preload(id)?;
            // A made-up one leaves nothing for the first real WinningPoSt to load or compile.
            if id.kind() == Kind::WinningPost {
                let made_up =
                    fixture(id, MINER, 1).and_then(|file| Request::from_file(&file, None, None));
                prover.prove(made_up.map_err(ProofError::Input)?)?;
            }
            Ok(())
        })
    }

    fn check(&self) -> Result<(), ProofError> {
        match &self.daemon {
            Some(address) => remotely(address, |client| client.check_serving()),
            None => self.check_alive(),
        }
    }
}
