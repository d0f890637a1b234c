//! A caller that sends part of a message, and then nothing.

use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use prost::Message;
use prost::bytes::Bytes;
use tokio::net::TcpStream;
use tonic::codegen::http::Request;

use crate::grpc::{Submit, engine};

pub const POREP: i32 = 1;
pub const WINDOW_POST: i32 = 3;

/// One connection.
pub struct Sender(SendRequest<Bytes>);

/// A call that stays open until it is dropped, or the daemon ends it.
pub struct Unfinished {
    pub reply: ResponseFuture,
    _stream: SendStream<Bytes>,
}

/// The first `sent` bytes of a job's message of about `claimed` bytes.
pub fn start_of(proof_kind: i32, claimed: usize, sent: usize) -> Bytes {
    let job = Submit { proof_kind, vanilla_proofs: vec![vec![7; claimed]], ..Submit::default() };
    let length = (job.encoded_len() as u32).to_be_bytes();
    [&[0], &length[..], &job.encode_to_vec()[..sent]].concat().into()
}

impl Sender {
    pub async fn connect(address: &str) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        let (sender, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    pub async fn send(&self, bytes: &Bytes) -> Unfinished {
        let request = Request::post(format!("http://cuzk{}", engine("SubmitProof")));
        let request = request.header("content-type", "application/grpc").body(()).unwrap();
        let mut sender = self.0.clone().ready().await.unwrap();
        let (reply, mut stream) = sender.send_request(request, false).unwrap();
        stream.send_data(bytes.clone(), false).unwrap();
        Unfinished { reply, _stream: stream }
    }
}
