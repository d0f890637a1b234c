//! A file that is being downloaded, and the parts that it still lacks.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

/// Keys are curve points, so a block of this many zeros was never written. Curio's aria2 leaves
/// such holes, because it writes 16 parts of a file at once.
const BLOCK: u64 = 512;
/// A file with more holes is no download, and everything after the last of these is fetched.
const MAX_HOLES: usize = 1024;
const BUFFER_BYTES: usize = 1 << 20;

/// The ranges of a file that have not been received, in order. The last one has no end.
pub struct Missing(Vec<Range<u64>>);

impl Missing {
    /// Finds the holes in a file. One that is absent or cannot be read lacks everything.
    pub fn of(path: &Path) -> Self {
        File::open(path).and_then(Self::scan).unwrap_or(Self(Vec::from([0..u64::MAX; 1])))
    }

    fn scan(file: File) -> io::Result<Self> {
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, file);
        let mut missing = Self(Vec::new());
        let mut at = 0u64;
        let mut block = Vec::new();
        while missing.0.len() < MAX_HOLES && !reader.fill_buf()?.is_empty() {
            block.clear();
            let length = reader.by_ref().take(BLOCK).read_to_end(&mut block)? as u64;
            if length == BLOCK && block.iter().all(|&byte| byte == 0) {
                // A hole may begin and end inside the blocks beside it.
                missing.push(at.saturating_sub(BLOCK)..at + 2 * BLOCK);
            }
            at += length;
        }
        missing.push(at..u64::MAX);
        Ok(missing)
    }

    fn push(&mut self, range: Range<u64>) {
        match self.0.last_mut() {
            Some(last) if last.end >= range.start => last.end = range.end,
            _ => self.0.push(range),
        }
    }

    fn within(&self, span: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let clip = |gap: &Range<u64>| gap.start.max(span.start)..gap.end.min(span.end);
        self.0.iter().map(clip).filter(|part| !part.is_empty())
    }

    fn remove(&mut self, span: &Range<u64>) {
        let before = 0..span.start;
        let after = span.end..u64::MAX;
        self.0 = self.within(&before).chain(self.within(&after)).collect();
    }

    pub fn first(&self) -> Range<u64> {
        self.0[0].clone()
    }

    /// The bytes that are there.
    pub fn held(&self) -> u64 {
        u64::MAX - self.0.iter().map(|gap| gap.end - gap.start).sum::<u64>()
    }
}

pub struct Draft {
    pub path: PathBuf,
    pub missing: Missing,
    pub file: File,
}

/// Which side of a copy failed.
pub enum Broken {
    Source(io::Error),
    Disk(io::Error),
}

impl Draft {
    pub fn open(path: &Path, missing: Missing) -> io::Result<Self> {
        // Linux refuses `create` on another user's file in a sticky folder, such as /var/tmp.
        let file = File::options().write(true).create(!path.exists()).truncate(false).open(path)?;
        Ok(Self { path: path.to_owned(), missing, file })
    }

    /// The disk space that it takes, which is less than its length if it has holes.
    pub fn allocated(path: &Path) -> u64 {
        path.metadata().map_or(0, |about| about.len().min(about.blocks() * 512))
    }

    /// Reads `source`, which holds the bytes of `span`, and writes those that are missing. So no
    /// reply can overwrite what has been received. Returns the place where it stopped reading.
    pub fn absorb(
        &mut self,
        span: Range<u64>,
        source: impl Read,
        report: impl Fn(u64),
    ) -> Result<u64, Broken> {
        let end = self.missing.within(&span).last().map_or(span.start, |gap| gap.end);
        let mut source = BufReader::with_capacity(BUFFER_BYTES, source.take(end - span.start));
        let mut at = span.start;
        while let bytes @ [_, ..] = source.fill_buf().map_err(Broken::Source)? {
            let length = bytes.len();
            let read = at..at + bytes.len() as u64;
            for gap in self.missing.within(&read) {
                let part = &bytes[(gap.start - at) as usize..(gap.end - at) as usize];
                self.file.write_all_at(part, gap.start).map_err(Broken::Disk)?;
            }
            self.missing.remove(&read);
            report(self.missing.held());
            source.consume(length);
            at = read.end;
        }
        Ok(at)
    }
}
