//! HTTP. No body is read until the miner has vouched for its sender's token.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::response::{IntoResponse, Response};
use axum::serve::{Listener, ListenerExt};
use cuzk_daemon::Peer;
use cuzk_filecoin::MAX_REQUEST_BYTES;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

use self::Rejection::Reply;
use crate::api::Api;
use crate::miner::Refusal;
use crate::offers::Role;

/// The largest request, in base64, with room for the rest of its call.
const MAX_SEALING_BYTES: usize = MAX_REQUEST_BYTES / 3 * 4 + (1 << 20);
/// A partition's challenges take under 1 MiB.
const MAX_POST_BYTES: usize = 16 << 20;
/// A call this small only asks how the worker is, and waits for no upload.
const MAX_QUESTION_BYTES: u64 = 1024;
const MAX_TOKEN_BYTES: usize = 4096;
const MAX_CONNECTIONS: usize = 512;
/// Go's client drops an idle connection after 90 s. Were this shorter, a call could meet a
/// connection that is just closing.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const UPLOAD_LIMIT: Duration = Duration::from_secs(600);
/// How long the miner's word for a token stands.
const TOKEN_MEMORY: Duration = Duration::from_secs(60);
/// So that strangers cannot flood the miner through its worker.
const QUESTIONS_AT_ONCE: usize = 8;

enum Rejection {
    Reply(StatusCode, &'static str),
    /// The miner takes a PoSt to another worker only if the connection fails.
    HangUp,
}

pub struct Server {
    api: Api,
    /// The bytes of the sealing calls that are being received.
    uploads: Semaphore,
    vouched: Mutex<HashMap<String, Instant>>,
    questions: Semaphore,
}

impl Server {
    pub fn new(api: Api) -> Arc<Self> {
        Arc::new(Self {
            api,
            uploads: Semaphore::new(MAX_SEALING_BYTES),
            vouched: Mutex::default(),
            questions: Semaphore::new(QUESTIONS_AT_ONCE),
        })
    }

    /// Whether a sector is on its way in.
    pub fn is_receiving(&self) -> bool {
        self.uploads.available_permits() < MAX_SEALING_BYTES
    }

    /// Serves until `stop`, and then until the open calls have their replies.
    pub async fn run(self: Arc<Self>, listener: TcpListener, stop: oneshot::Receiver<()>) {
        let open = GracefulShutdown::new();
        tokio::select! {
            () = self.accept(listener, &open) => {}
            _ = stop => {}
        }
        open.shutdown().await;
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, open: &GracefulShutdown) {
        // The others are for the storage servers, the journal and the daemon.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4;
        let most = MAX_CONNECTIONS.min(descriptors as usize);
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let mut listener = cuzk_daemon::Limited::new(listener, most, Duration::MAX, || {});
        loop {
            let (stream, _) = listener.accept().await;
            let server = self.clone();
            let peer = stream.peer();
            let service = service_fn(move |request| server.clone().reply(request, peer.clone()));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
            tokio::spawn(open.watch(http.serve_connection(TokioIo::new(stream), service)));
        }
    }

    async fn reply(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: Arc<Peer>,
    ) -> Result<Response, &'static str> {
        let (status, kind, text) = match self.answer(request, &peer).await {
            Ok(json) => (StatusCode::OK, "application/json", json),
            Err(Rejection::Reply(status, why)) => (status, "text/plain", why.to_owned()),
            Err(Rejection::HangUp) => return Err("the task is not on offer"),
        };
        Ok((status, [(CONTENT_TYPE, kind)], text).into_response())
    }

    async fn answer(&self, request: Request<Incoming>, peer: &Peer) -> Result<String, Rejection> {
        let _call = peer.calls.enter();
        let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.strip_prefix("Bearer "));
        let token = token.filter(|token| token.len() <= MAX_TOKEN_BYTES);
        self.vouch(token.ok_or(Reply(StatusCode::UNAUTHORIZED, "the call has no token"))?).await?;
        // From here on its connection is never closed to make room.
        let _vouched = peer.whole_calls.enter();

        let role = self.api.offers.roles().find(|role| role.path() == request.uri().path());
        let role = role.ok_or(Reply(StatusCode::NOT_FOUND, "no worker has this path"))?;
        let limit = if role == Role::Sealing { MAX_SEALING_BYTES } else { MAX_POST_BYTES };
        let too_large =
            || Reply(StatusCode::PAYLOAD_TOO_LARGE, "the call is too large, or was cut short");
        let size = request.body().size_hint();
        if size.lower() > limit as u64 {
            return Err(too_large());
        }
        let bytes = size.exact().unwrap_or(limit as u64);
        let _room = match role == Role::Sealing && bytes > MAX_QUESTION_BYTES {
            true => self.uploads.acquire_many(bytes as u32).await.ok(),
            false => None,
        };
        let body = timeout(UPLOAD_LIMIT, Limited::new(request.into_body(), limit).collect()).await;
        let body =
            body.map_err(|_| Reply(StatusCode::REQUEST_TIMEOUT, "the call came too slowly"))?;
        let body = body.map_err(|_| too_large())?.to_bytes();
        let malformed = || Reply(StatusCode::BAD_REQUEST, "the call is not JSON-RPC");
        let text = str::from_utf8(&body).map_err(|_| malformed())?;
        let call: jsonrpsee::types::Request =
            serde_json::from_str(text).map_err(|_| malformed())?;
        let is_post = role != Role::Sealing && call.method.starts_with("Filecoin.Generate");
        if is_post && self.api.offers.able(role).is_empty() {
            return Err(Rejection::HangUp);
        }
        Ok(self.api.reply(role, &call).await.to_string())
    }

    /// The miner's reasons are not passed on, since they may quote the token.
    async fn vouch(&self, token: &str) -> Result<(), Rejection> {
        let is_fresh = |asked: &Instant| asked.elapsed() < TOKEN_MEMORY;
        if self.vouched.lock().get(token).is_some_and(is_fresh) {
            return Ok(());
        }
        let _turn = self.questions.acquire().await;
        let refused =
            || Reply(StatusCode::UNAUTHORIZED, "the miner does not vouch for this token as admin");
        let rights = self.api.worker.miner.call::<Option<Vec<String>>>("AuthVerify", [token]).await;
        let rights = rights.map_err(|cause| match cause.downcast_ref() {
            Some(Refusal::Call(_)) => refused(),
            _ => {
                Reply(StatusCode::SERVICE_UNAVAILABLE, "the miner cannot be asked about this token")
            }
        })?;
        if !rights.into_iter().flatten().any(|right| right == "admin") {
            return Err(refused());
        }
        let mut vouched = self.vouched.lock();
        vouched.retain(|_, asked| is_fresh(asked));
        vouched.insert(token.to_owned(), Instant::now());
        Ok(())
    }
}
