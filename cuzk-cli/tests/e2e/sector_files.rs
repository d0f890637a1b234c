//! Sparse sectors of every size, and cuzk's reading of their files beside Filecoin's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use blstrs::Scalar;
use cuzk::filecoin::api::{PrivateReplicaInfo, RegisteredPoStProof, SectorId, post};
use cuzk::filecoin::parts::{PostTask, READ_LIMIT, Replica, SectorReader};
use cuzk::filecoin::reference::seal_sector;
use ff::Field;
use filecoin_hashers::{POSEIDON_CONSTANTS_2, POSEIDON_CONSTANTS_8};
use neptune::Poseidon;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{MINER, id};

pub const RANDOMNESS: [u8; 32] = [3; 32];
const DISCARD: &str = "FIL_PROOFS_ROWS_TO_DISCARD";

fn hash(nodes: &[Scalar]) -> Scalar {
    match nodes.len() {
        2 => Poseidon::new_with_preimage(nodes, &*POSEIDON_CONSTANTS_2).hash(),
        _ => Poseidon::new_with_preimage(nodes, &*POSEIDON_CONSTANTS_8).hash(),
    }
}

/// Writes a sector that is zero but for `leaves`. With no leaves its trees are whole. Otherwise
/// they have only the nodes beside those leaves' paths, and holes for the rest.
pub fn sparse_sector(
    folder: &Path,
    size: u64,
    discard: u32,
    leaves: &BTreeMap<u64, Scalar>,
) -> Replica {
    let cache = folder.join("cache");
    let file = folder.join("replica");
    fs::create_dir_all(&cache).unwrap();
    let replica = File::create(&file).unwrap();
    replica.set_len(size).unwrap();
    for (position, leaf) in leaves {
        replica.write_all_at(&leaf.to_bytes_le(), position * 32).unwrap();
    }
    let count = (size >> 32).max(1);
    let name = |index| match count {
        1 => "sc-02-data-tree-r-last.dat".to_owned(),
        _ => format!("sc-02-data-tree-r-last-{index}.dat"),
    };
    let trees = Vec::from_iter((0..count).map(|it| File::create(cache.join(name(it))).unwrap()));

    let mut row = leaves.clone();
    let mut blank = Scalar::ZERO;
    let mut width = size / 32;
    let mut offset = 0;
    for height in 0.. {
        let node = |position| *row.get(&position).unwrap_or(&blank);
        let arity = width.min(8);
        let parents: BTreeSet<_> = row.keys().map(|position| position / arity).collect();
        let family = |parent: u64| parent * arity..(parent + 1) * arity;
        if height > discard && width >= count {
            let each = width / count;
            let write = |position: u64, bytes: &[u8]| {
                let tree = &trees[(position / each) as usize];
                tree.write_all_at(bytes, (offset + position % each) * 32).unwrap();
            };
            if leaves.is_empty() || each == 1 {
                let blanks = blank.to_bytes_le().repeat(each as usize);
                (0..count).for_each(|tree| write(tree * each, &blanks));
            }
            for position in parents.iter().copied().flat_map(family) {
                write(position, &node(position).to_bytes_le());
            }
            offset += each;
        }
        if width == 1 {
            blank = node(0);
            break;
        }
        let parent = |parent| (parent, hash(&Vec::from_iter(family(parent).map(node))));
        row = parents.into_iter().map(parent).collect();
        blank = hash(&vec![blank; arity as usize]);
        width /= arity;
    }
    let commitments = [Scalar::from(7), blank];
    fs::write(cache.join("p_aux"), commitments.map(|it| it.to_bytes_le()).concat()).unwrap();
    Replica { comm_r: hash(&commitments).to_bytes_le(), cache, file }
}

fn challenges(proof: RegisteredPoStProof, sectors: &[SectorId]) -> BTreeMap<SectorId, Vec<u64>> {
    post::generate_fallback_sector_challenges(proof, &RANDOMNESS, sectors, [0; 32]).unwrap()
}

/// A sector with something under each challenge, and under a sibling at each level of its path.
fn challenged_sector(folder: &Path, proof: RegisteredPoStProof, discard: u32) -> Replica {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    let size = u64::from(proof.sector_size());
    let mut leaves = BTreeMap::new();
    for leaf in &challenges(proof, &[1.into()])[&1.into()] {
        leaves.insert(*leaf, Scalar::random(&mut *rng));
        for below in (0..(size / 32).ilog2()).step_by(3) {
            let cousin = (leaf ^ rng.gen_range(1..8) << below) % (size / 32);
            leaves.insert(cousin, Scalar::random(&mut *rng));
        }
    }
    sparse_sector(folder, size, discard, &leaves)
}

fn by_cuzk(proof: RegisteredPoStProof, replicas: &BTreeMap<u64, Replica>) -> Vec<Vec<u8>> {
    let task = PostTask { proof, miner: MINER, randomness: RANDOMNESS, first_partition: 0 };
    SectorReader::new(READ_LIMIT).read(&task, replicas).unwrap()
}

fn by_filecoin(proof: RegisteredPoStProof, replicas: &BTreeMap<u64, Replica>) -> Vec<Vec<u8>> {
    let sectors: Vec<_> = replicas.keys().map(|&number| number.into()).collect();
    let read = |(sector, leaves): (SectorId, Vec<u64>)| {
        let Replica { comm_r, cache, file } = replicas[&sector.into()].clone();
        let replica = PrivateReplicaInfo::new(proof, comm_r, cache, file);
        post::generate_single_vanilla_proof(proof, sector, &replica, &leaves).unwrap()
    };
    challenges(proof, &sectors).into_iter().map(read).collect()
}

#[test]
fn really_sealed_sectors_give_the_bytes_of_filecoins_library() {
    use RegisteredPoStProof::*;
    let sealed = [1, 2, 3].map(|number| (number, seal_sector(MINER, number).unwrap()));
    let mut replicas = BTreeMap::new();
    for (number, (folder, comm_r)) in &sealed {
        let [cache, file] = ["cache", "replica"].map(|name| folder.path().join(name));
        replicas.insert(*number, Replica { comm_r: *comm_r, cache, file });
    }
    // The third sector is in the second partition, on which version 1's challenges depend.
    for proof in [StackedDrgWindow2KiBV1, StackedDrgWindow2KiBV1_2] {
        assert!(by_cuzk(proof, &replicas) == by_filecoin(proof, &replicas), "{proof:?}");
    }
    replicas.split_off(&2);
    let proof = StackedDrgWinning2KiBV1;
    assert!(by_cuzk(proof, &replicas) == by_filecoin(proof, &replicas));
}

/// The library reads its settings once, so this test runs itself again for each other value.
#[test]
fn every_shape_of_tree_gives_the_bytes_of_filecoins_library_whatever_rows_it_discards() {
    let setting = std::env::var(DISCARD).ok().map(|rows| rows.parse().unwrap());
    for circuit in ["wpost-8m", "wpost-512m", "wpost-32g", "wpost-64g", "winning-64g"] {
        let proof = id(circuit).post_proof();
        let sector = |discard| {
            let folder = tempfile::tempdir().unwrap();
            (BTreeMap::from([(1, challenged_sector(folder.path(), proof, discard))]), folder)
        };
        let (replicas, _folder) = sector(setting.unwrap_or(2));
        let expected = by_filecoin(proof, &replicas);
        assert!(by_cuzk(proof, &replicas) == expected, "{circuit}");
        // cuzk needs no setting, and reads what the library cannot.
        if setting.is_none() && circuit == "wpost-32g" {
            for discard in [0, 1, 3, 4] {
                assert!(by_cuzk(proof, &sector(discard).0) == expected, "{discard} rows");
            }
        }
    }
    let this_test = std::thread::current().name().unwrap().to_owned();
    for rows in ["0", "1"].into_iter().filter(|_| setting.is_none()) {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let output = command.args(["--exact", &this_test]).env(DISCARD, rows).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(said.contains("1 passed"), "{rows} rows: {said}");
    }
}
