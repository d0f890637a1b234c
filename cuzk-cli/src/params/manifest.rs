//! A key folder against Filecoin's manifest: `cuzk params list`, `check` and `fetch`.

use std::io::ErrorKind;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use cuzk::Error;
use cuzk::filecoin::{CircuitId, KeyFolder, Kind, Provenance};
use storage_proofs_core::parameter_cache::{PARAMETERS, SRS_PARAMETERS};

use super::digests::{digest, remember};
use super::download::{Downloader, Entry};
use super::prepare;
use crate::terminal::say;

/// One circuit, or the four of a sector size.
#[derive(Clone)]
pub struct Circuits(pub Vec<CircuitId>);

impl FromStr for Circuits {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_lowercase().replace(' ', "");
        let size = text.trim_end_matches(['i', 'b']);
        let is_named = |id: &CircuitId| {
            let name = id.to_string();
            let own = name.rsplit('-').next().unwrap_or_default();
            // No two sizes have the same number, so the unit may be left out.
            let number = own.trim_end_matches(char::is_alphabetic);
            name == text || own == size || number == text || id.sector_size().to_string() == size
        };
        let ids: Vec<_> = CircuitId::all().filter(is_named).collect();
        ensure!(
            !ids.is_empty(),
            "give a circuit such as porep-32g, or a size: 2KiB, 8MiB, 512MiB, 32GiB or 64GiB"
        );
        Ok(Self(ids))
    }
}

impl Circuits {
    /// Each of the circuits named, once.
    fn named(circuits: &[Self]) -> Vec<CircuitId> {
        CircuitId::all().filter(|id| circuits.iter().any(|named| named.0.contains(id))).collect()
    }
}

fn key_files(folder: &KeyFolder, ids: &[CircuitId]) -> Result<Vec<Entry>> {
    let names = ids.iter().flat_map(|id| {
        [(format!("{id} .vk"), id.vk_file_name()), (format!("{id} .params"), id.params_file_name())]
    });
    let entry = |(label, name): (String, String)| {
        let data = PARAMETERS.get(&name).with_context(|| format!("the manifest lacks {name}"))?;
        Ok(Entry { label, path: folder.path().join(name), data })
    };
    names.map(entry).collect()
}

fn srs_files(folder: &KeyFolder) -> impl Iterator<Item = Entry> {
    let label = || "aggregation .srs".to_owned();
    let entry = move |(name, data)| Entry { label: label(), path: folder.path().join(name), data };
    SRS_PARAMETERS.iter().map(entry)
}

/// What is wrong with a file, if anything.
fn fault(Entry { label, path, data }: &Entry) -> Option<String> {
    match digest(path, label) {
        Ok(digest) if digest == data.digest => None,
        Ok(digest) => Some(format!("not Filecoin's: {path:?} hashes to {digest}")),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Some(format!("missing: {path:?}")),
        Err(cause) => Some(format!("cannot read {path:?}: {cause}")),
    }
}

pub fn list(folder: &KeyFolder) -> Result<()> {
    let path = folder.path();
    path.read_dir()
        .with_context(|| format!("cannot read {path:?}; name a folder with --params"))?;
    say(path.display());
    for id in CircuitId::all() {
        let state = match folder.open(id) {
            Ok((key, provenance)) => {
                let whose =
                    if provenance == Provenance::Official { "official" } else { "development" };
                let form = match key.prepared_path().map(|_| prepare::known_fault(id, &key)) {
                    None => String::new(),
                    Some(None) => ", prepared".to_owned(),
                    Some(Some(cause)) => format!("; its prepared key cannot be used: {cause}"),
                };
                format!("{whose}, {}{form}", ByteSize(key.size()))
            }
            Err(Error::MissingKey { path }) if path == folder.params_path(id) => {
                "missing".to_owned()
            }
            Err(error) => error.to_string(),
        };
        say(format_args!("  {:<14}{state}", id.to_string()));
    }
    Ok(())
}

/// Checks the keys of `circuits` or, if there are none, whichever files the folder has.
pub fn check(folder: &KeyFolder, circuits: &[Circuits]) -> Result<()> {
    let ids =
        if circuits.is_empty() { CircuitId::all().collect() } else { Circuits::named(circuits) };
    let mut files = key_files(folder, &ids)?;
    if circuits.is_empty() {
        files.extend(srs_files(folder));
        files.retain(|file| file.path.symlink_metadata().is_ok());
    }
    let path = folder.path();
    ensure!(!files.is_empty(), "there are no key files in {path:?}; name a folder with --params");
    let mut wrong = 0;
    for file in &files {
        let fault = fault(file).inspect(|_| wrong += 1);
        say(format_args!("{:<22}{}", file.label, fault.as_deref().unwrap_or("ok")));
    }
    let mut to_prepare = Vec::new();
    for id in ids {
        if let Ok((key, _)) = folder.open(id)
            && key.prepared_path().is_some()
        {
            let fault = prepare::find_fault(id, &key).inspect(|_| to_prepare.push(id.to_string()));
            let state = fault.map_or("ok".to_owned(), |cause| format!("cannot be used: {cause}"));
            say(format_args!("{:<22}{state}", format!("{id} .prepared")));
        }
    }
    ensure!(
        wrong == 0,
        "{wrong} of {} files are missing, damaged or development keys; `cuzk params fetch` gets \
         Filecoin's, once any development key is moved away",
        files.len()
    );
    ensure!(
        to_prepare.is_empty(),
        "a prepared key cannot be used; run `cuzk params prepare {}`",
        to_prepare.join(" ")
    );
    Ok(())
}

/// Downloads whichever files of `circuits` are missing or damaged. PoRep comes with the SRS.
pub fn fetch(folder: &KeyFolder, circuits: &[Circuits]) -> Result<()> {
    let ids = Circuits::named(circuits);
    for &id in &ids {
        if let Ok((_, Provenance::Development)) = folder.open(id) {
            let path = folder.path();
            bail!("{path:?} has a development key for {id}; name another folder with --params");
        }
    }
    let mut files = key_files(folder, &ids)?;
    files.extend(srs_files(folder).filter(|_| ids.iter().any(|id| id.kind() == Kind::Porep)));
    let keep = |file: &Entry| {
        if let Ok(about) = file.path.metadata() {
            remember(&file.path, &about, &file.data.digest);
        }
        say(format_args!("{:<22}fetched", file.label));
    };
    let gateways = std::env::var_os("IPFS_GATEWAY").unwrap_or_default();
    let mut downloader = Downloader::new(&gateways.to_string_lossy())?;
    downloader.fetch(folder.path(), &files, |file| fault(file).is_some(), keep)?;
    say(format_args!("All {} files in {:?} match Filecoin's manifest", files.len(), folder.path()));
    Ok(())
}
