//! The two fixed tokens.

use std::path::Path;

use anyhow::{Result, anyhow};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use url::Url;

use crate::config::{self, Settings};
use crate::store::{lock_file, private_dir, write_private};

const MCP_FILE: &str = "mcp-token";
const CONTROL_FILE: &str = "control-token";
/// Absent until the first `logout`.
const SALT_FILE: &str = "notion-salt";

#[derive(Clone, Debug)]
pub struct Bearer(pub SecretString);

impl Bearer {
    pub fn mcp(settings: &Settings) -> Result<Self> {
        match &settings.token {
            Some(token) => Ok(Self(token.clone())),
            None => Self::stored(&settings.paths.state, MCP_FILE),
        }
    }

    pub fn control(state_dir: &Path) -> Result<Self> {
        Self::stored(state_dir, CONTROL_FILE)
    }

    /// Those that exist already. It makes none.
    pub fn existing(settings: &Settings) -> Result<Vec<SecretString>> {
        let mut tokens = Vec::from_iter(settings.token.clone());
        for name in [MCP_FILE, CONTROL_FILE] {
            if let Some(text) = config::read_text(&settings.paths.state.join(name))? {
                tokens.push(text.trim().into());
            }
        }
        Ok(tokens)
    }

    /// The token that Notion is given. It holds only while `public_url` is the server's, so
    /// whoever gets that address later gains nothing from what is sent to it.
    /// The salt is read each time, so that a running server sees a revocation at once.
    pub fn bound_to(&self, public_url: &Url, state_dir: &Path) -> Result<Self> {
        let salt = config::read_text(&state_dir.join(SALT_FILE))?.unwrap_or_default();
        let digest = Sha256::digest(format!("{public_url} {}{salt}", self.0.expose_secret()));
        Ok(Self(hex::encode(digest).into()))
    }

    /// Voids every token that [`Self::bound_to`] has given, and no other.
    pub fn revoke_bound(state_dir: &Path) -> Result<()> {
        private_dir(state_dir)?;
        write_private(state_dir.join(SALT_FILE), super::new_secret())
    }

    pub fn was_bound_revoked(state_dir: &Path) -> bool {
        state_dir.join(SALT_FILE).exists()
    }

    /// Compares digests, so that neither the content nor the length shows in the time taken.
    pub fn accepts(&self, offered: &[u8]) -> bool {
        Sha256::digest(offered.trim_ascii())
            .as_slice()
            .ct_eq(&Sha256::digest(self.0.expose_secret()))
            .into()
    }

    /// The token in the value of an `Authorization` header.
    pub fn offered(authorization: &[u8]) -> Option<&[u8]> {
        let (scheme, token) = authorization.split_at_checked("Bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"Bearer ").then_some(token)
    }

    /// Made at first use, and the same for every later start.
    fn stored(state_dir: &Path, name: &str) -> Result<Self> {
        let path = state_dir.join(name);
        if !path.exists() {
            private_dir(state_dir)?;
            let _making = lock_file(&state_dir.join("state.lock"))?;
            if !path.exists() {
                write_private(&path, super::new_secret())?;
            }
        }
        let text = config::read_text(&path)?.unwrap_or_default();
        config::token(text.trim()).map(Self).map_err(|error| {
            anyhow!("the token in {} {error}; delete the file to get a new one", path.display())
        })
    }
}
