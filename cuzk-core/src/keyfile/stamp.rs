//! The one answer to whether a key's file has changed.

use std::fs::Metadata;
use std::path::Path;
use std::time::SystemTime;

/// A file at one moment. If a path's stamp is what it was, so is the file there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileStamp {
    length: u64,
    modified: Option<SystemTime>,
    /// The inode and its last change, which a copy that keeps the old time does not keep.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

impl FileStamp {
    /// That of the file at `path`, if there is one.
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }

    pub(crate) fn of(file: &Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        Self {
            length: file.len(),
            modified: file.modified().ok(),
            #[cfg(unix)]
            inode: (file.ino(), file.ctime(), file.ctime_nsec()),
        }
    }

    /// For a file that is open. It keeps its bytes when it is renamed, replaced or removed.
    pub(crate) fn is_unwritten_since(self, earlier: Self) -> bool {
        self.length == earlier.length && self.modified == earlier.modified
    }
}
