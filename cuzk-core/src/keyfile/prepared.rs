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

use std::path::Path;
use std::sync::Arc;

use blstrs::G1Projective as G1;
use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::parameters::{Parameters, Source};
use super::points::Points;
use super::storage::Storage;
use crate::algebra::Curve;
use crate::circuit::{Shape, fingerprint};
use crate::error::{Error, Result};

pub(crate) const POINT_BYTES: usize = G1::POINT_BYTES;
pub(crate) const MAGIC: [u8; 16] = *b"cuzk prepared\0\0\0";
pub(crate) const HEADER_BYTES: usize = 4096;
pub(crate) const WHOLE: u64 = u64::MAX;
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
        let rows = (h + 1).to_le_bytes();
        let variables = (inputs + auxiliaries).to_le_bytes();
        Self { rows, variables, key: digest(&hash), shape: [0; 32] }
    }

    fn rows(&self) -> usize {
        u64::from_le_bytes(self.rows) as usize
    }

    /// U and L', in a file of this identity.
    pub fn lists(&self, storage: &Arc<Storage>) -> [Points<G1>; 2] {
        let [middle, end] = [self.rows(), self.points()].map(|at| HEADER_BYTES + at * POINT_BYTES);
        [HEADER_BYTES..middle, middle..end].map(|list| Points::within(storage.clone(), list))
    }

    /// The number of points in U and L' together.
    pub fn points(&self) -> usize {
        self.rows() + u64::from_le_bytes(self.variables) as usize
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    magic: [u8; 16],
    version: [u8; 8],
    identity: Identity,
    steps: [u8; 8],
    checksum: Digest,
}

impl Header {
    pub fn new(identity: Identity, steps: u64, checksum: Digest) -> Self {
        Self {
            magic: MAGIC,
            version: VERSION.to_le_bytes(),
            identity,
            steps: steps.to_le_bytes(),
            checksum,
        }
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
pub(crate) fn checksum(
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

impl Parameters {
    /// The same key, which a prover will load with the prepared key at `path`. If that is
    /// missing, stale, damaged or of a later version, the prover logs a warning and does without.
    pub fn with_prepared(&self, path: impl AsRef<Path>) -> Self {
        self.with_source(Source::File(path.as_ref().to_owned()))
    }

    pub(crate) fn with_source(&self, source: Source) -> Self {
        let mut attached = self.clone();
        attached.prepared = Some(source);
        attached
    }

    /// The file of the prepared key, if there is one.
    pub fn prepared_path(&self) -> Option<&Path> {
        match &self.prepared {
            Some(Source::File(path)) => Some(path),
            _ => None,
        }
    }

    /// Checks that the prepared key is whole and names this key as its source. It reads no points.
    pub fn check_prepared_head(&self) -> Result<()> {
        Prepared::open_head(self).map(drop)
    }

    /// The same, and checks that it is for `shape` and that its points have their checksum.
    pub fn check_prepared(&self, shape: &Shape) -> Result<()> {
        Prepared::open(self, shape)?.check_sum()
    }
}

/// A prepared key whose header fits its key. Its points have not been read.
#[derive(Clone)]
pub(crate) struct Prepared {
    pub u: Points<G1>,
    pub l: Points<G1>,
    identity: Identity,
    checksum: Digest,
    storage: Arc<Storage>,
}

impl Prepared {
    /// The prepared key that is attached to `parameters`.
    pub fn open(parameters: &Parameters, shape: &Shape) -> Result<Self> {
        let prepared = Self::open_head(parameters)?;
        if prepared.identity.shape != fingerprint(shape).to_bytes_le() {
            return Err(prepared.fault("it was prepared for another circuit"));
        }
        Ok(prepared)
    }

    fn open_head(parameters: &Parameters) -> Result<Self> {
        let storage = match &parameters.prepared {
            Some(Source::File(path)) => Arc::new(Storage::open_prepared(path)?),
            Some(Source::Memory(storage)) => storage.clone(),
            None => {
                let origin = parameters.storage.origin();
                return Err(Error::Input(format!("the key {origin} is not prepared")));
            }
        };
        let mut header = Header::zeroed();
        let present = storage.len().min(size_of::<Header>());
        storage.read(0, &mut bytemuck::bytes_of_mut(&mut header)[..present])?;
        let Header { magic, version, identity, steps, checksum } = header;
        let expected = Identity { shape: identity.shape, ..Identity::of_key(parameters) };
        let end = HEADER_BYTES + expected.points() * POINT_BYTES;
        let version = u64::from_le_bytes(version);
        let len = storage.len();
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
            let [u, l] = identity.lists(&storage);
            return Ok(Self { u, l, identity, checksum, storage });
        };
        Err(storage.damaged(fault))
    }

    /// Reads all the points.
    pub fn check_sum(&self) -> Result<()> {
        self.storage.check_unchanged()?;
        let read = |offset, out: &mut [u8]| self.storage.read(HEADER_BYTES + offset, out);
        if checksum(self.identity.points(), read)? != self.checksum {
            return Err(self.fault("its checksum is wrong"));
        }
        Ok(())
    }

    pub fn fault(&self, cause: &str) -> Error {
        self.storage.damaged(cause)
    }
}
