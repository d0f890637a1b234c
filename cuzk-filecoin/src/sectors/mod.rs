//! The one reader of sectors for a PoSt, from files or from storage servers.
//!
//! A sector is faulty only on [`Evidence`] about it. Anything else is [`Trouble`], which is tried
//! again and then fails the call. `policy` makes every decision and has no clock. This file runs
//! it, over a [`Source`] that does the reads: `files` is one, and Lotus's servers are another.

mod files;
mod mounts;
mod policy;
mod question;
mod replica;
mod task;
mod verdict;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::process::{Resource, getrlimit};

use self::policy::{CallId, Fate, Limits, Loss, Policy, Read};
pub use self::question::Question;
pub use self::replica::Replica;
pub use self::task::{PostTask, Submit};
pub use self::verdict::{Evidence, Failure, Finding, Outage, Place, Symptom, Trouble, sound};

/// How long a store may be silent or failing, unless the caller says otherwise.
pub const READ_LIMIT: Duration = Duration::from_secs(120);
/// Reads in flight for each server or mount, as `lotus-worker --post-parallel-reads` has it.
pub const PARALLEL_READS: usize = 32;
/// Each read takes a descriptor, and one of a file takes a thread too.
const MAX_READS: u64 = 1024;
/// How often a call looks at the time while no read ends.
const GLANCE: Duration = Duration::from_millis(50);

/// The sectors of one call, and a way to read them.
pub trait Source {
    /// What is asked of each sector, and the places that have a copy of it.
    fn sectors(&self) -> Vec<(&Question, &[Place])>;

    /// Begins to read the sector with this index, and does not wait. The read may hold one
    /// descriptor until `reply` is sent or dropped.
    fn start(&self, sector: usize, place: &Place, reply: Reply);

    /// Passes if each outage is its store's own, which makes it evidence against the sectors there.
    fn weigh(&self, outages: &[&Outage]) -> Result<(), Trouble>;

    /// Whether anybody still waits for the call.
    fn is_wanted(&self) -> bool {
        true
    }
}

/// Its clones share its limits, which hold across all their calls.
#[derive(Clone)]
pub struct SectorReader(Arc<Shared>);

struct Shared {
    policy: Mutex<Policy>,
    read_ended: Condvar,
    born: Instant,
}

/// The way back for one read's answer.
pub struct Reply {
    reader: SectorReader,
    read: Read,
    question: Question,
    answer: Option<Result<Vec<u8>, Failure>>,
    wanted: oneshot::Receiver<()>,
}

/// A call that the policy knows of, until it is dropped.
struct Call<'a> {
    reader: &'a SectorReader,
    id: CallId,
}

impl SectorReader {
    /// Gives up on a store that has been silent or failing for `limit`.
    pub fn new(limit: Duration) -> Self {
        let policy = Policy::new(Limits { silence: limit, per_server: PARALLEL_READS });
        Self(Arc::new(Shared {
            policy: Mutex::new(policy),
            read_ended: Condvar::new(),
            born: Instant::now(),
        }))
    }

    pub fn with_parallel_reads(self, per_server: usize) -> Self {
        self.0.policy.lock().limits.per_server = per_server.max(1);
        self
    }

    /// Each sector's checked vanilla proof or the evidence against it, within `time`.
    pub fn read_from(&self, source: &dyn Source, time: Duration) -> Result<Vec<Finding>, Trouble> {
        let fates = self.run(source, time)?;
        let mut outages: Vec<&Outage> = Vec::new();
        for loss in fates.iter().flat_map(Fate::losses) {
            match loss {
                Loss::Evidence(_) => {}
                Loss::Trouble(trouble) => return Err(trouble.clone()),
                Loss::Outage(outage) => {
                    let is_same =
                        |it: &&Outage| it.place == outage.place && it.symptom == outage.symptom;
                    if !outages.iter().any(is_same) {
                        outages.push(outage);
                    }
                }
            }
        }
        if !outages.is_empty() {
            source.weigh(&outages)?;
        }
        let finding = |fate| match fate {
            Fate::Proved(proof) => Ok(proof),
            Fate::Lost(losses) if losses.is_empty() => Err(Evidence("no store has it".into())),
            Fate::Lost(losses) => {
                Err(Evidence(Vec::from_iter(losses.iter().map(Loss::cause)).join("; ")))
            }
        };
        Ok(fates.into_iter().map(finding).collect())
    }

    fn run(&self, source: &dyn Source, time: Duration) -> Result<Vec<Fate>, Trouble> {
        let (questions, places): (Vec<_>, Vec<_>) = source.sectors().into_iter().unzip();
        let is_urgent = questions.iter().any(|question| question.is_urgent());
        let descriptors = descriptors();
        let id = self.0.policy.lock().begin(self.now(), &places, time, is_urgent, descriptors);
        let call = Call { reader: self, id };
        // Dropping a read's sender tells it that it is abandoned.
        let mut senders = HashMap::new();
        let mut policy = self.0.policy.lock();
        while source.is_wanted() {
            let step = policy.step(self.now(), call.id);
            if let Some(outcome) = step.outcome {
                return outcome;
            }
            for read in &step.abandon {
                senders.remove(read);
            }
            if step.start.is_empty() {
                self.0.read_ended.wait_for(&mut policy, GLANCE);
                continue;
            }
            MutexGuard::unlocked(&mut policy, || {
                for read in step.start {
                    let (sender, wanted) = oneshot::channel();
                    senders.insert(read.id, sender);
                    let reply = Reply {
                        reader: self.clone(),
                        read: read.clone(),
                        question: questions[read.sector].clone(),
                        answer: None,
                        wanted,
                    };
                    source.start(read.sector, &read.place, reply);
                }
            });
        }
        Err(Trouble("the caller has gone".to_owned()))
    }

    fn now(&self) -> Duration {
        self.0.born.elapsed()
    }
}

/// Half of the process's descriptors. Keys, sockets and the caller's own files need the rest.
fn descriptors() -> usize {
    let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (allowed / 2).min(MAX_READS) as usize
}

impl Reply {
    /// A proof is accepted only once it has been hashed up to the sector's commitment, here.
    pub fn send(mut self, answer: Result<Vec<u8>, Failure>) {
        self.answer = Some(answer.and_then(|proof| self.question.check(&proof).map(|()| proof)));
    }

    /// Says that the read is moving, though it has not ended.
    pub fn progress(&self) {
        self.reader.0.policy.lock().progress(self.reader.now(), &self.read);
    }

    /// Ends when the reader no longer waits for this read.
    pub async fn abandoned(&mut self) {
        let _ = (&mut self.wanted).await;
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        let unanswered = || Err(Failure::Trouble(Trouble("a read ended with no answer".into())));
        let answer = self.answer.take().unwrap_or_else(unanswered);
        self.reader.0.policy.lock().answer(self.reader.now(), &self.read, answer);
        self.reader.0.read_ended.notify_all();
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.reader.0.policy.lock().end(self.id);
    }
}
