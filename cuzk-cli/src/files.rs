//! Reading inputs within a limit, and writing outputs whole or not at all.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use cuzk::filecoin::MAX_REQUEST_BYTES;
use tempfile::NamedTempFile;

use crate::terminal::give_up_stdout;

/// The longest proof, an aggregate of 128, is 23 KB. The output of pre-commit phase 1 is shorter.
const MAX_SMALL_BYTES: u64 = 1 << 20;

pub fn read_request(path: &Path) -> Result<Vec<u8>> {
    read(path, "request", MAX_REQUEST_BYTES as u64)
}

pub fn read_proof(path: &Path) -> Result<Vec<u8>> {
    read(path, "proof", MAX_SMALL_BYTES)
}

pub fn read_phase1_output(path: &Path) -> Result<Vec<u8>> {
    read(path, "output of phase 1", MAX_SMALL_BYTES)
}

fn read(path: &Path, what: &str, limit: u64) -> Result<Vec<u8>> {
    let context = || format!("cannot read the {what} {path:?}");
    let file = File::open(path).with_context(context)?;
    let mut size = file.metadata().with_context(context)?.len();
    let mut bytes = Vec::new();
    // A pipe claims no size, so it is measured by reading.
    if size <= limit {
        bytes.reserve_exact(size as usize);
        size = file.take(limit + 1).read_to_end(&mut bytes).with_context(context)? as u64;
    }
    let most = ByteSize(limit);
    ensure!(size <= limit, "{path:?} is over {most}, which no {what} is; check the file's name");
    Ok(bytes)
}

/// A place to write to, tried before the long work that fills it.
pub struct Output(PathBuf);

impl Output {
    pub fn new(path: &Path) -> Result<Self> {
        ensure!(!path.is_dir(), "{path:?} is a folder; name a file to write");
        if path == Path::new("/dev/stdout") {
            give_up_stdout();
        }
        // Through a link, so that the link itself is not replaced.
        let output = Self(path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        if !output.is_stream() {
            draft_of(&output.0).with_context(|| output.failure())?;
        }
        Ok(output)
    }

    pub fn is(&self, other: &Path) -> bool {
        !self.is_stream() && other.canonicalize().is_ok_and(|other| other == self.0)
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let write = || -> io::Result<()> {
            if self.is_stream() {
                return fs::write(&self.0, bytes);
            }
            let mut draft = draft_of(&self.0)?;
            draft.write_all(bytes)?;
            draft.as_file().sync_all()?;
            draft.persist(&self.0)?;
            Ok(())
        };
        write().with_context(|| self.failure())
    }

    /// A pipe or a device, which a rename would replace.
    fn is_stream(&self) -> bool {
        self.0.metadata().is_ok_and(|metadata| !metadata.is_file())
    }

    fn failure(&self) -> String {
        format!("cannot write {:?}", self.0)
    }
}

/// A new file beside `path`, which can take its place once it is whole.
pub fn draft_of(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(Path::new("."));
    tempfile::Builder::new().prefix(".cuzk-").make_in(folder, |path| File::create_new(path))
}

/// Holds only what can be made again: the demo's key, digests and compiled kernels.
pub fn cache_folder() -> Result<PathBuf> {
    user_folder("XDG_CACHE_HOME", ".cache")
}

/// cuzk's folder under the one that `variable` names, or else under `in_home`.
pub fn user_folder(variable: &str, in_home: &str) -> Result<PathBuf> {
    let named = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = named.or_else(|| Some(std::env::home_dir()?.join(in_home)));
    let homeless = || format!("there is no home folder to keep files in; set {variable}");
    Ok(folder.with_context(homeless)?.join("cuzk"))
}

pub fn kernel_cache() -> Option<PathBuf> {
    Some(cache_folder().ok()?.join("kernels"))
}
