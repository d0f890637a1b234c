//! The tasks of Damocles 4235a895, as they are serialised.
//!
//! vc-processors has its own, but only with its provers, and of a Filecoin library that is older
//! than the proof types in use.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use vc_processors::core::Task;

pub type Commitment = [u8; 32];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pc2 {
    /// As Filecoin's library wrote it.
    pub pc1out: Value,
    pub cache_dir: PathBuf,
    pub sealed_file: PathBuf,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Pc2Output {
    pub registered_proof: String,
    pub comm_r: Commitment,
    pub comm_d: Commitment,
}

impl Task for Pc2 {
    const STAGE: &'static str = "pc2";
    type Output = Pc2Output;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SnapEncode {
    pub registered_proof: String,
    pub new_replica_path: PathBuf,
    pub new_cache_path: PathBuf,
    pub sector_path: PathBuf,
    pub sector_cache_path: PathBuf,
    pub staged_data_path: PathBuf,
    pub piece_infos: Vec<Value>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapEncodeOutput {
    pub comm_r_new: Commitment,
    pub comm_r_last_new: Commitment,
    pub comm_d_new: Commitment,
}

impl Task for SnapEncode {
    const STAGE: &'static str = "snap_encode";
    type Output = SnapEncodeOutput;
}

/// A sector that is ready for both, and the outputs of Filecoin's library.
#[derive(Deserialize)]
pub struct TreeTasks {
    pub pc2: Pc2,
    pub pc2_output: Pc2Output,
    pub snap_encode: SnapEncode,
    pub snap_encode_output: SnapEncodeOutput,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct C2 {
    /// As Filecoin's library wrote it.
    pub c1out: Box<RawValue>,
    pub prover_id: [u8; 32],
    pub sector_id: u64,
    pub miner_id: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct C2Output {
    pub proof: Vec<u8>,
}

impl Task for C2 {
    const STAGE: &'static str = "c2";
    type Output = C2Output;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SnapProve {
    pub registered_proof: String,
    #[serde(rename = "vannilla_proofs")]
    pub vanilla_proofs: Vec<Vec<u8>>,
    pub comm_r_old: Commitment,
    pub comm_r_new: Commitment,
    pub comm_d_new: Commitment,
}

impl Task for SnapProve {
    const STAGE: &'static str = "snap_prove";
    type Output = Vec<u8>;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Replica {
    pub sector_id: u64,
    pub comm_r: Commitment,
    pub cache_dir: PathBuf,
    pub sealed_file: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Post {
    pub miner_id: u64,
    pub proof_type: String,
    pub replicas: Vec<Replica>,
    pub seed: [u8; 32],
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WindowPost(pub Post);

#[derive(Debug, Serialize, Deserialize)]
pub struct WindowPostOutput {
    /// In base64.
    pub proofs: Vec<String>,
    pub faults: Vec<u64>,
}

impl Task for WindowPost {
    const STAGE: &'static str = "window_post";
    type Output = WindowPostOutput;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WinningPost(pub Post);

#[derive(Debug, Serialize, Deserialize)]
pub struct WinningPostOutput {
    /// In base64.
    pub proofs: Vec<String>,
}

impl Task for WinningPost {
    const STAGE: &'static str = "winning_post";
    type Output = WinningPostOutput;
}
