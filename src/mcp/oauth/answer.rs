//! Asks the authority, and turns its errors into responses.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::auth::oauth::{Authority, OauthError, Result};
use crate::tasks::blocking;

pub async fn with_authority<T: Send + 'static>(
    authority: &Authority,
    work: impl FnOnce(Authority) -> Result<T> + Send + 'static,
) -> Result<T> {
    let authority = authority.at_present();
    blocking(move || work(authority)).await
}

/// The status, OAuth's code for the error, and what may be shown of it.
pub fn describe(error: OauthError) -> (StatusCode, &'static str, &'static str) {
    match error {
        OauthError::Refused { code: code @ "temporarily_unavailable", message } => {
            (StatusCode::TOO_MANY_REQUESTS, code, message)
        }
        OauthError::Refused { code, message } => (StatusCode::BAD_REQUEST, code, message),
        OauthError::Internal(error) => {
            tracing::error!("OAuth failed: {error:#}");
            (
                StatusCode::INTERNAL_SERVER_ERROR,
                "server_error",
                "The server failed. Its log has the cause.",
            )
        }
    }
}

impl IntoResponse for OauthError {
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
