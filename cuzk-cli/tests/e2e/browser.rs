//! Chromium, driven through WebDriver.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::prelude::*;
use reqwest::{Client, Method};
use serde_json::{Value, json};

use crate::server::{Running, eventually};
use crate::support::Scratch;

pub struct Browser {
    client: Client,
    url: String,
    _driver: Running,
}

impl Browser {
    pub async fn open(scratch: &Scratch, page: &str) -> Self {
        let driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn();
        let mut driver = Running(driver.unwrap());
        let mut lines =
            BufReader::new(driver.0.stdout.take().unwrap()).lines().map_while(Result::ok);
        let port =
            |line: String| Some(line.split_once("successfully on port ")?.1.replace('.', ""));
        let url = format!("http://127.0.0.1:{}/session", lines.find_map(port).unwrap());
        std::thread::spawn(move || lines.count());

        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-background-networking",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            // Over a pipe, Chromium ends when its driver does.
            "--remote-debugging-pipe",
        ];
        // Chromium does not start as root with its sandbox on.
        args.extend((scratch.path("").metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let profile = format!("--user-data-dir={}", scratch.path("browser").display());
        args.push(&profile);
        let client = Client::builder().no_proxy().build().unwrap();
        let mut browser = Self { client, url, _driver: driver };
        let wanted = json!({ "alwaysMatch": { "goog:chromeOptions": { "args": args } } });
        let opened = browser.post("", json!({ "capabilities": wanted })).await;
        browser.url += &format!("/{}", opened["sessionId"].as_str().unwrap());
        browser.post("/url", json!({ "url": page })).await;
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let request = self.client.request(Method::POST, format!("{}{path}", self.url));
        let reply = request.body(body.to_string()).send().await.unwrap();
        let status = reply.status();
        let text = reply.text().await.unwrap();
        assert!(status.is_success(), "{path}: {text}");
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }

    async fn devtools(&self, command: &str, params: Value) -> Value {
        self.post("/goog/cdp/execute", json!({ "cmd": command, "params": params })).await
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
            .await
    }

    /// What a reader sees in the element with this id.
    pub async fn text(&self, id: &str) -> String {
        let text = self.evaluate(&format!("document.getElementById('{id}').innerText")).await;
        text.as_str().unwrap().to_owned()
    }

    pub async fn until_shown(&self, id: &str, words: &str) {
        eventually(&format!("{words:?} in #{id}"), async || self.text(id).await.contains(words))
            .await;
    }

    /// From now on the page gets this status, whatever the daemon says.
    pub async fn pretend(&self, status: &Value) {
        let script = "const text = arguments[0]; window.fetch = async () => new Response(text)";
        self.post("/execute/sync", json!({ "script": script, "args": [status.to_string()] })).await;
    }

    pub async fn set_width(&self, width: u32) {
        let screen =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await;
    }

    /// Saves a picture of the whole page.
    pub async fn photograph(&self, path: &Path) {
        let whole = json!({ "captureBeyondViewport": true });
        let picture = self.devtools("Page.captureScreenshot", whole).await;
        let bytes = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
}
