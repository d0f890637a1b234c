//! bellperson's `.params` and `.vk` files.
//!
//! A `.vk` file is six fixed points and the list IC. A `.params` file is the same, followed
//! by the lists H, L, A, B in G1 and B in G2. Each list starts with its length as a
//! big-endian `u32`. Ceremony files carry a transcript after the last list, which is ignored.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use blstrs::{G1Projective, G2Projective};
use group::prime::PrimeCurveAffine;

use super::FileStamp;
use super::draft::Draft;
use super::points::Points;
use super::storage::Storage;
use crate::algebra::Curve;
use crate::circuit::{Selection, Shape};
use crate::error::{Error, Result};

const G1: usize = G1Projective::POINT_BYTES;
const G2: usize = G2Projective::POINT_BYTES;
pub(crate) const FIXED_POINTS_BYTES: usize = 3 * G1 + 3 * G2;
pub(crate) const LENGTH_BYTES: usize = 4;
/// The name and point size of each list, in file order.
pub(crate) const LISTS: [(&str, usize); 6] =
    [("IC", G1), ("H", G1), ("L", G1), ("A", G1), ("B (G1)", G1), ("B (G2)", G2)];

/// What a verifier needs of a key.
pub type VerifyingKey = bellperson::groth16::VerifyingKey<blstrs::Bls12>;

/// Where a key's prepared key is.
#[derive(Clone)]
pub(crate) enum Source {
    File(PathBuf),
    Memory(Arc<Storage>),
}

/// A proving key, opened but not decoded.
///
/// The verifying key is fully checked. The other points are checked to be on the curve when
/// a backend loads them, but not to be in the subgroup; every proof is verified instead.
#[derive(Clone)]
pub struct Parameters {
    pub(crate) storage: Arc<Storage>,
    verifying_key: Arc<VerifyingKey>,
    lists: [Range<usize>; 6],
    pub(crate) prepared: Option<Source>,
}

impl Parameters {
    /// Opens a `.params` file. If it is changed while in use, loads and proofs may give
    /// [`Error::DamagedKey`]; open it again then.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(Storage::open(path.as_ref())?)
    }

    /// The same, and checks that every point is in its subgroup, as bellperson's checked read does.
    /// That takes tens of microseconds a point, on the current rayon pool.
    ///
    /// It does not show that the key was made honestly. A key whose points are all in the
    /// subgroup can still be built so that proofs reveal their witness; only checking its
    /// ceremony's transcript rules that out.
    pub fn open_checked(path: impl AsRef<Path>) -> Result<Self> {
        let parameters = Self::open(path)?;
        let Queries { h, l, a, b1, b2 } = parameters.queries();
        [h, l, a, b1].iter().try_for_each(Points::check_subgroup)?;
        b2.check_subgroup().map(|()| parameters)
    }

    /// Copies a key that bellperson holds in memory.
    pub fn from_bellperson(key: &bellperson::groth16::Parameters<blstrs::Bls12>) -> Result<Self> {
        let mut bytes = Vec::new();
        key.write(&mut bytes).map_err(|cause| Error::Input(cause.to_string()))?;
        Self::from_bytes(bytes)
    }

    /// Takes the contents of a `.params` file.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::parse(Storage::in_memory(bytes))
    }

    pub(crate) fn parse(storage: Storage) -> Result<Self> {
        let lists = find_lists(&storage)?;
        let verifying_key = Arc::new(parse_verifying_key(&storage, &lists[0])?);
        Ok(Self { storage: Arc::new(storage), verifying_key, lists, prepared: None })
    }

    /// The key that checks this key's proofs.
    pub fn verifying_key(&self) -> &VerifyingKey {
        &self.verifying_key
    }

    /// The size of the `.params` file, in bytes.
    pub fn size(&self) -> u64 {
        self.storage.len() as u64
    }

    /// The contents of the `.params` file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.storage.to_vec(0..self.storage.len())
    }

    /// Writes a `.params` file, whole or not at all, and never over another file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut draft = Draft::file(path.as_ref(), self.storage.len())?;
        self.storage.read(0, draft.bytes_mut())?;
        self.storage.check_unchanged()?;
        draft.finish().map(drop)
    }

    /// The key's file as it was when it was opened, unless the key was made in memory.
    #[doc(hidden)]
    pub fn stamp(&self) -> Option<FileStamp> {
        self.storage.stamp()
    }

    /// The number of points in each list, in file order.
    pub(crate) fn lengths(&self) -> [usize; 6] {
        std::array::from_fn(|list| self.lists[list].len() / LISTS[list].1)
    }

    /// Checks that the lists have the lengths that `shape` needs, and gives [`Shape::in_a_and_b`].
    pub(crate) fn check_fits(&self, shape: &Shape) -> Result<[Selection; 2]> {
        let [in_a, in_b] = shape.in_a_and_b();
        let expected = list_lengths(shape, in_a.count(), in_b.count());
        for (((name, _), found), expected) in LISTS.iter().zip(self.lengths()).zip(expected) {
            if found != expected {
                let cause = format!(
                    "its {name} section has {found} points, and this circuit needs {expected}"
                );
                return Err(Error::WrongKey { origin: self.storage.origin(), cause });
            }
        }
        Ok([in_a, in_b])
    }

    pub(crate) fn queries(&self) -> Queries {
        let [_, h, l, a, b1, b2] = self.lists.clone();
        let [h, l, a, b1] = [h, l, a, b1].map(|list| Points::within(self.storage.clone(), list));
        Queries { h, l, a, b1, b2: Points::within(self.storage.clone(), b2) }
    }
}

/// The lists of points that a prover sums.
pub(crate) struct Queries {
    pub h: Points<G1Projective>,
    pub l: Points<G1Projective>,
    pub a: Points<G1Projective>,
    pub b1: Points<G1Projective>,
    pub b2: Points<G2Projective>,
}

/// The number of points in each list of a key for `shape`, in file order.
pub(crate) fn list_lengths(shape: &Shape, in_a: usize, in_b: usize) -> [usize; 6] {
    [shape.inputs(), shape.domain_size() - 1, shape.variables() - shape.inputs(), in_a, in_b, in_b]
}

impl std::fmt::Debug for Parameters {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Parameters({})", self.storage.origin())
    }
}

/// Reads a `.vk` file, or the verifying key at the head of a `.params` file.
pub fn read_verifying_key(path: impl AsRef<Path>) -> Result<VerifyingKey> {
    let storage = Storage::open(path.as_ref())?;
    let [ic] = find_lists(&storage)?;
    parse_verifying_key(&storage, &ic)
}

/// Writes a `.vk` file, whole or not at all, and never over another file.
pub fn write_verifying_key(key: &VerifyingKey, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let mut draft = Draft::file(path, FIXED_POINTS_BYTES + LENGTH_BYTES + key.ic.len() * G1)?;
    key.write(draft.bytes_mut()).map_err(|cause| Error::io(path, cause))?;
    draft.finish().map(drop)
}

/// The byte ranges of the first `N` lists' points.
fn find_lists<const N: usize>(storage: &Storage) -> Result<[Range<usize>; N]> {
    let size = storage.len();
    if size == 0 {
        return Err(storage.damaged("it is empty"));
    }
    // A coordinate's first byte is at most 0x1a and the next ones are random, so a key never starts as text.
    let head = &storage.to_vec(0..size.min(G1))?;
    if head.starts_with(b"zkey") {
        return Err(Error::KeyFormat { origin: storage.origin(), format: "a snarkjs .zkey" });
    }
    let is_text = str::from_utf8(head).err().is_none_or(|cut| cut.error_len().is_none());
    if is_text && head.contains(&b'<') {
        return Err(
            storage.damaged("it is a web page (HTML), probably the error from a failed download")
        );
    }
    let mut lists = std::array::from_fn(|_| 0..0);
    let mut offset = FIXED_POINTS_BYTES;
    for (list, (name, point_bytes)) in lists.iter_mut().zip(LISTS) {
        if offset + LENGTH_BYTES > size {
            return Err(storage.damaged(format!(
                "it is truncated: its {size} bytes end before the {name} section"
            )));
        }
        let mut length = [0; LENGTH_BYTES];
        storage.read(offset, &mut length)?;
        let count = u32::from_be_bytes(length) as usize;
        let start = offset + LENGTH_BYTES;
        offset = count.saturating_mul(point_bytes).saturating_add(start);
        if offset > size {
            return Err(storage.damaged(format!(
                "it is truncated, or a length field is wrong: the {name} section claims {count} points, \
                 which would end at byte {offset} of {size}"
            )));
        }
        *list = start..offset;
    }
    Ok(lists)
}

fn parse_verifying_key(storage: &Storage, ic: &Range<usize>) -> Result<VerifyingKey> {
    let key = VerifyingKey::read(&storage.to_vec(0..ic.end)?[..])
        .map_err(|cause| storage.damaged(format!("its verifying key has a bad point ({cause})")))?;
    // With delta at infinity a proof would not hide its witness.
    if bool::from(key.delta_g1.is_identity() | key.delta_g2.is_identity()) {
        return Err(storage.damaged("its delta is the point at infinity"));
    }
    if key.ic.is_empty() {
        return Err(storage.damaged("its IC section is empty"));
    }
    Ok(key)
}
