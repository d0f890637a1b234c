//! The sealing calls that the miner is waiting for, kept on disk.
//!
//! The miner waits for a call's result for ever, and counts every error against the sector. So a
//! worker that restarts must give it a proof for each.
//!
//! In version 2, a call has the files `METHOD_MINER_SECTOR_ID.request`, with its JSON-RPC
//! parameters, and in time `.proof`. Each is the BLAKE2b-512 of its content, and then the content.
//! The name is enough to answer a call whose files are damaged.
//!
//! In version 1, a call had the file `ID.json`, with its result and without its request.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tracing::warn;

use crate::wire::{Bytes, CallError, CallId, SectorId};

const DRAFT_PREFIX: &str = ".draft";

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    SealCommit2,
    ProveReplicaUpdate2,
}

/// A call that the miner has made.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub method: Method,
    pub call: CallId,
}

/// One of an entry's files.
#[derive(Clone, Copy)]
pub enum Part {
    Request,
    Proof,
}

#[derive(Deserialize)]
struct Version1 {
    version: u32,
    #[serde(flatten)]
    entry: Entry,
    proof: Option<Bytes>,
}

impl Entry {
    fn named(name: &str) -> Option<Self> {
        let [method, miner, number, id] = name.split('_').collect::<Vec<_>>()[..] else {
            return None;
        };
        let sector = SectorId { miner: miner.parse().ok()?, number: number.parse().ok()? };
        let method = serde_json::from_value(method.into()).ok()?;
        Some(Self { method, call: CallId { sector, id: id.parse().ok()? } })
    }

    /// The answer to a call whose request is not there to be proved.
    pub fn lost(cause: io::Error) -> CallError {
        let message = format!("the cuzk worker was restarted, and has lost the request: {cause}");
        CallError { code: CallError::WORKER_RESTARTED, message }
    }
}

pub struct Journal {
    folder: PathBuf,
    /// Two workers would each answer the other's calls.
    _lock: File,
}

impl Journal {
    /// Waits until no other worker has it.
    pub async fn take(folder: PathBuf) -> Result<Self> {
        let mut has_warned = false;
        loop {
            if let Some(journal) = Self::try_take(&folder)? {
                return Ok(journal);
            }
            if !std::mem::replace(&mut has_warned, true) {
                warn!(
                    "waiting for the worker that has {folder:?} to stop; to run beside it, name \
                     another port with --listen"
                );
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Gives `None` if another worker has it.
    pub fn try_take(folder: &Path) -> Result<Option<Self>> {
        let take = || -> io::Result<_> {
            fs::create_dir_all(folder)?;
            tempfile::tempfile_in(folder)?;
            let lock = File::create(folder.with_added_extension("lock"))?;
            match lock.try_lock() {
                Ok(()) => Ok(Some(Self { folder: folder.to_owned(), _lock: lock })),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(cause)) => Err(cause),
            }
        };
        take().with_context(|| format!("cannot write in {folder:?}; name another with --state"))
    }

    /// What an earlier process left, the oldest sector first.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = BTreeSet::new();
        for file in fs::read_dir(&self.folder)?.collect::<io::Result<Vec<_>>>()? {
            let path = file.path();
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            match path.extension().and_then(|ending| ending.to_str()) {
                Some("request" | "proof") => entries.extend(Entry::named(&name)),
                Some("json") => entries.extend(self.migrate(&path).inspect_err(|cause| {
                    warn!("{path:?} is left: {cause}; `lotus-miner sealing abort` ends its call");
                })),
                _ if name.starts_with(DRAFT_PREFIX) => fs::remove_file(&path)?,
                _ => {}
            }
        }
        Ok(entries.into_iter().collect())
    }

    /// An entry of version 1 with no proof gets an empty request, and so an error for its answer.
    fn migrate(&self, path: &Path) -> Result<Entry> {
        let Version1 { version, entry, proof } = serde_json::from_slice(&fs::read(path)?)?;
        ensure!(version == 1, "it is from another version of cuzk");
        match proof {
            Some(proof) => self.write(entry, Part::Proof, &proof.0)?,
            None => fs::write(self.path(entry, Part::Request), "")?,
        }
        fs::remove_file(path)?;
        Ok(entry)
    }

    /// Returns once the file is on disk, whole.
    pub fn write(&self, entry: Entry, part: Part, content: &[u8]) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::with_prefix_in(DRAFT_PREFIX, &self.folder)?;
        draft.write_all(blake2b_simd::blake2b(content).as_bytes())?;
        draft.write_all(content)?;
        draft.as_file().sync_all()?;
        draft.persist(self.path(entry, part))?;
        File::open(&self.folder)?.sync_all()
    }

    pub fn read(&self, entry: Entry, part: Part) -> io::Result<Vec<u8>> {
        let mut content = fs::read(self.path(entry, part))?;
        let digest: Vec<_> = content.drain(..blake2b_simd::OUTBYTES.min(content.len())).collect();
        match blake2b_simd::blake2b(&content).as_bytes() == digest {
            true => Ok(content),
            false => Err(io::Error::new(io::ErrorKind::InvalidData, "its file is not whole")),
        }
    }

    pub fn forget(&self, entry: Entry) {
        // In this order, so that a kill between the two leaves the same answer to give again.
        for part in [Part::Request, Part::Proof] {
            let _ = fs::remove_file(self.path(entry, part));
        }
    }

    fn path(&self, Entry { method, call }: Entry, part: Part) -> PathBuf {
        let CallId { sector: SectorId { miner, number }, id } = call;
        let ending = match part {
            Part::Request => "request",
            Part::Proof => "proof",
        };
        self.folder.join(format!("{method:?}_{miner}_{number}_{id}.{ending}"))
    }
}
