//! One IPFS gateway: what its replies mean, and when to ask it again.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, DATE,
    HeaderName, RANGE, RETRY_AFTER,
};
use reqwest::{Method, StatusCode, Url};

/// Attempts in a row that may bring no new byte.
const FRUITLESS_ATTEMPTS: u32 = 5;
/// A gateway that asks for a longer wait is given up.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
/// The largest key has 57 GiB.
const MAX_FILE_BYTES: u64 = 128 << 30;

pub struct Gateway {
    base: Url,
    /// Its origin and any proxy's, without a password or token that their addresses hold.
    pub name: String,
    pub ready_at: Instant,
    fruitless: u32,
    /// Why it is no longer asked.
    pub given_up: Option<String>,
    /// Whether it has refused a range that lies within the file.
    refuses_ranges: bool,
}

/// A reply that holds some bytes of the file, or none.
pub struct Part {
    pub body: Response,
    /// The place of the body in the file. It ends at the limit if the reply does not say.
    pub span: Range<u64>,
    /// The size of the whole file, if the reply says.
    pub size: Option<u64>,
}

impl Gateway {
    pub fn new(address: &str, proxies: &Matcher, ready_at: Instant) -> Result<Self> {
        let base = Url::parse(&format!("{}/", address.trim().trim_end_matches('/'))).ok();
        let base = base.filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.with_context(|| format!("the gateway {address:?} is no http(s):// URL"))?;
        let origin = base.origin().ascii_serialization();
        let name = match origin.parse().ok().and_then(|origin| proxies.intercept(&origin)) {
            Some(proxy) => format!("{origin} through the proxy {}", proxy.uri()),
            None => origin,
        };
        Ok(Self { base, name, ready_at, fruitless: 0, given_up: None, refuses_ranges: false })
    }

    pub fn note_progress(&mut self) {
        self.fruitless = 0;
    }

    /// Rests it for twice as long as last time, or gives it up.
    pub fn note_failure(&mut self, cause: &anyhow::Error, first_pause: Duration) {
        self.ready_at = self.ready_at.max(Instant::now() + first_pause * (1 << self.fruitless));
        self.fruitless += 1;
        if self.fruitless == FRUITLESS_ATTEMPTS {
            self.given_up = Some(format!("{cause:#}"));
        }
    }

    /// One that lacks a file may well have the next.
    pub fn forgive(&mut self) {
        let is_far_off = self.ready_at > Instant::now() + LONGEST_WAIT;
        self.fruitless = 0;
        self.refuses_ranges = false;
        self.given_up = self.given_up.take().filter(|_| is_far_off);
    }

    fn request(&self, client: &Client, method: Method, cid: &str) -> Result<RequestBuilder> {
        // Without this header, any content coding is allowed.
        Ok(client.request(method, self.base.join(cid)?).header(ACCEPT_ENCODING, "identity"))
    }

    fn send(&mut self, request: RequestBuilder) -> Result<Response> {
        let reply = request.send().map_err(reqwest::Error::without_url)?;
        let status = reply.status();
        if let Some(wait) = retry_after(&reply).filter(|_| !status.is_success()) {
            self.ready_at = Instant::now() + wait.min(2 * LONGEST_WAIT);
            let cause =
                anyhow!("it answered {status}, and asks for a wait of {} s", wait.as_secs());
            self.given_up = (wait > LONGEST_WAIT).then(|| cause.to_string());
            return Err(cause);
        }
        Ok(reply)
    }

    /// The size of a file, if the gateway tells it.
    pub fn size(&mut self, client: &Client, cid: &str) -> Result<Option<u64>> {
        let reply = self.send(self.request(client, Method::HEAD, cid)?)?;
        let is_file = reply.status() == StatusCode::OK && check_is_file(&reply).is_ok();
        Ok(header(&reply, CONTENT_LENGTH).parse().ok().filter(|_| is_file))
    }

    /// Asks for `wanted`. RFC 9110 lets the gateway send the whole file or another part instead.
    pub fn get(&mut self, client: &Client, cid: &str, wanted: Range<u64>) -> Result<Part> {
        let mut request = self.request(client, Method::GET, cid)?;
        if wanted != (0..u64::MAX) && !self.refuses_ranges {
            let last = if wanted.end == u64::MAX { None } else { Some(wanted.end - 1) };
            let last = last.map(|last| last.to_string()).unwrap_or_default();
            request = request.header(RANGE, format!("bytes={}-{last}", wanted.start));
        }
        let body = self.send(request)?;
        let (span, size) = match body.status() {
            StatusCode::OK | StatusCode::NON_AUTHORITATIVE_INFORMATION => {
                check_is_file(&body)?;
                (0..body.content_length().unwrap_or(MAX_FILE_BYTES), body.content_length())
            }
            StatusCode::PARTIAL_CONTENT => {
                check_is_file(&body)?;
                let (span, size) = content_range(&body);
                (span.context("it sent a part of the file, and did not say which")?, size)
            }
            StatusCode::RANGE_NOT_SATISFIABLE => {
                let (_, size) = content_range(&body);
                self.refuses_ranges = size.is_none_or(|size| size > wanted.start);
                (0..0, size)
            }
            status => bail!("it answered {status}"),
        };
        ensure!(span.end.max(size.unwrap_or(0)) <= MAX_FILE_BYTES, "it offers over 128 GiB");
        Ok(Part { body, span, size })
    }
}

fn header(reply: &Response, name: HeaderName) -> &str {
    reply.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim()
}

fn check_is_file(reply: &Response) -> Result<()> {
    let is_page = header(reply, CONTENT_TYPE).to_ascii_lowercase().starts_with("text/html");
    ensure!(!is_page, "it sent a web page, not the file");
    let coding = header(reply, CONTENT_ENCODING).to_ascii_lowercase();
    ensure!(matches!(&*coding, "" | "identity"), "it compressed the file, though asked not to");
    Ok(())
}

/// Reads `bytes FIRST-LAST/SIZE`, in which either half may be `*`.
fn content_range(reply: &Response) -> (Option<Range<u64>>, Option<u64>) {
    let text = header(reply, CONTENT_RANGE).to_ascii_lowercase();
    let halves = text.strip_prefix("bytes ").and_then(|rest| rest.split_once('/'));
    let (span, size) = halves.unwrap_or_default();
    let size = size.parse().ok();
    let span = span.split_once('-').and_then(|(first, last)| {
        Some(first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?)
    });
    (span.filter(|span| !span.is_empty() && size.is_none_or(|size| span.end <= size)), size)
}

/// The header holds seconds or a date. A date is measured by the gateway's own clock.
fn retry_after(reply: &Response) -> Option<Duration> {
    let date = |name| httpdate::parse_http_date(header(reply, name)).ok();
    let seconds = header(reply, RETRY_AFTER).parse().ok().map(Duration::from_secs);
    let now = date(DATE).unwrap_or_else(SystemTime::now);
    seconds.or_else(|| date(RETRY_AFTER)?.duration_since(now).ok())
}
