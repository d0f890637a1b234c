//! The bytes of a key, in a file or in memory.
//!
//! Lotus and Curio write key files in place, and touching a mapping past the end of a file
//! that has been cut kills the process. So a file is only ever read with system calls.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::FileStamp;
use crate::error::{Error, Origin, Result};

/// One thread's share of a read. Many at once keep a disk's queue full.
const STRIPE_BYTES: usize = 4 << 20;

/// The bytes of a key, and where they came from.
pub(crate) struct Storage {
    medium: Medium,
    /// The length when it was opened.
    len: usize,
    /// Every fault of a prepared key is an [`Error::PreparedKey`], which a prover can get round.
    is_prepared: bool,
}

enum Medium {
    File { file: File, path: PathBuf, stamp: FileStamp },
    Memory(Box<dyn AsRef<[u8]> + Send + Sync>),
}

impl Storage {
    pub fn in_memory(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let len = bytes.as_ref().len();
        Self { medium: Medium::Memory(Box::new(bytes)), len, is_prepared: false }
    }

    pub fn prepared_in_memory(bytes: Vec<u8>) -> Self {
        Self { is_prepared: true, ..Self::in_memory(bytes) }
    }

    pub fn open(path: &Path) -> Result<Self> {
        Self::open_file(path, false).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::MissingKey { path: path.to_owned() },
            _ => Error::io(path, cause),
        })
    }

    pub fn open_prepared(path: &Path) -> Result<Self> {
        Self::open_file(path, true).map_err(|cause| Error::PreparedKey {
            origin: Origin::File(path.to_owned()),
            cause: cause.to_string(),
        })
    }

    fn open_file(path: &Path, is_prepared: bool) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            return Err(ErrorKind::IsADirectory.into());
        }
        let len = metadata.len().try_into().map_err(|_| ErrorKind::FileTooLarge)?;
        let medium = Medium::File { file, path: path.into(), stamp: FileStamp::of(&metadata) };
        Ok(Self { medium, len, is_prepared })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Fills `out` with the bytes from `offset` on, which were there when it was opened.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        out.par_chunks_mut(STRIPE_BYTES).enumerate().try_for_each(|(index, stripe)| {
            let start = offset + index * STRIPE_BYTES;
            match &self.medium {
                Medium::File { file, path, .. } => {
                    read_at(file, start, stripe).map_err(|cause| self.unreadable(path, cause))
                }
                Medium::Memory(bytes) => {
                    stripe.copy_from_slice(&(**bytes).as_ref()[start..start + stripe.len()]);
                    Ok(())
                }
            }
        })
    }

    pub fn to_vec(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.len()];
        self.read(range.start, &mut bytes).map(|()| bytes)
    }

    /// Fails if the file has been written to since it was opened.
    pub fn check_unchanged(&self) -> Result<()> {
        let Medium::File { file, path, stamp } = &self.medium else { return Ok(()) };
        let now = file.metadata().map_err(|cause| self.unreadable(path, cause))?;
        if FileStamp::of(&now).is_unwritten_since(*stamp) {
            return Ok(());
        }
        Err(self.damaged("it was changed while in use"))
    }

    /// Starts reading `soon` from the disk, and takes `done` out of the page cache.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn advise(&self, done: Range<usize>, soon: Range<usize>) {
        #[cfg(target_os = "linux")]
        if let Medium::File { file, .. } = &self.medium {
            use rustix::fs::{Advice, fadvise};
            /// Linux cuts a request to read ahead to the device's read-ahead size, by default this.
            const STEP: usize = 128 << 10;
            // A refusal only costs time.
            let advise = |start: usize, len: usize, advice| {
                if let Some(len) = std::num::NonZero::new(len as u64) {
                    let _ = fadvise(file, start as u64, Some(len), advice);
                }
            };
            advise(done.start, done.len(), Advice::DontNeed);
            soon.step_by(STEP).for_each(|start| advise(start, STEP, Advice::WillNeed));
        }
    }

    /// Whether the bytes may have to be read from a disk, which those in a memory file system never are.
    pub fn is_on_disk(&self) -> bool {
        #[cfg(target_os = "linux")]
        if let Medium::File { file, .. } = &self.medium {
            return !rustix::fs::fstatfs(file).is_ok_and(|about| about.f_type == libc::TMPFS_MAGIC);
        }
        self.path().is_some()
    }

    pub fn path(&self) -> Option<&Path> {
        match &self.medium {
            Medium::File { path, .. } => Some(path),
            Medium::Memory(_) => None,
        }
    }

    pub fn stamp(&self) -> Option<FileStamp> {
        match self.medium {
            Medium::File { stamp, .. } => Some(stamp),
            Medium::Memory(_) => None,
        }
    }

    pub fn origin(&self) -> Origin {
        self.path().map_or(Origin::Memory, |path| Origin::File(path.to_owned()))
    }

    pub fn damaged(&self, cause: impl Into<String>) -> Error {
        match self.is_prepared {
            true => Error::PreparedKey { origin: self.origin(), cause: cause.into() },
            false => Error::DamagedKey { origin: self.origin(), cause: cause.into() },
        }
    }

    fn unreadable(&self, path: &Path, cause: io::Error) -> Error {
        match cause.kind() {
            ErrorKind::UnexpectedEof => self.damaged("it was truncated while in use"),
            _ if self.is_prepared => self.damaged(cause.to_string()),
            _ => Error::io(path, cause),
        }
    }
}

#[cfg(unix)]
pub(crate) fn read_at(file: &File, offset: usize, out: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, offset as u64)
}

#[cfg(unix)]
pub(crate) fn write_at(file: &File, offset: usize, bytes: &[u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset as u64)
}

#[cfg(not(unix))]
pub(crate) fn read_at(mut file: &File, offset: usize, out: &mut [u8]) -> io::Result<()> {
    let _turn = seek(file, offset)?;
    io::Read::read_exact(&mut file, out)
}

#[cfg(not(unix))]
pub(crate) fn write_at(mut file: &File, offset: usize, bytes: &[u8]) -> io::Result<()> {
    let _turn = seek(file, offset)?;
    io::Write::write_all(&mut file, bytes)
}

#[cfg(not(unix))]
fn seek(mut file: &File, offset: usize) -> io::Result<parking_lot::MutexGuard<'static, ()>> {
    static TURN: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let turn = TURN.lock();
    io::Seek::seek(&mut file, io::SeekFrom::Start(offset as u64)).map(|_| turn)
}
