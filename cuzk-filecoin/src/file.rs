//! Request files. PoRep has the formats of Lotus and Curio, and the other kinds have one of ours.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use cuzk_core::{Error, Result};
use rayon::prelude::*;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::input::{self, Checked};
use crate::{Kind, Submission};

/// Borrowed from the file unless it has escapes.
#[derive(Default, Serialize, Deserialize)]
struct Base64<'a>(#[serde(borrow)] Cow<'a, str>);

impl Base64<'_> {
    fn encode(bytes: &[u8]) -> Self {
        Self(BASE64_STANDARD.encode(bytes).into())
    }

    fn decode(&self, field: &str) -> Checked<Vec<u8>> {
        BASE64_STANDARD.decode(&*self.0).map_err(|error| {
            format!("{field} is not standard base64 ({error}); make or copy the request again")
        })
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The keys that tell the formats apart.
#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
pub(crate) struct Outline<'a> {
    #[serde(rename = "Phase1Out", borrow)]
    wrapped: Option<Base64<'a>>,
    #[serde(rename = "SectorNum")]
    sector: Option<u64>,
    replica_id: Option<IgnoredAny>,
    proof_kind: Option<IgnoredAny>,
    randomness: Option<IgnoredAny>,
    comm_r_new: Option<IgnoredAny>,
    #[serde(skip)]
    file: &'a [u8],
}

impl<'a> Outline<'a> {
    pub fn read(what: &str, file: &'a [u8]) -> Checked<Self> {
        input::check_size(file.len())?;
        Ok(Self { file, ..input::json(what, file)? })
    }

    pub fn is_porep(&self) -> bool {
        let ours = self.proof_kind.or(self.randomness).or(self.comm_r_new).is_some();
        self.wrapped.is_some() || self.replica_id.is_some() || !ours
    }

    /// The JSON of commit phase 1.
    pub fn commit_output(&self) -> Checked<Cow<'a, [u8]>> {
        match &self.wrapped {
            Some(wrapped) => Ok(wrapped.decode("Phase1Out")?.into()),
            None => Ok(self.file.into()),
        }
    }

    /// The miner and sector of a PoRep. The caller's sector comes before the wrapper's.
    pub fn owner(&self, miner: Option<u64>, sector: Option<u64>) -> Checked<(u64, u64)> {
        Ok((
            miner.ok_or(
                "a PoRep request does not name its miner; give the miner's actor id (--miner)",
            )?,
            sector.or(self.sector).ok_or(
                "the request has no SectorNum, as the bare output of commit phase 1 has none; \
                 give the sector number (--sector)",
            )?,
        ))
    }
}

/// The `lotus-bench` wrapper around the JSON of commit phase 1.
pub(crate) fn wrap(commit_output: &[u8], sector: u64, size: u64) -> Vec<u8> {
    // Base64 has nothing that JSON escapes.
    let output = BASE64_STANDARD.encode(commit_output);
    format!(r#"{{"SectorNum":{sector},"Phase1Out":"{output}","SectorSize":{size}}}"#).into_bytes()
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("requests have only string keys")
}

pub(crate) fn to_bincode(value: &impl Serialize) -> Vec<u8> {
    bincode::serialize(value).expect("vanilla proofs have only lists of known length")
}

/// The file for PoSt and SnapDeals.
#[derive(Serialize, Deserialize)]
struct RequestFile<'a> {
    proof_kind: Option<String>,
    registered_proof: u64,
    miner_id: Option<u64>,
    #[serde(default)]
    partition_index: u32,
    #[serde(default, borrow, skip_serializing_if = "Base64::is_empty")]
    randomness: Base64<'a>,
    #[serde(default, borrow, skip_serializing_if = "Base64::is_empty")]
    comm_r_old: Base64<'a>,
    #[serde(default, borrow, skip_serializing_if = "Base64::is_empty")]
    comm_r_new: Base64<'a>,
    #[serde(default, borrow, skip_serializing_if = "Base64::is_empty")]
    comm_d_new: Base64<'a>,
    #[serde(borrow)]
    vanilla_proofs: Vec<Base64<'a>>,
}

impl RequestFile<'_> {
    fn decode(&self, miner: Option<u64>) -> Checked<Submission> {
        let kind = self.proof_kind.as_ref().and_then(|name| name.parse().ok());
        let kind = kind.filter(|&kind| kind != Kind::Porep).ok_or(
            "proof_kind is missing or unknown; use winning, wpost or snap, or for PoRep give the \
             output of commit phase 1",
        )?;
        if let (Some(given), Some(named)) = (miner, self.miner_id)
            && given != named
        {
            return Err(format!(
                "the request's miner_id is {named}, not {given}; give that miner or another request"
            ));
        }
        let decode =
            |(index, proof): (usize, &Base64)| proof.decode(&format!("vanilla_proofs[{index}]"));
        let proofs = self.vanilla_proofs.par_iter().enumerate().map(decode);
        Ok(Submission {
            registered_proof: self.registered_proof,
            miner_id: miner.or(self.miner_id).unwrap_or_default(),
            partition_index: self.partition_index,
            randomness: self.randomness.decode("randomness")?,
            comm_r_old: self.comm_r_old.decode("comm_r_old")?,
            comm_r_new: self.comm_r_new.decode("comm_r_new")?,
            comm_d_new: self.comm_d_new.decode("comm_d_new")?,
            vanilla_proofs: proofs.collect::<Checked<_>>()?,
            ..Submission::new(kind)
        })
    }
}

impl Submission {
    /// The fields for a request file. See [`crate::Request::from_file`], which also checks them.
    pub fn from_file(file: &[u8], miner: Option<u64>, sector: Option<u64>) -> Result<Self> {
        Outline::read("the request", file)
            .and_then(|outline| Self::from_outline(&outline, miner, sector))
            .map_err(Error::Input)
    }

    pub(crate) fn from_outline(
        outline: &Outline,
        miner: Option<u64>,
        sector: Option<u64>,
    ) -> Checked<Self> {
        if !outline.is_porep() {
            return input::json::<RequestFile>("the request", outline.file)?.decode(miner);
        }
        let (miner_id, sector_number) = outline.owner(miner, sector)?;
        let vanilla_proof = outline.file.to_vec();
        Ok(Self { miner_id, sector_number, vanilla_proof, ..Self::new(Kind::Porep) })
    }

    /// The request file for these fields. For PoRep that is the payload, which names no miner.
    pub fn to_file(&self) -> Vec<u8> {
        if self.kind == Kind::Porep {
            return self.vanilla_proof.clone();
        }
        to_json(&RequestFile {
            proof_kind: Some(self.kind.to_string()),
            registered_proof: self.registered_proof,
            miner_id: Some(self.miner_id),
            partition_index: self.partition_index,
            randomness: Base64::encode(&self.randomness),
            comm_r_old: Base64::encode(&self.comm_r_old),
            comm_r_new: Base64::encode(&self.comm_r_new),
            comm_d_new: Base64::encode(&self.comm_d_new),
            vanilla_proofs: self.vanilla_proofs.par_iter().map(|p| Base64::encode(p)).collect(),
        })
    }
}
