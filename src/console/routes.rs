//! The console's paths, and the headers that every answer has.

use std::io::Write;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::actions::carry_out;
use super::door::{self, Denial, Visitor};
use super::live::{self, PageUpdate};
use super::shell::shell;
use crate::engine::Engine;
use crate::intake::Bodies;
use crate::refusal::Refusal;
use crate::share::Shares;
use crate::tasks::blocking;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = concat!(
    include_str!("browser/style/base.css"),
    include_str!("browser/style/frame.css"),
    include_str!("browser/style/pages.css"),
    include_str!("browser/style/diff.css"),
    include_str!("browser/style/devices.css"),
);
const FILES: [(&str, &str, &str); 6] = [
    ("/console/page.js", SCRIPT, include_str!("browser/page.js")),
    ("/console/parts.js", SCRIPT, include_str!("browser/parts.js")),
    ("/console/alerts.js", SCRIPT, include_str!("browser/alerts.js")),
    ("/console/worker.js", SCRIPT, include_str!("browser/worker.js")),
    ("/console/style.css", "text/css; charset=utf-8", STYLE),
    ("/console/icon.svg", "image/svg+xml", include_str!("browser/icon.svg")),
];

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

const MAX_BODY_BYTES: usize = 64 << 10;
/// Each open tab holds one poll. They must leave most of the listener's connections to `/mcp`.
const MAX_POLLS: usize = 32;
/// A shorter update fits a packet or two as it is.
const COMPRESSED_FROM: usize = 4 << 10;

struct ConsoleEndpoint {
    engine: Arc<Engine>,
    shares: Arc<Shares>,
    bodies: Bodies,
    polls: Semaphore,
}

type Endpoint = Extension<Arc<ConsoleEndpoint>>;

pub fn router(engine: Arc<Engine>, shares: Arc<Shares>) -> Router {
    let bodies = Bodies::new(MAX_BODY_BYTES);
    let endpoint = ConsoleEndpoint { engine, shares, bodies, polls: Semaphore::new(MAX_POLLS) };
    let mut router = Router::new()
        .route("/console", get(async || Html(shell().into_string())))
        .route("/console/", get(async || Redirect::to("/console")))
        .route("/console/pair", post(pair))
        .route("/console/view", post(view))
        .route("/console/act", post(act));
    for (path, kind, text) in FILES {
        router = router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)));
    }
    router.route_layer(from_fn(guard)).route_layer(Extension(Arc::new(endpoint)))
}

async fn guard(Extension(console): Endpoint, request: Request, next: Next) -> Response {
    let mut response = match door::check_host(&console.engine.services, request.headers()) {
        Ok(_) => next.run(request).await,
        Err(denial) => denial.into_response(),
    };
    for (name, value) in HEADERS {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(HeaderName::from_static(name), value);
    }
    response
}

/// The code comes as a bearer, so that no stranger's body is ever read.
async fn pair(Extension(console): Endpoint, parts: Parts) -> Result<Json<Value>, Denial> {
    let key = door::pair(&console.engine.services, &parts.headers).await?;
    Ok(Json(json!({"key": key})))
}

async fn view(Extension(console): Endpoint, parts: Parts, body: Body) -> Result<Response, Denial> {
    let (visitor, shown) = console.receive(&parts, body).await?;
    let crowded = || Refusal::Limit("Too many consoles are open. Close some.".to_owned());
    let _place = console.polls.try_acquire().map_err(|_| crowded())?;
    let update =
        live::next_update(console.engine.clone(), console.shares.clone(), visitor, shown).await?;
    let encodings = parts.headers.get(header::ACCEPT_ENCODING).map(HeaderValue::to_str);
    let takes_gzip = encodings.is_some_and(|names| names.is_ok_and(|names| names.contains("gzip")));
    Ok(blocking(move || encode(&update, takes_gzip)).await?)
}

async fn act(Extension(console): Endpoint, parts: Parts, body: Body) -> Result<Response, Denial> {
    let (_, action) = console.receive(&parts, body).await?;
    // A task of its own, so that a dropped connection leaves nothing half done.
    let acting = tokio::spawn(carry_out(console.engine.clone(), console.shares.clone(), action));
    let outcome = acting.await.map_err(anyhow::Error::from)??;
    Ok(Json(outcome).into_response())
}

impl ConsoleEndpoint {
    async fn receive<T: DeserializeOwned>(
        &self,
        parts: &Parts,
        body: Body,
    ) -> Result<(Visitor, T), Denial> {
        let visitor = door::admit(&self.engine.services, &parts.headers).await?;
        let received = self.bodies.read(parts, body).await.map_err(anyhow::Error::from)?;
        let advice = "The server did not understand that. Reload the page.";
        let message = serde_json::from_slice(&received.bytes);
        Ok((visitor, message.map_err(|_| Refusal::Invalid(advice.to_owned()))?))
    }
}

fn encode(update: &PageUpdate, takes_gzip: bool) -> anyhow::Result<Response> {
    let json = serde_json::to_vec(update)?;
    let kind = [(header::CONTENT_TYPE, "application/json")];
    if !takes_gzip || json.len() < COMPRESSED_FROM {
        return Ok((kind, json).into_response());
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&json)?;
    Ok((kind, [(header::CONTENT_ENCODING, "gzip")], encoder.finish()?).into_response())
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::Unpaired | Self::SpentLink => StatusCode::UNAUTHORIZED,
            Self::ForeignHost | Self::ForeignOrigin => StatusCode::FORBIDDEN,
            Self::Refused(refusal) => refusal.status(),
        };
        (status, Json(json!({"error": self.to_string()}))).into_response()
    }
}
