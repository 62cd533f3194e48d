//! OAuth's endpoints. None of them fetches anything, so no client can make this server call a URL.

mod authorize;
mod token;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::site::Site;
use crate::auth::oauth::{Authority, Client, Error, Registration, Result, SCOPES, Scope};
use crate::tasks::blocking;
use crate::thread::Services;

const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
const MAX_BODY_BYTES: usize = 16 << 10;
/// Without it, a stranger who never finishes a body could hold a connection for good.
const DEADLINE: Duration = Duration::from_secs(30);
const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];
const AUTH_METHODS: [&str; 3] = ["client_secret_basic", "client_secret_post", "none"];

pub fn router(host: Arc<Services>) -> Router {
    let prompt_and_uncached = async |request: Request, next: Next| {
        let answered = tokio::time::timeout(DEADLINE, next.run(request)).await;
        let mut response = answered.unwrap_or_else(|_| StatusCode::REQUEST_TIMEOUT.into_response());
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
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
        .with_state(host)
}

/// The value of `WWW-Authenticate` that starts a client's discovery.
pub fn challenge(site: &Site, had_token: bool) -> String {
    let error = if had_token { "error=\"invalid_token\", " } else { "" };
    format!(
        "Bearer {error}resource_metadata=\"{}{RESOURCE_METADATA}{}\"",
        site.issuer(),
        site.resource.path()
    )
}

pub async fn with_authority<T: Send + 'static>(
    host: &Services,
    work: impl FnOnce(Authority) -> Result<T> + Send + 'static,
) -> Result<T> {
    let authority = Authority::new(host.store.clone());
    blocking(move || work(authority)).await
}

/// It lists no scopes: OpenCode would ask for them all, even when its user has configured only `tools:read`.
async fn resource_metadata(site: Site) -> Json<Value> {
    Json(json!({
        "resource": site.resource,
        "resource_name": "notioncode",
        "authorization_servers": [site.issuer()],
        "bearer_methods_supported": ["header"],
    }))
}

async fn server_metadata(site: Site) -> Json<Value> {
    let issuer = site.issuer();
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

async fn register(_: Site, body: Bytes) -> Result<(StatusCode, Json<Value>)> {
    let asked: ClientMetadata = serde_json::from_slice(&body).map_err(|_| {
        Error::new("invalid_client_metadata", "Send the client's metadata as a JSON object.")
    })?;
    let method = asked.token_endpoint_auth_method.as_deref().unwrap_or(AUTH_METHODS[0]);
    let advice =
        "token_endpoint_auth_method must be client_secret_basic, client_secret_post or none.";
    Error::unless(AUTH_METHODS.contains(&method), "invalid_client_metadata", advice)?;
    let scope = Scope::parse(&asked.scope.unwrap_or_default()).unwrap_or(Scope::Execute);
    let mut registration = Registration::new(
        &asked.client_name.unwrap_or_default(),
        asked.redirect_uris.unwrap_or_default(),
        scope,
    );
    let secret = (method != "none").then(|| registration.add_secret());
    let Client { id, registration } = Client::dynamic(registration)?;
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
        (answer["client_secret"], answer["client_secret_expires_at"]) = (secret.into(), 0.into());
    }
    Ok((StatusCode::CREATED, Json(answer)))
}

/// A query or a form. An empty value counts as absent, and unknown names are ignored.
struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn parse(encoded: &[u8]) -> Self {
        Self(
            url::form_urlencoded::parse(encoded)
                .into_owned()
                .filter(|(_, value)| !value.is_empty())
                .collect(),
        )
    }

    fn optional(&self, name: &str) -> Result<Option<&str>> {
        let mut values =
            self.0.iter().filter(|(key, _)| key == name).map(|(_, value)| value.as_str());
        let first = values.next();
        Error::unless(
            values.all(|other| Some(other) == first),
            "invalid_request",
            "A parameter has two values.",
        )?;
        Ok(first)
    }

    fn text(&self, name: &str) -> Result<&str> {
        Ok(self.optional(name)?.unwrap_or_default())
    }

    /// Older clients name no resource, and some name only its origin.
    fn check_resource(&self, site: &Site) -> Result<()> {
        let is_ours = |resource: &str| {
            Url::parse(resource).is_ok_and(|url| {
                [site.resource.as_str(), &site.issuer()]
                    .contains(&url.as_str().trim_end_matches('/'))
            })
        };
        let advice = "The resource is not this server's URL.";
        Error::unless(self.optional("resource")?.is_none_or(is_ours), "invalid_target", advice)
    }
}

/// The status, OAuth's code for the error, and what may be shown of it.
fn describe(error: Error) -> (StatusCode, &'static str, &'static str) {
    match error {
        Error::Refused { code: code @ "temporarily_unavailable", message } => {
            (StatusCode::TOO_MANY_REQUESTS, code, message)
        }
        Error::Refused { code, message } => (StatusCode::BAD_REQUEST, code, message),
        Error::Internal(error) => {
            tracing::error!("OAuth failed: {error:#}");
            (
                StatusCode::INTERNAL_SERVER_ERROR,
                "server_error",
                "The server failed. Its log has the cause.",
            )
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, code, message) = describe(self);
        let body = Json(json!({"error": code, "error_description": message}));
        if code == "invalid_client" {
            return (
                StatusCode::UNAUTHORIZED,
                [(header::WWW_AUTHENTICATE, "Basic realm=\"notioncode\"")],
                body,
            )
                .into_response();
        }
        (status, body).into_response()
    }
}
