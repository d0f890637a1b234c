//! Keeps the number of connections within a server's descriptors and memory.
//!
//! A newcomer is not made to wait, since it may bring a PoSt. It takes the place of the connection
//! that has least to lose.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::serve::Listener;
use futures::FutureExt;
use futures::future::{BoxFuture, FusedFuture};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};
use tonic::transport::server::Connected;

/// A connection has this long to send as much as HTTP/2's preface.
const GREETING_TIME: Duration = Duration::from_secs(10);
const PREFACE_BYTES: usize = 24;
/// For a connection that is told to close to give up its descriptor.
const CLOSING_TIME: Duration = Duration::from_millis(200);

/// A count of things in progress.
#[derive(Default)]
pub struct Tally(watch::Sender<()>);

impl Tally {
    /// Counts one more, until the result is dropped.
    pub fn enter(&self) -> impl Send + Sync + use<> {
        self.0.subscribe()
    }

    pub fn count(&self) -> usize {
        self.0.receiver_count()
    }

    pub async fn until_zero(&self) {
        self.0.closed().await;
    }
}

/// The other end of a connection.
#[derive(Default)]
pub struct Peer {
    pub address: Arc<str>,
    pub calls: Tally,
    /// Those whose message has arrived.
    pub whole_calls: Tally,
    /// When it last sent something, and how much it has sent in all.
    heard: Mutex<(Option<Instant>, usize)>,
    close: Notify,
}

/// Names the caller for the log.
pub trait Named {
    fn name(&self) -> io::Result<String>;
}

impl Named for tokio::net::TcpStream {
    fn name(&self) -> io::Result<String> {
        let address = self.peer_addr()?;
        Ok(std::net::SocketAddr::new(address.ip().to_canonical(), address.port()).to_string())
    }
}

impl Named for tokio::net::UnixStream {
    fn name(&self) -> io::Result<String> {
        Ok(format!("process {}", self.peer_cred()?.pid().unwrap_or(0)))
    }
}

/// A listener that holds no more than so many connections.
pub struct Limited<L> {
    listener: L,
    places: Arc<Semaphore>,
    peers: Vec<Weak<Peer>>,
    /// After which a connection is closed whatever it is doing.
    lifetime: Duration,
    on_close: Arc<dyn Fn() + Send + Sync>,
}

impl<L> Limited<L> {
    /// `on_close` hears of each connection that is closed for its silence or for room.
    pub fn new(
        listener: L,
        most: usize,
        lifetime: Duration,
        on_close: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self {
            listener,
            places: Arc::new(Semaphore::new(most)),
            peers: Vec::new(),
            lifetime,
            on_close: Arc::new(on_close),
        }
    }

    /// Gives a function that tells whether any connection is open.
    pub fn usage(&self) -> impl Fn() -> bool + use<L> {
        let places = self.places.clone();
        let most = places.available_permits();
        move || places.available_permits() < most
    }

    /// A place, unless every connection is waiting for a proof.
    async fn find_place(&mut self) -> Option<OwnedSemaphorePermit> {
        self.peers.retain(|peer| peer.strong_count() > 0);
        if self.places.available_permits() == 0 {
            let peers =
                self.peers.iter().enumerate().filter_map(|(at, peer)| Some((at, peer.upgrade()?)));
            let idle = peers.filter(|(_, peer)| peer.whole_calls.count() == 0);
            let (at, peer) =
                idle.min_by_key(|(_, peer)| (peer.calls.count() > 0, peer.heard.lock().0))?;
            peer.close.notify_one();
            self.peers.swap_remove(at);
        }
        timeout(CLOSING_TIME, self.places.clone().acquire_owned()).await.ok()?.ok()
    }
}

impl<L: Listener<Io: Named>> Listener for Limited<L> {
    type Io = Connection<L::Io>;
    type Addr = L::Addr;

    async fn accept(&mut self) -> (Self::Io, L::Addr) {
        loop {
            let (io, address) = self.listener.accept().await;
            let Some(place) = self.find_place().await else {
                (self.on_close)();
                continue;
            };
            let peer = Arc::new(Peer {
                address: io.name().unwrap_or_default().into(),
                heard: Mutex::new((Some(Instant::now()), 0)),
                ..Peer::default()
            });
            self.peers.push(Arc::downgrade(&peer));
            let end = end_of(peer.clone(), self.lifetime, self.on_close.clone()).boxed().fuse();
            return (Connection { io, peer, end, _place: place }, address);
        }
    }

    fn local_addr(&self) -> io::Result<L::Addr> {
        self.listener.local_addr()
    }
}

async fn end_of(peer: Arc<Peer>, lifetime: Duration, on_close: Arc<dyn Fn() + Send + Sync>) {
    let outstays = async {
        sleep(GREETING_TIME).await;
        if peer.heard.lock().1 >= PREFACE_BYTES {
            sleep(lifetime.saturating_sub(GREETING_TIME)).await;
        }
    };
    tokio::select! {
        () = peer.close.notified() => {}
        () = outstays => {}
    }
    on_close();
}

/// A socket that fails once the daemon has given it up.
pub struct Connection<Io> {
    io: Io,
    peer: Arc<Peer>,
    end: futures::future::Fuse<BoxFuture<'static, ()>>,
    _place: OwnedSemaphorePermit,
}

impl<Io: Unpin> Connection<Io> {
    pub fn peer(&self) -> Arc<Peer> {
        self.peer.clone()
    }

    fn open(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut Io>> {
        if self.end.is_terminated() || self.end.poll_unpin(context).is_ready() {
            return Err(ErrorKind::TimedOut.into());
        }
        Ok(Pin::new(&mut self.io))
    }
}

impl<Io> Connected for Connection<Io> {
    type ConnectInfo = Arc<Peer>;

    fn connect_info(&self) -> Arc<Peer> {
        self.peer.clone()
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for Connection<Io> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        std::task::ready!(self.open(context)?.poll_read(context, buffer))?;
        let mut heard = self.peer.heard.lock();
        *heard = (Some(Instant::now()), heard.1.saturating_add(buffer.filled().len() - before));
        Poll::Ready(Ok(()))
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for Connection<Io> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.open(context)?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.open(context)?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
