//! Holds each call's message against the budget before it is read.
//!
//! A gRPC message starts with its length, and a job's kind follows soon after. A call waits here
//! until there is memory for that much, and meanwhile HTTP/2's flow control keeps the rest of it at
//! the sender. Each PoSt has memory of its own, so it waits for no sealing.

mod peek;
mod pool;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, BodyDataStream};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use bytesize::ByteSize;
use cuzk::batch::Priority;
use futures::StreamExt;
use tokio::time::timeout;
use tonic::{Code, Status};

use self::peek::{HEAD_BYTES, Layout};
use self::pool::Pool;
use crate::engine::shares::{COPIES, Shares};
use crate::jobs::Arrival;
use crate::jobs::counters::Counters;
use crate::net::connections::{Peer, Tally};
use crate::wire::for_now;

/// A flag and a big-endian length.
const PREFIX_BYTES: usize = 5;
/// A message has this long to arrive, and a second more for each MiB.
const PATIENCE: Duration = Duration::from_secs(30);
/// The longest wait for memory.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// While others wait for what it holds, a sender must bring so much more within each grace period.
const PROGRESS_BYTES: usize = 64 << 10;
const POST_GRACE: Duration = Duration::from_secs(1);
const SEALING_GRACE: Duration = Duration::from_secs(10);
/// How often a call whose sender is silent looks at these limits.
const GLANCE: Duration = Duration::from_millis(250);
/// An empty one takes twelve times its bytes once decoded. A WindowPoSt has at most 2,349.
const MAX_VANILLA_PROOFS: usize = 1 << 14;
/// Streams of reflection, each of which holds a window for as long as it is open.
const MAX_REFLECTIONS: usize = 16;

pub struct Intake {
    winning_posts: Arc<Pool>,
    window_posts: Arc<Pool>,
    others: Arc<Pool>,
    stream_window: u64,
    max_message_bytes: u64,
    max_calls: usize,
    calls: Tally,
    reflections: Tally,
    counters: Arc<Counters>,
}

/// Why a call's message was not taken.
struct Refusal {
    /// As `cuzk_calls_refused_total` has it.
    cause: &'static str,
    status: Status,
}

impl Refusal {
    fn new(cause: &'static str, code: Code, text: impl Into<String>) -> Self {
        Self { cause, status: Status::new(code, text) }
    }

    fn no_room(what: &str) -> Self {
        let status = Status::resource_exhausted(format!("{what}; try again later"));
        Self { cause: "no_room", status: for_now(status) }
    }

    fn malformed(text: &str) -> Self {
        Self::new("malformed", Code::InvalidArgument, text)
    }
}

/// A message as far as it has come, with its prefix.
struct Upload {
    body: BodyDataStream,
    bytes: Vec<u8>,
}

impl Upload {
    fn length(&self) -> Option<u64> {
        Some(u32::from_be_bytes(*self.bytes.get(1..)?.first_chunk()?).into())
    }

    /// Reads until there are `total` bytes, or else until the sender has no more. `must_hurry` is
    /// told how long the sender has made little progress.
    async fn read(
        &mut self,
        total: usize,
        limit: Duration,
        must_hurry: impl Fn(Duration) -> bool,
    ) -> Result<(), Refusal> {
        let began = Instant::now();
        let mut mark = self.bytes.len();
        let mut marked = began;
        while self.bytes.len() < total {
            match timeout(GLANCE, self.body.next()).await {
                Ok(Some(Ok(frame))) => self.bytes.extend_from_slice(&frame),
                Ok(Some(Err(cause))) => {
                    return Err(Refusal::new("dropped", Code::Cancelled, cause.to_string()));
                }
                Ok(None) => break,
                Err(_) => {}
            }
            if self.bytes.len() >= mark + PROGRESS_BYTES {
                mark = self.bytes.len();
                marked = Instant::now();
            }
            if self.bytes.len() < total && (began.elapsed() > limit || must_hurry(marked.elapsed()))
            {
                let text = "the message is arriving too slowly";
                return Err(Refusal::new("too_slow", Code::DeadlineExceeded, text));
            }
        }
        Ok(())
    }
}

impl Intake {
    pub fn new(shares: &Shares, max_message_bytes: u64, counters: Arc<Counters>) -> Self {
        Self {
            winning_posts: Pool::new(shares.winning_posts, shares.waiting / 6),
            window_posts: Pool::new(shares.window_posts, shares.waiting / 6),
            others: Pool::new(shares.other_messages, shares.waiting * 4 / 6),
            stream_window: shares.stream_window,
            max_message_bytes,
            max_calls: shares.calls,
            calls: Tally::default(),
            reflections: Tally::default(),
            counters,
        }
    }

    pub fn used(&self) -> u64 {
        [&self.winning_posts, &self.window_posts, &self.others].map(|pool| pool.used()).iter().sum()
    }

    /// Past this, the other half of the calls is kept for PoSt and for asking how the daemon is.
    fn is_crowded(&self) -> bool {
        self.calls.count() > self.max_calls / 2
    }

    fn check_length(&self, length: u64, layout: Option<Layout>) -> Result<(), Refusal> {
        let remedy = match layout {
            None if length > 4 << 10 => "only a job's message may be over 4 KiB".to_owned(),
            Some(_) if length > self.max_message_bytes => format!(
                "the limit is {}; raise daemon.max_message_size",
                ByteSize(self.max_message_bytes)
            ),
            Some(_) if COPIES * length > self.others.capacity => format!(
                "the limit is {}, a twelfth of the budget; raise memory.total_budget",
                ByteSize(self.others.capacity / COPIES)
            ),
            _ => return Ok(()),
        };
        let text = format!("the message is {}, and {remedy}", ByteSize(length));
        Err(Refusal::new("too_large", Code::ResourceExhausted, text))
    }

    /// The pool for a message, its rank there, and its grace period.
    fn place(&self, priority: Priority, length: u64) -> (&Arc<Pool>, u64, Duration) {
        let own = match priority {
            Priority::Critical => &self.winning_posts,
            Priority::High => &self.window_posts,
            _ => return (&self.others, 1, SEALING_GRACE),
        };
        // Shortest first, so that senders who claim much and send nothing delay nobody for long.
        if COPIES * length <= own.capacity {
            (own, length, POST_GRACE)
        } else {
            (&self.others, 0, SEALING_GRACE)
        }
    }

    async fn receive(&self, request: Request, caller: Arc<str>) -> Result<Request, Refusal> {
        let (mut head, body) = request.into_parts();
        let began = Instant::now();
        let layout = Layout::of(head.uri.path());
        let mut upload = Upload { body: body.into_data_stream(), bytes: Vec::new() };
        let is_in_the_way = |silence| silence > POST_GRACE && self.is_crowded();
        upload.read(PREFIX_BYTES, PATIENCE, is_in_the_way).await?;
        let cut_short = || Refusal::malformed("the message is cut short");
        let length = upload.length().ok_or_else(cut_short)?;
        self.check_length(length, layout)?;
        let total = PREFIX_BYTES + length as usize;
        upload.read(total.min(PREFIX_BYTES + HEAD_BYTES), PATIENCE, is_in_the_way).await?;

        let priority = layout.map(|layout| layout.priority(&upload.bytes[PREFIX_BYTES..]));
        let is_favoured =
            priority.map_or_else(|| is_inquiry(head.uri.path()), |rank| rank >= Priority::High);
        if self.is_crowded() && !is_favoured {
            return Err(Refusal::no_room("too many calls are open"));
        }
        let place = priority.map(|priority| self.place(priority, length));
        let mut allowance = None;
        if let Some((pool, rank, _)) = place {
            let grant = pool.grant(rank, COPIES * length, length.min(self.stream_window));
            let grant = timeout(LONGEST_WAIT, grant).await.ok().flatten();
            let grant = grant.ok_or_else(|| Refusal::no_room("too many calls are waiting"))?;
            allowance = Some(Arc::new(grant) as _);
        }
        let must_hurry = |silence| match place {
            Some((pool, _, grace)) => silence > grace && (pool.is_wanted() || self.is_crowded()),
            None => is_in_the_way(silence),
        };
        upload.bytes.reserve_exact(total.saturating_sub(upload.bytes.len()));
        // Every method takes one message. The stream's end is awaited so that it closes cleanly.
        upload.read(total + 1, PATIENCE + Duration::from_secs(length >> 20), must_hurry).await?;
        match upload.bytes.len() {
            len if len < total => return Err(cut_short()),
            len if len > total => {
                return Err(Refusal::malformed("the call has more than one message"));
            }
            _ => {}
        }
        match layout.map(|layout| layout.vanilla_proofs(&upload.bytes[PREFIX_BYTES..])) {
            Some(None) => return Err(Refusal::malformed("the message is not of this protocol")),
            Some(Some(count)) if count > MAX_VANILLA_PROOFS => {
                let text =
                    format!("it has {count} vanilla proofs, and the limit is {MAX_VANILLA_PROOFS}");
                return Err(Refusal::new("too_large", Code::InvalidArgument, text));
            }
            _ => {}
        }
        head.extensions.insert(Arrival { caller, upload: began.elapsed(), allowance });
        Ok(Request::from_parts(head, upload.bytes.into()))
    }

    fn refuse(&self, Refusal { cause, status }: Refusal, caller: &str) -> Response {
        self.counters.count_refused_call(cause, caller, status.message());
        status.into_http()
    }
}

fn is_inquiry(path: &str) -> bool {
    ["/GetStatus", "/GetMetrics", "/CancelProof", "/Heartbeat", "/Check"]
        .iter()
        .any(|method| path.ends_with(method))
}

pub async fn guard(State(intake): State<Arc<Intake>>, request: Request, next: Next) -> Response {
    let peer = request.extensions().get::<Arc<Peer>>().cloned().unwrap_or_default();
    let is_reflection = request.uri().path().starts_with("/grpc.reflection.");
    let counted = (intake.calls.enter(), is_reflection.then(|| intake.reflections.enter()));
    if intake.calls.count() > intake.max_calls
        || is_reflection && intake.reflections.count() > MAX_REFLECTIONS
    {
        return intake.refuse(Refusal::no_room("too many calls are open"), &peer.address);
    }
    let _uploading = peer.calls.enter();
    // Reflection is a stream of small messages, which tonic's own limit covers.
    let received = if is_reflection {
        Ok(request)
    } else {
        intake.receive(request, peer.address.clone()).await
    };
    match received {
        Ok(request) => {
            let _working = peer.whole_calls.enter();
            // A reply may be a stream, or its caller may never read it.
            next.run(request).await.map(|body| {
                Body::new(http_body_util::BodyExt::map_frame(body, move |frame| {
                    let _ = &counted;
                    frame
                }))
            })
        }
        Err(refusal) => intake.refuse(refusal, &peer.address),
    }
}
