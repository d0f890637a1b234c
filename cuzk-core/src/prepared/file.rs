//! The format of a prepared key, version 1. Numbers are little-endian.
//!
//! | Bytes | Field |
//! |---|---|
//! | 16 | `cuzk prepared`, padded with zeros |
//! | 8 | The version |
//! | 8, 8 | The numbers of points in U and in L' |
//! | 32 | BLAKE2b-256 of the verifying key and of the key's six list lengths |
//! | 32 | The shape's fingerprint |
//! | 8 | The steps done; all ones once the file is whole |
//! | 32 | BLAKE2b-256 of the BLAKE2b-256 of each 4 MiB of the points |
//!
//! Zeros follow up to byte 4,096, and then U and L' as uncompressed points.

use std::path::PathBuf;
use std::sync::Arc;

use blstrs::G1Projective as G1;
use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::POINT_BYTES;
use super::fingerprint::fingerprint;
use crate::backend::Points;
use crate::storage::Storage;
use crate::{Error, Parameters, Result, Shape};

pub(super) const MAGIC: [u8; 16] = *b"cuzk prepared\0\0\0";
pub(super) const HEADER_BYTES: usize = 4096;
pub(super) const WHOLE: u64 = u64::MAX;
const VERSION: u64 = 1;
const HASHED_BYTES: usize = 4 << 20;

type Digest = [u8; 32];

/// What a prepared key was made from.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Identity {
    rows: [u8; 8],
    variables: [u8; 8],
    key: Digest,
    shape: Digest,
}

impl Identity {
    pub fn of(parameters: &Parameters, shape: &Shape) -> Self {
        Self { shape: fingerprint(shape).to_bytes_le(), ..Self::of_key(parameters) }
    }

    /// All but the shape's fingerprint.
    fn of_key(parameters: &Parameters) -> Self {
        let mut hash = hasher();
        // Writing to a hash cannot fail.
        let _ = parameters.verifying_key().write(&mut hash);
        let lengths = parameters.lengths().map(|length| length as u64);
        hash.update(lengths.map(u64::to_le_bytes).as_flattened());
        let [inputs, h, auxiliaries, ..] = lengths;
        let (rows, variables) = ((h + 1).to_le_bytes(), (inputs + auxiliaries).to_le_bytes());
        Self { rows, variables, key: digest(&hash), shape: [0; 32] }
    }

    pub fn rows(&self) -> usize {
        u64::from_le_bytes(self.rows) as usize
    }

    /// The number of points in U and L' together.
    pub fn points(&self) -> usize {
        self.rows() + u64::from_le_bytes(self.variables) as usize
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    magic: [u8; 16],
    version: [u8; 8],
    identity: Identity,
    steps: [u8; 8],
    checksum: Digest,
}

impl Header {
    pub fn new(identity: Identity, steps: u64, checksum: Digest) -> Self {
        let (version, steps) = (VERSION.to_le_bytes(), steps.to_le_bytes());
        Self { magic: MAGIC, version, identity, steps, checksum }
    }

    /// The steps done, if this is a header for `identity`.
    pub fn steps_towards(&self, identity: Identity) -> Option<u64> {
        let steps = u64::from_le_bytes(self.steps);
        (*self == Self::new(identity, steps, self.checksum)).then_some(steps)
    }
}

fn hasher() -> blake2b_simd::State {
    blake2b_simd::Params::new().hash_length(size_of::<Digest>()).to_state()
}

fn digest(hash: &blake2b_simd::State) -> Digest {
    bytemuck::pod_read_unaligned(hash.finalize().as_bytes())
}

/// The checksum of `points` points, which `read(offset, out)` gives.
pub(super) fn checksum(
    points: usize,
    read: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
) -> Result<Digest> {
    let len = points * POINT_BYTES;
    let hash_piece = |buffer: &mut Vec<u8>, start: usize| {
        buffer.resize(HASHED_BYTES.min(len - start), 0);
        read(start, buffer).map(|()| digest(hasher().update(buffer)))
    };
    let starts = (0..len).into_par_iter().step_by(HASHED_BYTES);
    let pieces: Vec<_> = starts.map_init(Vec::new, hash_piece).collect::<Result<_>>()?;
    Ok(digest(hasher().update(pieces.as_flattened())))
}

/// Where a key's prepared key is.
#[derive(Clone)]
pub(crate) enum Source {
    File(PathBuf),
    Memory(Arc<Storage>),
}

/// A prepared key whose header fits its key. Its points have not been read.
#[derive(Clone)]
pub(crate) struct Prepared {
    pub u: Points<G1>,
    pub l: Points<G1>,
    pub identity: Identity,
    checksum: Digest,
    storage: Arc<Storage>,
}

impl Prepared {
    pub fn open(source: &Source, parameters: &Parameters) -> Result<Self> {
        let storage = match source {
            Source::File(path) => Arc::new(Storage::open(path)?),
            Source::Memory(storage) => storage.clone(),
        };
        let mut header = Header::zeroed();
        let present = storage.len().min(size_of::<Header>());
        storage.read(0, &mut bytemuck::bytes_of_mut(&mut header)[..present])?;
        let Header { magic, version, identity, steps, checksum } = header;
        let expected = Identity { shape: identity.shape, ..Identity::of_key(parameters) };
        let end = HEADER_BYTES + expected.points() * POINT_BYTES;
        let (version, len) = (u64::from_le_bytes(version), storage.len());
        let fault = if magic != MAGIC {
            "it is not a prepared key".to_owned()
        } else if version > VERSION {
            format!("it is of version {version}, and this program reads version {VERSION}")
        } else if len >= HEADER_BYTES && identity != expected {
            "it was prepared from another key".to_owned()
        } else if len != end {
            format!("it has {len} bytes, and should have {end}")
        } else if version != VERSION || u64::from_le_bytes(steps) != WHOLE {
            "it is unfinished".to_owned()
        } else {
            let middle = HEADER_BYTES + identity.rows() * POINT_BYTES;
            let [u, l] = [HEADER_BYTES..middle, middle..end]
                .map(|list| Points::within(storage.clone(), list));
            return Ok(Self { u, l, identity, checksum, storage });
        };
        Err(storage.damaged(fault))
    }

    pub fn open_for(source: &Source, parameters: &Parameters, shape: &Shape) -> Result<Self> {
        let prepared = Self::open(source, parameters)?;
        if prepared.identity.shape != fingerprint(shape).to_bytes_le() {
            return Err(prepared.storage.damaged("it was prepared for another circuit"));
        }
        Ok(prepared)
    }

    /// Reads all the points.
    pub fn check_sum(&self) -> Result<()> {
        self.storage.check_unchanged()?;
        let read = |offset, out: &mut [u8]| self.storage.read(HEADER_BYTES + offset, out);
        if checksum(self.identity.points(), read)? != self.checksum {
            return Err(self.storage.damaged("its checksum is wrong"));
        }
        Ok(())
    }

    /// Whether `error` came from reading this prepared key.
    pub fn is_named_in(&self, error: &Error) -> bool {
        match error {
            Error::DamagedKey { origin, .. } => *origin == self.storage.origin(),
            Error::Io { path, .. } => Some(path.as_path()) == self.storage.path(),
            _ => false,
        }
    }
}
