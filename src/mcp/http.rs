//! MCP over Streamable HTTP, behind the checks of origin, host and token.

use std::sync::Arc;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use futures_util::future::join_all;
use rmcp::model::ErrorCode;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::reader::Reader;
use super::site::Site;
use super::{Toolbox, batch, oauth, protocol_error, too_large};
use crate::auth::oauth::Scope;
use crate::auth::proof::{CHALLENGE_HEADER, PROOF_HEADER};
use crate::auth::{Bearer, hash, new_secret};
use crate::config::VERSION;
use crate::thread::Services;

/// Marks a request whose client cannot take an event stream, and so gets no progress.
#[derive(Clone, Copy, Debug)]
pub struct JsonOnly;

struct Gate {
    host: Arc<Services>,
    bearer: Bearer,
    proof_key: String,
    service: StreamableHttpService<Toolbox, NeverSessionManager>,
}

pub fn router(toolbox: Toolbox, bearer: Bearer) -> Router {
    let host = toolbox.engine.services.clone();
    let health = Json(json!({"ok": true, "mode": host.mode, "version": VERSION}));
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(host.settings.limits.request_bytes)
        .disable_allowed_hosts();
    let service = StreamableHttpService::new(move || Ok(toolbox.clone()), Arc::default(), config);
    let gate = Arc::new(Gate { host: host.clone(), bearer, proof_key: new_secret(), service });
    let serve = move |site: Site, request: Request| async move { gate.serve(site, request).await };
    let router = Router::new()
        .route("/mcp", any(serve))
        .route("/healthz", get(async || health))
        .with_state(host.clone());
    if host.settings.oauth { router.merge(oauth::router(host)) } else { router }
}

impl Gate {
    async fn serve(&self, site: Site, request: Request) -> Response {
        let (mut parts, body) = request.into_parts();
        if parts.headers.contains_key(header::ORIGIN) {
            return refuse(
                StatusCode::FORBIDDEN,
                "Requests with an Origin header, as from a web page, are refused.",
            );
        }
        if let Some(refusal) = self.admit(&site, &mut parts).await {
            return refusal;
        }
        let limit = self.host.settings.limits.request_bytes;
        let Ok(body) = to_bytes(body, limit).await else {
            return (StatusCode::PAYLOAD_TOO_LARGE, Json(too_large(Value::Null, limit)))
                .into_response();
        };

        // `rmcp` insists on both types, whichever it will send.
        let accept = parts.headers.insert(
            header::ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        let takes_stream = accept.is_some_and(|accept| {
            accept.to_str().is_ok_and(|types| types.contains("text/event-stream"))
        });
        let messages = batch::split(&body).filter(|_| parts.method == Method::POST);
        if !takes_stream || messages.is_some() {
            parts.extensions.insert(JsonOnly);
        }
        match messages {
            None => self.forward(parts, body.clone()).await,
            Some(Ok(messages)) => self.forward_batch(&parts, &messages, &body).await,
            Some(Err(error)) => (StatusCode::BAD_REQUEST, Json(error)).into_response(),
        }
    }

    /// Returns the refusal, if there is one. Marks the request of a read-only grant.
    async fn admit(&self, site: &Site, parts: &mut Parts) -> Option<Response> {
        let value = |name| parts.headers.get(name).map(HeaderValue::as_bytes);
        let offered = value("authorization").and_then(Bearer::offered);
        if [offered, value("x-mcp-token")]
            .into_iter()
            .flatten()
            .any(|token| self.bearer.accepts(token))
        {
            return None;
        }
        let Some(token) = offered.filter(|_| self.host.settings.oauth) else {
            return Some(self.unauthorized(site, &parts.headers));
        };
        let (audience, token) =
            (site.audience.clone(), String::from_utf8_lossy(token.trim_ascii()).into_owned());
        match oauth::with_authority(&self.host, move |authority| {
            authority.verify(&audience, &token)
        })
        .await
        {
            Ok(Some(grant)) if grant.scope == Scope::Read => {
                parts.extensions.insert(Reader(grant.id)).and(None)
            }
            Ok(Some(_)) => None,
            Ok(None) => Some(self.unauthorized(site, &parts.headers)),
            Err(error) => Some(error.into_response()),
        }
    }

    fn unauthorized(&self, site: &Site, headers: &HeaderMap) -> Response {
        let had_token = headers.contains_key(header::AUTHORIZATION);
        let scheme = if self.host.settings.oauth {
            oauth::challenge(site, had_token)
        } else {
            "Bearer".to_owned()
        };
        let challenge = headers.get(CHALLENGE_HEADER).and_then(|challenge| challenge.to_str().ok());
        let proof = challenge
            .map(|challenge| [(PROOF_HEADER, hash(&format!("{challenge} {}", self.proof_key)))]);
        let refusal = refuse(
            StatusCode::UNAUTHORIZED,
            "Send the MCP token as `Authorization: Bearer <token>`.",
        );
        ([(header::WWW_AUTHENTICATE, scheme)], proof, refusal).into_response()
    }

    async fn forward(&self, parts: Parts, body: Bytes) -> Response {
        let is_post = parts.method == Method::POST;
        let response = self
            .service
            .handle(Request::from_parts(parts, Body::from(body.clone())))
            .await
            .map(Body::new);
        let is_json = response
            .headers()
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind == "application/json");
        if !is_post || is_json || !response.status().is_client_error() {
            return response;
        }

        // What `rmcp` cannot read, it refuses in plain text.
        if let Err(error) = serde_json::from_slice::<IgnoredAny>(&body) {
            let error = protocol_error(
                Value::Null,
                ErrorCode::PARSE_ERROR,
                &format!("The body is not JSON: {error}."),
            );
            return (StatusCode::BAD_REQUEST, Json(error)).into_response();
        }
        let status = response.status();
        let reason = to_bytes(response.into_body(), 4096).await.unwrap_or_default();
        let reason = String::from_utf8_lossy(&reason);
        refuse(
            if reason.contains("deserialize") { StatusCode::BAD_REQUEST } else { status },
            &reason,
        )
    }

    async fn forward_batch(&self, parts: &Parts, messages: &[&str], body: &Bytes) -> Response {
        let replies = messages.iter().map(|message| async {
            let response = self.forward(parts.clone(), body.slice_ref(message.as_bytes())).await;
            serde_json::from_slice::<Value>(&to_bytes(response.into_body(), usize::MAX).await.ok()?)
                .ok()
        });
        let replies: Vec<_> = join_all(replies).await.into_iter().flatten().collect();
        if replies.is_empty() {
            StatusCode::ACCEPTED.into_response()
        } else {
            Json(replies).into_response()
        }
    }
}

pub fn refuse(status: StatusCode, message: &str) -> Response {
    (status, Json(protocol_error(Value::Null, ErrorCode::INVALID_REQUEST, message))).into_response()
}
