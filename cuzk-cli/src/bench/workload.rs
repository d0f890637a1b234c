//! What a benchmark proves.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cuzk::filecoin::parts::{non_interactive_stand_in, stand_in_sectors};
use cuzk::filecoin::{CircuitId, FilecoinProver, KeyFolder, Request, Srs, cc_fixture, fixture};
use cuzk::{Progress, VerifyingKey};
use rayon::prelude::*;

use crate::args::Identity;
use crate::files::{self, Output};
use crate::params::MINER;
use crate::terminal::Activity;
use crate::verify::ask_filecoin;

type File = Arc<Vec<u8>>;

/// The requests to prove, as bytes: parsing them is part of what is timed.
pub struct Workload {
    pub id: CircuitId,
    /// One for each sector, or one for all.
    files: Vec<File>,
    /// Whether several files make up each sector's request.
    is_stand_in: bool,
    pub identity: Identity,
    pub first: Request,
    /// The aggregation key, once a run has found that the requests need one.
    pub srs: Option<Srs>,
}

pub struct Answer {
    pub proof: Vec<u8>,
    /// A daemon's is known only from --params.
    pub verifying_key: Option<Arc<VerifyingKey>>,
    /// From the request's bytes to its verified proof.
    pub seconds: f64,
}

/// The fixtures that have been made, for the next run to use again.
#[derive(Default)]
pub struct Fixtures(BTreeMap<(CircuitId, bool), Vec<File>>);

impl Fixtures {
    /// `count` distinct sectors, with no data if `cc`. Every call must give the same `identity`.
    pub fn workload(
        &mut self,
        id: CircuitId,
        cc: bool,
        count: usize,
        identity: Identity,
    ) -> Result<Workload> {
        let _activity = Activity::new(format!("Making {count} {id} requests"));
        let miner = identity.miner.unwrap_or(MINER);
        let first = identity.sector.unwrap_or(1);
        let made = self.0.entry((id, cc)).or_default();
        let make = if cc { cc_fixture } else { fixture };
        let make = |index: usize| make(id, miner, first.wrapping_add(index as u64)).map(Arc::new);
        let more: Vec<_> =
            (made.len()..count).into_par_iter().map(make).collect::<Result<_, _>>()?;
        made.extend(more);
        let identity = Identity { miner: Some(miner), sector: None };
        Workload::new(made[..count].to_vec(), identity, Path::new("fixture"))
    }
}

impl Workload {
    /// One request for every sector. It must be for the circuit `named`, if any is.
    pub fn from_file(path: &Path, named: Option<CircuitId>, identity: Identity) -> Result<Self> {
        let workload = Self::new(vec![Arc::new(files::read_request(path)?)], identity, path)?;
        let id = workload.id;
        let named = named.unwrap_or(workload.id);
        ensure!(named == id, "the request is for {id}, not {named}; name that circuit, or none");
        Ok(workload)
    }

    fn new(files: Vec<File>, identity: Identity, origin: &Path) -> Result<Self> {
        let first = identity.parse(&files[0], origin)?;
        Ok(Self { id: first.circuit(), files, is_stand_in: false, identity, first, srs: None })
    }

    /// Joins its fixtures into stand-ins for non-interactive requests.
    pub fn non_interactive(mut self) -> Result<Self> {
        self.is_stand_in = true;
        self.first = self.parse(0)?;
        Ok(self)
    }

    pub fn file(&self, sector: usize) -> &[u8] {
        &self.files[sector % self.files.len()]
    }

    pub fn parse(&self, sector: usize) -> Result<Request> {
        if !self.is_stand_in {
            return self.identity.parse(self.file(sector), Path::new("request"));
        }
        let first = sector * stand_in_sectors(self.id)?;
        let part = |index| Request::from_file(self.file(first + index), self.identity.miner, None);
        Ok(non_interactive_stand_in(self.id, part)?)
    }

    pub fn prove(
        &self,
        prover: &FilecoinProver,
        sector: usize,
        progress: Progress,
    ) -> Result<Answer> {
        let began = Instant::now();
        let (proof, key) = prover.prove_watched(Arc::new(self.parse(sector)?), progress)?;
        Ok(Answer { proof, verifying_key: Some(key), seconds: began.elapsed().as_secs_f64() })
    }

    /// Has Filecoin's library verify each proof, and says how many that was.
    pub fn judge(&self, answers: &[Answer]) -> Result<usize> {
        let id = self.id;
        let _activity = Activity::new(format!("Asking Filecoin's library about the {id} proofs"));
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let folder = KeyFolder::new(scratch.path());
        self.keep_keys(&folder, answers)?;
        answers.par_iter().enumerate().try_for_each(|(sector, Answer { proof, .. })| {
            let is_valid = ask_filecoin(self.file(sector), proof, self.identity, &folder)?;
            ensure!(is_valid, "Filecoin's library rejects {id} proof {}", sector + 1);
            Ok(())
        })?;
        Ok(answers.len())
    }

    /// Leaves `folder` as a key folder that `cuzk verify` takes, with the requests and proofs in it.
    pub fn keep(&self, folder: &Path, answers: &[Answer]) -> Result<()> {
        self.keep_keys(&KeyFolder::new(folder), answers)?;
        for (sector, answer) in answers.iter().enumerate() {
            let stem = folder.join(format!("{}-{}", self.id, sector + 1));
            Output::new(&stem.with_extension("json"))?.write(self.file(sector))?;
            Output::new(&stem.with_extension("proof"))?.write(&answer.proof)?;
        }
        Ok(())
    }

    fn keep_keys(&self, folder: &KeyFolder, answers: &[Answer]) -> Result<()> {
        self.srs.iter().try_for_each(|srs| folder.add_srs(srs))?;
        let path = folder.vk_path(self.id);
        let key = answers.first().and_then(|answer| answer.verifying_key.as_deref());
        let kept = cuzk::read_verifying_key(&path).ok();
        if let Some(key) = key.filter(|&key| Some(key) != kept.as_ref()) {
            cuzk::write_verifying_key(key, path)?;
        }
        Ok(())
    }
}
