//! Which sectors `cuzk processor window_post` calls faulty, among sparse ones of 32 GiB.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::SystemTime;

use cuzk::filecoin::parts::Replica;
use serde_json::{Value, json};

use crate::sector_files::{RANDOMNESS, sparse_sector};
use crate::support::{MINER, Scratch, limit_open_files};

const TREE: &str = "sc-02-data-tree-r-last-5.dat";

/// A store as Damocles lays it out. Its sectors are links to one set of files.
struct Store {
    scratch: Scratch,
    sectors: BTreeMap<u64, Replica>,
}

impl Store {
    fn of(count: u64) -> Self {
        let scratch = Scratch::new();
        let model = sparse_sector(&scratch.path("model"), 32 << 30, 2, &BTreeMap::new());
        fs::create_dir_all(scratch.path("store/sealed")).unwrap();
        let sector = |number| {
            let [cache, file] = ["cache", "sealed"]
                .map(|kind| scratch.path(format!("store/{kind}/s-t0{MINER}-{number}")));
            fs::create_dir_all(&cache).unwrap();
            fs::hard_link(&model.file, &file).unwrap();
            for entry in fs::read_dir(&model.cache).unwrap().map(Result::unwrap) {
                fs::hard_link(entry.path(), cache.join(entry.file_name())).unwrap();
            }
            (number, Replica { cache, file, ..model })
        };
        Self { sectors: (1..=count).map(sector).collect(), scratch }
    }

    /// Spoils the first six sectors, each in its own way.
    fn spoil(&self) {
        let replace = |path: PathBuf, length| {
            fs::remove_file(&path).unwrap();
            File::create(path).unwrap().set_len(length).unwrap();
        };
        fs::remove_file(self.sectors[&1].cache.join(TREE)).unwrap();
        fs::remove_file(&self.sectors[&2].file).unwrap();
        fs::remove_dir_all(&self.sectors[&3].cache).unwrap();
        replace(self.sectors[&4].file.clone(), 1 << 20);
        replace(self.sectors[&5].cache.join(TREE), 1 << 20);
        replace(self.sectors[&6].cache.join(TREE), 9_586_976);
    }

    fn move_to_missing_mount(&mut self, number: u64) {
        let sector = self.sectors.get_mut(&number).unwrap();
        sector.cache = self.scratch.path(format!("unmounted/cache/{number}"));
        sector.file = self.scratch.path(format!("unmounted/sealed/{number}"));
    }

    fn files(&self) -> BTreeMap<PathBuf, (u64, SystemTime)> {
        let caches = self.sectors.values().flat_map(|it| fs::read_dir(&it.cache)).flatten();
        let entries = caches.chain(fs::read_dir(self.scratch.path("store/sealed")).unwrap());
        let facts = |entry: fs::DirEntry| {
            let facts = entry.metadata().unwrap();
            (entry.path(), (facts.len(), facts.modified().unwrap()))
        };
        entries.map(Result::unwrap).map(facts).collect()
    }

    /// The processor's answer, when it may have so many files open. It has no 32 GiB key.
    fn ask(&self, flags: &str, open_files: u64) -> Value {
        let replica = |(number, Replica { comm_r, cache, file }): (&u64, &Replica)| json!({ "sector_id": number, "comm_r": comm_r, "cache_dir": cache, "sealed_file": file });
        let task = json!({
            "miner_id": MINER, "proof_type": "StackedDrgWindow32GiBV1_2", "seed": RANDOMNESS,
            "replicas": Vec::from_iter(self.sectors.iter().map(replica)),
        });
        self.scratch.write("task", json!({ "id": 1, "task": task }).to_string());
        let mut command =
            self.scratch.command(&format!("processor window_post --backend cpu {flags}"));
        limit_open_files(&mut command, open_files);
        let output =
            command.stdin(File::open(self.scratch.path("task")).unwrap()).output().unwrap();
        let answer = str::from_utf8(&output.stdout).unwrap().lines().nth(1);
        serde_json::from_str(answer.unwrap_or_else(|| panic!("{output:?}"))).unwrap()
    }
}

fn only_the_bad_are_named_and_nothing_is_written(sectors: u64, open_files: u64) {
    let store = Store::of(sectors);
    store.spoil();
    let before = store.files();
    let answer = store.ask("", open_files);
    assert_eq!(answer["output"]["faults"], json!([1, 2, 3, 4, 5, 6]), "{answer}");
    assert!(store.files() == before);
}

#[test]
fn a_hundred_sectors_are_read_with_few_open_files() {
    only_the_bad_are_named_and_nothing_is_written(100, 48);
}

#[test]
#[ignore = "hashes for a minute"]
fn a_whole_partition_is_read_with_the_usual_limit_of_open_files() {
    only_the_bad_are_named_and_nothing_is_written(2349, 1024);
}

#[test]
fn sound_sectors_are_not_blamed_for_a_missing_key() {
    let answer = Store::of(3).ask("", 1024);
    assert!(answer["output"].is_null(), "{answer}");
    assert!(answer["err_msg"].as_str().unwrap().contains("no key file"), "{answer}");
}

#[test]
fn a_missing_mount_costs_its_own_sectors_unless_no_store_is_mounted() {
    let mut store = Store::of(3);
    store.move_to_missing_mount(2);
    let answer = store.ask("--read-timeout 5", 1024);
    assert_eq!(answer["output"]["faults"], json!([2]), "{answer}");

    store.move_to_missing_mount(1);
    store.move_to_missing_mount(3);
    let answer = store.ask("--read-timeout 1", 1024);
    assert!(answer["output"].is_null(), "{answer}");
    assert!(answer["err_msg"].as_str().unwrap().contains("is the storage mounted"), "{answer}");
}
