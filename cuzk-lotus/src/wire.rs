//! Lotus's types, as Go writes them in JSON.

use std::fmt::{self, Display};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

/// Messages that quote their input are cut to so many characters.
const MAX_MESSAGE_CHARS: usize = 1500;

/// Go's `[]byte`.
pub struct Bytes(pub Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Base64;

        impl Visitor<'_> for Base64 {
            type Value = Bytes;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("bytes in base64")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Bytes, E> {
                BASE64_STANDARD.decode(text).map(Bytes).map_err(E::custom)
            }
        }

        deserializer.deserialize_str(Base64)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Cid {
    #[serde(rename = "/")]
    pub text: String,
}

/// The 32 bytes of a `comm_r` or `comm_d` that is written as a CID.
pub fn commitment(text: &str) -> Result<[u8; 32]> {
    /// `fil-commitment-unsealed` and `fil-commitment-sealed`.
    const CODECS: [u64; 2] = [0xf101, 0xf102];
    let cid = cid::Cid::try_from(text).context("a commitment is not a CID")?;
    ensure!(CODECS.contains(&cid.codec()), "{cid} is not the CID of a sector's commitment");
    cid.hash().digest().try_into().with_context(|| format!("{cid} does not hold 32 bytes"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SectorId {
    pub miner: u64,
    pub number: u64,
}

#[derive(Deserialize)]
pub struct SectorRef {
    #[serde(rename = "ID")]
    pub id: SectorId,
    #[serde(rename = "ProofType")]
    pub seal_proof: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallId {
    #[serde(rename = "Sector")]
    pub sector: SectorId,
    #[serde(rename = "ID")]
    pub id: Uuid,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct CallError {
    pub code: u32,
    pub message: String,
}

impl CallError {
    pub const UNKNOWN: u32 = 0;
    pub const TEMPORARY: u32 = 100;
    pub const WORKER_RESTARTED: u32 = 101;
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Challenge {
    pub seal_proof: u64,
    pub sector_number: u64,
    #[serde(rename = "SealedCID")]
    pub sealed: Cid,
    pub challenge: Vec<u64>,
    pub update: bool,
}

#[derive(Default, Serialize)]
pub struct PostProof {
    #[serde(rename = "PoStProof")]
    pub number: u64,
    #[serde(rename = "ProofBytes")]
    pub bytes: Option<Bytes>,
}

/// One line of bounded length, for a log or a reply.
pub fn brief(message: impl Display) -> String {
    let text = format!("{message:#}");
    text.chars().take(MAX_MESSAGE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
