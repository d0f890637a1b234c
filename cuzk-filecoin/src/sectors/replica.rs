//! A vanilla proof from a sector's files, which are opened read-only and one at a time.
//!
//! The replica is the leaves of a tree with eight children to a node. The cache has `p_aux`, which
//! is `comm_c` and the tree's root, and the tree's upper rows in `tree-r-last` files: one, or one
//! for each 4 GiB of a larger sector. A file's rows run upwards and end in its own root. The lowest
//! rows are discarded, so they are hashed again from the leaves around each challenge.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use blstrs::Scalar;
use ff::PrimeField;
use filecoin_proofs_api::{PrivateReplicaInfo, RegisteredPoStProof};

use super::{Evidence, Failure, Trouble};
use crate::ProofError;
use crate::gadgets::poseidon::Poseidon;
use crate::sectors::Question;
use crate::sparse::SparseTree;

const NODE_BYTES: u64 = 32;
const ARITY: usize = 8;
/// The levels of the tree over 4 GiB.
const MAX_FILE_HEIGHT: usize = 9;
/// Filecoin's default for `FIL_PROOFS_ROWS_TO_DISCARD`.
const USUAL_DISCARD: usize = 2;
/// With one more, each challenge would read 8 MiB.
const MAX_DISCARD: usize = 4;

/// A sector's files, and the commitment that they must hash to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    pub comm_r: [u8; 32],
    pub cache: PathBuf,
    pub file: PathBuf,
}

/// An open file, whose errors say who is to blame.
struct Nodes<'a> {
    file: File,
    path: &'a Path,
}

impl Replica {
    /// Reads the sector once, with no limit of time, and checks the proof.
    pub fn vanilla_proof(&self, question: &Question) -> Result<Vec<u8>, Failure> {
        let proof = self.open(question, || {})?;
        question.check(&proof).map(|()| proof)
    }

    /// The proof is not checked yet. `progress` is called after each challenge's leaves are read.
    pub(super) fn open(
        &self,
        question: &Question,
        progress: impl Fn(),
    ) -> Result<Vec<u8>, Failure> {
        let aux_path = self.cache.join("p_aux");
        let aux = Nodes::open(&aux_path, &self.cache)?.read(0, 2)?;
        let tree = question.tree();
        let height = tree.levels().len().min(MAX_FILE_HEIGHT);
        let files = 1 << (tree.node_bits as usize - 3 * height);
        let mut paths = SparseTree::empty(tree);
        let mut discards = Vec::new();
        let mut roots = Vec::new();
        for index in 0..files {
            let suffix = if files == 1 { String::new() } else { format!("-{index}") };
            let path = self.cache.join(format!("sc-02-data-tree-r-last{suffix}.dat"));
            let file = Nodes::open(&path, &self.cache)?;
            let discard = file.discarded_rows(height)?;
            let leaves = question.leaves().iter().filter(|&&leaf| leaf >> (3 * height) == index);
            for &leaf in leaves {
                paths.read_rows(&file, leaf, discard, height)?;
            }
            roots.extend(file.read(kept_nodes(height, discard) - 1, 1)?);
            discards.push(discard);
        }
        paths.hash_rows(height, 0, roots);

        let replica = Nodes::open(&self.file, &self.file)?;
        for &leaf in question.leaves() {
            let width = 8 << (3 * discards[(leaf >> (3 * height)) as usize]);
            let first = leaf / width * width;
            paths.hash_rows(0, first, replica.read(first, width as usize)?);
            progress();
        }
        Ok(question.answer(aux[0], aux[1], |leaf| paths.open(leaf)))
    }
}

/// The nodes in the file of a tree of this `height`, which lacks the leaves and `discard` rows.
fn kept_nodes(height: usize, discard: usize) -> u64 {
    ((1 << (3 * (height - discard))) - 1) / 7
}

impl SparseTree {
    /// Reads the family of each of `leaf`'s ancestors that a file has, below its root.
    fn read_rows(
        &mut self,
        file: &Nodes,
        leaf: u64,
        discard: usize,
        height: usize,
    ) -> Result<(), Failure> {
        for row in discard + 1..height {
            let rows_below = kept_nodes(height, discard) - kept_nodes(height, row - 1);
            let first = leaf >> (3 * row) & !7;
            let within = first % (1 << (3 * (height - row)));
            self.keep(row, first, &file.read(rows_below + within, ARITY)?);
        }
        Ok(())
    }

    /// Keeps a whole subtree's `row`, and the rows that it hashes to. A stored node stands, so
    /// that bad leaves under one challenge do not change another's path.
    fn hash_rows(&mut self, mut height: usize, mut first: u64, mut row: Vec<Scalar>) {
        self.keep(height, first, &row);
        while row.len() > 1 {
            let arity = row.len().min(ARITY);
            row = row.chunks(arity).map(|family| Poseidon::of_arity(arity).hash(family)).collect();
            height += 1;
            first /= arity as u64;
            self.keep(height, first, &row);
        }
    }
}

impl<'a> Nodes<'a> {
    /// `own` is the sector's own file or folder. If the folder above it is missing too, the
    /// whole store may be, and that is nothing against the sector.
    fn open(path: &'a Path, own: &Path) -> Result<Self, Failure> {
        let store = own.parent().filter(|store| !store.as_os_str().is_empty());
        let failure = |error: io::Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => match store.map(Path::metadata) {
                Some(Err(error)) => blame(store.unwrap_or(own), error),
                // The store may have been mounted between the two looks.
                _ if path.exists() => blame(path, error),
                _ => Failure::Evidence(Evidence(format!("{path:?} is missing"))),
            },
            _ => blame(path, error),
        };
        Ok(Self { file: File::open(path).map_err(failure)?, path })
    }

    /// The file's length tells, so no setting of this host can make a sound sector unreadable.
    /// Like Filecoin's library, this takes a file that is longer than it should be.
    fn discarded_rows(&self, height: usize) -> Result<usize, Failure> {
        let length = self.file.metadata().map_err(|error| blame(self.path, error))?.len();
        let fits = |&discard: &usize| match kept_nodes(height, discard) * NODE_BYTES {
            needed if discard <= USUAL_DISCARD => length >= needed,
            needed => length == needed,
        };
        (0..=MAX_DISCARD.min(height - 1)).find(fits).ok_or_else(|| short(self.path))
    }

    fn read(&self, first: u64, count: usize) -> Result<Vec<Scalar>, Failure> {
        let path = self.path;
        let mut nodes = vec![[0; NODE_BYTES as usize]; count];
        let outcome = self.file.read_exact_at(nodes.as_flattened_mut(), first * NODE_BYTES);
        outcome.map_err(|error| blame(path, error))?;
        let corrupt = || Failure::Evidence(Evidence(format!("{path:?} holds an impossible node")));
        nodes.into_iter().map(|node| Scalar::from_repr_vartime(node).ok_or_else(corrupt)).collect()
    }
}

fn short(path: &Path) -> Failure {
    Failure::Evidence(Evidence(format!("{path:?} is too short")))
}

fn blame(path: &Path, error: io::Error) -> Failure {
    let cause = format!("cannot read {path:?}: {error}");
    match error.raw_os_error() {
        None if error.kind() == ErrorKind::UnexpectedEof => short(path),
        Some(number) if !Trouble::is_errno(number) => Failure::Suspect(cause),
        _ => Failure::Trouble(Trouble(cause)),
    }
}

impl Replica {
    /// Filecoin's type shows its fields only through `Debug`. What is read from there is made into
    /// that type again and compared, so a change of format is an error and never a wrong path.
    pub(crate) fn of(
        proof: RegisteredPoStProof,
        info: &PrivateReplicaInfo,
    ) -> Result<Self, ProofError> {
        let text = format!("{info:?}");
        let is_same = |Self { comm_r, cache, file }: &Self| {
            PrivateReplicaInfo::new(proof, *comm_r, cache.clone(), file.clone()) == *info
        };
        let wrong = || ProofError::input(format!("{text} is not for {proof:?}"));
        Self::parse(&text).filter(is_same).ok_or_else(wrong)
    }

    fn parse(text: &str) -> Option<Self> {
        let (bytes, rest) = text.split_once("comm_r: [")?.1.split_once("], cache_dir: \"")?;
        let bytes: Option<Vec<_>> = bytes.split(", ").map(|byte| byte.parse().ok()).collect();
        let (cache, rest) = unquote(rest)?;
        let (file, _) = unquote(rest.strip_prefix(", replica_path: \"")?)?;
        Some(Self { comm_r: bytes?.try_into().ok()?, cache, file })
    }
}

/// Undoes a path's `Debug` as far as the closing quote, and gives what follows that.
fn unquote(mut text: &str) -> Option<(PathBuf, &str)> {
    let mut bytes = Vec::new();
    loop {
        let (plain, rest) = text.split_at(text.find(['"', '\\'])?);
        bytes.extend(plain.as_bytes());
        let Some(escape) = rest.strip_prefix('\\') else {
            return Some((OsString::from_vec(bytes).into(), &rest[1..]));
        };
        let (letter, rest) = escape.split_at_checked(1)?;
        text = rest;
        match letter {
            "x" => {
                let (digits, rest) = rest.split_at_checked(2)?;
                bytes.push(u8::from_str_radix(digits, 16).ok()?);
                text = rest;
            }
            "u" => {
                let (digits, rest) = rest.strip_prefix('{')?.split_once('}')?;
                let character = char::from_u32(u32::from_str_radix(digits, 16).ok()?)?;
                bytes.extend(character.to_string().as_bytes());
                text = rest;
            }
            "n" => bytes.push(b'\n'),
            "r" => bytes.push(b'\r'),
            "t" => bytes.push(b'\t'),
            "0" => bytes.push(0),
            other => bytes.extend(other.as_bytes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_is_recovered_from_filecoins_type() {
        let proof = RegisteredPoStProof::StackedDrgWindow2KiBV1_2;
        let every_byte = Vec::from_iter(0..=255);
        let odd = "a\", replica_path: \"b\\x41 '\u{301}\u{200b}扇区".into();
        for name in [every_byte, odd, Vec::new()] {
            let cache = PathBuf::from(OsString::from_vec(name));
            let replica = Replica { comm_r: [200; 32], file: cache.join("sealed"), cache };
            let Replica { comm_r, cache, file } = replica.clone();
            let info = PrivateReplicaInfo::new(proof, comm_r, cache, file);
            assert_eq!(Replica::of(proof, &info).unwrap(), replica);
        }
    }
}
