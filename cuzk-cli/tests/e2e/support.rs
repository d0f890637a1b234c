//! Running the binary in a scratch folder.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use cuzk::filecoin::{CircuitId, KeyFolder, Submission, fixture};
use rustix::process::{Resource, Rlimit, setrlimit};
use tempfile::TempDir;

use crate::fakes::Fake;

pub const MINER: u64 = 1000;

pub fn id(name: &str) -> CircuitId {
    name.parse().unwrap()
}

pub fn submission(circuit: &str, sector: u64) -> Submission {
    let file = fixture(id(circuit), MINER, sector).unwrap();
    Submission::from_file(&file, Some(MINER), None).unwrap()
}

/// The `.params` and `.vk` files of each circuit that a test has asked for.
static KEYS: Mutex<BTreeMap<CircuitId, [Vec<u8>; 2]>> = Mutex::new(BTreeMap::new());

pub struct Scratch {
    folder: TempDir,
    /// Stands before the OpenCL driver. Without it, the binary sees no OpenCL device.
    pub opencl: Option<Fake>,
}

pub struct Printed {
    pub out: String,
    pub err: String,
}

impl Scratch {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), opencl: None }
    }

    /// With the key in `keys`, and a request for it in `request`.
    pub fn with_key() -> Self {
        let scratch = Self::new();
        scratch.add_key("wpost-2k");
        scratch.write("request", submission("wpost-2k", 1).to_file());
        scratch
    }

    /// The same, with two PoCL devices for cards.
    pub fn with_cards() -> Self {
        Self { opencl: Some(Fake::opencl()), ..Self::with_key() }
    }

    pub fn add_key(&self, circuit: &str) {
        let files = |keys: KeyFolder| [keys.params_path(id(circuit)), keys.vk_path(id(circuit))];
        let generate = || {
            let scratch = Self::new();
            scratch.succeeds(&format!("params generate {circuit} --dir keys --seed 1"));
            files(scratch.keys()).map(|path| fs::read(path).unwrap())
        };
        let mut keys = KEYS.lock().unwrap();
        let contents = keys.entry(id(circuit)).or_insert_with(generate);
        fs::create_dir_all(self.path("keys")).unwrap();
        files(self.keys()).iter().zip(contents).for_each(|(path, bytes)| self.write(path, bytes));
    }

    /// The key, with the first two points of H swapped. Each is still on the curve.
    pub fn subtly_wrong_key(&self) -> Vec<u8> {
        let mut key = self.read(self.params_path());
        key[self.read(self.vk_path()).len() + 4..][..192].rotate_left(96);
        key
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn keys(&self) -> KeyFolder {
        KeyFolder::new(self.path("keys"))
    }

    pub fn params_path(&self) -> PathBuf {
        self.keys().params_path(id("wpost-2k"))
    }

    pub fn vk_path(&self) -> PathBuf {
        self.keys().vk_path(id("wpost-2k"))
    }

    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// The binary with the words of `line`, seeing no GPU and none of the user's settings.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cuzk"));
        command.args(line.split_whitespace()).current_dir(self.path(""));
        command.env("CUDA_VISIBLE_DEVICES", "");
        command.env("FIL_PROOFS_PARAMETER_CACHE", self.path("keys"));
        match &self.opencl {
            // The user's cache is kept, since the kernels take minutes to compile.
            Some(fake) => command
                .env("OPENCL_DYLIB_PATH", &fake.library)
                .env("POCL_DEVICES", "pthread pthread"),
            None => command
                .env("OCL_ICD_VENDORS", self.path("none.icd"))
                .env("XDG_CACHE_HOME", self.path("cache")),
        };
        // So that no test can reach the real gateway.
        command.env("IPFS_GATEWAY", "none").env("NO_PROXY", "*");
        command.env_remove("RUST_LOG").env_remove("CUZK_GPU_THREADS").env_remove("NOTIFY_SOCKET");
        command
    }

    pub fn run(&self, line: &str, code: i32) -> Printed {
        let output = self.command(line).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        assert_eq!(output.status.code(), Some(code), "cuzk {line}\n{out}{err}");
        assert!(!err.contains("panicked"), "cuzk {line}\n{err}");
        Printed { out, err }
    }

    pub fn succeeds(&self, line: &str) -> Printed {
        self.run(line, 0)
    }

    /// Expects one message, last, that has each of `words`; and no new file.
    #[track_caller]
    pub fn fails(&self, line: &str, words: &[&str]) {
        let before = self.listing();
        let Printed { out, err } = self.run(line, 1);
        let (_, message) = err.split_once("error: ").expect("an error message");
        assert!(words.iter().all(|word| message.contains(word)), "{words:?} in {message}");
        assert!(!message.contains("\nerror: "), "{err}");
        assert_eq!((out.as_str(), self.listing()), ("", before));
    }

    fn listing(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("")).unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    }
}

pub fn limit_open_files(command: &mut Command, most: u64) {
    let limit = Rlimit { current: Some(most), maximum: Some(most) };
    // SAFETY: the child makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
}
