//! Folders of keys under Filecoin's file names, and whether the chain will accept their proofs.

use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use cuzk_core::{
    Destination, Error, Origin, Parameters, Progress, Prover, Relation, Result, Trapdoor,
    VerifyingKey, read_verifying_key, write_verifying_key,
};
use rand::RngCore;
use rand::rngs::OsRng;
use storage_proofs_core::parameter_cache::{PARAMETERS, ParameterData, SRS_PARAMETERS};

use crate::{CircuitId, Kind, Srs};

/// Where Lotus and Curio keep keys, and where Curio's proving daemon looks for them.
const PRODUCTION_FOLDERS: [&str; 2] = ["/var/tmp/filecoin-proof-parameters", "/data/zk/params"];
const SRS_FILE_NAME: &str = "v28-fil-inner-product-v1.srs";

/// Where a key came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// It matches Filecoin's manifest.
    Official,
    /// It does not, so the chain rejects its proofs.
    Development,
}

impl Provenance {
    /// What to tell the user at every use of such a key.
    pub fn warning(self) -> Option<&'static str> {
        (self == Self::Development).then_some(
            "this is a development key, not Filecoin's official one: the chain will reject its proofs",
        )
    }

    /// The manifest holds the first 16 bytes of a file's BLAKE2b-512, in hex.
    fn of(file: &[u8], entry: Option<&ParameterData>) -> Self {
        let digest = blake2b_simd::blake2b(file).to_hex();
        match entry {
            Some(entry) if entry.digest == digest[..32] => Self::Official,
            _ => Self::Development,
        }
    }
}

/// A folder of `.params`, `.vk` and `.srs` files, and of the prepared keys derived from them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyFolder {
    path: PathBuf,
    prepared_folder: PathBuf,
}

impl KeyFolder {
    /// The folder at `path`, which need not exist yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { prepared_folder: path.clone(), path }
    }

    /// The folder in `FIL_PROOFS_PARAMETER_CACHE`, or else the one where Lotus and Curio keep keys.
    pub fn from_env() -> Self {
        let named = env::var_os("FIL_PROOFS_PARAMETER_CACHE").filter(|path| !path.is_empty());
        Self::new(named.unwrap_or_else(|| PRODUCTION_FOLDERS[0].into()))
    }

    /// Keeps prepared keys in `path` and not beside the keys, whose folder may be read-only.
    pub fn with_prepared_folder(self, path: impl Into<PathBuf>) -> Self {
        Self { prepared_folder: path.into(), ..self }
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the proving key of `id` belongs.
    pub fn params_path(&self, id: CircuitId) -> PathBuf {
        self.path.join(id.params_file_name())
    }

    /// Where the verifying key of `id` belongs.
    pub fn vk_path(&self, id: CircuitId) -> PathBuf {
        self.path.join(id.vk_file_name())
    }

    /// Where the prepared key of `id` belongs.
    pub fn prepared_path(&self, id: CircuitId) -> PathBuf {
        self.prepared_folder.join(id.params_file_name() + ".prepared")
    }

    /// Opens the proving key of `id`, whose head must match the `.vk` file beside it.
    ///
    /// If there is a prepared key, it is attached with [`Parameters::with_prepared`]. A prover
    /// judges it when it loads the key, and does without one that is stale or damaged.
    pub fn open(&self, id: CircuitId) -> Result<(Parameters, Provenance)> {
        let (plain, provenance) = self.open_plain(id)?;
        let prepared = self.prepared_path(id);
        Ok((if is_taken(&prepared) { plain.with_prepared(prepared) } else { plain }, provenance))
    }

    /// As [`KeyFolder::open`], but leaves a prepared key out.
    pub fn open_plain(&self, id: CircuitId) -> Result<(Parameters, Provenance)> {
        let path = self.params_path(id);
        let parameters = Parameters::open(&path)?;
        let (key, provenance) = self.verifying_key(id)?;
        if *parameters.verifying_key() != key {
            return Err(Error::WrongKey {
                origin: Origin::File(path),
                cause: "its head differs from the .vk file beside it, so the two are not from one \
                        setup"
                    .to_owned(),
            });
        }
        Ok((parameters, provenance))
    }

    /// Reads the verifying key of `id`.
    pub fn verifying_key(&self, id: CircuitId) -> Result<(VerifyingKey, Provenance)> {
        let path = self.vk_path(id);
        let key = read_verifying_key(&path)?;
        Ok((key, Provenance::of(&read(&path)?, PARAMETERS.get(&id.vk_file_name()))))
    }

    /// Reads the reference string for aggregation, which all sector sizes share.
    pub fn srs(&self) -> Result<(Srs, Provenance)> {
        let path = self.path.join(SRS_FILE_NAME);
        let file = read(&path)?;
        let srs = Srs::read(&file)
            .map_err(|cause| Error::DamagedKey { origin: Origin::File(path.clone()), cause })?;
        Ok((srs, Provenance::of(&file, SRS_PARAMETERS.get(SRS_FILE_NAME))))
    }

    /// Makes the development key of `id` on `prover`, and writes its `.params` and `.vk` files.
    /// For PoRep it also writes an SRS, unless the folder has one.
    ///
    /// The secrets follow from `seed`, or are random. No file is overwritten, and the default
    /// production folders are refused. The circuit is recorded on the calling thread.
    pub async fn generate(
        &self,
        prover: &dyn Prover,
        id: CircuitId,
        seed: Option<u64>,
        progress: Progress,
    ) -> Result<Parameters> {
        let params_path = self.params_path(id);
        let vk_path = self.vk_path(id);
        self.check_not_production()?;
        if let Some(path) = [&params_path, &vk_path].into_iter().find(|path| is_taken(path)) {
            return Err(Error::KeyExists { path: path.clone() });
        }
        fs::create_dir_all(&self.path).map_err(|cause| Error::io(&self.path, cause))?;

        let trapdoor = seed.map_or_else(|| Trapdoor::random(OsRng), Trapdoor::from_seed);
        let destination = Destination::File(params_path);
        let key = prover.generate(Arc::new(id.shape()?), trapdoor, destination, progress).await?;
        write_verifying_key(key.verifying_key(), vk_path)?;
        if id.kind() == Kind::Porep {
            self.add_srs(&Srs::development(seed.unwrap_or_else(|| OsRng.next_u64())))?;
        }
        Ok(key)
    }

    /// Writes a development SRS, unless the folder has an SRS already or is a production one.
    pub fn add_srs(&self, srs: &Srs) -> Result<()> {
        self.check_not_production()?;
        let path = self.path.join(SRS_FILE_NAME);
        self.write_unless_taken(&path, &srs.to_bytes()).map_err(|cause| Error::io(&path, cause))
    }

    /// Refuses the default production folders, under any name, as a place for development keys.
    pub fn check_not_production(&self) -> Result<()> {
        self.check_not_in(&PRODUCTION_FOLDERS.map(Path::new))
    }

    fn check_not_in(&self, production: &[&Path]) -> Result<()> {
        let resolve = |path| resolve(path).map_err(|cause| Error::io(path, cause));
        let folder = resolve(&self.path)?;
        for production in production {
            if folder.starts_with(resolve(production)?) {
                return Err(Error::Input(format!(
                    "{production:?} is a production key folder, where a development key would be \
                     mistaken for Filecoin's; choose another folder"
                )));
            }
        }
        Ok(())
    }

    fn write_unless_taken(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::with_prefix_in(".cuzk-", &self.path)?;
        draft.write_all(bytes)?;
        // Keys are public, and temporary files are not.
        draft.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(path) {
            Err(refusal) if refusal.error.kind() != ErrorKind::AlreadyExists => Err(refusal.error),
            _ => Ok(()),
        }
    }
}

fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => Error::MissingKey { path: path.to_owned() },
        _ => Error::io(path, cause),
    })
}

/// Where `path` will be once it is created, with links and `..` followed.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_official_when_its_digest_is_in_the_manifest() {
        // The digest of "abc", from appendix A of RFC 7693.
        let digest = "ba80a53f981c4d0d6a2797b69f12f6e9".to_owned();
        let entry = ParameterData { cid: String::new(), digest, sector_size: 0 };
        assert_eq!(Provenance::of(b"abc", Some(&entry)), Provenance::Official);
        assert_eq!(Provenance::of(b"abd", Some(&entry)), Provenance::Development);
        assert_eq!(Provenance::of(b"abc", None), Provenance::Development);
        assert!(SRS_PARAMETERS.contains_key(SRS_FILE_NAME));
    }

    #[test]
    fn a_production_folder_is_refused_under_any_name() {
        let root = tempfile::tempdir().unwrap();
        let production = root.path().join("production");
        let allowed = |name| KeyFolder::new(root.path().join(name)).check_not_in(&[&production]);
        for name in ["production", "production/", "production/dev", "new/../production/."] {
            assert!(allowed(name).is_err(), "{name}");
        }
        fs::create_dir(&production).unwrap();
        std::os::unix::fs::symlink(&production, root.path().join("link")).unwrap();
        assert!(allowed("link").is_err());
        for name in ["production-dev", "link/../dev", "."] {
            assert!(allowed(name).is_ok(), "{name}");
        }
    }
}
