//! What the worker's parts share.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cuzk_daemon::{Service, Tally};
use cuzk_filecoin::{CircuitId, Kind};

use crate::miner::Miner;
use crate::storage::Stores;

pub struct Settings {
    pub listen: SocketAddr,
    /// What `lotus-miner sealing workers` calls it, if not by its host's name.
    pub name: Option<String>,
    pub kinds: Vec<Kind>,
    /// How many sectors the miner may send at once, of each kind.
    pub sectors: usize,
    /// How long a store may be silent or failing before the worker gives up on it.
    pub read_limit: Duration,
    /// How many sectors one storage server is asked for at once.
    pub parallel_reads: usize,
    pub state_folder: PathBuf,
}

pub struct Worker {
    pub settings: Settings,
    pub miner: Miner,
    pub stores: Stores,
    pub prover: Arc<Service>,
    pub actor: Actor,
    /// The circuit of each task, for the miner's sector size.
    pub circuits: Vec<CircuitId>,
    /// PoSts in the making.
    pub proving: Tally,
}

/// Who a miner is.
pub struct Actor {
    /// The miner's actor id.
    pub id: u64,
    pub sector_size: u64,
}

impl Actor {
    pub async fn of(miner: &Miner) -> Result<Self> {
        let address: String = miner.call("ActorAddress", [(); 0]).await?;
        let id = address.get(2..).and_then(|id| id.parse().ok()).context("the miner has no id")?;
        Ok(Self { id, sector_size: miner.call("ActorSectorSize", [&address]).await? })
    }
}

impl Worker {
    /// Has the daemon start on the keys.
    pub fn new(
        settings: Settings,
        miner: Miner,
        actor: Actor,
        prover: Arc<Service>,
    ) -> Result<Self> {
        let size = actor.sector_size;
        let circuit = |&kind: &Kind| {
            let found = CircuitId::all().find(|id| id.kind() == kind && id.sector_size() == size);
            found.with_context(|| format!("no circuit has sectors of {size} bytes"))
        };
        let circuits: Vec<_> = settings.kinds.iter().map(circuit).collect::<Result<_>>()?;
        prover.want(circuits.clone());
        let stores = Stores::new(settings.read_limit, settings.parallel_reads);
        Ok(Self { settings, miner, stores, prover, actor, circuits, proving: Tally::default() })
    }

    /// Two workers on one host have two ports, and one port may serve several miners in turn.
    pub fn journal_folder(&self) -> PathBuf {
        let port = self.settings.listen.port();
        self.settings.state_folder.join(format!("{}-{port}", self.actor.id))
    }
}
