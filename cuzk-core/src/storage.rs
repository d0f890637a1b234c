//! The bytes of a key, in a file or in memory.
//!
//! Lotus and Curio write key files in place, and touching a mapping past the end of a file
//! that has been cut kills the process. So a file is only ever read with system calls.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memmap2::Mmap;
use rayon::prelude::*;

use crate::{Error, Result};

/// One thread's share of a read. Many at once keep a disk's queue full.
const STRIPE_BYTES: usize = 4 << 20;
/// Linux cuts a request to read ahead to the device's read-ahead size, by default this.
#[cfg(target_os = "linux")]
const READ_AHEAD_STEP: usize = 128 << 10;

/// The bytes of a key, and where they came from.
pub(crate) struct Storage {
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
    file: Option<Opened>,
}

struct Opened {
    file: File,
    path: PathBuf,
    modified: Option<SystemTime>,
}

impl Storage {
    pub fn in_memory(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { bytes: Box::new(bytes), file: None }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::MissingKey { path: path.to_owned() },
            _ => Error::io(path, cause),
        })?;
        let metadata = file.metadata().map_err(|cause| Error::io(path, cause))?;
        if metadata.is_dir() {
            return Err(Error::io(path, ErrorKind::IsADirectory.into()));
        }
        // SAFETY: cuzk takes only the length of the map. Its bytes go to the callers of
        // `Parameters::as_bytes` and `Points::bytes`, who are told that the file must not change.
        let map = unsafe { Mmap::map(&file) }.map_err(|cause| Error::io(path, cause))?;
        let opened = Opened { file, path: path.to_owned(), modified: metadata.modified().ok() };
        Ok(Self { bytes: Box::new(map), file: Some(opened) })
    }

    pub fn mapped(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    /// The length when it was opened.
    pub fn len(&self) -> usize {
        self.mapped().len()
    }

    /// Fills `out` with the bytes from `offset` on, which were there when it was opened.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        out.par_chunks_mut(STRIPE_BYTES).enumerate().try_for_each(|(index, stripe)| {
            let start = offset + index * STRIPE_BYTES;
            let Some(Opened { file, path, .. }) = &self.file else {
                stripe.copy_from_slice(&self.mapped()[start..start + stripe.len()]);
                return Ok(());
            };
            read_at(file, start, stripe).map_err(|cause| match cause.kind() {
                ErrorKind::UnexpectedEof => self.damaged("it was truncated while in use"),
                _ => Error::io(path, cause),
            })
        })
    }

    pub fn to_vec(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.len()];
        self.read(range.start, &mut bytes).map(|()| bytes)
    }

    /// Fails if the file has been written to since it was opened.
    pub fn check_unchanged(&self) -> Result<()> {
        let Some(Opened { file, path, modified }) = &self.file else { return Ok(()) };
        let now = file.metadata().map_err(|cause| Error::io(path, cause))?;
        if now.len() == self.len() as u64 && now.modified().ok() == *modified {
            return Ok(());
        }
        Err(self.damaged("it was changed while in use"))
    }

    /// Starts reading `soon` from the disk, and takes `done` out of the page cache.
    pub fn advise(&self, done: Range<usize>, soon: Range<usize>) {
        #[cfg(target_os = "linux")]
        if let Some(Opened { file, .. }) = &self.file {
            let advise = |start: usize, len: usize, advice| {
                let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
                // SAFETY: the descriptor is open, and advice changes no data. A refusal only costs time.
                unsafe { libc::posix_fadvise(descriptor, start as _, len as _, advice) };
            };
            // A length of zero would mean the rest of the file.
            if !done.is_empty() {
                advise(done.start, done.len(), libc::POSIX_FADV_DONTNEED);
            }
            for start in soon.step_by(READ_AHEAD_STEP) {
                advise(start, READ_AHEAD_STEP, libc::POSIX_FADV_WILLNEED);
            }
        }
        #[cfg(not(target_os = "linux"))]
        let _ = (done, soon);
    }

    /// Whether the bytes may have to be read from a disk, which those in a memory file system never are.
    pub fn is_on_disk(&self) -> bool {
        #[cfg(target_os = "linux")]
        if let Some(Opened { file, .. }) = &self.file {
            let mut system = std::mem::MaybeUninit::<libc::statfs>::zeroed();
            // SAFETY: the descriptor is open. Zeros are a valid `statfs`, and stay if the call fails.
            return unsafe {
                libc::fstatfs(std::os::fd::AsRawFd::as_raw_fd(file), system.as_mut_ptr());
                system.assume_init().f_type != libc::TMPFS_MAGIC
            };
        }
        self.file.is_some()
    }

    pub fn path(&self) -> Option<&Path> {
        self.file.as_ref().map(|opened| opened.path.as_path())
    }

    pub fn origin(&self) -> String {
        self.path().map_or_else(|| "in memory".to_owned(), |path| format!("{path:?}"))
    }

    pub fn damaged(&self, cause: impl Into<String>) -> Error {
        Error::DamagedKey { origin: self.origin(), cause: cause.into() }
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
