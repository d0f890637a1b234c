//! Tries what the worker needs before it offers work, and offers none.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cuzk_daemon::{Finding, Service};

use crate::journal::Journal;
use crate::life::runtime;
use crate::miner::Miner;
use crate::offers::Role;
use crate::worker::{Actor, Settings, Worker};

/// Reports on the miner, the journal, the port, the storage, the cards and the keys.
pub fn check(
    settings: Settings,
    miner: Miner,
    prover: Arc<Service>,
    mut report: impl FnMut(Finding),
) -> Result<()> {
    let runtime = runtime()?;
    let actor = runtime.block_on(Actor::of(&miner))?;
    report(Finding::Good(format!("the miner {} answers, and takes the token", actor.id)));
    let worker = Worker::new(settings, miner, actor, prover)?;
    let listen = worker.settings.listen;

    report(match Journal::try_take(&worker.journal_folder()) {
        Err(fault) => Finding::Fault(format!("{fault:#}")),
        Ok(None) => Finding::Doubtful(format!("a worker is running on {listen} already")),
        Ok(Some(_)) => match std::net::TcpListener::bind(listen) {
            Ok(_) => Finding::Good(format!("it can keep its journal, and listen on {listen}")),
            Err(cause) => Finding::Fault(format!(
                "cannot listen on {listen}: {cause}; name another address with --listen"
            )),
        },
    });
    if worker.settings.kinds.iter().any(|&kind| Role::of(kind) != Role::Sealing) {
        report(match runtime.block_on(worker.stores.reach.check(&worker.miner)) {
            Ok(()) => Finding::Good("it can reach the miner's storage".to_owned()),
            Err(fault) => Finding::Fault(format!("{fault:#}")),
        });
    }
    for &id in &worker.circuits {
        let readiness = loop {
            match worker.prover.readiness(id) {
                Some(readiness) => break readiness,
                None => std::thread::sleep(Duration::from_millis(100)),
            }
        };
        let devices = worker.prover.devices().unwrap_or_default().join(", ");
        report(match readiness {
            Ok(()) => Finding::Good(format!("the {id} key is loaded on {devices}")),
            Err(why) => Finding::Fault(format!("{id}: {why}")),
        });
    }
    Ok(())
}
