//! The files and printed proofs of `lotus-bench simple`, which leave their public values out.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use cuzk::filecoin::parts::{PostTask, Replica, post_proof};
use cuzk::filecoin::{CircuitId, Kind, Submission};

use crate::args::Identity;
use crate::files;
use crate::params::MINER;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// The first bytes of a witness, a circuit and a proving key of circom and snarkjs.
const CIRCOM_MARKS: [&[u8]; 3] = [b"wtns", b"r1cs", b"zkey"];

#[derive(Args)]
#[command(next_help_heading = "For a file that lacks its public values")]
pub struct PublicValues {
    /// The circuit, such as wpost-32g, of a raw vanilla proof, a sealed sector or a SnapDeals list
    #[arg(long, value_name = "ID")]
    circuit: Option<CircuitId>,
    /// PoSt: the randomness [default with --cache: zeros, as in lotus-bench]
    #[arg(long, value_name = "HEX", requires = "circuit", value_parser = from_hex)]
    randomness: Option<[u8; 32]>,
    /// PoSt: the sector's cache folder; FILE is then the sealed sector
    #[arg(long, value_name = "DIR", requires_all = ["circuit", "comm_r", "sector"])]
    cache: Option<PathBuf>,
    /// The replica's commitment, as a CID or in hex; for SnapDeals, the new replica's
    #[arg(long, value_name = "CID", requires = "circuit", value_parser = commitment)]
    comm_r: Option<[u8; 32]>,
    /// SnapDeals: the sector key's commitment
    #[arg(long, value_name = "CID", requires = "circuit", value_parser = commitment)]
    comm_r_old: Option<[u8; 32]>,
    /// SnapDeals: the new data's commitment
    #[arg(long, value_name = "CID", requires = "circuit", value_parser = commitment)]
    comm_d: Option<[u8; 32]>,
}

fn from_hex(text: &str) -> Result<[u8; 32]> {
    hex::FromHex::from_hex(text.trim_start_matches("0x")).context("give 32 bytes, as 64 hex digits")
}

fn commitment(text: &str) -> Result<[u8; 32]> {
    from_hex(text).or_else(|_| cuzk_lotus::commitment(text))
}

impl PublicValues {
    /// Reads `file`, and gives it as a request file that says everything.
    pub fn read(&self, file: &Path, identity: Identity) -> Result<Vec<u8>> {
        let miner = identity.miner.unwrap_or(MINER);
        let fields = match (self.circuit, &self.cache) {
            (None, _) => return whole(files::read_request(file)?, file),
            (Some(id), _) if id.kind() == Kind::Porep => {
                bail!("a PoRep request names its own circuit; leave out --circuit")
            }
            (Some(id), _) if id.kind() == Kind::Snap => self.snap(id, file, miner)?,
            (Some(id), Some(cache)) => {
                let task = task(id, miner, self.randomness.unwrap_or_default());
                let (sector, comm_r) = identity.sector.zip(self.comm_r).context("give --sector")?;
                let replica = Replica { comm_r, cache: cache.into(), file: file.into() };
                let read = replica.vanilla_proof(&task.questions(&[(sector, comm_r)])?[0]);
                task.submission(vec![read.map_err(|why| anyhow!("cannot read {file:?}: {why}"))?])
            }
            (Some(id), None) => {
                let randomness = self.randomness.context("a vanilla proof needs --randomness")?;
                let vanilla = files::read_request(file)?;
                let is_theirs = |comm_r: [u8; 32]| vanilla.get(8..40) == Some(&comm_r);
                ensure!(self.comm_r.is_none_or(is_theirs), "{file:?} is not about that --comm-r");
                task(id, miner, randomness).submission(vec![vanilla])
            }
        };
        Ok(fields.to_file())
    }

    fn snap(&self, id: CircuitId, file: &Path, miner: u64) -> Result<Submission> {
        let (Some(old), Some(new), Some(data)) = (self.comm_r_old, self.comm_r, self.comm_d) else {
            bail!("SnapDeals needs --comm-r-old, --comm-r and --comm-d");
        };
        let not_a_list = || format!("{file:?} is not a JSON list of vanilla proofs in base64");
        let list: Vec<String> = serde_json::from_slice(text_of(&files::read_request(file)?))
            .with_context(not_a_list)?;
        let proofs = list.iter().map(|proof| BASE64_STANDARD.decode(proof));
        let mut fields = Submission::new(Kind::Snap);
        fields.vanilla_proofs = proofs.collect::<Result<_, _>>().with_context(not_a_list)?;
        fields.registered_proof = id.update_proof() as u64;
        fields.miner_id = miner;
        fields.comm_r_old = old.into();
        fields.comm_r_new = new.into();
        fields.comm_d_new = data.into();
        Ok(fields)
    }
}

/// A lone sector has the same challenges in every version of WindowPoSt.
fn task(id: CircuitId, miner: u64, randomness: [u8; 32]) -> PostTask {
    PostTask { proof: id.post_proof(), miner, randomness, first_partition: 0 }
}

/// A file that needs no flags, or else an error that names those it needs.
fn whole(bytes: Vec<u8>, file: &Path) -> Result<Vec<u8>> {
    let text = text_of(&bytes);
    if text.starts_with(b"{") {
        return Ok(bytes);
    }
    ensure!(
        !CIRCOM_MARKS.iter().any(|mark| bytes.starts_with(mark)),
        "{file:?} is one of circom's files, which cuzk does not read; it proves Filecoin's \
         requests, and its library proves bellperson circuits"
    );
    ensure!(
        !text.starts_with(b"[\"") && !text.starts_with(b"[\n") && !text.starts_with(b"[\r"),
        "{file:?} is a list, as lotus-bench writes for SnapDeals; give --circuit, --comm-r-old, \
         --comm-r and --comm-d"
    );
    // It has the sector's number, `comm_r`, and the length of a list of one.
    ensure!(
        bytes.get(40..48) != Some(&1u64.to_le_bytes()),
        "{file:?} is a PoSt's raw vanilla proof; give --circuit and --randomness"
    );
    let printed = str::from_utf8(text).ok().filter(|text| labelled(text, "vp:").is_some());
    match printed {
        Some(text) => Ok(winning_post(text).with_context(|| format!("in {file:?}"))?.to_file()),
        None => Ok(bytes),
    }
}

/// What `lotus-bench simple winning-post --show-inputs` prints.
fn winning_post(text: &str) -> Result<Submission> {
    let value = |label| labelled(text, label).with_context(|| format!("there is no {label} line"));
    let proof =
        post_proof(Kind::WinningPost, value("wpt:")?.parse()?).map_err(|why| anyhow!(why))?;
    let miner = value("mid:")?.parse()?;
    let randomness = from_hex(value("rand:")?)?;
    let task = PostTask { proof, miner, randomness, first_partition: 0 };
    Ok(task.submission(vec![hex::decode(value("vp:")?)?]))
}

/// The bytes of a proof that was printed in hex or base64, among other lines. A raw proof is never
/// all text, and is given back as it is.
pub fn unprinted(bytes: Vec<u8>) -> Vec<u8> {
    let decode = |text: &str| {
        let labelled = labelled(text, "proof:").or_else(|| labelled(text, "p:"));
        let digits = labelled.or_else(|| text.lines().next_back())?.trim();
        hex::decode(digits).ok().or_else(|| BASE64_STANDARD.decode(digits).ok())
    };
    str::from_utf8(text_of(&bytes)).ok().and_then(decode).unwrap_or(bytes)
}

fn labelled<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.trim().strip_prefix(label)?.trim()))
}

fn text_of(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes).trim_ascii()
}
