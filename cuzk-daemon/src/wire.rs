//! The protobuf messages, and their meaning in cuzk's own types.

use cuzk::batch::Priority;
use cuzk::filecoin::{Kind, Submission};
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

pub use self::generated::*;

#[allow(clippy::enum_variant_names, reason = "the names are the protocol's")]
mod generated {
    tonic::include_proto!("cuzk.v1");
}

pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// Each kind's number, and its name in status. Metrics spell the name with underscores.
pub const KINDS: [(Kind, ProofKind, &str); 4] = [
    (Kind::Porep, ProofKind::PorepSealCommit, "porep-c2"),
    (Kind::Snap, ProofKind::SnapDealsUpdate, "snap-update"),
    (Kind::WindowPost, ProofKind::WindowPostPartition, "window-post"),
    (Kind::WinningPost, ProofKind::WinningPost, "winning-post"),
];

/// What a heartbeat says of a circuit that needs only time.
pub const KEY_LOADING: &str = "its key is being loaded";

pub fn kind_name(kind: Kind) -> &'static str {
    KINDS.iter().find(|entry| entry.0 == kind).map_or("", |entry| entry.2)
}

/// A message that is too large is refused with the same code as a full queue, but without this.
const TRY_AGAIN: &str = "cuzk-try-again";

/// Marks a refusal as one that time will mend.
pub fn for_now(mut refusal: Status) -> Status {
    refusal.metadata_mut().insert(TRY_AGAIN, MetadataValue::from_static("1"));
    refusal
}

pub fn is_for_now(refusal: &Status) -> bool {
    refusal.code() == Code::Unavailable || refusal.metadata().contains_key(TRY_AGAIN)
}

impl SubmitProofRequest {
    pub fn kind(&self) -> Option<Kind> {
        KINDS.iter().find(|entry| entry.1 as i32 == self.proof_kind).map(|entry| entry.0)
    }

    pub fn rank(&self) -> Priority {
        use generated::Priority as Wire;
        match Wire::try_from(self.priority) {
            Ok(Wire::Unspecified) => self.kind().map(Kind::priority).unwrap_or_default(),
            Ok(Wire::Critical) => Priority::Critical,
            Ok(Wire::High) => Priority::High,
            Ok(Wire::Low) => Priority::Low,
            Ok(Wire::Normal) | Err(_) => Priority::Normal,
        }
    }

    pub fn into_submission(self, kind: Kind) -> Submission {
        let mut fields = Submission::new(kind);
        fields.registered_proof = self.registered_proof;
        fields.sector_size = self.sector_size;
        fields.miner_id = self.miner_id;
        fields.sector_number = self.sector_number;
        fields.vanilla_proof = self.vanilla_proof;
        fields.vanilla_proofs = self.vanilla_proofs;
        fields.randomness = self.randomness;
        fields.partition_index = self.partition_index;
        fields.comm_r_old = self.comm_r_old;
        fields.comm_r_new = self.comm_r_new;
        fields.comm_d_new = self.comm_d_new;
        fields
    }
}

impl From<Submission> for SubmitProofRequest {
    fn from(fields: Submission) -> Self {
        Self {
            request_id: String::new(),
            proof_kind: KINDS
                .iter()
                .find(|entry| entry.0 == fields.kind)
                .map_or(0, |entry| entry.1.into()),
            sector_size: fields.sector_size,
            registered_proof: fields.registered_proof,
            priority: generated::Priority::Unspecified.into(),
            vanilla_proof: fields.vanilla_proof,
            vanilla_proofs: fields.vanilla_proofs,
            sector_number: fields.sector_number,
            miner_id: fields.miner_id,
            randomness: fields.randomness,
            partition_index: fields.partition_index,
            comm_r_old: fields.comm_r_old,
            comm_r_new: fields.comm_r_new,
            comm_d_new: fields.comm_d_new,
        }
    }
}
