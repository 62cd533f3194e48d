//! Where a request thinks that it has arrived.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use url::Url;

use super::errors::refuse;
use crate::intake::own_origin;
use crate::thread::Services;

/// Only a request for one of our own names has one.
#[derive(Debug)]
pub struct ProtectedResource {
    /// The URL of `/mcp` for OAuth. A proxy may rewrite `Host`, so the public URL wins whenever
    /// there is one.
    pub url: Url,
    /// What tokens are bound to. It owes nothing to the request, since servers share one table of
    /// tokens.
    pub audience: String,
}

impl ProtectedResource {
    pub fn issuer(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

impl FromRequestParts<Arc<Services>> for ProtectedResource {
    type Rejection = Response;

    async fn from_request_parts(
        parts: &mut Parts,
        services: &Arc<Services>,
    ) -> Result<Self, Response> {
        let public_url = services.exposure.public_url();
        let address = services.settings.host;
        let asked = own_origin(&parts.headers, public_url.as_ref(), address);
        let Some(asked) = asked.and_then(|origin| origin.join("/mcp").ok()) else {
            let advice = "This Host is not served. Set OPENCODE_NOTION_MCP_URL to the public URL.";
            return Err(refuse(StatusCode::FORBIDDEN, advice));
        };
        let port =
            services.ports.get().and_then(|ports| ports.first()).copied().unwrap_or_default();
        let local = || format!("http://{}/mcp", std::net::SocketAddr::new(address, port));
        Ok(Self {
            audience: public_url.as_ref().map_or_else(local, Url::to_string),
            url: public_url.unwrap_or(asked),
        })
    }
}
