//! How the memory budget is divided among the things that traffic can fill.

/// A message is held up to three times over: as received, as decoded and as parsed.
pub const COPIES: u64 = 3;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
/// An HTTP/2 connection's buffers and tables, and a call's task and headers.
const CONNECTION_BYTES: u64 = 64 * KIB;
const CALL_BYTES: u64 = 8 * KIB;
/// So many large messages can wait for memory on a host of ordinary size.
const WAITING_MESSAGES: u64 = 384;

pub struct Shares {
    /// For messages that are being received and parsed, by their priority.
    pub winning_posts: u64,
    pub window_posts: u64,
    pub other_messages: u64,
    /// For what senders may send to calls that wait for the above, which is a window each.
    pub waiting: u64,
    pub stream_window: u64,
    pub connections: usize,
    pub calls: usize,
    /// Kept from sealing in the scheduler: a few WindowPoSt requests, and many WinningPoSt witnesses.
    pub reserve: u64,
    /// What is left for keys, queued requests and witnesses.
    pub scheduler: u64,
}

impl Shares {
    pub fn of(budget: u64, max_message_bytes: u64) -> Self {
        let winning_posts = (budget / 64).min(24 * MIB);
        let window_posts = (budget / 32).min(192 * MIB);
        let other_messages = (budget / 4).min(max_message_bytes.saturating_mul(COPIES));
        let traffic = (budget / 16).min(256 * MIB);
        Self {
            winning_posts,
            window_posts,
            other_messages,
            waiting: traffic / 2,
            // HTTP/2 lets a sender start with 64 KiB whatever it is told.
            stream_window: (traffic / 2 / WAITING_MESSAGES).max(64 * KIB),
            connections: (traffic / 4 / CONNECTION_BYTES).max(16) as usize,
            calls: (traffic / 4 / CALL_BYTES).max(128) as usize,
            reserve: (budget / 8).min(512 * MIB),
            scheduler: budget - winning_posts - window_posts - other_messages - traffic,
        }
    }
}
