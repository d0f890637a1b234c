//! Filecoin's library judges every file.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuzk_core::backend::Node;
use cuzk_core::{Error, Groth16};
use filecoin_proofs::{
    DefaultTreeHasher, LAYERS, MerkleTreeTrait, PoRepConfig, SectorShapeSub2, SectorShapeSub8,
    SectorShapeTop2,
};
use filecoin_proofs_api::{ApiVersion, RegisteredSealProof};
use rand::rngs::mock::StepRng;
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::layout::Layout;
use super::*;
use crate::reference::{Files, Labelled, Sector, Staged};
use crate::registry::SEAL_PROOFS;
use crate::{FilecoinProver, KeyFolder};

const SMALL: RegisteredSealProof = RegisteredSealProof::StackedDrg2KiBV1_1;

fn cpu() -> Arc<dyn Prover> {
    Arc::new(Groth16::new(cuzk_cpu::Cpu::default()).unwrap())
}

fn builder() -> TreeBuilder {
    TreeBuilder::new(cpu(), Progress::default())
}

fn random() -> impl RngCore {
    ChaCha8Rng::seed_from_u64(1)
}

fn files(sector: &Sector) -> Files {
    sector.files().unwrap()
}

fn seal(builder: &TreeBuilder, it: &Labelled) -> cuzk_core::Result<[u8; 32]> {
    let Labelled { sector, phase1, .. } = it;
    Ok(builder.seal_pre_commit_phase2(phase1.clone(), &sector.cache(), &sector.replica())?.comm_r)
}

fn sealed() -> Labelled {
    let labelled = Labelled::new(SMALL, &mut random()).unwrap();
    seal(&builder(), &labelled).unwrap();
    labelled
}

fn flip(path: &Path, offset: u64) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ 1], offset).unwrap();
}

/// Loses the files of TreeR, of which one is left damaged, and has them rebuilt.
fn check_rebuild(builder: &TreeBuilder, sector: &Sector) {
    let before = files(sector);
    let names = before.keys().filter(|name| name.contains("tree-r-last"));
    for (index, path) in names.map(|name| sector.cache().join(name)).enumerate() {
        if index == 0 { fs::write(path, "damaged") } else { fs::remove_file(path) }.unwrap();
    }
    builder.rebuild_replica_tree(&sector.replica(), &sector.cache()).unwrap();
    assert_eq!(files(sector), before);
}

/// With TreeD in place, as Damocles has it, and then without.
fn check_update(builder: &TreeBuilder, old: &Sector, staged: &Staged) {
    let old_files = files(old);
    for _ in 0..2 {
        let ours = builder.encode_update(&staged.sector.update_of(old)).unwrap();
        assert_eq!(files(&staged.sector), staged.encoded_files);
        assert_eq!(ours.comm_r_new, staged.encoded.comm_r_new);
        assert_eq!(ours.comm_r_last_new, staged.encoded.comm_r_last_new);
        assert_eq!(ours.comm_d_new, staged.encoded.comm_d_new);
        fs::remove_file(layout::path(&staged.sector.cache(), layout::TREE_D)).unwrap();
    }
    check_rebuild(builder, &staged.sector);
    assert_eq!(files(old), old_files);
}

fn check_whole_life(proof: RegisteredSealProof, data: &mut dyn RngCore) {
    let builder = builder();
    let labelled = Labelled::new(proof, data).unwrap();
    for run in ["first", "second"] {
        assert_eq!(seal(&builder, &labelled).unwrap(), labelled.comm_r, "{proof:?}");
        assert_eq!(files(&labelled.sector), labelled.sealed_files, "{proof:?}, {run} run");
    }
    check_rebuild(&builder, &labelled.sector);
    check_update(&builder, &labelled.sector, &Staged::new(&labelled.sector, data).unwrap());
}

#[test]
fn every_proof_type_gets_filecoins_files_at_2_kib_with_data_and_without() {
    for &proof in SEAL_PROOFS.iter().step_by(5) {
        check_whole_life(proof, &mut random());
        check_whole_life(proof, &mut StepRng::new(0, 0));
    }
}

#[test]
fn the_files_are_filecoins_at_8_mib() {
    check_whole_life(RegisteredSealProof::StackedDrg8MiBV1_1, &mut random());
}

#[test]
#[ignore = "Filecoin's library takes minutes"]
fn the_files_are_filecoins_at_512_mib() {
    check_whole_life(RegisteredSealProof::StackedDrg512MiBV1_1, &mut random());
}

fn check_compound<T: MerkleTreeTrait<Hasher = DefaultTreeHasher> + 'static>(
    bytes: u64,
    layers: usize,
) {
    // No other test has a sector of this size.
    LAYERS.write().unwrap().insert(bytes, layers);
    let config = PoRepConfig::new_groth16(bytes, [9; 32], ApiVersion::V1_2_0);
    let data = &mut random();
    let sector = Sector::new(config.clone(), data).unwrap();
    let phase1 = sector.label::<T>(1000, 1, [7; 32]).unwrap();
    let stores = phase1.labels.labels.clone();
    assert_eq!(stores.len(), layers);
    let expected = sector.build_trees(phase1).unwrap();
    let expected_files = files(&sector);
    sector.undo_trees().unwrap();

    let builder = builder();
    let layout = Layout::of(bytes).unwrap();
    let comm_r =
        builder.seal(layout, &stores, &expected.comm_d, &sector.cache(), &sector.replica());
    assert_eq!(comm_r.unwrap(), expected.comm_r);
    assert_eq!(files(&sector), expected_files);
    check_rebuild(&builder, &sector);

    let new = Sector::new(config, data).unwrap();
    let encoded = new.encode::<T>(&sector).unwrap();
    let encoded_files = files(&new);
    new.undo_trees().unwrap();
    check_update(&builder, &sector, &Staged { sector: new, encoded, encoded_files });
}

#[test]
fn the_shapes_of_32_and_64_gib_get_filecoins_files_with_eleven_layers() {
    check_compound::<SectorShapeSub2>(4 << 10, 11);
    check_compound::<SectorShapeSub8>(16 << 10, 11);
    check_compound::<SectorShapeTop2>(32 << 10, 11);
}

#[test]
#[ignore = "Filecoin's library takes a minute"]
fn a_tree_with_several_files_of_several_chunks_gets_filecoins_files() {
    check_compound::<SectorShapeSub2>(16 << 20, 11);
}

#[test]
fn the_prover_has_the_librarys_call() {
    let Labelled { sector, phase1, comm_r, sealed_files } =
        Labelled::new(SMALL, &mut random()).unwrap();
    let prover = FilecoinProver::new(cpu(), KeyFolder::new("no keys")).unwrap();
    let output = prover.seal_pre_commit_phase2(phase1.clone(), sector.cache(), sector.replica());
    let output = output.unwrap();
    assert_eq!(output.registered_proof, SMALL);
    assert_eq!(output.comm_r, comm_r);
    assert_eq!(output.comm_d, phase1.comm_d);
    assert_eq!(files(&sector), sealed_files);
}

#[test]
fn a_file_that_the_library_has_encoded_twice_is_put_right() {
    let labelled = sealed();
    let sector = &labelled.sector;
    assert_ne!(sector.pre_commit(labelled.phase1.clone()).unwrap(), labelled.comm_r);
    assert_eq!(seal(&builder(), &labelled).unwrap(), labelled.comm_r);
    assert_eq!(files(sector), labelled.sealed_files);
}

#[track_caller]
fn check_refused<T>(sector: &Sector, cause: &str, attempt: impl FnOnce() -> cuzk_core::Result<T>) {
    let before = files(sector);
    let refusal = attempt().err().expect("it should be refused").to_string();
    assert!(refusal.contains(cause), "{refusal}");
    assert_eq!(files(sector), before, "{refusal}");
}

#[test]
fn bad_inputs_are_named_and_nothing_is_changed() {
    fn cached(it: &Labelled, id: &str) -> std::path::PathBuf {
        layout::path(&it.sector.cache(), id)
    }
    fn cut(path: &Path) {
        File::options().write(true).open(path).unwrap().set_len(2016).unwrap();
    }
    type Spoil = fn(&mut Labelled);
    let cases: [(&str, Spoil); 10] = [
        ("layer-1.dat", |it| fs::remove_file(cached(it, "layer-1")).unwrap()),
        ("layer-2.dat\" has 2016 bytes", |it| cut(&cached(it, "layer-2"))),
        ("tree-d.dat", |it| fs::remove_file(cached(it, "tree-d")).unwrap()),
        ("tree-d.dat\" has 2016 bytes", |it| cut(&cached(it, "tree-d"))),
        ("replica\" has 2016 bytes", |it| cut(&it.sector.replica())),
        ("its root is not the task's comm_d", |it| it.phase1.comm_d[0] ^= 1),
        ("is another sector's", |it| flip(&it.sector.replica(), 0)),
        ("does not hash to the task's comm_d", |it| {
            [cached(it, "tree-d"), it.sector.replica()].iter().for_each(|path| flip(path, 100))
        }),
        ("impossible node", |it| {
            fs::write(cached(it, "layer-2"), [0xff; 2048]).unwrap();
        }),
        ("does not list the 11 layers", |it| {
            it.phase1.registered_proof = RegisteredSealProof::StackedDrg32GiBV1_1
        }),
    ];
    let builder = builder();
    for (cause, spoil) in cases {
        let mut labelled = Labelled::new(SMALL, &mut random()).unwrap();
        spoil(&mut labelled);
        check_refused(&labelled.sector, cause, || seal(&builder, &labelled));
    }
}

#[test]
fn an_update_refuses_other_data_and_never_writes_over_its_inputs() {
    let old = sealed().sector;
    let staged = Staged::new(&old, &mut StepRng::new(1, 3)).unwrap().sector;
    let builder = builder();
    let good = staged.update_of(&old);
    let attempt = |cause, update: Update| {
        check_refused(&old, cause, || {
            check_refused(&staged, cause, || builder.encode_update(&update));
            builder.encode_update(&update)
        });
    };
    attempt("would destroy", Update { new_replica: old.replica(), ..good.clone() });
    attempt("would destroy", Update { new_cache: old.cache().join("."), ..good.clone() });
    attempt("is not the task's comm_d", Update { pieces: old.pieces.to_vec(), ..good.clone() });
    flip(&staged.data(), 5);
    attempt("does not hash to the task's comm_d", good.clone());
    fs::remove_file(layout::path(&staged.cache(), layout::TREE_D)).unwrap();
    attempt("does not hold the task's pieces", good);
}

#[test]
fn a_tree_is_rebuilt_without_t_aux_but_never_from_a_damaged_replica() {
    let sector = sealed().sector;
    let builder = builder();
    let rebuild = || builder.rebuild_replica_tree(&sector.replica(), &sector.cache());
    fs::write(sector.cache().join("t_aux"), [0xff; 9]).unwrap();
    check_refused(&sector, "t_aux\" is damaged", rebuild);
    fs::remove_file(sector.cache().join("t_aux")).unwrap();
    check_rebuild(&builder, &sector);
    flip(&sector.replica(), 2000);
    check_refused(&sector, "nothing was replaced", rebuild);
    fs::write(sector.replica(), [0; 2047]).unwrap();
    check_refused(&sector, "not a whole replica", rebuild);
}

/// A builder whose device does `fault` to the result of its call with that number.
fn faulty_builder(
    call: usize,
    fault: fn(Vec<Node>) -> cuzk_core::Result<Vec<Node>>,
) -> TreeBuilder {
    let good = builder();
    let device = good.hasher.0;
    let calls = AtomicUsize::new(0);
    let hasher = Hasher(Box::new(move |poseidon, grouping, nodes, digests| {
        let digests = device(poseidon, grouping, nodes, digests)?;
        if calls.fetch_add(1, Ordering::Relaxed) == call { fault(digests) } else { Ok(digests) }
    }));
    TreeBuilder { hasher, ..good }
}

/// A 2 KiB sector takes two rows of TreeR, the columns, and two rows of TreeC.
const CALLS: usize = 5;

#[test]
fn a_wrong_hash_in_any_row_is_caught_and_no_tree_is_kept() {
    let labelled = Labelled::new(SMALL, &mut random()).unwrap();
    let names = || files(&labelled.sector).into_keys().collect::<Vec<_>>();
    let before = names();
    let wrong = |mut digests: Vec<Node>| {
        digests[0][0] ^= 1;
        Ok(digests)
    };
    for call in 0..CALLS {
        assert!(matches!(seal(&faulty_builder(call, wrong), &labelled), Err(Error::Device(_))));
        assert_eq!(names(), before);
    }
    seal(&faulty_builder(CALLS, wrong), &labelled).unwrap();
    assert_eq!(files(&labelled.sector), labelled.sealed_files);
}

#[test]
fn a_card_that_is_full_for_a_while_fails_nothing() {
    let labelled = Labelled::new(SMALL, &mut random()).unwrap();
    let full = |_| Err(Error::OutOfDeviceMemory { needed: 2, free: 1 });
    seal(&faulty_builder(2, full), &labelled).unwrap();
    assert_eq!(files(&labelled.sector), labelled.sealed_files);
}

#[test]
fn runs_on_one_sector_take_turns() {
    let labelled = Labelled::new(SMALL, &mut random()).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(seal(&builder(), &labelled).unwrap(), labelled.comm_r));
        }
    });
    assert_eq!(files(&labelled.sector), labelled.sealed_files);
}
