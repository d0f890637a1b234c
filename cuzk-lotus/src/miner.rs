//! Calls to the miner and to its storage servers.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::wire::brief;

const CALL_LIMIT: Duration = Duration::from_secs(30);
/// A WinningPoSt's vanilla proof has under 200 KiB.
const MAX_REPLY_BYTES: usize = 4 << 20;
/// `StorageList` takes about 55 bytes for each sector of the miner.
const MAX_LIST_BYTES: usize = 512 << 20;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// A miner's address, and the token that opens it. It has no `Debug`, so that none can print that.
#[derive(Clone)]
pub struct Miner {
    pub(crate) url: Url,
    token: String,
    client: Client,
    /// Keeps no idle connection, so a read costs one descriptor and never meets a stale socket.
    storage_client: Client,
}

/// A call that was heard, and answered with an error.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the token in MINER_API_INFO is refused; make another with `lotus-miner auth api-info \
         --perm admin`"
    )]
    Token,
    #[error("{0}")]
    Call(String),
}

impl Miner {
    /// Takes `MINER_API_INFO`, which is `TOKEN:ADDRESS`. No error quotes it.
    pub fn new(api_info: &str) -> Result<Self> {
        // `lotus-miner auth api-info` prints the whole assignment.
        let api_info = api_info.trim().trim_start_matches("MINER_API_INFO=");
        let is_token =
            |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/');
        let parts = api_info.split_once(':').filter(|(token, _)| is_token(token));
        let (token, url) = parts
            .and_then(|(token, address)| Some((token.to_owned(), rpc_url(address)?)))
            .filter(|(token, _)| !token.is_empty())
            .context(
                "MINER_API_INFO is not TOKEN:/ip4/ADDRESS/tcp/PORT/http; `lotus-miner auth \
                 api-info --perm admin` prints it",
            )?;
        // The token must reach the servers that the miner names, and no others.
        let builder = || Client::builder().no_proxy().redirect(Policy::none());
        let client = builder().build()?;
        let storage_client =
            builder().pool_max_idle_per_host(0).connect_timeout(CONNECT_LIMIT).build()?;
        Ok(Self { url, token, client, storage_client })
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<T> {
        #[derive(Deserialize)]
        struct Reply<'a> {
            #[serde(borrow)]
            result: Option<&'a RawValue>,
            error: Option<Failure>,
        }

        #[derive(Deserialize)]
        struct Failure {
            message: String,
        }

        let most = if method == "StorageList" { MAX_LIST_BYTES } else { MAX_REPLY_BYTES };
        let method = format!("Filecoin.{method}");
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let request = with_json(self.client.post(self.url.clone()), &request).timeout(CALL_LIMIT);
        let (status, body) = self.send(request, most).await?;
        let not_lotus = || format!("{} answers {status}, and not as a miner does", self.url);
        let reply: Reply = serde_json::from_slice(&body).map_err(|_| anyhow!(not_lotus()))?;
        match reply.error {
            Some(Failure { message }) if message.contains("missing permission") => {
                bail!(Refusal::Token)
            }
            Some(Failure { message }) => bail!(Refusal::Call(self.scrub(&message))),
            None => serde_json::from_str(reply.result.map_or("null", RawValue::get))
                .map_err(|_| anyhow!(not_lotus())),
        }
    }

    /// Posts `body` to a storage server, or gets `url` if there is none. It has no time limit.
    pub(crate) async fn ask_storage(
        &self,
        url: &str,
        body: Option<&Value>,
    ) -> Result<(StatusCode, Vec<u8>)> {
        let request = match body {
            Some(body) => with_json(self.storage_client.post(url), body),
            None => self.storage_client.get(url),
        };
        self.send(request, MAX_REPLY_BYTES).await
    }

    async fn send(&self, request: RequestBuilder, most: usize) -> Result<(StatusCode, Vec<u8>)> {
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", self.token))?;
        bearer.set_sensitive(true);
        let mut reply = request.header(AUTHORIZATION, bearer).send().await?;
        ensure!(reply.status() != StatusCode::UNAUTHORIZED, Refusal::Token);
        let mut bytes = Vec::new();
        while let Some(chunk) = reply.chunk().await? {
            bytes.extend_from_slice(&chunk);
            ensure!(bytes.len() <= most, "{} sent over {most} bytes", reply.url());
        }
        Ok((reply.status(), bytes))
    }

    /// A server's error may quote the request's headers.
    pub(crate) fn scrub(&self, text: &str) -> String {
        brief(text.trim().replace(&self.token, "(token)"))
    }
}

fn with_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request.header(CONTENT_TYPE, "application/json").body(body.to_string())
}

/// Lotus takes a multiaddr or a URL, and a miner serves HTTP wherever it serves WebSocket.
fn rpc_url(address: &str) -> Option<Url> {
    let parts: Vec<_> = address.trim_end_matches('/').split('/').collect();
    let base = match parts[..] {
        [
            "",
            family @ ("ip4" | "ip6" | "dns" | "dns4" | "dns6"),
            host,
            "tcp",
            port,
            ref layers @ ..,
        ] => {
            let is_secure = layers.iter().any(|layer| ["https", "wss", "tls"].contains(layer));
            let host = if family == "ip6" { format!("[{host}]") } else { host.to_owned() };
            format!("http{}://{host}:{port}", if is_secure { "s" } else { "" })
        }
        ["http:" | "ws:", "", ref rest @ ..] => format!("http://{}", rest.join("/")),
        ["https:" | "wss:", "", ref rest @ ..] => format!("https://{}", rest.join("/")),
        _ => return None,
    };
    format!("{}/rpc/v0", base.trim_end_matches("/rpc/v0")).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn api_info_is_read_in_each_form_that_lotus_takes() {
        for (info, url) in [
            ("a.b.c:/ip4/10.0.0.1/tcp/2345/http", "http://10.0.0.1:2345/rpc/v0"),
            ("MINER_API_INFO=a.b.c:/ip4/10.0.0.1/tcp/2345\n", "http://10.0.0.1:2345/rpc/v0"),
            ("a.b.c:/ip6/::1/tcp/2345/ws", "http://[::1]:2345/rpc/v0"),
            ("a.b.c:/dns/miner.test/tcp/8443/wss", "https://miner.test:8443/rpc/v0"),
            ("a.b.c:ws://miner.test:2345/", "http://miner.test:2345/rpc/v0"),
            ("a.b.c:https://miner.test/one/rpc/v0", "https://miner.test/one/rpc/v0"),
        ] {
            let miner = Miner::new(info).unwrap();
            assert_eq!((&*miner.token, miner.url.as_str()), ("a.b.c", url));
        }
    }

    #[test]
    fn bad_api_info_is_refused_without_being_quoted() {
        for info in ["", "secret", "secret:", "secret:/ip4/1", "/ip6/::1/tcp/1", "http://secret:1"]
        {
            let error = Miner::new(info).err().unwrap().to_string();
            assert!(error.contains("MINER_API_INFO is not") && !error.contains("secret"), "{info}");
        }
    }
}
