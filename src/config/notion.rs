//! The settings of Notion's back ends.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use super::sources::Sources;
use crate::fs::resolve;

const ARRIVAL_SECONDS: u64 = 30;

#[derive(Clone, Debug)]
pub struct NotionSettings {
    /// It beats the account file.
    pub token: Option<SecretString>,
    /// Where `login` stores the account.
    pub account_file: PathBuf,
    /// A digest of the token or account file, if one was set in place of the stored login.
    pub own_login: Option<String>,
    pub space_id: Option<String>,
    pub default_model: Option<String>,
    pub api_base: Option<String>,
    pub client_version: Option<String>,
    pub enable_computer: bool,
    /// How long a message may take to show in its conversation before it counts as not received.
    pub arrival: Duration,
}

impl NotionSettings {
    pub(super) fn read(sources: &mut Sources, config_dir: &Path) -> Result<Self> {
        let mut text = |name| sources.parsed(name, |text| Ok(text.to_owned()));
        let token = text("NOTION_TOKEN_V2")?.map(SecretString::from);
        let space_id = text("NOTION_SPACE_ID")?;
        let default_model = text("NOTION_DEFAULT_MODEL")?;
        let api_base = text("NOTION_API_BASE")?;
        let account_file = sources.path("NOTION_ACCOUNT_FILE")?;
        let own_login = match (&token, &account_file) {
            (Some(token), _) => Some(Sha256::digest(token.expose_secret())),
            (None, Some(file)) => {
                Some(Sha256::digest(resolve(file).as_os_str().as_encoded_bytes()))
            }
            (None, None) => None,
        };
        Ok(Self {
            token,
            account_file: account_file.unwrap_or(config_dir.join("account.json")),
            own_login: own_login.map(hex::encode),
            space_id,
            default_model,
            api_base,
            client_version: sources.parsed("NOTION_CLIENT_VERSION", client_version)?,
            enable_computer: sources.switch("NOTION_ENABLE_COMPUTER", false)?,
            arrival: Duration::from_secs(sources.number(
                "NOTION_ARRIVAL_SECONDS",
                1..=600,
                ARRIVAL_SECONDS,
            )?),
        })
    }
}

#[cfg(test)]
impl Default for NotionSettings {
    fn default() -> Self {
        Self {
            token: None,
            account_file: PathBuf::new(),
            own_login: None,
            space_id: None,
            default_model: None,
            api_base: None,
            client_version: None,
            enable_computer: false,
            arrival: Duration::from_secs(ARRIVAL_SECONDS),
        }
    }
}

fn client_version(text: &str) -> Result<String> {
    ensure!(
        text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'),
        "must be digits and dots, not `{text}`"
    );
    Ok(text.to_owned())
}
