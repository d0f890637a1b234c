//! The calls of `filecoin-proofs-api`, with its names, arguments and results.

use std::collections::BTreeMap;
use std::path::Path;

use cuzk_core::{Error, Progress};
use filecoin_proofs::types::EmptySectorUpdateProof;
use filecoin_proofs_api::seal::{
    SealCommitPhase1Output, SealCommitPhase2Output, SealPreCommitPhase1Output,
    SealPreCommitPhase2Output,
};
use filecoin_proofs_api::{
    ChallengeSeed, Commitment, PartitionProofBytes, PartitionSnarkProof, PoStType,
    PrivateReplicaInfo, ProverId, RegisteredPoStProof, RegisteredUpdateProof, SectorId, SnarkProof,
};

use super::FilecoinProver;
use crate::registry::miner_of;
use crate::sectors::{PostTask, Replica, Submit};
use crate::trees::TreeBuilder;
use crate::{Kind, ProofError, Submission, file};

type PostProofs = Result<Vec<(RegisteredPoStProof, SnarkProof)>, ProofError>;

impl FilecoinProver {
    /// Pre-commit phase 2: turns `sealed` into the replica, and writes its trees to `cache`.
    ///
    /// Unlike the library's call, it may be made again after a failure, a kill or a success. It
    /// needs no key, and calls take turns.
    pub fn seal_pre_commit_phase2(
        &self,
        phase1_output: SealPreCommitPhase1Output,
        cache: impl AsRef<Path>,
        sealed: impl AsRef<Path>,
    ) -> Result<SealPreCommitPhase2Output, ProofError> {
        let _turn = self.building_trees.lock();
        let none = || ProofError::Trees(Error::Device("every device is set aside".to_owned()));
        let prover = self.scheduler.ordinary_prover().ok_or_else(none)?;
        TreeBuilder::new(prover, Progress::default())
            .seal_pre_commit_phase2(phase1_output, cache.as_ref(), sealed.as_ref())
            .map_err(ProofError::Trees)
    }

    /// Commit phase 2, for interactive, synthetic or non-interactive PoRep.
    pub fn seal_commit_phase2(
        &self,
        phase1_output: SealCommitPhase1Output,
        prover_id: ProverId,
        sector_id: SectorId,
    ) -> Result<SealCommitPhase2Output, ProofError> {
        let miner_id = miner_of(prover_id).ok_or_else(|| {
            ProofError::input("the prover id is not a miner's actor id in LEB128")
        })?;
        let submission = Submission {
            miner_id,
            sector_number: sector_id.into(),
            vanilla_proof: file::to_json(&phase1_output),
            ..Submission::new(Kind::Porep)
        };
        drop(phase1_output);
        Ok(SealCommitPhase2Output { proof: self.submit(&submission)? })
    }

    /// SnapDeals, from the vanilla proofs of all its partitions.
    pub fn generate_empty_sector_update_proof_with_vanilla(
        &self,
        registered_proof: RegisteredUpdateProof,
        vanilla_proofs: Vec<PartitionProofBytes>,
        comm_r_old: Commitment,
        comm_r_new: Commitment,
        comm_d_new: Commitment,
    ) -> Result<EmptySectorUpdateProof, ProofError> {
        let submission = Submission {
            registered_proof: registered_proof as u64,
            vanilla_proofs: vanilla_proofs.into_iter().map(|proof| proof.0).collect(),
            comm_r_old: comm_r_old.into(),
            comm_r_new: comm_r_new.into(),
            comm_d_new: comm_d_new.into(),
            ..Submission::new(Kind::Snap)
        };
        self.submit(&submission).map(EmptySectorUpdateProof)
    }

    /// WinningPoSt, from the challenged sector's files. Unlike the library's call it takes the
    /// kind of proof, which a `PrivateReplicaInfo` keeps to itself.
    pub fn generate_winning_post(
        &self,
        proof: RegisteredPoStProof,
        randomness: &ChallengeSeed,
        replicas: &BTreeMap<SectorId, PrivateReplicaInfo>,
        prover_id: ProverId,
    ) -> PostProofs {
        let task = task(PoStType::Winning, proof, randomness, prover_id)?;
        self.post(task, self.read(&task, replicas)?)
    }

    /// WinningPoSt, from the challenged sector's vanilla proof.
    pub fn generate_winning_post_with_vanilla(
        &self,
        proof: RegisteredPoStProof,
        randomness: &ChallengeSeed,
        prover_id: ProverId,
        vanilla_proofs: &[Vec<u8>],
    ) -> PostProofs {
        self.post(task(PoStType::Winning, proof, randomness, prover_id)?, vanilla_proofs.to_vec())
    }

    /// WindowPoSt of any number of partitions, from the sectors' files, which are read in
    /// parallel. Unlike the library's call it takes the kind of proof.
    pub fn generate_window_post(
        &self,
        proof: RegisteredPoStProof,
        randomness: &ChallengeSeed,
        replicas: &BTreeMap<SectorId, PrivateReplicaInfo>,
        prover_id: ProverId,
    ) -> PostProofs {
        let task = task(PoStType::Window, proof, randomness, prover_id)?;
        self.post(task, self.read(&task, replicas)?)
    }

    /// WindowPoSt of any number of partitions, from vanilla proofs in ascending order of sector.
    pub fn generate_window_post_with_vanilla(
        &self,
        proof: RegisteredPoStProof,
        randomness: &ChallengeSeed,
        prover_id: ProverId,
        vanilla_proofs: &[Vec<u8>],
    ) -> PostProofs {
        self.post(task(PoStType::Window, proof, randomness, prover_id)?, vanilla_proofs.to_vec())
    }

    /// One partition of a WindowPoSt, from the vanilla proofs of its own sectors.
    pub fn generate_single_window_post_with_vanilla(
        &self,
        proof: RegisteredPoStProof,
        randomness: &ChallengeSeed,
        prover_id: ProverId,
        vanilla_proofs: &[Vec<u8>],
        partition_index: usize,
    ) -> Result<PartitionSnarkProof, ProofError> {
        let count = vanilla_proofs.len();
        let most = proof.sector_count();
        if count > most {
            return Err(ProofError::input(format!(
                "a partition has at most {most} sectors, not {count}"
            )));
        }
        let first_partition = u32::try_from(partition_index)
            .map_err(|_| ProofError::input(format!("there is no partition {partition_index}")))?;
        let task =
            PostTask { first_partition, ..task(PoStType::Window, proof, randomness, prover_id)? };
        task.prove(self, vanilla_proofs.to_vec()).map(PartitionSnarkProof)
    }

    fn read(
        &self,
        task: &PostTask,
        replicas: &BTreeMap<SectorId, PrivateReplicaInfo>,
    ) -> Result<Vec<Vec<u8>>, ProofError> {
        let replica = |(&sector, info)| Ok((u64::from(sector), Replica::of(task.proof, info)?));
        self.reader.read(task, &replicas.iter().map(replica).collect::<Result<_, ProofError>>()?)
    }

    fn post(&self, task: PostTask, sectors: Vec<Vec<u8>>) -> PostProofs {
        Ok(vec![(task.proof, task.prove(self, sectors)?)])
    }
}

fn task(
    wanted: PoStType,
    proof: RegisteredPoStProof,
    randomness: &ChallengeSeed,
    prover_id: ProverId,
) -> Result<PostTask, ProofError> {
    if proof.typ() != wanted {
        return Err(ProofError::input(format!("{proof:?} is not a {wanted:?}PoSt")));
    }
    // No PoSt depends on its prover.
    let miner = miner_of(prover_id).unwrap_or_default();
    Ok(PostTask { proof, miner, randomness: *randomness, first_partition: 0 })
}
