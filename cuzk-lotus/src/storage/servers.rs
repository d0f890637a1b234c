//! Lotus's storage servers, as the sector reader's source, and what their answers mean.

use std::sync::Arc;

use cuzk_filecoin::parts::{
    Evidence, Failure, Outage, Place, PostTask, Question, Reply, Source, Trouble,
};
use reqwest::StatusCode;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::Sector;
use super::reach::Reach;
use crate::miner::Miner;
use crate::wire::{Challenge, brief};

pub(super) struct Servers {
    pub miner: Miner,
    pub reach: Arc<Reach>,
    pub runtime: Handle,
    pub task: PostTask,
    pub sectors: Vec<Sector>,
    /// Closed once nobody waits for the call.
    pub wanted: watch::Receiver<()>,
}

impl Source for Servers {
    fn sectors(&self) -> Vec<(&Question, &[Place])> {
        self.sectors.iter().map(|sector| (&sector.question, &sector.places[..])).collect()
    }

    fn start(&self, sector: usize, place: &Place, mut reply: Reply) {
        let Sector { challenge, question, .. } = &self.sectors[sector];
        // The answer is checked against these leaves, so they are the ones to ask for.
        let challenge = Challenge { challenge: question.leaves().to_vec(), ..challenge.clone() };
        let proof = self.task.proof as u64;
        let request = json!({ "Miner": self.task.miner, "Sector": challenge, "ProofType": proof });
        let url = format!("{}/vanilla/single", place.server);
        let miner = self.miner.clone();
        self.runtime.spawn(async move {
            let answer = tokio::select! {
                answer = vanilla_proof(&miner, &url, &request) => answer,
                () = reply.abandoned() => return,
            };
            // Sending hashes the proof's paths.
            tokio::task::spawn_blocking(move || reply.send(answer));
        });
    }

    fn weigh(&self, outages: &[&Outage]) -> Result<(), Trouble> {
        let verdict = self.runtime.block_on(self.reach.weigh(&self.miner, outages));
        verdict.map_err(|cause| Trouble(brief(cause)))
    }

    fn is_wanted(&self) -> bool {
        self.wanted.has_changed().is_ok()
    }
}

async fn vanilla_proof(miner: &Miner, url: &str, request: &Value) -> Result<Vec<u8>, Failure> {
    match miner.ask_storage(url, Some(request)).await {
        Ok((StatusCode::OK, proof)) => Ok(proof),
        Ok((status, body)) => {
            let text = miner.scrub(&String::from_utf8_lossy(&body));
            Err(refusal(status, &text, format!("{url} answers {status}: {text}")))
        }
        Err(error) => {
            let cause = format!("{url}: {}", error.root_cause());
            let is_unreached = error.downcast_ref().is_some_and(reqwest::Error::is_connect);
            Err(match is_unreached && !is_own_trouble(&error) {
                true => Failure::NoContact(cause),
                false => Failure::Trouble(Trouble(cause)),
            })
        }
    }
}

/// Whether this host is what failed a request, as when it has no descriptor or port to spare.
pub(super) fn is_own_trouble(error: &anyhow::Error) -> bool {
    let cause = error.root_cause().downcast_ref::<std::io::Error>();
    cause.and_then(std::io::Error::raw_os_error).is_some_and(Trouble::is_errno)
}

/// Lotus answers 500 to whatever goes wrong, with the whole chain of causes from Filecoin's library.
fn refusal(status: StatusCode, text: &str, cause: String) -> Failure {
    let errno = |rest: &str| rest.split_once(')')?.0.parse().ok();
    let is_hosts = text.split("(os error ").skip(1).filter_map(errno).any(Trouble::is_errno);
    match status {
        // Lotus's handler never sends it, so there is no storage server at this address.
        StatusCode::NOT_FOUND => Failure::NoContact(cause),
        // A proxy says that the server behind it is gone.
        StatusCode::BAD_GATEWAY => Failure::NoContact(cause),
        StatusCode::INTERNAL_SERVER_ERROR if !is_hosts => {
            if text.contains("Generated vanilla proof for sector") && text.contains("is invalid") {
                return Failure::Evidence(Evidence(cause));
            }
            // Even "path not found" may only mean that the server could not ask the miner.
            Failure::Suspect(cause)
        }
        _ => Failure::Trouble(Trouble(cause)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_own_trouble_is_told_from_a_sectors() {
        let tree = "generate_single_vanilla_proof: merkle_tree failed: SectorId(7)  Caused by: ";
        let aux = "could not read file p_aux=\"/s/cache/s-t01000-7/p_aux\"  Caused by: ";
        for (status, text, expected) in [
            (500, format!("{tree}Too many open files (os error 24)"), "Trouble"),
            (500, format!("{aux}Permission denied (os error 13)"), "Trouble"),
            (500, format!("{aux}Cannot allocate memory (os error 12)"), "Trouble"),
            (503, String::new(), "Trouble"),
            (403, String::new(), "Trouble"),
            (500, format!("{aux}No such file or directory (os error 2)"), "Suspect"),
            (500, format!("{aux}Input/output error (os error 5)"), "Suspect"),
            (500, "fsstat: path not found".to_owned(), "Suspect"),
            (500, "Rust panic: no unwind information".to_owned(), "Suspect"),
            (500, "Generated vanilla proof for sector SectorId(7) is invalid".into(), "Evidence"),
            (404, "404 page not found".to_owned(), "NoContact"),
        ] {
            let failure = refusal(StatusCode::from_u16(status).unwrap(), &text, String::new());
            assert!(format!("{failure:?}").starts_with(expected), "{status} {text}: {failure:?}");
        }
    }
}
