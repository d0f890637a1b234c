//! Sector files as the reader's source.
//!
//! A read of a file that hangs cannot be stopped. So each has a thread, which may be left behind.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use parking_lot::Mutex;

use super::mounts::Mounts;
use super::{
    Failure, Outage, Place, PostTask, Question, Replica, Reply, SectorReader, Source, Symptom,
    Trouble, sound,
};
use crate::ProofError;

struct Files<'a> {
    questions: &'a [Question],
    replicas: Vec<&'a Replica>,
    places: Vec<[Place; 1]>,
    /// Whether any read has found a sector's folders, sound or not.
    has_found_store: Arc<AtomicBool>,
}

impl SectorReader {
    /// Each sector's checked vanilla proof, in the order of the sectors' numbers.
    pub fn read(
        &self,
        task: &PostTask,
        replicas: &BTreeMap<u64, Replica>,
    ) -> Result<Vec<Vec<u8>>, ProofError> {
        let sectors: Vec<_> = replicas.iter().map(|(&number, it)| (number, it.comm_r)).collect();
        let questions = task.questions(&sectors)?;
        let mounts = Mounts::current();
        let files = Files {
            questions: &questions,
            replicas: replicas.values().collect(),
            places: replicas.values().map(|replica| [place(replica, &mounts)]).collect(),
            has_found_store: Arc::default(),
        };
        sound(&questions, self.read_from(&files, task.time_to_read())?)
    }
}

/// Lotus and Damocles keep a store's replicas in its `sealed` and `update` folders. That tells
/// stores apart even where links hide their mounts.
fn place(replica: &Replica, mounts: &Mounts) -> Place {
    let server = mounts.name(&replica.file);
    let folder =
        replica.file.parent().filter(|it| it.ends_with("sealed") || it.ends_with("update"));
    let mut disk =
        folder.and_then(|it| it.parent()).map_or("/".into(), |it| it.display().to_string());
    let cache = mounts.name(&replica.cache);
    if cache != server {
        disk += &format!(", with caches on {cache},");
    }
    Place { server, disk }
}

impl Source for Files<'_> {
    fn sectors(&self) -> Vec<(&Question, &[Place])> {
        self.questions.iter().zip(self.places.iter().map(|place| &place[..])).collect()
    }

    fn start(&self, sector: usize, _: &Place, reply: Reply) {
        let replica = self.replicas[sector].clone();
        let question = self.questions[sector].clone();
        let has_found_store = self.has_found_store.clone();
        // If no thread starts, the reply is still here to say why.
        let slot = Arc::new(Mutex::new(Some(reply)));
        let same_slot = slot.clone();
        let read = move || {
            let Some(reply) = same_slot.lock().take() else { return };
            let answer = replica.open(&question, || reply.progress());
            if !matches!(answer, Err(Failure::Suspect(_) | Failure::Trouble(_))) {
                has_found_store.store(true, Ordering::Relaxed);
            }
            reply.send(answer);
        };
        if let Err(cause) = thread::Builder::new().name("cuzk-read".to_owned()).spawn(read)
            && let Some(reply) = slot.lock().take()
        {
            reply.send(Err(Failure::Trouble(Trouble(format!("cannot start a thread: {cause}")))));
        }
    }

    fn weigh(&self, outages: &[&Outage]) -> Result<(), Trouble> {
        let failing = outages.iter().find(|outage| outage.symptom != Symptom::Silent);
        let failing = failing.filter(|_| !self.has_found_store.load(Ordering::Relaxed));
        let Some(Outage { cause, .. }) = failing.copied() else { return Ok(()) };
        Err(Trouble(format!(
            "no store could be read; is the storage mounted on this host? {cause}"
        )))
    }
}
