//! A sector's files in a temporary folder, and the library's steps that change them.

#![allow(missing_docs, reason = "only cuzk's own tests use it")]

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use filecoin_proofs::types::EmptySectorUpdateEncoded;
use filecoin_proofs::{
    DefaultTreeHasher, MerkleTreeTrait, PieceInfo, PoRepConfig, SealPreCommitOutput,
    SealPreCommitPhase1Output, SectorShapeBase, SectorUpdateConfig, UnpaddedBytesAmount,
};
use filecoin_proofs_api::RegisteredSealProof;
use filecoin_proofs_api::seal::{self, Labels};
use rand::RngCore;
use tempfile::TempDir;

use super::Fallible;
use crate::registry::prover_id;
use crate::trees::Update;

/// Its unsealed data, its replica and its cache.
pub struct Sector {
    pub folder: TempDir,
    pub config: PoRepConfig,
    pub pieces: [PieceInfo; 1],
}

impl Sector {
    /// With data from `source`, a replica of zeros and an empty cache.
    pub fn new(config: PoRepConfig, source: &mut dyn RngCore) -> Fallible<Self> {
        let size = UnpaddedBytesAmount::from(config.sector_size);
        let mut data = vec![0; size.into()];
        let mut padded = Vec::new();
        source.fill_bytes(&mut data);
        let (piece, _) = filecoin_proofs::add_piece(&data[..], &mut padded, size, &[])?;
        let sector = Self { folder: tempfile::tempdir()?, config, pieces: [piece] };
        fs::write(sector.data(), padded)?;
        File::create(sector.replica())?.set_len(sector.config.sector_size.into())?;
        fs::create_dir(sector.cache())?;
        Ok(sector)
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn replica(&self) -> PathBuf {
        self.folder.path().join("replica")
    }

    pub fn cache(&self) -> PathBuf {
        self.folder.path().join("cache")
    }

    /// Pre-commit phase 1.
    pub fn label<T: MerkleTreeTrait + 'static>(
        &self,
        miner: u64,
        number: u64,
        ticket: [u8; 32],
    ) -> Fallible<SealPreCommitPhase1Output<T>> {
        Ok(filecoin_proofs::seal_pre_commit_phase1(
            &self.config,
            self.cache(),
            self.data(),
            self.replica(),
            prover_id(miner),
            number.into(),
            ticket,
            &self.pieces,
        )?)
    }

    /// Pre-commit phase 2.
    pub fn build_trees<T: MerkleTreeTrait + 'static>(
        &self,
        labels: SealPreCommitPhase1Output<T>,
    ) -> Fallible<SealPreCommitOutput> {
        let config = &self.config;
        Ok(filecoin_proofs::seal_pre_commit_phase2(config, labels, self.cache(), self.replica())?)
    }

    /// The same from the form that miners keep, for a sector of up to 512 MiB. Gives `comm_r`.
    pub fn pre_commit(&self, phase1: seal::SealPreCommitPhase1Output) -> Fallible<[u8; 32]> {
        let seal::SealPreCommitPhase1Output { labels, config, comm_d, .. } = phase1;
        let labels = SealPreCommitPhase1Output { labels: labels.try_into()?, config, comm_d };
        Ok(self.build_trees::<SectorShapeBase>(labels)?.comm_r)
    }

    /// Makes this the SnapDeals update of `old`.
    pub fn encode<T: MerkleTreeTrait<Hasher = DefaultTreeHasher> + 'static>(
        &self,
        old: &Self,
    ) -> Fallible<EmptySectorUpdateEncoded> {
        Ok(filecoin_proofs::encode_into::<T>(
            &SectorUpdateConfig::from_porep_config(&self.config),
            &self.replica(),
            &self.cache(),
            &old.replica(),
            &old.cache(),
            &self.data(),
            &self.pieces,
        )?)
    }

    /// The same arguments, for cuzk.
    pub fn update_of(&self, old: &Self) -> Update {
        Update {
            sector_bytes: self.config.sector_size.into(),
            new_replica: self.replica(),
            new_cache: self.cache(),
            old_replica: old.replica(),
            old_cache: old.cache(),
            data: self.data(),
            pieces: self.pieces.to_vec(),
        }
    }

    /// The length and a digest of the replica and of each file in the cache.
    pub fn files(&self) -> io::Result<Files> {
        let cached = fs::read_dir(self.cache())?.map(|entry| Ok(entry?.path()));
        let describe = |path: io::Result<PathBuf>| {
            let path = path?;
            let mut digest = blake2b_simd::Params::new().hash_length(16).to_state();
            let length = io::copy(&mut File::open(&path)?, &mut digest)?;
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            Ok((name, (length, digest.finalize().to_hex().to_string())))
        };
        cached.chain([Ok(self.replica())]).map(describe).collect()
    }

    /// Takes the sector back to where it was before its trees were built.
    pub fn undo_trees(&self) -> io::Result<()> {
        for name in self.files()?.into_keys().filter(|name| name != "replica") {
            if !name.contains("layer") && !name.contains("tree-d") {
                fs::remove_file(self.cache().join(name))?;
            }
        }
        fs::copy(self.data(), self.replica()).map(drop)
    }
}

pub type Files = BTreeMap<String, (u64, String)>;

/// A sector of up to 512 MiB after pre-commit phase 1, and what the library makes of it next.
pub struct Labelled {
    pub sector: Sector,
    pub phase1: seal::SealPreCommitPhase1Output,
    pub comm_r: [u8; 32],
    pub sealed_files: Files,
}

impl Labelled {
    pub fn new(proof: RegisteredSealProof, source: &mut dyn RngCore) -> Fallible<Self> {
        let sector = Sector::new(proof.as_v1_config(), source)?;
        let output = sector.label::<SectorShapeBase>(1000, 1, [7; 32])?;
        let named_for_size = match proof.sector_size().into() {
            filecoin_proofs::SECTOR_SIZE_2_KIB => Labels::StackedDrg2KiBV1,
            filecoin_proofs::SECTOR_SIZE_8_MIB => Labels::StackedDrg8MiBV1,
            _ => Labels::StackedDrg512MiBV1,
        };
        let phase1 = seal::SealPreCommitPhase1Output {
            registered_proof: proof,
            labels: named_for_size(output.labels),
            config: output.config,
            comm_d: output.comm_d,
        };
        let comm_r = sector.pre_commit(phase1.clone())?;
        let sealed_files = sector.files()?;
        sector.undo_trees()?;
        Ok(Self { sector, phase1, comm_r, sealed_files })
    }
}

/// New data for a sealed sector of up to 512 MiB, with its TreeD, and what the library makes of it.
pub struct Staged {
    pub sector: Sector,
    pub encoded: EmptySectorUpdateEncoded,
    pub encoded_files: Files,
}

impl Staged {
    pub fn new(old: &Sector, source: &mut dyn RngCore) -> Fallible<Self> {
        let sector = Sector::new(old.config.clone(), source)?;
        let encoded = sector.encode::<SectorShapeBase>(old)?;
        let encoded_files = sector.files()?;
        sector.undo_trees()?;
        Ok(Self { sector, encoded, encoded_files })
    }
}
