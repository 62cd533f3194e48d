//! Reads what a client sends to an OAuth endpoint.

use url::Url;

use crate::auth::oauth::{OauthError, Result};
use crate::mcp::resource::ProtectedResource;

/// A query or a form. An empty value counts as absent, and unknown names are ignored.
pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(
            url::form_urlencoded::parse(encoded)
                .into_owned()
                .filter(|(_, value)| !value.is_empty())
                .collect(),
        )
    }

    pub fn optional(&self, name: &str) -> Result<Option<&str>> {
        let mut values =
            self.0.iter().filter(|(key, _)| key == name).map(|(_, value)| value.as_str());
        let first = values.next();
        OauthError::unless(
            values.all(|other| Some(other) == first),
            "invalid_request",
            "A parameter has two values.",
        )?;
        Ok(first)
    }

    pub fn text(&self, name: &str) -> Result<&str> {
        Ok(self.optional(name)?.unwrap_or_default())
    }

    /// Older clients name no resource, and some name only its origin.
    pub fn check_resource(&self, resource: &ProtectedResource) -> Result<()> {
        let is_ours = |named: &str| {
            Url::parse(named).is_ok_and(|url| {
                [resource.url.as_str(), &resource.issuer()]
                    .contains(&url.as_str().trim_end_matches('/'))
            })
        };
        let advice = "The resource is not this server's URL.";
        OauthError::unless(self.optional("resource")?.is_none_or(is_ours), "invalid_target", advice)
    }
}
