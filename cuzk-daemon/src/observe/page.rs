//! The live page and its plot. It loads nothing from another host.

mod plot;

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use axum::routing::get;

use self::plot::{Plot, View};
use crate::observe::Daemon;

const POLICY: &str = "default-src 'none'; connect-src 'self'; img-src 'self' data:; script-src 'self'; style-src 'self'";

pub fn routes() -> Router<Arc<Daemon>> {
    let file = |kind, text| get(async move || reply(kind, text));
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page/page.html")))
        .route("/page.css", file("text/css; charset=utf-8", include_str!("page/page.css")))
        .route("/page.js", file("text/javascript; charset=utf-8", include_str!("page/page.js")))
        .route("/throughput.svg", get(throughput))
}

fn reply<T: IntoResponse>(kind: &'static str, body: T) -> impl IntoResponse {
    ([(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY), (CACHE_CONTROL, "no-store")], body)
}

async fn throughput(
    State(daemon): State<Arc<Daemon>>,
    uri: Uri,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let view: View = serde_urlencoded::from_str(uri.query().unwrap_or_default())
        .map_err(|why| (StatusCode::BAD_REQUEST, format!("seconds, width or zone: {why}")))?;
    let uptime = daemon.started.elapsed();
    let now = SystemTime::now();
    let plot = Plot::new(&daemon.counters.history(), &view, uptime, now);
    let svg = plot.to_svg().map_err(|why| (StatusCode::INTERNAL_SERVER_ERROR, why.to_string()))?;
    Ok(reply("image/svg+xml", svg))
}
