//! Files of nodes, kept out of the page cache, where a prover may be streaming its key from.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::num::NonZeroU64;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use cuzk_core::backend::Node;
use cuzk_core::{Error, Result};
use rustix::fs::FallocateFlags;

pub(super) struct NodeFile {
    file: File,
    pub path: PathBuf,
}

fn bytes(nodes: usize) -> u64 {
    (nodes * size_of::<Node>()) as u64
}

impl NodeFile {
    pub fn for_reading(path: &Path) -> Result<Self> {
        Self::open(path, File::options().read(true))
    }

    /// A file that must be there already, and is written over.
    pub fn for_rewriting(path: &Path) -> Result<Self> {
        Self::open(path, File::options().read(true).write(true))
    }

    fn open(path: &Path, options: &fs::OpenOptions) -> Result<Self> {
        // Opening a pipe would wait for ever.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(Error::Input(format!("{path:?} is not a file")));
        }
        let file = options.open(path).map_err(|cause| Error::io(path, cause))?;
        Ok(Self { file, path: path.to_owned() })
    }

    fn failed(&self) -> impl Fn(io::Error) -> Error {
        |cause| Error::io(&self.path, cause)
    }

    pub fn len(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(self.failed())?.len())
    }

    /// Refuses a file that does not hold just so many nodes.
    pub fn holding(self, nodes: usize) -> Result<Self> {
        self.check_len(nodes, u64::eq)
    }

    pub fn holding_at_least(self, nodes: usize) -> Result<Self> {
        self.check_len(nodes, u64::ge)
    }

    fn check_len(self, nodes: usize, fits: fn(&u64, &u64) -> bool) -> Result<Self> {
        let found = self.len()?;
        let needed = bytes(nodes);
        if fits(&found, &needed) {
            return Ok(self);
        }
        let path = self.path;
        Err(Error::Input(format!("{path:?} has {found} bytes, where this sector needs {needed}")))
    }

    pub fn read(&self, first: usize, nodes: &mut [Node]) -> Result<()> {
        self.file.read_exact_at(nodes.as_flattened_mut(), bytes(first)).map_err(self.failed())?;
        self.uncache(bytes(first), NonZeroU64::new(bytes(nodes.len())));
        Ok(())
    }

    pub fn node(&self, position: usize) -> Result<Node> {
        let mut node = [Node::default()];
        self.read(position, &mut node).map(|()| node[0])
    }

    pub fn write(&self, first: usize, nodes: &[Node]) -> Result<()> {
        self.file.write_all_at(nodes.as_flattened(), bytes(first)).map_err(self.failed())
    }

    /// Puts what has been written on disk. Only then can it leave the page cache.
    pub fn flush(&self) -> Result<()> {
        self.file.sync_data().map_err(self.failed())?;
        self.uncache(0, None);
        Ok(())
    }

    /// Only advice, so a refusal changes nothing.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    fn uncache(&self, offset: u64, len: Option<NonZeroU64>) {
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(&self.file, offset, len, rustix::fs::Advice::DontNeed);
    }
}

/// Whether two paths lead to one file or folder.
pub(super) fn is_same(one: &Path, other: &Path) -> bool {
    let other = other.metadata().ok();
    one.metadata().ok().zip(other).is_some_and(|(one, other)| identity(&one) == identity(&other))
}

fn identity(metadata: &fs::Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// A file that gets its name only when it is whole. Until then, dropping it removes it.
pub(super) struct Draft {
    pub file: NodeFile,
    /// `None` once it has the name.
    name: Option<PathBuf>,
}

impl Draft {
    /// Reserves the file's room, so that a full disk shows before any work is done.
    pub fn of_nodes(name: &Path, nodes: usize) -> Result<Self> {
        let draft = Self::empty(name)?;
        let file = &draft.file.file;
        match rustix::fs::fallocate(file, FallocateFlags::empty(), 0, bytes(nodes)) {
            // Writes then extend the file.
            Ok(()) | Err(rustix::io::Errno::OPNOTSUPP) => Ok(draft),
            Err(cause) => Err(draft.file.failed()(cause.into())),
        }
    }

    pub fn of_bytes(name: &Path, contents: &[u8]) -> Result<Self> {
        let draft = Self::empty(name)?;
        draft.file.file.write_all_at(contents, 0).map_err(draft.file.failed())?;
        Ok(draft)
    }

    /// Takes over what a killed run left. A run that is still alive is waited for.
    fn empty(name: &Path) -> Result<Self> {
        // With this ending, Filecoin's library removes a forgotten TreeC when it clears the cache.
        let path = name.with_extension("partial.dat");
        loop {
            let file = NodeFile::open(&path, File::options().write(true).create(true))?;
            if let Err(fs::TryLockError::WouldBlock) = file.file.try_lock() {
                tracing::warn!("another run is writing {path:?}, so this one waits for it");
                file.file.lock().map_err(file.failed())?;
            }
            // The other run may have renamed or removed it meanwhile.
            let held = identity(&file.file.metadata().map_err(file.failed())?);
            if path.metadata().is_ok_and(|named| identity(&named) == held) {
                file.file.set_len(0).map_err(file.failed())?;
                return Ok(Self { file, name: Some(name.to_owned()) });
            }
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.name.is_some() {
            let _ = fs::remove_file(&self.file.path);
        }
    }
}

/// Gives the drafts in `folder` their names, in order, and returns once all of it is on disk.
pub(super) fn publish(folder: &Path, drafts: impl IntoIterator<Item = Draft>) -> Result<()> {
    let mut drafts: Vec<_> = drafts.into_iter().collect();
    drafts.iter().try_for_each(|draft| draft.file.flush())?;
    for draft in &mut drafts {
        if let Some(name) = &draft.name {
            fs::rename(&draft.file.path, name).map_err(|cause| Error::io(name, cause))?;
        }
        draft.name = None;
    }
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Some network file systems cannot sync a folder, and rename synchronously.
        Err(cause) if cause.kind() != ErrorKind::InvalidInput => Err(Error::io(folder, cause)),
        _ => Ok(()),
    }
}
