//! Requests for every kind of proof, from small sectors that Filecoin's library really seals.

use cuzk_core::{Error, Result};
use filecoin_proofs::{SealPreCommitOutput, SectorShape2KiB, SectorUpdateConfig};
use filecoin_proofs_api::seal::{SealCommitPhase1Output, VanillaSealProof};
use filecoin_proofs_api::{
    ApiFeature, PrivateReplicaInfo, RegisteredPoStProof, RegisteredSealProof, SectorId, post,
};
use rand::Rng;
use rand_chacha::ChaCha8Rng;
use tempfile::TempDir;

use super::{Fallible, Sector};
use crate::registry::prover_id;
use crate::sparse::{random_node, seeded_rng};
use crate::{CircuitId, Kind, Submission, file};

/// A request that can be made from really sealed 2 KiB sectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sample {
    /// Interactive PoRep V1_1.
    Porep,
    /// Synthetic PoRep.
    SyntheticPorep,
    /// Non-interactive PoRep, of 13 partitions.
    NonInteractivePorep,
    /// WinningPoSt.
    WinningPost,
    /// WindowPoSt V1_2, for a full partition of two sectors.
    WindowPost,
    /// WindowPoSt V1, for a full partition of two sectors.
    WindowPostV1,
    /// WindowPoSt V1_2 for one sector, which has to be padded.
    ShortWindowPost,
    /// SnapDeals.
    Snap,
}

impl Sample {
    /// Every sample.
    pub const ALL: [Self; 8] = [
        Self::Porep,
        Self::SyntheticPorep,
        Self::NonInteractivePorep,
        Self::WinningPost,
        Self::WindowPost,
        Self::WindowPostV1,
        Self::ShortWindowPost,
        Self::Snap,
    ];

    /// The circuit that proves it.
    pub fn circuit(self) -> CircuitId {
        let kind = match self {
            Self::Porep | Self::SyntheticPorep | Self::NonInteractivePorep => Kind::Porep,
            Self::WinningPost => Kind::WinningPost,
            Self::WindowPost | Self::WindowPostV1 | Self::ShortWindowPost => Kind::WindowPost,
            Self::Snap => Kind::Snap,
        };
        CircuitId::numbered(kind, 0)
    }
}

/// Seals sectors of random data in a temporary folder, and gives the request file for `sample`.
///
/// The same arguments give the same bytes. Filecoin's library leaves a few KiB in its parent
/// cache, which is `FIL_PROOFS_PARENT_CACHE` or else `/var/tmp/filecoin-parents`.
pub fn seal(sample: Sample, miner: u64, sector: u64) -> Result<Vec<u8>> {
    use RegisteredPoStProof::*;
    use RegisteredSealProof::*;

    let mut sealer = Sealer { miner, sector, rng: seeded_rng(sample.circuit(), miner, sector) };
    let kind = sample.circuit().kind();
    match sample {
        Sample::Porep => sealer.porep(StackedDrg2KiBV1_1),
        Sample::SyntheticPorep => sealer.porep(StackedDrg2KiBV1_1_Feat_SyntheticPoRep),
        Sample::NonInteractivePorep => sealer.porep(StackedDrg2KiBV1_2_Feat_NonInteractivePoRep),
        Sample::WinningPost => sealer.post(kind, StackedDrgWinning2KiBV1, 1),
        Sample::WindowPost => sealer.post(kind, StackedDrgWindow2KiBV1_2, 2),
        Sample::WindowPostV1 => sealer.post(kind, StackedDrgWindow2KiBV1, 2),
        Sample::ShortWindowPost => sealer.post(kind, StackedDrgWindow2KiBV1_2, 1),
        Sample::Snap => sealer.snap(),
    }
    .map_err(not_sealed)
}

/// Seals one 2 KiB sector of random data. Gives a folder that holds its `replica` and `cache`,
/// and its `comm_r`.
#[doc(hidden)]
pub fn seal_sector(miner: u64, sector: u64) -> Result<(TempDir, [u8; 32])> {
    let rng = seeded_rng(Sample::Porep.circuit(), miner, sector);
    let sealed = Sealer { miner, sector, rng }
        .pre_commit(RegisteredSealProof::StackedDrg2KiBV1_1, sector.into())
        .map_err(not_sealed)?;
    Ok((sealed.files.folder, sealed.commitments.comm_r))
}

/// The request for an interactive PoRep of 8 MiB, whose trees have the same type as those of 2 KiB.
#[cfg(test)]
pub(crate) fn seal_8_mib(miner: u64, sector: u64) -> Result<Vec<u8>> {
    let rng = seeded_rng(Sample::Porep.circuit(), miner, sector);
    Sealer { miner, sector, rng }.porep(RegisteredSealProof::StackedDrg8MiBV1_1).map_err(not_sealed)
}

fn not_sealed(cause: impl std::fmt::Display) -> Error {
    Error::Input(format!("Filecoin's library could not seal a sector: {cause:#}"))
}

struct Sealed {
    files: Sector,
    ticket: [u8; 32],
    commitments: SealPreCommitOutput,
}

struct Sealer {
    miner: u64,
    sector: u64,
    rng: ChaCha8Rng,
}

impl Sealer {
    fn pre_commit(&mut self, proof: RegisteredSealProof, sector: SectorId) -> Fallible<Sealed> {
        let files = Sector::new(proof.as_v1_config(), &mut self.rng)?;
        let ticket = self.rng.r#gen();
        let labels = files.label::<SectorShape2KiB>(self.miner, sector.into(), ticket)?;
        let commitments = files.build_trees(labels)?;
        Ok(Sealed { files, ticket, commitments })
    }

    fn porep(&mut self, proof: RegisteredSealProof) -> Fallible<Vec<u8>> {
        let config = proof.as_v1_config();
        let prover = prover_id(self.miner);
        let sector = self.sector;
        let Sealed { files, ticket, commitments } = self.pre_commit(proof, sector.into())?;
        if proof.feature_enabled(ApiFeature::SyntheticPoRep) {
            filecoin_proofs::generate_synth_proofs::<_, SectorShape2KiB>(
                &config,
                files.cache(),
                files.replica(),
                prover,
                sector.into(),
                ticket,
                commitments.clone(),
                &files.pieces,
            )?;
        }
        let output = filecoin_proofs::seal_commit_phase1::<_, SectorShape2KiB>(
            &config,
            files.cache(),
            files.replica(),
            prover,
            sector.into(),
            ticket,
            self.rng.r#gen(),
            commitments,
            &files.pieces,
        )?;
        let bytes = proof.sector_size().into();
        let named_for_size = match bytes {
            filecoin_proofs::SECTOR_SIZE_8_MIB => VanillaSealProof::StackedDrg8MiBV1,
            _ => VanillaSealProof::StackedDrg2KiBV1,
        };
        let output = SealCommitPhase1Output {
            registered_proof: proof,
            vanilla_proofs: named_for_size(output.vanilla_proofs),
            comm_r: output.comm_r,
            comm_d: output.comm_d,
            replica_id: output.replica_id,
            seed: output.seed,
            ticket,
        };
        Ok(file::wrap(&file::to_json(&output), sector, bytes))
    }

    fn post(&mut self, kind: Kind, proof: RegisteredPoStProof, count: u64) -> Fallible<Vec<u8>> {
        let last = self.sector.checked_add(count - 1).ok_or("the sector number is too large")?;
        let sectors: Vec<_> = (self.sector..=last).map(SectorId::from).collect();
        let randomness = random_node(&mut self.rng).to_bytes_le();
        let prover = prover_id(self.miner);
        let mut submission = Submission {
            registered_proof: proof as u64,
            miner_id: self.miner,
            randomness: randomness.to_vec(),
            ..Submission::new(kind)
        };
        for (sector, leaves) in
            post::generate_fallback_sector_challenges(proof, &randomness, &sectors, prover)?
        {
            let Sealed { files, commitments, .. } =
                self.pre_commit(RegisteredSealProof::StackedDrg2KiBV1_1, sector)?;
            let replica =
                PrivateReplicaInfo::new(proof, commitments.comm_r, files.cache(), files.replica());
            let vanilla = post::generate_single_vanilla_proof(proof, sector, &replica, &leaves)?;
            submission.vanilla_proofs.push(vanilla);
        }
        Ok(submission.to_file())
    }

    fn snap(&mut self) -> Fallible<Vec<u8>> {
        let proof = RegisteredSealProof::StackedDrg2KiBV1_1;
        let config = SectorUpdateConfig::from_porep_config(&proof.as_v1_config());
        let Sealed { files: old, commitments, .. } = self.pre_commit(proof, self.sector.into())?;
        let new = Sector::new(proof.as_v1_config(), &mut self.rng)?;
        let encoded = new.encode::<SectorShape2KiB>(&old)?;
        let partitions = filecoin_proofs::generate_partition_proofs::<SectorShape2KiB>(
            config,
            commitments.comm_r,
            encoded.comm_r_new,
            encoded.comm_d_new,
            &old.replica(),
            &old.cache(),
            &new.replica(),
            &new.cache(),
        )?;
        let submission = Submission {
            miner_id: self.miner,
            comm_r_old: commitments.comm_r.to_vec(),
            comm_r_new: encoded.comm_r_new.to_vec(),
            comm_d_new: encoded.comm_d_new.to_vec(),
            vanilla_proofs: partitions.iter().map(file::to_bincode).collect(),
            ..Submission::new(Kind::Snap)
        };
        Ok(submission.to_file())
    }
}
