//! Files' digests as Filecoin's manifest has them, remembered until a file changes.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::files::{Output, cache_folder};
use crate::terminal::{Activity, note};

/// The first 32 hex digits of a file's BLAKE2b-512.
pub fn hash(path: &Path, label: &str) -> io::Result<String> {
    let file = File::open(path)?;
    let activity = Activity::new(format!("Hashing {label}"));
    let size = file.metadata()?.len();
    let progress = activity.progress();
    let mut state = blake2b_simd::State::new();
    let mut reader = BufReader::with_capacity(4 << 20, file);
    while let block @ [_, ..] = reader.fill_buf()? {
        let length = block.len();
        progress.report(state.update(block).count() as u64, size);
        reader.consume(length);
    }
    Ok(state.finalize().to_hex()[..32].to_owned())
}

/// As [`hash`], unless the file has been hashed since it last changed.
pub fn digest(path: &Path, label: &str) -> io::Result<String> {
    let about = path.metadata()?;
    match recall(path) {
        Some(digest) => Ok(digest),
        None => hash(path, label).inspect(|digest| remember(path, &about, digest)),
    }
}

/// What was remembered of a file, unless it has changed since.
pub fn recall(path: &Path) -> Option<String> {
    let known = read_memo().remove(&path.canonicalize().ok()?.display().to_string())?;
    (known.identity == identity(&path.metadata().ok()?)).then_some(known.digest)
}

pub fn remember(path: &Path, about: &Metadata, digest: &str) {
    let write = || -> Result<()> {
        let mut memo = read_memo();
        let hashed = Hashed { identity: identity(about), digest: digest.to_owned() };
        memo.insert(path.canonicalize()?.display().to_string(), hashed);
        fs::create_dir_all(cache_folder()?)?;
        Output::new(&memo_path()?)?.write(&serde_json::to_vec(&memo)?)
    };
    if let Err(why) = write() {
        note(format_args!("warning: {path:?} will be hashed again next time: {why:#}"));
    }
}

/// Inode, size, and the time of the last change, which unlike that of the last write cannot be set.
type Identity = (u64, u64, i64, i64);

fn identity(about: &Metadata) -> Identity {
    (about.ino(), about.len(), about.ctime(), about.ctime_nsec())
}

#[derive(Serialize, Deserialize)]
struct Hashed {
    identity: Identity,
    digest: String,
}

fn memo_path() -> Result<PathBuf> {
    Ok(cache_folder()?.join("digests-1.json"))
}

/// A memo that is missing or damaged only costs the hashing again.
fn read_memo() -> BTreeMap<String, Hashed> {
    let read = || serde_json::from_slice(&fs::read(memo_path().ok()?).ok()?).ok();
    read().unwrap_or_default()
}
