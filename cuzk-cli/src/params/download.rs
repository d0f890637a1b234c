//! Downloads files by CID, from several gateways in turn.
//!
//! A new file is written as `NAME.partial`, and gets its name only once its digest is right.
//! Lotus and Curio write under the final name, so what they left unfinished is completed there.

mod draft;
mod gateway;
mod lock;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use cuzk::Progress;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::blocking::Client;
use storage_proofs_core::parameter_cache::ParameterData;

use self::draft::{Broken, Draft, Missing};
use self::gateway::{Gateway, Part};
use self::lock::Turn;
use super::digests::hash;
use crate::files::draft_of;
use crate::terminal::{Activity, note};

/// Those of Lotus's go-paramfetch 0.0.6, in its order.
const GATEWAYS: [&str; 2] =
    ["https://filecoin-proofs.chainsafe.dev/ipfs/", "https://vault.ezpdpz.net/ipfs/"];
/// For a connection, and for each read.
const SILENCE: Duration = Duration::from_secs(60);

/// A file of the manifest, and its place.
pub struct Entry {
    pub label: String,
    pub path: PathBuf,
    pub data: &'static ParameterData,
}

impl Entry {
    fn partial(&self) -> PathBuf {
        self.path.with_added_extension("partial")
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("."))
    }
}

pub struct Downloader {
    client: Client,
    gateways: Vec<Gateway>,
    /// A gateway's rest after its first fruitless attempt.
    first_pause: Duration,
}

/// Where a download stands after one request.
enum Step {
    /// The draft has every byte of a file of the size that the gateway gave.
    Whole,
    /// The gateway has no more to send, and gave no size. A cut connection can look the same.
    MaybeWhole,
    /// The gateway's file is shorter than the draft.
    Overlong,
    Unfinished(anyhow::Error),
}

enum Outcome {
    Right,
    /// With the number of the gateway that was asked last.
    Wrong(usize),
}

impl Downloader {
    /// `addresses` are separated by commas. If there are none, Lotus's gateways are used.
    pub fn new(addresses: &str) -> Result<Self> {
        let named = addresses.split(',').filter(|address| !address.trim().is_empty());
        let named = Some(Vec::from_iter(named)).filter(|named| !named.is_empty());
        let proxies = Matcher::from_env();
        let now = Instant::now();
        let gateways = named.unwrap_or(GATEWAYS.into()).into_iter();
        let gateways = gateways.map(|address| Gateway::new(address, &proxies, now));
        let gateways = gateways.collect::<Result<_>>()?;
        let agent = concat!("cuzk/", env!("CARGO_PKG_VERSION"));
        let client = Client::builder().timeout(SILENCE).user_agent(agent).build()?;
        Ok(Self { client, gateways, first_pause: Duration::from_secs(1) })
    }

    /// Fetches each of `files` that `is_wanted`, and tells `done`.
    pub fn fetch(
        &mut self,
        folder: &Path,
        files: &[Entry],
        is_wanted: impl Fn(&Entry) -> bool,
        done: impl Fn(&Entry),
    ) -> Result<()> {
        let mut wanted: Vec<_> = files.iter().filter(|file| is_wanted(file)).collect();
        // A folder that is complete may be read-only.
        if wanted.is_empty() {
            return Ok(());
        }
        let _turn = Turn::wait(folder).with_context(|| format!("cannot write in {folder:?}"))?;
        wanted.retain(|file| is_wanted(file));
        check_space(folder, self.space_needed(&wanted))?;
        for file in wanted {
            self.gateways.iter_mut().for_each(Gateway::forgive);
            self.download(file).with_context(|| format!("cannot fetch {}", file.label))?;
            done(file);
        }
        Ok(())
    }

    /// As far as the gateways tell it at once. Each download checks again for itself.
    fn space_needed(&mut self, files: &[&Entry]) -> u64 {
        let mut willing = Vec::from_iter(&mut self.gateways);
        let mut needed = 0u64;
        for file in files {
            let mut size = None;
            willing.retain_mut(|gateway| {
                size.is_some()
                    || gateway.size(&self.client, &file.data.cid).map(|told| size = told).is_ok()
            });
            let held = Draft::allocated(&file.partial()).max(Draft::allocated(&file.path));
            needed = needed.saturating_add(size.unwrap_or(0).saturating_sub(held));
        }
        needed
    }

    fn download(&mut self, file: &Entry) -> Result<()> {
        let partial = file.partial();
        let theirs = Missing::of(&file.path);
        let mut ours = Missing::of(&partial);
        if theirs.held() > ours.held() {
            match Draft::open(&file.path, theirs) {
                Ok(draft) => {
                    if self.finish_in_place(file, draft)? {
                        let _ = fs::remove_file(&partial);
                        return Ok(());
                    }
                }
                Err(_) => {
                    copy_as_own(&file.path, &partial)?;
                    ours = Missing::of(&partial);
                }
            }
        }
        if File::options().write(true).open(&partial).is_err_and(is_denied) {
            copy_as_own(&partial, &partial)?;
        }
        loop {
            let is_resumed = ours.held() > 0;
            let mut draft =
                Draft::open(&partial, ours).with_context(|| format!("cannot write {partial:?}"))?;
            let outcome = self.fill(file, &mut draft, false);
            let size = draft.file.metadata()?.len();
            if size == 0 || matches!(outcome, Ok(Outcome::Wrong(_))) {
                fs::remove_file(&partial)?;
            }
            let Outcome::Wrong(last) = outcome? else {
                let renamed = fs::rename(&partial, &file.path);
                return renamed.with_context(|| format!("cannot rename {partial:?}"));
            };
            let size = ByteSize(size);
            let cause = format!("the {size} received are not Filecoin's file, and were deleted");
            note(format_args!("warning: {}: {cause}", file.label));
            // The fault may lie in the bytes that were there before.
            if !is_resumed {
                self.gateways[last].given_up = Some(cause);
            }
            ours = Missing::of(&partial);
        }
    }

    /// Says whether the file is now right. If it is not, it gets back the length that it had.
    fn finish_in_place(&mut self, file: &Entry, mut draft: Draft) -> Result<bool> {
        let length = draft.file.metadata()?.len();
        let is_right = matches!(self.fill(file, &mut draft, true)?, Outcome::Right);
        if !is_right && draft.file.metadata()?.len() > length {
            draft.file.set_len(length)?;
        }
        Ok(is_right)
    }

    /// Asks the gateways until the draft is whole, or all of them are given up. A draft that
    /// `is_in_place` is known to be wrong as it stands.
    fn fill(&mut self, file: &Entry, draft: &mut Draft, is_in_place: bool) -> Result<Outcome> {
        let activity = Activity::new(format!("Fetching {}", file.label));
        let mut wrong_when_holding = is_in_place.then(|| draft.missing.held());
        loop {
            let number = self.wait_for_gateway()?;
            let before = draft.missing.held();
            let step = self.request(number, file, draft, activity.progress())?;
            let held = draft.missing.held();
            if matches!(step, Step::Whole | Step::MaybeWhole) && wrong_when_holding != Some(held) {
                if hash(&draft.path, &file.label)? == file.data.digest {
                    draft.file.sync_all()?;
                    return Ok(Outcome::Right);
                }
                wrong_when_holding = Some(held);
            }
            let cause = match step {
                Step::Whole => return Ok(Outcome::Wrong(number)),
                Step::Overlong if is_in_place => return Ok(Outcome::Wrong(number)),
                Step::Overlong => anyhow!("it sent less than {:?} has", draft.path),
                Step::MaybeWhole => anyhow!("it gave no size, and the file is not yet Filecoin's"),
                Step::Unfinished(cause) => cause,
            };
            let gateway = &mut self.gateways[number];
            if held > before {
                gateway.note_progress();
            } else {
                note(format_args!("warning: {}: {}: {cause:#}", file.label, gateway.name));
                gateway.note_failure(&cause, self.first_pause);
            }
        }
    }

    /// The one whose rest ends first, and of equals the first in the list.
    fn wait_for_gateway(&self) -> Result<usize> {
        let willing = self.gateways.iter().enumerate().filter(|(_, one)| one.given_up.is_none());
        let Some((number, gateway)) = willing.min_by_key(|(_, gateway)| gateway.ready_at) else {
            let cause = |one: &Gateway| Some(format!("{}: {}", one.name, one.given_up.as_ref()?));
            let causes = Vec::from_iter(self.gateways.iter().filter_map(cause)).join("; ");
            bail!("{causes}; run this again to resume, or set IPFS_GATEWAY to another gateway");
        };
        thread::sleep(gateway.ready_at.saturating_duration_since(Instant::now()));
        Ok(number)
    }

    /// Asks for the first part that is missing. An error is the disk's, and ends the download.
    fn request(
        &mut self,
        gateway: usize,
        file: &Entry,
        draft: &mut Draft,
        progress: Progress,
    ) -> Result<Step> {
        let reply = self.gateways[gateway].get(&self.client, &file.data.cid, draft.missing.first());
        let Part { body, span, size } = match reply {
            Ok(part) => part,
            Err(cause) => return Ok(Step::Unfinished(cause)),
        };
        if let Some(size) = size {
            if size < draft.file.metadata()?.len() {
                return Ok(Step::Overlong);
            }
            check_space(file.folder(), size.saturating_sub(Draft::allocated(&draft.path)))?;
        }
        let report = |held| _ = size.inspect(|&size| progress.report(held, size));
        let end = match draft.absorb(span.clone(), body, report) {
            Ok(end) => end,
            Err(Broken::Source(cause)) => return Ok(Step::Unfinished(cause.into())),
            Err(Broken::Disk(cause)) => bail!("cannot write {:?}: {cause}", draft.path),
        };
        let next = draft.missing.first();
        let length = draft.file.metadata()?.len();
        // A part that ends where it said it would may be one of many, and is not worth a hash.
        let is_open_ended = span.is_empty() || end < span.end;
        Ok(match size {
            Some(size) if next.start >= size => Step::Whole,
            None if next.start >= length && is_open_ended => Step::MaybeWhole,
            _ => Step::Unfinished(anyhow!("it did not send the part that was asked for")),
        })
    }
}

fn check_space(folder: &Path, needed: u64) -> Result<()> {
    let needed = ByteSize(needed);
    let free = ByteSize(fs4::available_space(folder)?);
    ensure!(
        needed <= free,
        "the keys need {needed} more, and {folder:?} has {free} free; make room, or choose \
         another folder"
    );
    Ok(())
}

fn is_denied(error: io::Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied
}

/// Takes over an unfinished file that cannot be written, such as another user's.
fn copy_as_own(from: &Path, to: &Path) -> Result<()> {
    let copy = || -> Result<()> {
        let mut source = File::open(from)?;
        let folder = to.parent().unwrap_or(Path::new("."));
        check_space(folder, source.metadata()?.len())?;
        let mut copy = draft_of(to)?;
        io::copy(&mut source, copy.as_file_mut())?;
        copy.persist(to)?;
        Ok(())
    };
    copy().with_context(|| format!("cannot write {from:?}, nor make a copy to go on with"))
}
