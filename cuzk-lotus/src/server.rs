//! HTTP. No body is read until the miner has vouched for its sender's token.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use cuzk_filecoin::MAX_REQUEST_BYTES;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use jsonrpsee::RpcModule;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};

use crate::api::{self, Api};
use crate::miner::Refusal;
use crate::{Role, Worker};

/// The largest request, in base64, with room for the rest of its call.
const MAX_SEALING_BYTES: usize = MAX_REQUEST_BYTES / 3 * 4 + (1 << 20);
/// A partition's challenges take under 1 MiB.
const MAX_POST_BYTES: usize = 16 << 20;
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

type Rejection = (StatusCode, &'static str);

pub struct Server {
    worker: Arc<Worker>,
    roles: Vec<(Role, RpcModule<Api>)>,
    vouched: Mutex<HashMap<String, Instant>>,
    questions: Semaphore,
}

impl Server {
    pub fn new(worker: &Arc<Worker>) -> Result<Arc<Self>> {
        let sessions = worker.sessions.iter().enumerate();
        let roles =
            sessions.map(|(at, session)| Ok((session.role, api::module(worker.clone(), at)?)));
        Ok(Arc::new(Self {
            roles: roles.collect::<Result<_>>()?,
            worker: worker.clone(),
            vouched: Mutex::default(),
            questions: Semaphore::new(QUESTIONS_AT_ONCE),
        }))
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
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // Descriptors may have run out, and asking again at once would only spin.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let server = self.clone();
            let service = service_fn(move |request| server.clone().reply(request));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
            let connection = open.watch(http.serve_connection(TokioIo::new(stream), service));
            tokio::spawn(async move { drop((connection.await, place)) });
        }
    }

    async fn reply(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let (status, kind, text) = match self.answer(request).await {
            Ok(json) => (StatusCode::OK, "application/json", json),
            Err((status, why)) => (status, "text/plain", why.to_owned()),
        };
        let mut response = Response::new(Full::from(text));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        Ok(response)
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<String, Rejection> {
        let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.strip_prefix("Bearer "));
        let token = token.filter(|token| token.len() <= MAX_TOKEN_BYTES);
        self.vouch(token.ok_or((StatusCode::UNAUTHORIZED, "the call has no token"))?).await?;

        let found = self.roles.iter().find(|(role, _)| role.path() == request.uri().path());
        let (role, methods) = found.ok_or((StatusCode::NOT_FOUND, "no worker has this path"))?;
        let limit = if *role == Role::Sealing { MAX_SEALING_BYTES } else { MAX_POST_BYTES };
        let too_large = (StatusCode::PAYLOAD_TOO_LARGE, "the call is too large, or was cut short");
        if request.body().size_hint().lower() > limit as u64 {
            return Err(too_large);
        }
        let body = timeout(UPLOAD_LIMIT, Limited::new(request.into_body(), limit).collect()).await;
        let body = body.map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the call came too slowly"))?;
        let body = body.map_err(|_| too_large)?.to_bytes();
        let malformed = (StatusCode::BAD_REQUEST, "the call is not JSON-RPC");
        let text = str::from_utf8(&body).map_err(|_| malformed)?;
        let (reply, _) = methods.raw_json_request(text, 1).await.map_err(|_| malformed)?;
        Ok(reply.get().to_owned())
    }

    /// The miner's reasons are not passed on, since they may quote the token.
    async fn vouch(&self, token: &str) -> Result<(), Rejection> {
        let is_fresh = |asked: &Instant| asked.elapsed() < TOKEN_MEMORY;
        if self.vouched.lock().get(token).is_some_and(is_fresh) {
            return Ok(());
        }
        let _turn = self.questions.acquire().await;
        let refused =
            (StatusCode::UNAUTHORIZED, "the miner does not vouch for this token as admin");
        let rights = self.worker.miner.call::<Option<Vec<String>>>("AuthVerify", [token]).await;
        let rights = rights.map_err(|cause| match cause.downcast_ref() {
            Some(Refusal::Call(_)) => refused,
            _ => (StatusCode::SERVICE_UNAVAILABLE, "the miner cannot be asked about this token"),
        })?;
        if !rights.into_iter().flatten().any(|right| right == "admin") {
            return Err(refused);
        }
        let mut vouched = self.vouched.lock();
        vouched.retain(|_, asked| is_fresh(asked));
        vouched.insert(token.to_owned(), Instant::now());
        Ok(())
    }
}
