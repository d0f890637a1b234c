//! Taking turns in a key folder with Lotus, Curio and other runs of cuzk.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;

use crate::terminal::note;

/// The right to download into a folder, until it is dropped.
pub struct Turn {
    /// Lotus's lock file, unless it belongs to another user.
    to_delete: Option<PathBuf>,
    /// Lotus's lock is released first.
    _locks: [File; 2],
}

impl Turn {
    pub fn wait(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let among_cuzks = lock_among_cuzks(folder)?;
        let path = folder.join("fetch.lock");
        let (lotus, is_writable) = lock_as_lotus(&path)?;
        Ok(Self { to_delete: is_writable.then_some(path), _locks: [lotus, among_cuzks] })
    }
}

impl Drop for Turn {
    /// Lotus deletes the file too, while it still holds the lock.
    fn drop(&mut self) {
        if let Some(path) = &self.to_delete {
            let _ = fs::remove_file(path);
        }
    }
}

/// Opens a lock file, and says whether it can be written. Another user's may be read-only.
fn open(path: &Path) -> io::Result<(File, bool)> {
    match File::create_new(path) {
        Ok(file) => {
            // Lotus opens the file for writing, and may run as another user.
            let _ = file.set_permissions(Permissions::from_mode(0o666));
            return Ok((file, true));
        }
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
        Err(_) => {}
    }
    match File::options().write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok((File::open(path)?, false)),
        file => Ok((file?, true)),
    }
}

/// This file stays: deleting it would let a third process lock a new one.
fn lock_among_cuzks(folder: &Path) -> io::Result<File> {
    let (file, _) = open(&folder.join(".cuzk-fetch.lock"))?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        note(format_args!("note: waiting for another fetch into {folder:?}"));
    }
    file.lock().map(|()| file)
}

/// Lotus and Curio take a POSIX record lock, which `File::lock` does not see. On a file that
/// is read-only, a shared lock still waits for theirs and keeps them out.
fn lock_as_lotus(path: &Path) -> io::Result<(File, bool)> {
    use FlockOperation::*;
    loop {
        let (file, is_writable) = match open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => continue,
            opened => opened?,
        };
        let (at_once, in_time) = match is_writable {
            true => (NonBlockingLockExclusive, LockExclusive),
            false => (NonBlockingLockShared, LockShared),
        };
        match fcntl_lock(&file, at_once) {
            Err(Errno::AGAIN | Errno::ACCESS) => {
                note(format_args!("note: waiting for the Lotus or Curio that holds {path:?}"));
                rustix::io::retry_on_intr(|| fcntl_lock(&file, in_time))?;
            }
            locked => locked?,
        }
        // The last holder has probably deleted the file, and a lock on that keeps nobody out.
        let locked = file.metadata()?.ino();
        if path.metadata().is_ok_and(|named| named.ino() == locked) {
            return Ok((file, is_writable));
        }
    }
}
