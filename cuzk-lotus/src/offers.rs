//! Offers the miner each task only while it can be done.
//!
//! The miner asks each role for its session every 10 s. While that fails it sends the role no work,
//! and proves PoSt itself. If the session is nil, it drops the role.

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use cuzk_filecoin::Kind;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::task::block_in_place;
use tokio::time::sleep;
use tracing::{info, warn};
use uuid::Uuid;

use crate::miner::Refusal;
use crate::worker::Worker;

const GLANCE: Duration = Duration::from_millis(100);
/// Between two questions to the miner, or to its storage.
pub const HEARTBEAT: Duration = Duration::from_secs(2);

/// The miner gives a worker one of these, so each is a worker of its own, under its own path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Sealing,
    WindowPost,
    WinningPost,
}

impl Role {
    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::WindowPost => Self::WindowPost,
            Kind::WinningPost => Self::WinningPost,
            _ => Self::Sealing,
        }
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::Sealing => "/sealing/rpc/v0",
            Self::WindowPost => "/window-post/rpc/v0",
            Self::WinningPost => "/winning-post/rpc/v0",
        }
    }
}

/// Whether something can be done, or else why not. `None` means that it is being made ready.
type Readiness = Option<Result<(), String>>;

/// One role, as the miner knows it.
struct Session {
    id: Uuid,
    /// Whether the miner has it among its workers.
    is_known: AtomicBool,
}

pub struct Offers {
    worker: Arc<Worker>,
    sessions: BTreeMap<Role, Session>,
    storage: Mutex<Readiness>,
    /// Why the miner cannot be joined.
    miner_trouble: Mutex<Option<String>>,
    is_closing: AtomicBool,
}

impl Offers {
    pub fn new(worker: Arc<Worker>) -> Self {
        let session =
            |&kind| (Role::of(kind), Session { id: Uuid::new_v4(), is_known: false.into() });
        Self {
            sessions: worker.settings.kinds.iter().map(session).collect(),
            worker,
            storage: Mutex::default(),
            miner_trouble: Mutex::default(),
            is_closing: false.into(),
        }
    }

    pub fn roles(&self) -> impl Iterator<Item = Role> {
        self.sessions.keys().copied()
    }

    /// Each task of the worker, and whether it could be done now.
    pub fn tasks(&self) -> impl Iterator<Item = (Kind, Readiness)> {
        self.worker.circuits.iter().map(|&id| {
            let prover = self.worker.prover.readiness(id);
            let needs_storage = Role::of(id.kind()) != Role::Sealing && prover == Some(Ok(()));
            (id.kind(), if needs_storage { self.storage.lock().clone() } else { prover })
        })
    }

    /// The tasks of a role that could be done now.
    pub fn able(&self, role: Role) -> Vec<Kind> {
        let tasks = self.tasks().filter(|(kind, _)| Role::of(*kind) == role);
        tasks.filter(|(_, readiness)| *readiness == Some(Ok(()))).map(|(kind, _)| kind).collect()
    }

    pub fn offered(&self, role: Role) -> Vec<Kind> {
        if self.is_closing.load(Ordering::Relaxed) { Vec::new() } else { self.able(role) }
    }

    /// The answer to the miner's `Session`.
    pub fn session(&self, role: Role) -> Result<Uuid> {
        let session = &self.sessions[&role];
        if self.is_closing.load(Ordering::Relaxed) {
            session.is_known.store(false, Ordering::Relaxed);
            return Ok(Uuid::nil());
        }
        if !self.able(role).is_empty() {
            return Ok(session.id);
        }
        let mut own = self.tasks().filter(|(kind, _)| Role::of(*kind) == role);
        let why = own.find_map(|(_, readiness)| readiness?.err());
        Err(anyhow!(why.unwrap_or_else(|| "the worker is getting ready".to_owned())))
    }

    /// Offers nothing more, and waits until the miner has heard that for every role.
    pub async fn close(&self) {
        self.is_closing.store(true, Ordering::Relaxed);
        while self.sessions.values().any(|session| session.is_known.load(Ordering::Relaxed)) {
            sleep(GLANCE).await;
        }
    }

    /// Keeps the offers true. It ends only for a fault that a person must mend.
    pub async fn keep(&self, address: SocketAddr) -> anyhow::Error {
        tokio::select! {
            fault = self.stay_joined(address) => fault,
            fault = self.tell_changes() => fault,
            fault = self.watch_storage() => fault,
        }
    }

    async fn watch_storage(&self) -> anyhow::Error {
        if self.roles().all(|role| role == Role::Sealing) {
            return std::future::pending().await;
        }
        loop {
            let outcome = match self.worker.stores.reach.check(&self.worker.miner).await {
                Err(fault) if matches!(fault.downcast_ref(), Some(Refusal::Token)) => return fault,
                outcome => outcome,
            };
            *self.storage.lock() = Some(outcome.map_err(|cause| format!("{cause:#}")));
            sleep(HEARTBEAT).await;
        }
    }

    /// Tells the log and the daemon's health what is not offered.
    async fn tell_changes(&self) -> anyhow::Error {
        let mut told = BTreeMap::new();
        loop {
            if let Some(refusal) = self.worker.prover.refusal() {
                return anyhow!(refusal);
            }
            for (kind, readiness) in self.tasks() {
                let Some(now) = readiness else { continue };
                match (told.insert(kind, now.clone()), &now) {
                    (Some(before), _) if before == now => {}
                    (_, Err(why)) => warn!("taking no {kind} work for now: {why}"),
                    (Some(_), Ok(())) => info!("taking {kind} work again"),
                    (None, Ok(())) => {}
                }
            }
            // The daemon knows the faults of its own keys and cards.
            let storage = self.storage.lock().clone().and_then(Result::err);
            let trouble = self.miner_trouble.lock().clone().or(storage);
            self.worker.prover.report(trouble.unwrap_or_default());
            sleep(GLANCE).await;
        }
    }

    /// A miner that restarts has a new session, and has forgotten its workers.
    async fn stay_joined(&self, address: SocketAddr) -> anyhow::Error {
        let mut joined = BTreeMap::new();
        loop {
            let able: Vec<_> = self.roles().map(|role| self.able(role)).collect();
            let trouble = match self.join(address, &mut joined).await {
                Err(fault) if matches!(fault.downcast_ref(), Some(Refusal::Token)) => return fault,
                outcome => outcome.err().map(|cause| format!("cannot join the miner: {cause:#}")),
            };
            let before = std::mem::replace(&mut *self.miner_trouble.lock(), trouble.clone());
            if let Some(trouble) = trouble.filter(|trouble| Some(trouble) != before.as_ref()) {
                warn!("{trouble}");
            }
            let changed = async {
                while self.roles().map(|role| self.able(role)).eq(able.iter().cloned()) {
                    sleep(GLANCE).await;
                }
            };
            let _ = tokio::time::timeout(HEARTBEAT, changed).await;
        }
    }

    /// `joined` has, for each role, the miner's session and the tasks that it last heard of.
    async fn join(
        &self,
        address: SocketAddr,
        joined: &mut BTreeMap<Role, (Uuid, Vec<Kind>)>,
    ) -> Result<()> {
        let miner = &self.worker.miner;
        let miner_session = miner.call("Session", [(); 0]).await?;
        for (&role, session) in &self.sessions {
            let tasks = self.offered(role);
            match joined.get(&role).filter(|(known, _)| *known == miner_session) {
                None if tasks.is_empty() => continue,
                None => {
                    let address = block_in_place(|| self.as_the_miner_sees(address))?;
                    let url = format!("http://{address}{}", role.path());
                    miner.call::<IgnoredAny>("WorkerConnect", [&url]).await?;
                    session.is_known.store(true, Ordering::Relaxed);
                    info!("joined the miner as {url}");
                }
                // The miner does not look at its waiting sectors again until something happens.
                Some((_, heard)) if !heard.is_empty() && tasks.len() > heard.len() => {
                    let _ = miner.call::<IgnoredAny>("SealingSchedDiag", [true]).await;
                }
                Some(_) => {}
            }
            joined.insert(role, (miner_session, tasks));
        }
        Ok(())
    }

    /// For a worker that listens on every address, the one on its route to the miner.
    fn as_the_miner_sees(&self, address: SocketAddr) -> Result<SocketAddr> {
        if !address.ip().is_unspecified() {
            return Ok(address);
        }
        // Connecting a UDP socket sends nothing.
        let socket = UdpSocket::bind((address.ip(), 0))?;
        if socket.connect(&self.worker.miner.url.socket_addrs(|| None)?[..]).is_err() {
            bail!("{address} has no route to the miner; name this host's address with --listen");
        }
        Ok(SocketAddr::new(socket.local_addr()?.ip().to_canonical(), address.port()))
    }
}
