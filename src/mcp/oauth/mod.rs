//! OAuth's endpoints. None of them fetches anything, so no client can make this server call a URL.

mod answer;
mod authorize;
mod parameters;
mod token;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Extension, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use self::answer::describe;
pub use self::answer::with_authority;
use self::parameters::Parameters;
use super::resource::ProtectedResource;
use crate::auth::oauth::{
    Authority, GrantScope, OauthClient, OauthError, Registration, Result, SCOPES,
};
use crate::thread::Services;

const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
const MAX_BODY_BYTES: usize = 16 << 10;
/// Without it, a stranger who never finishes a body could hold a connection for good.
const DEADLINE: Duration = Duration::from_secs(30);
const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];
const AUTH_METHODS: [&str; 3] = ["client_secret_basic", "client_secret_post", "none"];

pub fn router(services: Arc<Services>, authority: Authority) -> Router {
    let prompt_and_uncached = async |request: Request, next: Next| {
        let answered = tokio::time::timeout(DEADLINE, next.run(request)).await;
        let mut response = answered.unwrap_or_else(|_| StatusCode::REQUEST_TIMEOUT.into_response());
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    };
    let only_while_on = async |State(services): State<Arc<Services>>, request, next: Next| {
        if !services.exposure.has_oauth() {
            return StatusCode::NOT_FOUND.into_response();
        }
        next.run(request).await
    };
    Router::new()
        .route(RESOURCE_METADATA, get(resource_metadata))
        .route(&format!("{RESOURCE_METADATA}/{{*path}}"), get(resource_metadata))
        .route("/.well-known/oauth-authorization-server", get(server_metadata))
        .route("/register", post(register))
        .route("/authorize", get(authorize::start))
        .route(authorize::WAIT, get(authorize::wait))
        .route("/token", post(token::issue))
        .route("/revoke", post(token::revoke))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn(prompt_and_uncached))
        .layer(from_fn_with_state(services.clone(), only_while_on))
        .layer(Extension(authority))
        .with_state(services)
}

/// The value of `WWW-Authenticate` that starts a client's discovery.
pub fn challenge(resource: &ProtectedResource, had_token: bool) -> String {
    let error = if had_token { "error=\"invalid_token\", " } else { "" };
    format!(
        "Bearer {error}resource_metadata=\"{}{RESOURCE_METADATA}{}\"",
        resource.issuer(),
        resource.url.path()
    )
}

/// It lists no scopes: OpenCode would ask for them all, even when its user has configured only
/// `tools:read`.
async fn resource_metadata(resource: ProtectedResource) -> Json<Value> {
    Json(json!({
        "resource": resource.url,
        "resource_name": "notioncode",
        "authorization_servers": [resource.issuer()],
        "bearer_methods_supported": ["header"],
    }))
}

async fn server_metadata(resource: ProtectedResource) -> Json<Value> {
    let issuer = resource.issuer();
    Json(json!({
        "issuer": issuer,
        "authorization_endpoint": format!("{issuer}/authorize"),
        "token_endpoint": format!("{issuer}/token"),
        "registration_endpoint": format!("{issuer}/register"),
        "revocation_endpoint": format!("{issuer}/revoke"),
        "scopes_supported": SCOPES,
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
        "authorization_response_iss_parameter_supported": true,
    }))
}

#[derive(Deserialize)]
struct ClientMetadata {
    client_name: Option<String>,
    redirect_uris: Option<Vec<String>>,
    token_endpoint_auth_method: Option<String>,
    scope: Option<String>,
}

async fn register(_: ProtectedResource, body: Bytes) -> Result<(StatusCode, Json<Value>)> {
    let asked: ClientMetadata = serde_json::from_slice(&body).map_err(|_| {
        OauthError::new("invalid_client_metadata", "Send the client's metadata as a JSON object.")
    })?;
    let method = asked.token_endpoint_auth_method.as_deref().unwrap_or(AUTH_METHODS[0]);
    let advice =
        "token_endpoint_auth_method must be client_secret_basic, client_secret_post or none.";
    OauthError::unless(AUTH_METHODS.contains(&method), "invalid_client_metadata", advice)?;
    let scope = GrantScope::parse(&asked.scope.unwrap_or_default());
    let mut registration = Registration::new(
        &asked.client_name.unwrap_or_default(),
        asked.redirect_uris.unwrap_or_default(),
        scope,
    );
    let secret = if method == "none" { None } else { Some(registration.add_secret()) };
    let OauthClient { id, registration } = OauthClient::dynamic(registration)?;
    let mut answer = json!({
        "client_id": id,
        "client_name": registration.name,
        "redirect_uris": registration.redirect_uris,
        "scope": registration.scope,
        "token_endpoint_auth_method": method,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
    });
    if let Some(secret) = secret {
        answer["client_secret"] = secret.into();
        answer["client_secret_expires_at"] = 0.into();
    }
    Ok((StatusCode::CREATED, Json(answer)))
}
