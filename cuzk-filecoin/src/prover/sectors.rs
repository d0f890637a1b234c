//! Vanilla proofs from sector files, read so that a dead disk costs only its own sectors.
//!
//! A read that hangs cannot be stopped. So each has a thread of its own, which is left behind.

use std::collections::{BTreeMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use cuzk_core::Error;
use filecoin_proofs_api::{PrivateReplicaInfo, SectorId, post};
use parking_lot::Mutex;
use rayon::ThreadPoolBuilder;

use super::{PostTask, ProofError, Vanilla};
use crate::input::{self, Checked};
use crate::registry::prover_id;

/// How long one sector may take, unless the caller says otherwise.
pub const READ_LIMIT: Duration = Duration::from_secs(120);
/// A read that has taken so long no longer holds up the next sector's.
pub const PATIENCE: Duration = Duration::from_secs(5);
const READS_AT_ONCE: usize = 64;
const GLANCE: Duration = Duration::from_millis(50);

pub struct SectorReader {
    limit: Duration,
    /// Reads that were given up and have not ended. Another would only leave one more thread.
    stuck: Arc<Mutex<HashSet<PrivateReplicaInfo>>>,
}

/// A read in progress.
struct Reading<'a> {
    replica: &'a PrivateReplicaInfo,
    began: Instant,
}

impl SectorReader {
    pub fn new(limit: Duration) -> Self {
        Self { limit, stuck: Arc::default() }
    }

    /// Each sector's vanilla proof, by Filecoin's library, in the order of the sectors.
    pub fn read(
        &self,
        task: &PostTask,
        replicas: &BTreeMap<SectorId, PrivateReplicaInfo>,
    ) -> Result<Vec<Vanilla>, ProofError> {
        let (proof, sectors) = (task.proof, Vec::from_iter(replicas.keys().copied()));
        let miner = prover_id(task.miner);
        let challenges =
            post::generate_fallback_sector_challenges(proof, &task.randomness, &sectors, miner);
        let mut waiting = challenges
            .map_err(|cause| ProofError::Input(Error::Input(input::quote(cause))))?
            .into_iter();

        let (finished, results) = mpsc::channel();
        let (mut reading, mut done) = (BTreeMap::<_, Reading>::new(), BTreeMap::new());
        while waiting.len() + reading.len() > 0 {
            let fresh = reading.values().filter(|read| read.began.elapsed() < PATIENCE).count();
            for (sector, leaves) in waiting.by_ref().take(READS_AT_ONCE - fresh) {
                let (replica, finished) = (&replicas[&sector], finished.clone());
                if self.stuck.lock().contains(replica) {
                    done.insert(sector, Err("an earlier read of it has not ended".to_owned()));
                    continue;
                }
                let read = move |replica: &_| {
                    post::generate_single_vanilla_proof(proof, sector, replica, &leaves)
                        .map_err(input::quote)
                };
                self.start(replica, read, move |result| drop(finished.send((sector, result))))?;
                reading.insert(sector, Reading { replica, began: Instant::now() });
            }
            // A read reports under this lock, so none can end between the two steps below.
            let first = results.recv_timeout(GLANCE).ok();
            let mut stuck = self.stuck.lock();
            for (sector, result) in first.into_iter().chain(results.try_iter()) {
                if reading.remove(&sector).is_some() {
                    done.insert(sector, result);
                }
            }
            for (sector, read) in
                reading.extract_if(.., |_, read| read.began.elapsed() > self.limit)
            {
                stuck.insert(read.replica.clone());
                done.insert(sector, Err(format!("its files were not read in {:?}", self.limit)));
            }
        }
        Ok(done.into_iter().map(|(sector, read)| read.map_err(|cause| (sector, cause))).collect())
    }

    fn start(
        &self,
        replica: &PrivateReplicaInfo,
        read: impl FnOnce(&PrivateReplicaInfo) -> Checked<Vec<u8>> + Send + 'static,
        report: impl FnOnce(Checked<Vec<u8>>) + Send + 'static,
    ) -> Result<(), ProofError> {
        // The library reads on the current rayon pool, and a dead disk would fill a shared one.
        let pool = ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "cuzk-read".to_owned());
        let pool = pool.build().map_err(|cause| cuzk_batch::Error::Thread(cause.to_string()))?;
        let (replica, stuck) = (replica.clone(), self.stuck.clone());
        pool.spawn(move || {
            let result = catch_unwind(AssertUnwindSafe(|| read(&replica)));
            let mut stuck = stuck.lock();
            stuck.remove(&replica);
            report(result.unwrap_or_else(|_| Err("Filecoin's library panicked on it".to_owned())));
        });
        Ok(())
    }
}
