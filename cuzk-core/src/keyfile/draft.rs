//! A new key, written through a mapping.

#![allow(unsafe_code)]

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use fs4::fs_std::FileExt;
use memmap2::MmapMut;
use tempfile::NamedTempFile;

use super::storage::Storage;
use crate::error::{Error, Result};

/// A key being written. A file gets its name only when it is whole.
pub(crate) struct Draft {
    map: MmapMut,
    file: Option<(NamedTempFile, PathBuf)>,
}

impl Draft {
    pub fn in_memory(len: usize) -> Result<Self> {
        let map = MmapMut::map_anon(len)
            .map_err(|_| Error::OutOfHostMemory(format!("making a key of {len} bytes")))?;
        // Only a hint: huge pages are filled several times faster.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { map, file: None })
    }

    pub fn file(path: &Path, len: usize) -> Result<Self> {
        if path.symlink_metadata().is_ok() {
            return Err(Error::KeyExists { path: path.to_owned() });
        }
        let create = || -> io::Result<Self> {
            let mut builder = tempfile::Builder::new();
            // Not hidden, since a killed process leaves it behind.
            builder.prefix("cuzk-").suffix(".partial");
            // Keys are public, and are often read by another user than the one who made them.
            #[cfg(unix)]
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644));
            let file = builder.tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
            // Reserved now, since a full disk would later be a signal, not an error.
            file.as_file().allocate(len as u64)?;
            // SAFETY: the file was just created under a random name, so nothing else uses it.
            let map = unsafe { MmapMut::map_mut(file.as_file()) }?;
            Ok(Self { map, file: Some((file, path.to_owned())) })
        };
        create().map_err(|cause| Error::io(path, cause))
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.map
    }

    pub fn finish(self) -> Result<Storage> {
        let Some((file, path)) = self.file else {
            return Ok(Storage::in_memory(self.map));
        };
        self.map.flush().map_err(|cause| Error::io(&path, cause))?;
        file.persist_noclobber(&path).map_err(|refusal| match refusal.error.kind() {
            ErrorKind::AlreadyExists => Error::KeyExists { path: path.clone() },
            _ => Error::io(&path, refusal.error),
        })?;
        Storage::open(&path)
    }
}
