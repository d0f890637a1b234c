//! As much of `lotus-miner` as a worker needs for a WindowPoSt of one sector. The Go tests have a
//! stand-in on Lotus's own types.

use std::sync::{Arc, Mutex};

use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::front::{RANDOMNESS, Sector, WINDOW};
use crate::support::MINER;

pub struct Miner {
    pub api_info: String,
    /// The address of the worker that joined last.
    worker: Arc<Mutex<Option<String>>>,
    stop: Arc<Notify>,
}

impl Miner {
    pub async fn start(sector: &Sector) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let worker = Arc::<Mutex<_>>::default();
        let joined = worker.clone();
        let urls = [format!("http://{address}/remote")];
        let store = json!({
            "ID": "store", "URLs": urls, "BaseURLs": urls, "CanSeal": false, "CanStore": true,
        });
        let rpc = async move |Json(call): Json<Value>| {
            let result = match call["method"].as_str().unwrap().trim_start_matches("Filecoin.") {
                "ActorAddress" => json!(format!("f0{MINER}")),
                "ActorSectorSize" => json!(2048),
                "AuthVerify" => json!(["admin"]),
                "Session" => json!("5a1d8c2e-0b7f-4c36-9e41-7d20c3b6f8a9"),
                "StorageList" => json!({ "store": [{ "SectorFileType": 6 }] }),
                "StorageInfo" => store,
                "StorageFindSector" => json!([store]),
                "WorkerConnect" => {
                    *joined.lock().unwrap() = call["params"][0].as_str().map(str::to_owned);
                    Value::Null
                }
                other => panic!("the worker called {other}"),
            };
            Json(json!({ "jsonrpc": "2.0", "id": call["id"], "result": result }))
        };
        let vanilla = sector.vanilla.clone();
        let routes = Router::new()
            .route("/rpc/v0", post(rpc))
            .route("/remote/stat/store", get("{}"))
            .route("/remote/vanilla/single", post(async move || vanilla));
        let stop = Arc::new(Notify::new());
        let server = axum::serve(listener, routes);
        tokio::spawn(server.with_graceful_shutdown(stop.clone().notified_owned()).into_future());
        Self { api_info: format!("a.b.c:http://{address}"), worker, stop }
    }

    pub fn stop(&self) {
        self.stop.notify_one();
    }

    pub fn has_worker(&self) -> bool {
        self.worker.lock().unwrap().is_some()
    }

    pub async fn call_worker(&self, method: &str, params: Value) -> Result<Value, String> {
        let url = self.worker.lock().unwrap().clone().ok_or("no worker has joined")?;
        let method = format!("Filecoin.{method}");
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let reply = client.post(url).bearer_auth("d.e.f").body(call.to_string()).send().await;
        let reply = reply.map_err(|_| "the connection failed")?.bytes().await.unwrap();
        let mut reply: Value = serde_json::from_slice(&reply).unwrap();
        match reply["error"]["message"].as_str() {
            Some(message) => Err(message.to_owned()),
            None => Ok(reply["result"].take()),
        }
    }

    pub async fn window_post(&self, sector: &Sector) -> Result<Vec<u8>, String> {
        let digest = cid::multihash::Multihash::wrap(0xb401, &sector.comm_r).unwrap();
        let challenge = json!({
            "SealProof": 5, "SectorNumber": 1, "Challenge": sector.leaves, "Update": false,
            "SealedCID": { "/": cid::Cid::new_v1(0xf102, digest).to_string() },
        });
        let params =
            json!([WINDOW as u64, MINER, [challenge], 0, BASE64_STANDARD.encode(RANDOMNESS)]);
        let result = self.call_worker("GenerateWindowPoSt", params).await?;
        assert_eq!(result["Skipped"], json!([]), "a sound sector is blamed");
        Ok(BASE64_STANDARD.decode(result["PoStProofs"]["ProofBytes"].as_str().unwrap()).unwrap())
    }
}
