//! MCP over Streamable HTTP, behind the checks of origin, host and bearer.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use rmcp::model::ErrorCode;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use url::{Host, Url};

use super::{Toolbox, protocol_error, too_large};
use crate::auth::Bearer;
use crate::config::{Settings, VERSION, is_loopback};
use crate::execution::Engine;

/// Marks a request whose client cannot take an event stream, and so gets no progress.
#[derive(Clone, Copy, Debug)]
pub struct JsonOnly;

struct Gate {
    engine: Arc<Engine>,
    bearer: Bearer,
    service: StreamableHttpService<Toolbox, NeverSessionManager>,
}

pub fn router(toolbox: Toolbox, bearer: Bearer) -> Router {
    let engine = toolbox.engine.clone();
    let health = Json(json!({"ok": true, "mode": engine.host.mode, "version": VERSION}));
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(engine.host.settings.limits.request_bytes)
        .disable_allowed_hosts();
    let service = StreamableHttpService::new(move || Ok(toolbox.clone()), Arc::default(), config);
    Router::new().route("/mcp", any(serve)).route("/healthz", get(async || health)).with_state(Arc::new(Gate {
        engine,
        bearer,
        service,
    }))
}

async fn serve(State(gate): State<Arc<Gate>>, request: Request) -> Response {
    let settings = &gate.engine.host.settings;
    let (mut parts, body) = request.into_parts();
    if parts.headers.contains_key(header::ORIGIN) {
        return refuse(StatusCode::FORBIDDEN, "Requests with an Origin header, as from a web page, are refused.");
    }
    if !is_our_host(&parts.headers, settings) {
        return refuse(
            StatusCode::FORBIDDEN,
            "This Host is not served. Set OPENCODE_NOTION_MCP_URL to the public URL.",
        );
    }
    if !is_authorized(&parts.headers, &gate.bearer) {
        let refusal = refuse(StatusCode::UNAUTHORIZED, "Send the MCP token as `Authorization: Bearer <token>`.");
        return ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response();
    }
    let limit = settings.limits.request_bytes;
    let Ok(body) = to_bytes(body, limit).await else {
        return (StatusCode::PAYLOAD_TOO_LARGE, Json(too_large(Value::Null, limit))).into_response();
    };

    // `rmcp` insists on both types, whichever it will send.
    let accept = parts.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    if !accept.is_some_and(|accept| accept.to_str().is_ok_and(|types| types.contains("text/event-stream"))) {
        parts.extensions.insert(JsonOnly);
    }
    let is_post = parts.method == axum::http::Method::POST;
    let response = gate.service.handle(Request::from_parts(parts, Body::from(body.clone()))).await.map(Body::new);
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if !is_post || is_json || !response.status().is_client_error() {
        return response;
    }

    // What `rmcp` cannot read, it refuses in plain text.
    if let Err(error) = serde_json::from_slice::<IgnoredAny>(&body) {
        let error = protocol_error(Value::Null, ErrorCode::PARSE_ERROR, &format!("The body is not JSON: {error}."));
        return (StatusCode::BAD_REQUEST, Json(error)).into_response();
    }
    let status = response.status();
    let reason = to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    let reason = String::from_utf8_lossy(&reason);
    refuse(if reason.contains("deserialize") { StatusCode::BAD_REQUEST } else { status }, &reason)
}

fn refuse(status: StatusCode, message: &str) -> Response {
    (status, Json(protocol_error(Value::Null, ErrorCode::INVALID_REQUEST, message))).into_response()
}

/// A foreign name that resolves to this machine is how a web page would reach it. An address cannot be rebound.
fn is_our_host(headers: &HeaderMap, settings: &Settings) -> bool {
    let url = headers.get(header::HOST).and_then(|host| Url::parse(&format!("http://{}", host.to_str().ok()?)).ok());
    url.as_ref().and_then(Url::host).is_some_and(|host| {
        is_loopback(&host)
            || settings.public_url.as_ref().and_then(Url::host).is_some_and(|public| public == host)
            || (!settings.host.is_loopback() && !matches!(host, Host::Domain(_)))
    })
}

fn is_authorized(headers: &HeaderMap, bearer: &Bearer) -> bool {
    let value = |name| headers.get(name).map(HeaderValue::as_bytes);
    let offered = [value("authorization").and_then(Bearer::offered), value("x-mcp-token")];
    offered.into_iter().flatten().any(|token| bearer.accepts(token))
}
