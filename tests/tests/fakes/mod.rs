//! Libraries that stand in for a card's driver or a disk, built with the C compiler when a test needs them.

#![allow(dead_code, reason = "each test program uses a part")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cuzk_core::Result;
use tempfile::TempDir;

/// A library, and the folder of settings that steer it in any process.
pub struct Fake {
    pub library: PathBuf,
    folder: TempDir,
}

impl Fake {
    /// A `libcuda.so.1`, for `LD_LIBRARY_PATH` or to be loaded before the real one is looked for.
    pub fn cuda() -> Self {
        Self::build("libcuda.so.1", include_str!("cuda.c"), &["-Wl,-soname,libcuda.so.1"])
    }

    /// For `OPENCL_DYLIB_PATH`. What it does not define is found in the real library.
    pub fn opencl() -> Self {
        let linking = ["-Wl,--no-as-needed", "-l:libOpenCL.so.1", "-ldl"];
        Self::build("fake-opencl.so", include_str!("opencl.c"), &linking)
    }

    /// For `LD_PRELOAD`.
    pub fn disk() -> Self {
        Self::build("fake-disk.so", include_str!("disk.c"), &["-ldl"])
    }

    fn build(name: &str, source: &str, linking: &[&str]) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let fake = Self { library: folder.path().join(name), folder };
        fs::write(fake.folder().join("control.h"), include_str!("control.h")).unwrap();
        fs::write(fake.folder().join("fake.c"), source).unwrap();
        fs::create_dir(fake.settings()).unwrap();
        let mut cc = Command::new("cc");
        cc.current_dir(fake.folder()).args(["-shared", "-fPIC", "fake.c", "-o", name]);
        cc.arg(format!("-DCONTROL={:?}", fake.settings())).args(linking);
        assert!(cc.status().unwrap().success(), "{cc:?}");
        fake
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn settings(&self) -> PathBuf {
        self.folder().join("settings")
    }

    pub fn set(&self, name: &str, value: i64) {
        fs::write(self.settings().join(name), value.to_string()).unwrap();
    }

    /// Makes the next call of `function` give `code`.
    pub fn fail_once(&self, function: &str, code: i64) {
        self.set(&format!("{function}.once"), code);
    }

    pub fn reset(&self) {
        fs::remove_dir_all(self.settings()).unwrap();
        fs::create_dir(self.settings()).unwrap();
    }
}

/// The error of a call whose value cannot be printed.
#[track_caller]
pub fn error_of<T>(result: Result<T>) -> cuzk_core::Error {
    result.err().expect("the call should fail")
}
