//! The sealing calls that the miner is waiting for, kept on disk.
//!
//! The miner waits for a call's result for ever, and never asks again. So a worker that restarts
//! must give it the results that it had, and an error for each of the others.
//!
//! The format, version 1, is one [`Entry`] as JSON in a file named for the call's id.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::wire::{Bytes, CallError, CallId};

const VERSION: u32 = 1;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Method {
    SealCommit2,
    ProveReplicaUpdate2,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    version: u32,
    pub method: Method,
    pub call: CallId,
    pub proof: Option<Bytes>,
    pub error: Option<CallError>,
}

impl Entry {
    /// What to tell the miner if the process ends before the proof does.
    pub fn new(method: Method, call: CallId) -> Self {
        let message = "the cuzk worker was restarted".to_owned();
        let error = Some(CallError { code: CallError::WORKER_RESTARTED, message });
        Self { version: VERSION, method, call, proof: None, error }
    }
}

pub struct Journal(PathBuf);

impl Journal {
    /// Also gives what an earlier process left.
    pub fn open(folder: PathBuf) -> Result<(Self, Vec<Entry>)> {
        let tried = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
        tried.with_context(|| format!("cannot write in {folder:?}; name another with --state"))?;
        let mut entries = Vec::new();
        for file in fs::read_dir(&folder)? {
            let path = file?.path();
            let read = || {
                let entry: Entry = serde_json::from_slice(&fs::read(&path)?)?;
                ensure!(entry.version == VERSION, "it is from a later version of cuzk");
                Ok(entry)
            };
            if path.extension().is_some_and(|ending| ending == "json") {
                entries.extend(read().inspect_err(|cause| warn!("{path:?} is left: {cause}")));
            }
        }
        Ok((Self(folder), entries))
    }

    /// A full disk must not cost the proof, which the miner can still be given.
    pub fn keep(&self, entry: &Entry) {
        let write = || -> Result<()> {
            let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
            draft.write_all(&serde_json::to_vec(entry)?)?;
            draft.as_file().sync_all()?;
            draft.persist(self.path(entry))?;
            Ok(())
        };
        let _ = write().inspect_err(|cause| warn!("cannot write in {:?}: {cause}", self.0));
    }

    pub fn forget(&self, entry: &Entry) {
        let _ = fs::remove_file(self.path(entry));
    }

    fn path(&self, entry: &Entry) -> PathBuf {
        self.0.join(format!("{}.json", entry.call.id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_opens_and_other_files_are_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let stored = r#"{"version":1,"method":"ProveReplicaUpdate2","call":{"Sector":{"Miner":1000,
            "Number":7},"ID":"5a1d8c2e-0b7f-4c36-9e41-7d20c3b6f8a9"},"proof":"AQID","error":null}"#;
        let later = stored.replace(r#""version":1"#, r#""version":2"#);
        let name = "5a1d8c2e-0b7f-4c36-9e41-7d20c3b6f8a9.json";
        for (name, text) in [(name, stored), ("later.json", &later), ("cut.json", &stored[..30])] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let (journal, entries) = Journal::open(folder.path().to_owned()).unwrap();
        let [entry] = &entries[..] else { panic!("{} entries", entries.len()) };
        assert_eq!(
            (entry.call.sector.number, &*entry.proof.clone().unwrap().0),
            (7, &[1, 2, 3][..])
        );
        journal.forget(entry);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}
