//! Clients. Anyone may register, so such a registration is kept in the client's own id and nothing
//! is stored: strangers have no table to fill. It needs no signature, since forging one gains no
//! more than registering it.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};
use serde_json::json;
use subtle::ConstantTimeEq;
use url::Url;

use super::{Authority, GrantScope, OauthError, Result, json_column, new_id};
use crate::auth::{hash, new_secret};
use crate::config::is_loopback;

const DYNAMIC: &str = "dynamic_";
const MAX_NAME_CHARACTERS: usize = 80;
const MAX_REGISTRATION_BYTES: usize = 1500;
const MAX_STORED: u32 = 64;
/// A browser would run or show these itself, instead of handing them to an app.
const BROWSER_SCHEMES: [&str; 10] =
    ["about", "blob", "data", "file", "filesystem", "ftp", "javascript", "vbscript", "ws", "wss"];

#[derive(Clone, Debug)]
pub struct OauthClient {
    pub id: String,
    pub registration: Registration,
}

/// The short names keep ids short.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    #[serde(rename = "n")]
    pub name: String,
    #[serde(rename = "r")]
    pub redirect_uris: Vec<String>,
    /// The most that it may be granted.
    #[serde(rename = "s")]
    pub scope: GrantScope,
    #[serde(rename = "h", skip_serializing_if = "Option::is_none")]
    secret_hash: Option<String>,
}

impl Registration {
    pub fn new(name: &str, redirect_uris: Vec<String>, scope: GrantScope) -> Self {
        let name = match name.trim() {
            "" => "Unnamed client",
            name => name,
        };
        Self {
            name: name.chars().take(MAX_NAME_CHARACTERS).collect(),
            redirect_uris,
            scope,
            secret_hash: None,
        }
    }

    /// Makes the client a confidential one, and returns its secret.
    pub fn add_secret(&mut self) -> String {
        let secret = new_secret();
        self.secret_hash = Some(hash(&secret));
        secret
    }

    /// An app takes whichever loopback port is free (RFC 8252, 7.3). All else must match exactly.
    pub(super) fn allows_redirect(&self, uri: &str) -> bool {
        let asked = without_loopback_port(uri);
        let matches = |known: &String| {
            known == uri || (asked.is_some() && without_loopback_port(known) == asked)
        };
        is_safe_redirect(uri) && self.redirect_uris.iter().any(matches)
    }

    fn checked(&self) -> Result<String> {
        OauthError::unless(
            !self.redirect_uris.is_empty()
                && self.redirect_uris.iter().all(|uri| is_safe_redirect(uri)),
            "invalid_redirect_uri",
            "Give at least one redirect URI. Each must be https, loopback http or an app's own \
             scheme, with no credentials or fragment.",
        )?;
        let text = json!(self).to_string();
        let fits = text.len() <= MAX_REGISTRATION_BYTES
            && self.name.chars().count() <= MAX_NAME_CHARACTERS;
        OauthError::unless(
            fits,
            "invalid_client_metadata",
            "The registration is too large. Give fewer redirect URIs.",
        )?;
        Ok(text)
    }
}

fn is_safe_redirect(uri: &str) -> bool {
    let Ok(url) = Url::parse(uri) else { return false };
    uri.bytes().all(|byte| byte.is_ascii_graphic())
        && url.fragment().is_none()
        && url.username().is_empty()
        && url.password().is_none()
        && !url.cannot_be_a_base()
        && !BROWSER_SCHEMES.contains(&url.scheme())
        && (url.scheme() != "http" || url.host().is_some_and(|host| is_loopback(&host)))
}

/// The text before and after the port. `None` unless it is loopback HTTP.
fn without_loopback_port(uri: &str) -> Option<(&str, &str)> {
    Url::parse(uri).ok()?.host().filter(is_loopback)?;
    let rest = uri.strip_prefix("http://")?;
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let is_port = |text: &str| text.len() <= 5 && text.parse::<u16>().is_ok();
    let split = authority.rsplit_once(':').filter(|(_, port)| is_port(port));
    Some((split.map_or(authority, |(host, _)| host), path))
}

impl OauthClient {
    pub fn dynamic(registration: Registration) -> Result<Self> {
        let encoded = BASE64_URL_SAFE_NO_PAD.encode(registration.checked()?);
        Ok(Self { id: format!("{DYNAMIC}{encoded}"), registration })
    }

    pub(super) fn is_dynamic(id: &str) -> bool {
        id.starts_with(DYNAMIC)
    }

    pub fn authenticate(self, secret: &str) -> Result<Self> {
        let matches = |expected: &String| expected.as_bytes().ct_eq(hash(secret).as_bytes()).into();
        let is_right = self.registration.secret_hash.as_ref().is_none_or(matches);
        OauthError::unless(is_right, "invalid_client", "The client secret is wrong or missing.")?;
        Ok(self)
    }
}

impl Authority {
    pub fn client(&self, id: &str) -> Result<OauthClient> {
        let client = if let Some(encoded) = id.strip_prefix(DYNAMIC) {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).unwrap_or_default();
            // Registering it again applies every check, and refuses any padding.
            serde_json::from_slice(&bytes)
                .ok()
                .and_then(|registration| OauthClient::dynamic(registration).ok())
        } else {
            let query = "SELECT * FROM oauth_clients WHERE id = ?";
            self.store.with(|database| database.query_row(query, [id], read).optional())?
        };
        let unknown = OauthError::new(
            "invalid_client",
            "This client is not registered. Remove it and connect again.",
        );
        client.filter(|client| client.id == id).ok_or(unknown)
    }

    /// Registers a client as the owner.
    pub fn register(&self, registration: Registration) -> Result<OauthClient> {
        let id = new_id("client");
        let text = registration.checked()?;
        let query =
            "INSERT INTO oauth_clients SELECT ?, ? WHERE (SELECT count(*) FROM oauth_clients) < ?";
        let added = self.store.with(|database| database.execute(query, (&id, text, MAX_STORED)))?;
        let advice = "Too many clients are registered. Remove one with `notioncode oauth revoke`.";
        OauthError::unless(added == 1, "invalid_request", advice)?;
        Ok(OauthClient { id, registration })
    }

    /// Those that the owner registered.
    pub fn clients(&self) -> Result<Vec<OauthClient>> {
        let query = "SELECT * FROM oauth_clients ORDER BY rowid";
        Ok(self.store.with(|database| database.prepare(query)?.query_map([], read)?.collect())?)
    }
}

fn read(row: &rusqlite::Row) -> rusqlite::Result<OauthClient> {
    Ok(OauthClient { id: row.get("id")?, registration: json_column(row, "registration")? })
}
