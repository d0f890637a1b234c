//! Which of the miner's stores this worker can reach, and whose fault it is when it cannot.
//!
//! A store is dead only if the miner cannot reach it either, and some other store can be reached.
//! Otherwise the fault is this worker's network or a setting, and the miner does better alone.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cuzk_filecoin::parts::{Outage, Place, Symptom};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use reqwest::StatusCode;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::timeout;

use super::servers::is_own_trouble;
use super::{SEALED_FILES, UPDATED_FILES};
use crate::miner::{Miner, Refusal};

const PROBE_LIMIT: Duration = Duration::from_secs(5);
const CHECK_LIMIT: Duration = Duration::from_secs(60);
const PROBES_AT_ONCE: usize = 64;
/// The miner's list of stores names every sector, so it is fetched seldom while all is well.
const LIST_AGE: Duration = Duration::from_secs(300);
const LIST_AGE_IN_TROUBLE: Duration = Duration::from_secs(10);
/// The miner logs a warning each time that it is asked after a dead store.
const DEAD_FOR: Duration = Duration::from_secs(30);
const ADDRESSES_NAMED: usize = 4;
const REMEDY: &str = "set RemoteListenAddress under [API] in the miner's config.toml, and each \
                      storage worker's --listen, to an address that this host can reach";

#[derive(Default)]
pub struct Reach {
    listing: Mutex<Option<Listing>>,
    /// Servers that have said that they have the store, and have answered ever since.
    confirmed: Mutex<HashSet<Place>>,
    /// Stores that the miner could not reach either, and when that was.
    dead: Mutex<HashMap<String, Instant>>,
}

struct Listing {
    stores: Vec<Store>,
    made: Instant,
    /// Whether these stores have passed every check.
    is_well: bool,
}

/// Lotus's `StorageInfo`.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Store {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "URLs")]
    urls: Option<Vec<String>>,
    can_seal: bool,
    can_store: bool,
}

/// Why an address is of no use.
#[derive(Clone)]
struct Miss {
    cause: String,
    /// The token is refused or this host is short of something, so the server may well be sound.
    is_ours: bool,
}

/// For a store, nothing if one of its addresses serves it, or else what is wrong with each.
type Probe = Result<(), Vec<Miss>>;

impl Store {
    fn places(&self) -> impl Iterator<Item = Place> {
        self.urls.iter().flatten().map(|url| Place { server: url.clone(), disk: self.id.clone() })
    }
}

impl Reach {
    /// Fails while PoSt is better left to the miner: this worker reaches none of the stores that
    /// hold sectors, or misses one that the miner reaches. It reads no sector, and ends in a minute.
    pub async fn check(&self, miner: &Miner) -> Result<()> {
        let outcome = timeout(CHECK_LIMIT, self.check_all(miner)).await;
        let late = |_| Err(anyhow!("the miner's storage was not reached in {CHECK_LIMIT:?}"));
        let outcome = outcome.unwrap_or_else(late);
        if let Some(listing) = &mut *self.listing.lock() {
            listing.is_well &= outcome.is_ok();
        }
        outcome
    }

    async fn check_all(&self, miner: &Miner) -> Result<()> {
        let stores = self.stores(miner).await?;
        let probes = self.probe(miner, &stores).await;
        require_one(miner, &probes).await?;
        self.dead.lock().retain(|_, since| since.elapsed() < DEAD_FOR);
        let is_new = |store: &Store| !self.dead.lock().contains_key(&store.id);
        let missed = stores.iter().zip(&probes).filter(|(it, probe)| probe.is_err() && is_new(it));
        let checks = missed.map(|(store, _)| self.require_same_view(miner, store)).collect();
        all(checks).await.into_iter().collect()
    }

    /// Passes if each outage is its store's own, so that the sectors there are faulty.
    pub async fn weigh(&self, miner: &Miner, outages: &[&Outage]) -> Result<()> {
        // What was known before an outage may be out of date.
        *self.listing.lock() = None;
        let verdicts = all(outages.iter().map(|it| self.weigh_one(miner, it)).collect()).await;
        let dead = verdicts.into_iter().collect::<Result<Vec<_>>>()?;
        if dead.iter().any(Option::is_none) {
            return Ok(());
        }
        let mut stores = self.stores(miner).await?;
        stores.extend(dead.into_iter().flatten());
        require_one(miner, &self.probe(miner, &stores).await).await
    }

    /// Gives the store if nobody reaches it, and nothing if this worker does.
    async fn weigh_one(&self, miner: &Miner, outage: &Outage) -> Result<Option<Store>> {
        let Outage { place, symptom, cause } = outage;
        self.confirmed.lock().remove(place);
        let store = match miner.call("StorageInfo", [&place.disk]).await {
            Err(error) if matches!(error.downcast_ref(), Some(Refusal::Call(_))) => {
                // The store has been detached since.
                let urls = Some(vec![place.server.clone()]);
                Store { id: place.disk.clone(), urls, can_seal: false, can_store: false }
            }
            info => info.with_context(|| format!("{cause}, and the miner does not answer"))?,
        };
        if self.probe_one(miner, &store).await.is_err() {
            self.require_same_view(miner, &store).await?;
            return Ok(Some(store));
        }
        let is_back = *symptom == Symptom::NoContact && self.confirmed.lock().contains(place);
        ensure!(!is_back, "{cause}, but it answers again now");
        // Its server is well and its disk is not, or another of its addresses has been asked.
        Ok(None)
    }

    /// Fails if the miner reaches a store that this worker does not.
    async fn require_same_view(&self, miner: &Miner, store: &Store) -> Result<()> {
        let stat = miner.call::<IgnoredAny>("StorageStat", [&store.id]);
        let is_alive = match timeout(PROBE_LIMIT, stat).await {
            Ok(Ok(_)) => true,
            Ok(Err(error)) if matches!(error.downcast_ref(), Some(Refusal::Call(_))) => false,
            Ok(Err(error)) => return Err(error).context("the miner does not answer"),
            // The miner waits half a minute for a host that is off. It must not be what hangs.
            Err(_) => {
                require_answer(miner).await?;
                false
            }
        };
        // The store may have come back between the first probe and the miner's.
        let Err(misses) = self.probe_one(miner, store).await else { return Ok(()) };
        let tried = describe(misses.iter());
        ensure!(!misses.iter().any(|miss| miss.is_ours), "cannot ask store {}: {tried}", store.id);
        ensure!(
            !is_alive,
            "the miner reaches store {}, and this worker does not ({tried}); {REMEDY}",
            store.id
        );
        self.dead.lock().insert(store.id.clone(), Instant::now());
        Ok(())
    }

    /// The stores that hold sectors for good.
    async fn stores(&self, miner: &Miner) -> Result<Vec<Store>> {
        if let Some(Listing { stores, made, is_well }) = &*self.listing.lock() {
            let age = if *is_well && !stores.is_empty() { LIST_AGE } else { LIST_AGE_IN_TROUBLE };
            if made.elapsed() < age {
                return Ok(stores.clone());
            }
        }
        let stores = list(miner).await.context("the miner does not list its storage")?;
        let listing = Listing { stores: stores.clone(), made: Instant::now(), is_well: true };
        *self.listing.lock() = Some(listing);
        Ok(stores)
    }

    async fn probe_one(&self, miner: &Miner, store: &Store) -> Probe {
        self.probe(miner, std::slice::from_ref(store)).await.remove(0)
    }

    async fn probe(&self, miner: &Miner, stores: &[Store]) -> Vec<Probe> {
        let urls: BTreeSet<_> = stores.iter().flat_map(|it| it.urls.iter().flatten()).collect();
        let greetings = all(urls.iter().map(|url| greet(miner, url)).collect()).await;
        let servers: BTreeMap<_, _> = urls.into_iter().zip(greetings).collect();
        all(stores.iter().map(|store| self.confirm(miner, store, &servers)).collect()).await
    }

    /// Asking after a store touches its disk, and Lotus holds a lock over all its stores while
    /// that hangs. So each server is asked only once, for as long as it stays up.
    async fn confirm(
        &self,
        miner: &Miner,
        store: &Store,
        servers: &BTreeMap<&String, Result<(), Miss>>,
    ) -> Probe {
        let mut is_served = false;
        let mut misses = Vec::new();
        for place in store.places() {
            let mut outcome = servers[&place.server].clone();
            if outcome.is_ok() && !self.confirmed.lock().contains(&place) {
                outcome = ask_after(miner, &place).await;
            }
            match outcome {
                Ok(()) => {
                    is_served = true;
                    self.confirmed.lock().insert(place);
                }
                Err(miss) => {
                    misses.push(miss);
                    self.confirmed.lock().remove(&place);
                }
            }
        }
        if is_served { Ok(()) } else { Err(misses) }
    }
}

async fn list(miner: &Miner) -> Result<Vec<Store>> {
    #[derive(Deserialize)]
    struct Declaration {
        #[serde(rename = "SectorFileType")]
        files: u32,
    }

    let declared: Option<BTreeMap<String, Option<Vec<Declaration>>>> =
        miner.call("StorageList", [(); 0]).await?;
    let is_sealed = |sector: &Declaration| sector.files & (SEALED_FILES | UPDATED_FILES) != 0;
    let holders = declared.iter().flatten().filter(|(_, all)| all.iter().flatten().any(is_sealed));
    let infos = holders.map(|(id, _)| miner.call::<Store>("StorageInfo", [id])).collect();
    let mut stores = all(infos).await.into_iter().collect::<Result<Vec<_>>>()?;
    // What is on a sealing worker's scratch disk is not proved from there.
    let is_lasting = |store: &Store| store.can_store || !store.can_seal;
    if stores.iter().any(is_lasting) {
        stores.retain(is_lasting);
    }
    Ok(stores)
}

/// Asks for a page that Lotus lacks. It checks the token, takes no lock and logs nothing.
async fn greet(miner: &Miner, url: &str) -> Result<(), Miss> {
    match status_of(miner, url, "stat").await? {
        Some(StatusCode::NOT_FOUND) => Ok(()),
        Some(status) => Err(miss(url, format_args!("it answers {status}"))),
        None => Err(miss(url, format_args!("no answer in {PROBE_LIMIT:?}"))),
    }
}

/// Only a server that has the store gets as far as its disk, which may then fail or hang.
async fn ask_after(miner: &Miner, place: &Place) -> Result<(), Miss> {
    match status_of(miner, &place.server, &format!("stat/{}", place.disk)).await? {
        None | Some(StatusCode::OK | StatusCode::INTERNAL_SERVER_ERROR) => Ok(()),
        Some(_) => Err(miss(&place.server, format_args!("it does not have store {}", place.disk))),
    }
}

async fn status_of(miner: &Miner, url: &str, page: &str) -> Result<Option<StatusCode>, Miss> {
    match timeout(PROBE_LIMIT, miner.ask_storage(&format!("{url}/{page}"), None)).await {
        Ok(Ok((status, _))) => Ok(Some(status)),
        Ok(Err(error)) => {
            let is_ours = error.is::<Refusal>() || is_own_trouble(&error);
            Err(Miss { is_ours, ..miss(url, error.root_cause()) })
        }
        Err(_) => Ok(None),
    }
}

fn miss(url: &str, cause: impl std::fmt::Display) -> Miss {
    Miss { cause: format!("{url}: {cause}"), is_ours: false }
}

/// A miner with no sectors yet has no PoSt to lose.
async fn require_one(miner: &Miner, probes: &[Probe]) -> Result<()> {
    if probes.is_empty() || probes.iter().any(Result::is_ok) {
        return Ok(());
    }
    // Its own store is down with it, and no setting is wrong.
    require_answer(miner).await?;
    let tried = describe(probes.iter().filter_map(|probe| probe.as_ref().err()).flatten());
    bail!("this worker reaches none of the miner's storage ({tried}); {REMEDY}")
}

async fn require_answer(miner: &Miner) -> Result<IgnoredAny> {
    miner.call("Session", [(); 0]).await.context("the miner does not answer")
}

fn describe<'a>(misses: impl Iterator<Item = &'a Miss>) -> String {
    let causes: BTreeSet<_> = misses.map(|miss| miss.cause.as_str()).collect();
    let named = Vec::from_iter(causes.iter().copied().take(ADDRESSES_NAMED)).join("; ");
    match causes.len() {
        0 => "it has no address".to_owned(),
        1..=ADDRESSES_NAMED => named,
        count => format!("{named}; and {} more", count - ADDRESSES_NAMED),
    }
}

async fn all<T>(work: Vec<impl Future<Output = T>>) -> Vec<T> {
    stream::iter(work).buffered(PROBES_AT_ONCE).collect().await
}
