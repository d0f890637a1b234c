//! The jobs that callers know of: their ids, who waits for them, and their results.
//!
//! Curio sends different work under one request id, so an id alone never joins two calls.

pub mod counters;
pub mod history;
pub mod report;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use cuzk::batch::{Priority, Proved, Ticket};
use cuzk::filecoin::Provenance;
use cuzk::filecoin::parts::Order;
use cuzk::{Device, Synthesis};
use parking_lot::{Mutex, MutexGuard};
use prost::Message;
use tokio::sync::watch;
use tonic::Status;

use self::counters::Counters;
use self::report::{Identity, Outcome, Report, Times, milliseconds};
use crate::Config;
use crate::engine::Engine;
use crate::engine::failure::{Failure, shorten};
use crate::wire::await_proof_response::Status as Verdict;
use crate::wire::{AwaitProofResponse, SubmitProofRequest, for_now};

const MAX_ID_BYTES: usize = 256;

/// How a job's message came.
#[derive(Clone, Default)]
pub struct Arrival {
    pub caller: Arc<str>,
    pub upload: Duration,
    /// The message's share of the budget, held until the last clone is dropped.
    pub allowance: Option<Arc<dyn Send + Sync>>,
}

pub struct Jobs {
    pub engine: Arc<Engine>,
    counters: Arc<Counters>,
    timeout: Duration,
    retention: Duration,
    max_results: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    records: HashMap<String, Record>,
    /// The ended jobs, oldest first.
    ended: VecDeque<(Instant, String)>,
    is_draining: bool,
}

struct Record {
    /// Of the whole message, its request id included.
    digest: blake2b_simd::Hash,
    identity: Identity,
    began: Instant,
    times: Times,
    result: watch::Sender<Option<AwaitProofResponse>>,
    /// Aborting it drops the job's ticket.
    task: Option<tokio::task::AbortHandle>,
    /// The `Prove` calls that wait, and one for each `SubmitProof`, which never leaves.
    owners: usize,
}

struct Success {
    proof: Vec<u8>,
    proved: Proved,
    is_official: bool,
}

/// A job that has ended, for status.
pub struct Ended {
    pub identity: Identity,
    pub age: Duration,
    pub is_proved: bool,
}

/// A caller's hold on a job. When the last is dropped, a job that has not ended is cancelled.
pub struct Claim {
    jobs: Option<Arc<Jobs>>,
    pub id: String,
    result: watch::Receiver<Option<AwaitProofResponse>>,
}

impl Record {
    fn verdict(&self) -> Option<Verdict> {
        self.result.borrow().as_ref().map(AwaitProofResponse::status)
    }

    fn report(&self, outcome: Outcome, failure: Option<&Failure>) -> Report {
        Report {
            identity: self.identity.clone(),
            outcome,
            cause: failure.map_or("", Failure::cause),
            reason: failure.map(shorten).unwrap_or_default(),
            ended_at: SystemTime::now(),
            devices: Vec::new(),
            times: Times { total: self.began.elapsed(), ..self.times },
        }
    }
}

impl Jobs {
    pub fn new(engine: Arc<Engine>, counters: Arc<Counters>, config: &Config) -> Self {
        Self {
            engine,
            counters,
            timeout: config.scheduler.job_timeout,
            retention: config.daemon.result_retention,
            max_results: config.daemon.max_results,
            table: Mutex::default(),
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        let mut table = self.table.lock();
        while let Some((ended, _)) = table.ended.front()
            && (ended.elapsed() > self.retention || table.ended.len() > self.max_results)
            && let Some((_, id)) = table.ended.pop_front()
        {
            table.records.remove(&id);
        }
        table
    }

    /// Checks a request and queues it, or joins it to the same work under the same id.
    /// A request that cannot be proved makes a failed job; one with no room is refused.
    pub async fn enter(
        self: &Arc<Self>,
        message: SubmitProofRequest,
        arrival: Arrival,
    ) -> Result<Claim, Status> {
        let began = Instant::now();
        let kind = message.kind().ok_or_else(|| {
            Status::invalid_argument(format!("proof_kind is {}; use 1 to 4", message.proof_kind))
        })?;
        if message.request_id.len() > MAX_ID_BYTES {
            return Err(Status::invalid_argument(format!(
                "request_id is over {MAX_ID_BYTES} bytes"
            )));
        }
        self.table().check_open()?;
        let Arrival { caller, upload, allowance } = arrival;
        let mut identity = Identity::new(&message, kind, caller);
        let priority = identity.priority;
        let jobs = self.clone();
        let bytes = message.encoded_len() as u64;
        let parse = move || {
            let digest = blake2b_simd::blake2bp::blake2bp(&message.encode_to_vec());
            (digest, jobs.engine.parse(&message.into_submission(kind)), allowance)
        };
        let parsed = self.engine.compute(priority, parse).await;
        let (digest, parsed, _allowance) =
            parsed.map_err(|why| Status::internal(why.to_string()))?;
        let times = Times { upload, parse: began.elapsed(), ..Times::default() };

        let mut table = self.table();
        table.check_open()?;
        if let Some((id, record)) = table.records.iter_mut().find(|(_, record)| {
            record.digest == digest && matches!(record.verdict(), None | Some(Verdict::Completed))
        }) && !identity.id.is_empty()
        {
            return Ok(self.claim(id, record));
        }
        let id = table.free_id(&identity.id);
        identity.id = id.clone();
        let result = watch::Sender::new(None);
        let mut record = Record { digest, identity, began, times, result, task: None, owners: 0 };
        if let Ok(parsed) = &parsed {
            record.identity.circuit = Some(parsed.request.circuit());
            record.identity.partitions = parsed.request.partitions();
            let ticket = self.engine.submit(parsed, &id, priority, bytes);
            let ticket = ticket.map_err(|refusal| self.refuse(&record, refusal))?;
            record.identity.log_queued();
            let run = self.clone().run(id.clone(), parsed.clone(), priority, ticket);
            record.task = Some(tokio::spawn(run).abort_handle());
        }
        let claim = self.claim(&id, &mut record);
        table.records.insert(id.clone(), record);
        if let Err(failure) = parsed {
            self.end(&mut table, &id, Err(failure));
        }
        Ok(claim)
    }

    fn refuse(&self, record: &Record, failure: Failure) -> Status {
        self.counters.record(&record.report(Outcome::Refused, Some(&failure)));
        match failure {
            Failure::Room(why) => Status::resource_exhausted(why),
            Failure::Full(why) => for_now(Status::resource_exhausted(why)),
            other => Status::unavailable(other.to_string()),
        }
    }

    fn claim(self: &Arc<Self>, id: &str, record: &mut Record) -> Claim {
        record.owners += 1;
        Claim { jobs: Some(self.clone()), id: id.to_owned(), result: record.result.subscribe() }
    }

    async fn run(
        self: Arc<Self>,
        id: String,
        parsed: Order,
        priority: Priority,
        ticket: Ticket<Proved>,
    ) {
        let outcome = async {
            let proved =
                tokio::time::timeout(self.timeout, self.engine.finish(&parsed, ticket)).await;
            let proved = proved.map_err(|_| Failure::Timeout(self.timeout.as_secs()))??;
            let is_official = parsed.edition.provenance() == Some(Provenance::Official);
            let join = move || {
                Ok(Success {
                    proof: parsed.join(&proved).map_err(Failure::Key)?,
                    proved,
                    is_official,
                })
            };
            self.engine.compute(priority, join).await?
        };
        let outcome = outcome.await;
        let mut table = self.table();
        // A job that was cancelled a moment ago may have lost its id to another.
        let task = table.records.get(&id).and_then(|record| record.task.as_ref());
        if task.is_some_and(|task| task.id() == tokio::task::id()) {
            self.end(&mut table, &id, outcome);
        }
    }

    /// Gives a job its result, unless it has one. Says whether it did.
    fn end(&self, table: &mut Table, id: &str, result: Result<Success, Failure>) -> bool {
        let Some(record) = table.records.get_mut(id).filter(|record| record.verdict().is_none())
        else {
            return false;
        };
        record.task.take().inspect(|task| task.abort());
        let (outcome, verdict) = match result {
            Ok(_) => (Outcome::Proved, Verdict::Completed),
            Err(Failure::Cancelled(_)) => (Outcome::Cancelled, Verdict::Cancelled),
            Err(_) => (Outcome::Failed, Verdict::Failed),
        };
        let mut report = record.report(outcome, result.as_ref().err());
        let mut reply = AwaitProofResponse {
            job_id: id.to_owned(),
            status: verdict.into(),
            error_message: report.reason.clone(),
            cause: report.cause.to_owned(),
            total_ms: milliseconds(report.times.total),
            ..Default::default()
        };
        if let Ok(Success { proof, proved: Proved { timings, devices, .. }, is_official }) = result
        {
            report.devices = devices.iter().map(Device::to_string).collect();
            report.times.stages = Some(timings);
            reply.proof = proof;
            reply.development_key = !is_official;
            reply.queue_wait_ms = milliseconds(timings.queued);
            reply.srs_load_ms = milliseconds(timings.key_load);
            reply.synthesis_ms = milliseconds(timings.synthesis);
            reply.gpu_compute_ms = milliseconds(timings.proving);
        }
        self.counters.record(&report);
        record.result.send_replace(Some(reply));
        table.ended.push_back((Instant::now(), id.to_owned()));
        true
    }

    /// A way to wait for a job that has no say in whether it goes on.
    pub fn watch(&self, id: &str) -> Result<Claim, Status> {
        let result = self.table().records.get(id).map(|record| record.result.subscribe());
        Ok(Claim { jobs: None, id: id.to_owned(), result: result.ok_or_else(|| self.unknown())? })
    }

    fn unknown(&self) -> Status {
        Status::not_found(format!(
            "there is no such job; results are kept for {} s, and only the last {}",
            self.retention.as_secs(),
            self.max_results
        ))
    }

    /// Says whether there was such a job that had not ended.
    pub fn cancel(&self, id: &str) -> bool {
        self.end(&mut self.table(), id, Err(Failure::Cancelled("cancelled by CancelProof")))
    }

    pub fn stop_intake(&self) {
        self.table().is_draining = true;
    }

    pub fn is_draining(&self) -> bool {
        self.table().is_draining
    }

    pub fn cancel_all(&self, why: &'static str) {
        let mut table = self.table();
        for id in table.records.keys().cloned().collect::<Vec<_>>() {
            self.end(&mut table, &id, Err(Failure::Cancelled(why)));
        }
    }

    /// The number of records, and how many of those jobs have not ended.
    pub fn counts(&self) -> (usize, usize) {
        let table = self.table();
        (table.records.len(), table.records.len() - table.ended.len())
    }

    /// The jobs that have not ended, by id.
    pub fn live(&self) -> HashMap<String, Identity> {
        let table = self.table();
        let live = table.records.iter().filter(|(_, record)| record.verdict().is_none());
        live.map(|(id, record)| (id.clone(), record.identity.clone())).collect()
    }

    pub fn ended_within(&self, time: Duration) -> Vec<Ended> {
        let table = self.table();
        let recent = table.ended.iter().filter(|(ended, _)| ended.elapsed() <= time);
        let ended = |(_, id): &(_, String)| {
            let record = table.records.get(id)?;
            let is_proved = record.verdict() == Some(Verdict::Completed);
            let identity = record.identity.clone();
            Some(Ended { identity, age: record.began.elapsed(), is_proved })
        };
        recent.filter_map(ended).collect()
    }
}

impl Table {
    fn check_open(&self) -> Result<(), Status> {
        if self.is_draining {
            Err(Status::unavailable("the daemon is shutting down"))
        } else {
            Ok(())
        }
    }

    fn free_id(&self, asked: &str) -> String {
        match asked {
            "" => format!("{:032x}", rand::random::<u128>()),
            id if self.records.contains_key(id) => format!("{id}~{:016x}", rand::random::<u64>()),
            id => id.to_owned(),
        }
    }
}

impl Claim {
    /// Lets the job run with nobody waiting.
    pub fn detach(mut self) -> String {
        self.jobs = None;
        std::mem::take(&mut self.id)
    }

    pub async fn result(&mut self) -> Result<AwaitProofResponse, Status> {
        let result = self.result.wait_for(Option::is_some).await.ok();
        result.and_then(|result| result.clone()).ok_or_else(|| Status::internal("the job was lost"))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some(jobs) = &self.jobs else { return };
        let mut table = jobs.table();
        // While the job has no result, its id is still its own.
        if self.result.borrow().is_none()
            && let Some(record) = table.records.get_mut(&self.id)
        {
            record.owners -= 1;
            if record.owners == 0 {
                jobs.end(&mut table, &self.id, Err(Failure::Cancelled("its caller has gone")));
            }
        }
    }
}
