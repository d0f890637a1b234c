//! The miner's storage: where it keeps each sector, and the reading of sectors from there.
//!
//! `servers` is what the sector reader asks, and `reach` knows which stores this worker can reach.

mod reach;
mod servers;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use cuzk_filecoin::parts::{Finding, Place, PostTask, Question, SectorReader, sound};
use futures::{StreamExt, stream};
use serde::Deserialize;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use self::reach::Reach;
use self::servers::Servers;
use crate::blocking::blocking;
use crate::miner::Miner;
use crate::wire::{Challenge, SectorId, commitment};

/// Lotus's masks for a replica and its cache, and for those of a sector that has been updated.
const SEALED_FILES: u32 = 0b110;
const UPDATED_FILES: u32 = 0b11000;
const LOOKUPS_AT_ONCE: usize = 16;
const LOOKUP_PAUSE: Duration = Duration::from_millis(500);

/// What all of a worker's PoSts share, so that its limits hold across them.
pub(crate) struct Stores {
    reader: SectorReader,
    read_limit: Duration,
    pub reach: Arc<Reach>,
}

/// The reading of one call.
struct Errand<'a> {
    stores: &'a Stores,
    miner: &'a Miner,
    task: PostTask,
    deadline: Instant,
}

/// A challenged sector, and the places that the miner gives for it.
#[derive(Clone)]
struct Sector {
    challenge: Challenge,
    question: Question,
    places: Vec<Place>,
}

impl Stores {
    /// `read_limit` is `--read-timeout`, and `parallel_reads` the reads in flight for each server.
    pub(crate) fn new(read_limit: Duration, parallel_reads: usize) -> Self {
        let reader = SectorReader::new(read_limit).with_parallel_reads(parallel_reads);
        Self { reader, read_limit, reach: Arc::default() }
    }

    /// Each sector's checked vanilla proof. Only `ProofError::FaultySectors` blames any.
    pub(crate) async fn read(
        &self,
        miner: &Miner,
        task: PostTask,
        challenges: &[Challenge],
    ) -> Result<Vec<Vec<u8>>> {
        let named = |it: &Challenge| Ok((it.sector_number, commitment(&it.sealed.text)?));
        let questions =
            task.questions(&challenges.iter().map(named).collect::<Result<Vec<_>>>()?)?;
        let sector = |(challenge, question): (&Challenge, &Question)| Sector {
            challenge: challenge.clone(),
            question: question.clone(),
            places: Vec::new(),
        };
        let mut sectors: Vec<_> = challenges.iter().zip(&questions).map(sector).collect();
        let deadline = Instant::now() + task.time_to_read();
        let errand = Errand { stores: self, miner, task, deadline };
        errand.locate(&mut sectors, self.read_limit).await?;
        let mut findings = errand.read(sectors.clone()).await?;
        errand.follow_moves(&sectors, &mut findings).await?;
        Ok(sound(&questions, findings)?)
    }
}

impl Errand<'_> {
    /// Asks the miner where the sectors are, and again while it fails.
    ///
    /// A storage server that restarts takes its sectors out of the miner's index until it is back.
    /// So a sector with no place is asked after until `patience` has passed.
    async fn locate(&self, sectors: &mut [Sector], patience: Duration) -> Result<()> {
        let began = Instant::now();
        let mut failing_since = None;
        loop {
            let outcome = timeout_at(self.deadline, self.look_up(sectors)).await;
            let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("it has not answered in time")));
            let is_late = Instant::now() + LOOKUP_PAUSE >= self.deadline;
            match outcome {
                Ok(()) if is_late || began.elapsed() >= patience => return Ok(()),
                Ok(()) if sectors.iter().all(|sector| !sector.places.is_empty()) => return Ok(()),
                Ok(()) => failing_since = None,
                Err(cause) => {
                    let since = failing_since.get_or_insert_with(Instant::now);
                    if is_late || since.elapsed() >= self.stores.read_limit {
                        return Err(cause).context("the miner does not say where the sectors are");
                    }
                }
            }
            sleep(LOOKUP_PAUSE).await;
        }
    }

    /// Asks once after each sector that has no place yet, and stops at the first error.
    async fn look_up(&self, sectors: &mut [Sector]) -> Result<()> {
        let unplaced = sectors.iter_mut().filter(|sector| sector.places.is_empty());
        let lookups: Vec<_> = unplaced.map(|sector| self.find(sector)).collect();
        let mut lookups = stream::iter(lookups).buffer_unordered(LOOKUPS_AT_ONCE);
        while let Some(outcome) = lookups.next().await {
            outcome?;
        }
        Ok(())
    }

    async fn find(&self, sector: &mut Sector) -> Result<()> {
        #[derive(Deserialize)]
        struct Store {
            #[serde(rename = "ID")]
            id: String,
            #[serde(rename = "BaseURLs")]
            urls: Option<Vec<String>>,
        }

        let id = SectorId { miner: self.task.miner, number: sector.challenge.sector_number };
        let files = if sector.challenge.update { UPDATED_FILES } else { SEALED_FILES };
        let stores: Option<Vec<Store>> =
            self.miner.call("StorageFindSector", (id, files, 0, false)).await?;
        for Store { id, urls } in stores.into_iter().flatten() {
            let place = |server| Place { server, disk: id.clone() };
            sector.places.extend(urls.into_iter().flatten().map(place));
        }
        Ok(())
    }

    async fn read(&self, sectors: Vec<Sector>) -> Result<Vec<Finding>> {
        // If the miner hangs up, this future is dropped, and the reader sees the sender go.
        let (_caller, wanted) = watch::channel(());
        let servers = Servers {
            miner: self.miner.clone(),
            reach: self.stores.reach.clone(),
            runtime: Handle::current(),
            task: self.task,
            sectors,
            wanted,
        };
        let reader = self.stores.reader.clone();
        let time = self.deadline.saturating_duration_since(Instant::now());
        Ok(blocking(move || Ok(reader.read_from(&servers, time)?)).await?)
    }

    /// A sector may have been moved while it waited its turn, and then be missing where it was.
    async fn follow_moves(&self, sectors: &[Sector], findings: &mut [Finding]) -> Result<()> {
        let faulty: Vec<_> = (0..sectors.len()).filter(|&at| findings[at].is_err()).collect();
        let unplaced = |&at: &usize| Sector { places: Vec::new(), ..sectors[at].clone() };
        let mut now: Vec<_> = faulty.iter().map(unplaced).collect();
        self.locate(&mut now, Duration::ZERO).await?;
        let has_moved = |(at, now): &(usize, Sector)| {
            now.places.iter().any(|place| !sectors[*at].places.contains(place))
        };
        let (indices, moved): (Vec<_>, Vec<_>) =
            faulty.into_iter().zip(now).filter(has_moved).unzip();
        if !moved.is_empty() {
            for (at, finding) in indices.into_iter().zip(self.read(moved).await?) {
                findings[at] = finding;
            }
        }
        Ok(())
    }
}
