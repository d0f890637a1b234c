//! A prepared key in the making, with its scratch space and a record of the steps done.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use blstrs::G1Projective as G1;
use bytemuck::Zeroable;
use fs4::fs_std::FileExt;
use parking_lot::RwLock;
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::keyfile::prepared::{
    HEADER_BYTES, Header, Identity, MAGIC, POINT_BYTES, WHOLE, checksum,
};
use crate::keyfile::{Parameters, Points, Source, Storage, read_at, write_at};
use crate::setup::options::Destination;

/// One thread's share of a copy.
const STRIPE_BYTES: usize = 1 << 20;

/// A list of points, of which the first are U and L'.
pub(super) struct Partial {
    medium: Medium,
    identity: Identity,
    /// The steps that an earlier run finished.
    pub steps_done: u64,
}

enum Medium {
    File { file: File, partial: PathBuf, destination: PathBuf },
    Memory(RwLock<Vec<u8>>),
}

impl Partial {
    pub fn open(destination: &Destination, identity: Identity, points: usize) -> Result<Self> {
        let len = HEADER_BYTES + points * POINT_BYTES;
        let Destination::File(destination) = destination else {
            let mut bytes = Vec::new();
            bytes
                .try_reserve_exact(len)
                .map_err(|_| Error::OutOfHostMemory(format!("making a key of {len} bytes")))?;
            bytes.par_extend(rayon::iter::repeat_n(0, len));
            return Ok(Self { medium: Medium::Memory(bytes.into()), identity, steps_done: 0 });
        };
        let partial = destination.with_added_extension("partial");
        check_replaceable(destination, destination.extension() == Some("prepared".as_ref()))?;
        check_replaceable(&partial, true)?;
        let (file, steps_done) =
            open_partial(&partial, identity, len).map_err(|cause| Error::io(&partial, cause))?;
        let medium = Medium::File { file, partial, destination: destination.clone() };
        Ok(Self { medium, identity, steps_done })
    }

    /// Fills `out` with the points from `first` on.
    pub fn read(&self, first: usize, out: &mut [u8]) -> Result<()> {
        self.read_bytes(first * POINT_BYTES, out)
    }

    fn read_bytes(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        out.par_chunks_mut(STRIPE_BYTES).enumerate().try_for_each(|(index, stripe)| {
            let start = HEADER_BYTES + offset + index * STRIPE_BYTES;
            match &self.medium {
                Medium::File { file, partial, .. } => {
                    read_at(file, start, stripe).map_err(|cause| Error::io(partial, cause))
                }
                Medium::Memory(bytes) => {
                    let bytes = bytes.read();
                    stripe.copy_from_slice(&bytes[start..start + stripe.len()]);
                    Ok(())
                }
            }
        })
    }

    /// Writes the points from `first` on.
    pub fn write(&self, first: usize, points: &[u8]) -> Result<()> {
        self.write_bytes(HEADER_BYTES + first * POINT_BYTES, points)
    }

    fn write_bytes(&self, offset: usize, from: &[u8]) -> Result<()> {
        match &self.medium {
            Medium::File { file, partial, .. } => {
                write_at(file, offset, from).map_err(|cause| Error::io(partial, cause))
            }
            Medium::Memory(bytes) => {
                let mut bytes = bytes.write();
                bytes[offset..offset + from.len()].copy_from_slice(from);
                Ok(())
            }
        }
    }

    /// Notes that `steps` steps are done, once all that they wrote is safe from a power cut.
    pub fn record(&self, steps: u64) -> Result<()> {
        self.write_header(steps, [0; 32])
    }

    fn write_header(&self, steps: u64, sum: [u8; 32]) -> Result<()> {
        self.sync()?;
        self.write_bytes(0, bytemuck::bytes_of(&Header::new(self.identity, steps, sum)))?;
        // Later steps overwrite the inputs of these, which must then never be run again.
        self.sync()
    }

    fn sync(&self) -> Result<()> {
        match &self.medium {
            Medium::File { file, partial, .. } => {
                file.sync_data().map_err(|cause| Error::io(partial, cause))
            }
            Medium::Memory(_) => Ok(()),
        }
    }

    /// U and L' as they stand, for a backend to read.
    pub fn lists(&self) -> Result<[Points<G1>; 2]> {
        let storage = match &self.medium {
            Medium::File { partial, .. } => Storage::open(partial)?,
            Medium::Memory(bytes) => Storage::in_memory(bytes.read()[..self.whole_len()].to_vec()),
        };
        Ok(self.identity.lists(&Arc::new(storage)))
    }

    fn whole_len(&self) -> usize {
        HEADER_BYTES + self.identity.points() * POINT_BYTES
    }

    /// Cuts off the scratch space, and puts the prepared key in its place.
    pub fn finish(self) -> Result<Source> {
        let sum = checksum(self.identity.points(), |offset, out| self.read_bytes(offset, out))?;
        self.write_header(WHOLE, sum)?;
        let len = self.whole_len();
        match self.medium {
            Medium::File { file, partial, destination } => {
                file.set_len(len as u64)
                    .and_then(|()| file.sync_all())
                    .and_then(|()| fs::rename(&partial, &destination))
                    .map_err(|cause| Error::io(&destination, cause))?;
                Ok(Source::File(destination))
            }
            Medium::Memory(bytes) => {
                let mut bytes = bytes.into_inner();
                bytes.truncate(len);
                bytes.shrink_to_fit();
                Ok(Source::Memory(Arc::new(Storage::prepared_in_memory(bytes))))
            }
        }
    }

    pub fn discard(self) {
        if let Medium::File { partial, .. } = &self.medium {
            // If it stays, the next run finds the same fault and tries again.
            let _ = fs::remove_file(partial);
        }
    }
}

/// A file may be overwritten if it starts as a prepared key does, or if its name says that it is
/// one, however damaged. A proving key never may.
fn check_replaceable(path: &Path, has_our_name: bool) -> Result<()> {
    let storage = match Storage::open(path) {
        Err(Error::MissingKey { .. }) => return Ok(()),
        opened => opened?,
    };
    let start = storage.to_vec(0..storage.len().min(MAGIC.len()))?;
    if MAGIC.starts_with(&start) || has_our_name && Parameters::parse(storage).is_err() {
        return Ok(());
    }
    Err(Error::KeyExists { path: path.to_owned() })
}

/// The locked file, `len` bytes long, and the steps towards `identity` that it holds already.
fn open_partial(path: &Path, identity: Identity, len: usize) -> io::Result<(File, u64)> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    file.try_lock().map_err(|refusal| match refusal {
        TryLockError::WouldBlock => {
            io::Error::new(ErrorKind::ResourceBusy, "another process is preparing this key")
        }
        TryLockError::Error(cause) => cause,
    })?;
    let needed = (len as u64).saturating_sub(file.allocated_size()?);
    let free = fs4::available_space(path)?;
    if free < needed {
        if file.metadata()?.len() == 0 {
            fs::remove_file(path)?;
        }
        let cause = format!(
            "preparing needs {} MiB more of this disk, which has {} MiB free",
            needed.div_ceil(1 << 20),
            free >> 20
        );
        return Err(io::Error::new(ErrorKind::StorageFull, cause));
    }
    let mut header = Header::zeroed();
    let steps = read_at(&file, 0, bytemuck::bytes_of_mut(&mut header))
        .ok()
        .and_then(|()| header.steps_towards(identity));
    if steps.is_none() {
        file.set_len(0)?;
        write_at(&file, 0, bytemuck::bytes_of(&Header::new(identity, 0, [0; 32])))?;
    }
    file.set_len(file.metadata()?.len().max(len as u64))?;
    // The writes are scattered, and would leave the key in small pieces that are slow to read.
    // A file system that cannot set space aside only loses that speed.
    let _ = file.allocate(len as u64);
    Ok((file, steps.unwrap_or(0)))
}
