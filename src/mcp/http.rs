//! MCP over Streamable HTTP, behind the checks of origin, host and token.

use std::ops::ControlFlow;
use std::sync::Arc;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use futures_util::FutureExt;
use futures_util::future::join_all;
use rmcp::model::ErrorCode;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::chat_client::ChatClient;
use super::errors::{protocol_error, refuse};
use super::forms::{Outlet, Returned};
use super::reader::Reader;
use super::resource::ProtectedResource;
use super::session::{ClientTraits, session_for};
use super::{Toolbox, batch, form_stream, oauth};
use crate::auth::oauth::{Authority, GrantScope};
use crate::auth::proof::{CHALLENGE_HEADER, PROOF_HEADER};
use crate::auth::{Bearer, hash, new_secret};
use crate::config::VERSION;
use crate::intake::Bodies;
use crate::tasks::{blocking, blocking_if_large, is_large};
use crate::thread::Services;
use crate::tools::clip;

/// Marks a request whose client cannot take an event stream, and so gets no progress.
#[derive(Clone, Copy, Debug)]
pub struct JsonOnly;

/// What a request's body will take in memory once it is parsed.
#[derive(Clone, Copy)]
struct Weight(usize);

struct McpEndpoint {
    services: Arc<Services>,
    bearer: Bearer,
    authority: Authority,
    bodies: Bodies,
    proof_key: String,
    toolbox: Toolbox,
    service: StreamableHttpService<Toolbox, NeverSessionManager>,
}

/// What a request's token says of its sender.
#[derive(Default)]
struct Admitted {
    reader: Option<Reader>,
    chat_client: Option<ChatClient>,
}

pub fn router(toolbox: Toolbox, bearer: Bearer) -> Router {
    let services = toolbox.engine.services.clone();
    let health = Json(json!({"ok": true, "mode": services.mode, "version": VERSION}));
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(services.settings.limits.request_bytes)
        .disable_allowed_hosts();
    let served = toolbox.clone();
    let service = StreamableHttpService::new(move || Ok(served.clone()), Arc::default(), config);
    let authority = Authority::new(services.store.clone());
    let endpoint = Arc::new(McpEndpoint {
        services: services.clone(),
        bearer,
        authority: authority.clone(),
        bodies: Bodies::new(services.settings.limits.request_bytes),
        proof_key: new_secret(),
        toolbox,
        service,
    });
    let serve = move |resource: ProtectedResource, request: Request| async move {
        endpoint.serve(resource, request).await
    };
    let router = Router::new()
        .route("/mcp", any(serve))
        .route("/healthz", get(async || health))
        .with_state(services.clone());
    router.merge(oauth::router(services, authority))
}

impl McpEndpoint {
    async fn serve(self: Arc<Self>, resource: ProtectedResource, request: Request) -> Response {
        let (mut parts, body) = request.into_parts();
        if let Some(origin) = self.unlisted_origin(&parts.headers) {
            let advice = format!(
                "Requests with the Origin {origin:?} are refused. If it is your client's, add it \
                 to OPENCODE_MCP_ALLOW_ORIGINS and restart the server."
            );
            return refuse(StatusCode::FORBIDDEN, &advice);
        }
        let admitted = match self.admit(&resource, &parts.headers).await {
            Ok(admitted) => admitted,
            Err(refusal) => return refusal,
        };
        if let Some(reader) = admitted.reader {
            parts.extensions.insert(reader);
        }
        let received = match self.bodies.read(&parts, body).await {
            Ok(received) => received,
            Err(reason) => return refuse(reason.status(), &reason.to_string()),
        };
        let body = received.bytes.clone();
        parts.extensions.insert(Weight(received.weight));

        if let Some(form) = Returned::parse(&body) {
            self.toolbox.take_back(form).await;
            return StatusCode::ACCEPTED.into_response();
        }
        let ClientTraits { shows_forms, chat_client, session } =
            ClientTraits::take(&mut parts.headers);
        if let Some(session) = session {
            self.toolbox.session_calls.heed(&session, &body);
            parts.extensions.insert(session);
        }
        if let Some(client) = chat_client.or(admitted.chat_client) {
            parts.extensions.insert(client);
        }
        let accept = parts.headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
        let takes_stream = accept.is_some_and(|types| types.contains("text/event-stream"));
        // `rmcp` insists on both types, whichever it will send.
        let both = HeaderValue::from_static("application/json, text/event-stream");
        parts.headers.insert(header::ACCEPT, both);
        let messages = if parts.method == Method::POST { split(body.clone()).await } else { None };
        if !takes_stream || messages.is_some() {
            parts.extensions.insert(JsonOnly);
        }
        match messages {
            None if shows_forms && takes_stream => {
                let (outlet, forms) = Outlet::open();
                parts.extensions.insert(outlet);
                let answer = async move {
                    let _counted = received;
                    self.forward(parts, body).await
                };
                form_stream::with_messages(answer, forms).await
            }
            None => {
                let session = session_for(&body);
                (session, self.forward(parts, body).await).into_response()
            }
            Some(Ok(messages)) => self.forward_batch(&parts, messages).await,
            Some(Err(error)) => (StatusCode::BAD_REQUEST, Json(error)).into_response(),
        }
    }

    fn unlisted_origin(&self, headers: &HeaderMap) -> Option<String> {
        let listed = &self.services.settings.origins;
        let sent = headers.get_all(header::ORIGIN).iter();
        let mut sent = sent.map(|origin| String::from_utf8_lossy(origin.as_bytes()));
        let unlisted = sent.find(|origin| !listed.contains(&origin.to_ascii_lowercase()))?;
        Some(clip(&unlisted, 200))
    }

    async fn admit(
        &self,
        resource: &ProtectedResource,
        headers: &HeaderMap,
    ) -> Result<Admitted, Response> {
        let value = |name| headers.get(name).map(HeaderValue::as_bytes);
        let offered = value("authorization").and_then(Bearer::offered);
        let mut tokens = [offered, value("x-mcp-token")].into_iter().flatten();
        let state_dir = &self.services.settings.paths.state;
        let bound = || self.bearer.bound_to(&self.services.exposure.public_url()?, state_dir).ok();
        let is_bound = |token| bound().is_some_and(|bound| bound.accepts(token));
        if tokens.any(|token| self.bearer.accepts(token) || is_bound(token)) {
            return Ok(Admitted::default());
        }
        let Some(token) = offered.filter(|_| self.services.exposure.has_oauth()) else {
            return Err(self.unauthorized(resource, headers));
        };
        let audience = resource.audience.clone();
        let token = String::from_utf8_lossy(token.trim_ascii()).into_owned();
        let verify = move |authority: Authority| authority.verify(&audience, &token);
        match oauth::with_authority(&self.authority, verify).await {
            Ok(Some(grant)) => Ok(Admitted {
                chat_client: ChatClient::named(&grant.client_name),
                reader: (grant.scope == GrantScope::Read).then_some(Reader(grant.id)),
            }),
            Ok(None) => Err(self.unauthorized(resource, headers)),
            Err(error) => Err(error.into_response()),
        }
    }

    fn unauthorized(&self, resource: &ProtectedResource, headers: &HeaderMap) -> Response {
        let had_token = headers.contains_key(header::AUTHORIZATION);
        let scheme = if self.services.exposure.has_oauth() {
            oauth::challenge(resource, had_token)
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
        let response = self.handle(parts, body.clone()).await;
        let is_json = response
            .headers()
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind == "application/json");
        if !is_post || is_json || !response.status().is_client_error() {
            return response;
        }

        // What `rmcp` cannot read, it refuses in plain text.
        let parsed =
            blocking_if_large(body.len(), move || serde_json::from_slice::<IgnoredAny>(&body));
        if let Err(error) = parsed.await {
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

    /// `rmcp` takes only bytes, and parses them the first time that its future is polled. For a
    /// large body, that one poll is made on another OS thread. The call itself runs in a task that
    /// `rmcp` spawns, and so on the request thread.
    async fn handle(&self, parts: Parts, body: Bytes) -> Response {
        let is_large = parts.extensions.get().is_some_and(|Weight(bytes)| is_large(*bytes));
        let request = Request::from_parts(parts, Body::from(body));
        if !is_large {
            return self.service.handle(request).await.map(Body::new);
        }
        let service = self.service.clone();
        let mut handling = Box::pin(async move { service.handle(request).await.map(Body::new) });
        let poll_once = move || match handling.as_mut().now_or_never() {
            Some(response) => ControlFlow::Break(response),
            None => ControlFlow::Continue(handling),
        };
        match blocking(poll_once).await {
            ControlFlow::Break(response) => response,
            ControlFlow::Continue(handling) => handling.await,
        }
    }

    async fn forward_batch(&self, parts: &Parts, messages: Vec<Bytes>) -> Response {
        let forward = |message| async move {
            let response = self.forward(parts.clone(), message).await;
            to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default()
        };
        let bodies = join_all(messages.into_iter().map(forward)).await;
        let bytes = bodies.iter().map(Bytes::len).sum();
        blocking_if_large(bytes, move || join(&bodies)).await
    }
}

/// The messages of a batch, or its refusal. `None` if the body is no batch.
async fn split(body: Bytes) -> Option<Result<Vec<Bytes>, Value>> {
    if !body.trim_ascii_start().starts_with(b"[") {
        return None;
    }
    blocking_if_large(body.len(), move || {
        let share = |text: &str| body.slice_ref(text.as_bytes());
        let messages = batch::split(&body)?;
        Some(messages.map(|messages| messages.into_iter().map(share).collect()))
    })
    .await
}

/// The answer to a batch. A notification's body is empty, and is left out.
fn join(bodies: &[Bytes]) -> Response {
    let replies: Vec<&RawValue> =
        bodies.iter().filter_map(|body| serde_json::from_slice(body).ok()).collect();
    if replies.is_empty() {
        StatusCode::ACCEPTED.into_response()
    } else {
        Json(replies).into_response()
    }
}
