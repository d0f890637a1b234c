//! A client written from the protocol's field numbers, not from the daemon's definitions.

use cuzk::filecoin::{Kind, Submission};
use prost::Message;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

pub const COMPLETED: i32 = 1;
pub const FAILED: i32 = 2;
pub const CANCELLED: i32 = 3;
pub const TIMEOUT: i32 = 4;

#[derive(Clone, Message)]
pub struct Submit {
    #[prost(string, tag = "1")]
    pub request_id: String,
    #[prost(int32, tag = "2")]
    pub proof_kind: i32,
    #[prost(uint64, tag = "4")]
    pub registered_proof: u64,
    #[prost(bytes, repeated, tag = "11")]
    pub vanilla_proofs: Vec<Vec<u8>>,
    #[prost(uint64, tag = "20")]
    pub sector_number: u64,
    #[prost(uint64, tag = "21")]
    pub miner_id: u64,
    #[prost(bytes, tag = "22")]
    pub randomness: Vec<u8>,
    #[prost(bytes, tag = "30")]
    pub comm_r_old: Vec<u8>,
    #[prost(bytes, tag = "31")]
    pub comm_r_new: Vec<u8>,
    #[prost(bytes, tag = "32")]
    pub comm_d_new: Vec<u8>,
}

impl Submit {
    /// For any kind but PoRep.
    pub fn new(request_id: &str, fields: &Submission) -> Self {
        let fields = fields.clone();
        Self {
            request_id: request_id.to_owned(),
            proof_kind: match fields.kind {
                Kind::Snap => 2,
                Kind::WindowPost => 3,
                _ => 4,
            },
            registered_proof: fields.registered_proof,
            vanilla_proofs: fields.vanilla_proofs,
            sector_number: fields.sector_number,
            miner_id: fields.miner_id,
            randomness: fields.randomness,
            comm_r_old: fields.comm_r_old,
            comm_r_new: fields.comm_r_new,
            comm_d_new: fields.comm_d_new,
        }
    }
}

#[derive(Clone, Message)]
pub struct Outcome {
    #[prost(string, tag = "1")]
    pub job_id: String,
    #[prost(int32, tag = "2")]
    pub status: i32,
    #[prost(bytes, tag = "3")]
    pub proof: Vec<u8>,
    #[prost(string, tag = "4")]
    pub error_message: String,
}

/// The small messages are all an id or a flag, and then a number.
#[derive(Clone, Message)]
struct Named {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(uint64, tag = "2")]
    number: u64,
}

#[derive(Clone, Message)]
struct Flagged {
    #[prost(bool, tag = "1")]
    flag: bool,
}

#[derive(Clone, Message)]
struct Wrapper {
    #[prost(bytes, tag = "1")]
    inner: Vec<u8>,
}

#[derive(Clone)]
pub struct Grpc(Channel);

impl Grpc {
    pub async fn connect(address: &str) -> Result<Self, Status> {
        let scheme = if address.starts_with("unix:") { "" } else { "http://" };
        let channel = Endpoint::from_shared(format!("{scheme}{address}")).unwrap().connect().await;
        channel.map(Self).map_err(|error| Status::unavailable(error.to_string()))
    }

    async fn call<Q, A>(&self, path: String, message: Q) -> Result<A, Status>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let mut client = tonic::client::Grpc::new(self.0.clone());
        client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
        let request = tonic::Request::new(message);
        let codec = tonic_prost::ProstCodec::default();
        Ok(client.unary(request, path.parse().unwrap(), codec).await?.into_inner())
    }

    pub async fn prove(&self, submit: Submit) -> Result<Outcome, Status> {
        let request = Wrapper { inner: submit.encode_to_vec() };
        let reply: Wrapper = self.call(engine("Prove"), request).await?;
        Ok(Outcome::decode(&reply.inner[..]).unwrap())
    }

    pub async fn submit(&self, submit: Submit) -> Result<String, Status> {
        self.call(engine("SubmitProof"), submit).await.map(|reply: Named| reply.id)
    }

    pub async fn wait(&self, job: &str, timeout_ms: u64) -> Result<Outcome, Status> {
        self.call(engine("AwaitProof"), Named { id: job.to_owned(), number: timeout_ms }).await
    }

    /// `CancelProof`, `PreloadSRS` or `EvictSRS`.
    pub async fn ask(&self, method: &str, id: &str) -> Result<bool, Status> {
        let request = Named { id: id.to_owned(), number: 0 };
        self.call(engine(method), request).await.map(|reply: Flagged| reply.flag)
    }

    pub async fn is_serving(&self) -> Result<bool, Status> {
        self.call("/grpc.health.v1.Health/Check".to_owned(), ())
            .await
            .map(|status: u32| status == 1)
    }

    pub async fn metric(&self, name: &str) -> u64 {
        let text: String = self.call(engine("GetMetrics"), ()).await.unwrap();
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
    }

    pub async fn until_metric(&self, name: &str, value: u64) {
        crate::server::eventually(name, async || self.metric(name).await == value).await;
    }

    /// A key may still be loading, so the keys' size is read each time.
    pub async fn until_only_keys_are_held(&self) {
        let holds_only_keys = async || {
            self.metric("cuzk_memory_used_bytes").await
                == self.metric("cuzk_memory_keys_bytes").await
        };
        crate::server::eventually("memory that no key holds", holds_only_keys).await;
    }
}

pub fn engine(method: &str) -> String {
    format!("/cuzk.v1.ProvingEngine/{method}")
}
