//! The credential: as people paste it, and as it is stored.

use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use crate::chat::Failure;
use crate::config::NotionSettings;
use crate::store::{private_dir, write_private};

/// Room for a whole pasted `Cookie` header.
const MAX_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub enum Credential {
    /// The `token_v2` cookie, for the web API.
    Cookie(SecretString),
    /// A personal access token, for the Agents API.
    AccessToken(SecretString),
}

impl Credential {
    /// Takes a bare or quoted token, a `Cookie` or `Authorization` header, or a row of a browser's
    /// cookie table.
    pub fn parse(pasted: &str) -> Result<Self, Failure> {
        static LABELLED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(
                r#"(?i)(?:\b(?:notion_)?token_v2["']?\s*[=:\s]|\bbearer\s)\s*["']?([^\s;,"']*)"#,
            )
            .expect("a fixed pattern")
        });
        let token = match LABELLED.captures(pasted).and_then(|captures| captures.get(1)) {
            Some(value) => value.as_str(),
            None => pasted
                .trim_matches(|edge: char| edge.is_whitespace() || "\u{feff}\"'`;".contains(edge)),
        };
        let fits_a_header =
            token.bytes().all(|byte| byte.is_ascii_graphic() && !b";,\"\\".contains(&byte));
        if token.is_empty() || token.len() > MAX_BYTES || !fits_a_header {
            return Err(Failure::Settings(
                "That is not a Notion token. Give `notioncode login` the value of the `token_v2` \
                 cookie, or a personal access token that starts with `ntn_`."
                    .into(),
            ));
        }
        let is_access_token = token.starts_with("ntn_") || token.starts_with("secret_");
        Ok(if is_access_token {
            Self::AccessToken(token.into())
        } else {
            Self::Cookie(token.into())
        })
    }

    pub fn secret(&self) -> &SecretString {
        let (Self::Cookie(secret) | Self::AccessToken(secret)) = self;
        secret
    }
}

#[derive(Clone, Debug)]
pub struct Account {
    pub credential: Credential,
    pub space_id: Option<String>,
}

impl Account {
    pub fn load(settings: &NotionSettings) -> Result<Self, Failure> {
        let token =
            settings.token.as_ref().filter(|token| !token.expose_secret().trim().is_empty());
        let mut account = match token {
            Some(token) => {
                Self { credential: Credential::parse(token.expose_secret())?, space_id: None }
            }
            None => Self::read(&settings.account_file)?,
        };
        account.space_id =
            settings.space_id.clone().filter(|id| !id.trim().is_empty()).or(account.space_id);
        Ok(account)
    }

    fn read(path: &Path) -> Result<Self, Failure> {
        let unusable = |cause: &str| {
            Failure::Settings(format!(
                "Cannot use the account file {}: {cause}. Run `notioncode login`.",
                path.display()
            ))
        };
        let mut text = String::new();
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64).read_to_string(&mut text));
        match read {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(Failure::NotLoggedIn);
            }
            result => result.map_err(|error| unusable(&error.to_string()))?,
        };
        // Parsed untyped, because a typed parser's errors quote the values that they reject.
        let stored: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| unusable(&error.to_string()))?;
        let token = stored["token_v2"].as_str().or(stored["access_token"].as_str());
        let credential = Credential::parse(
            token.ok_or_else(|| unusable("it has no `token_v2` or `access_token`"))?,
        )?;
        Ok(Self { credential, space_id: stored["space_id"].as_str().map(str::to_owned) })
    }

    /// Replaces the file in one step. It is private from the moment that it exists.
    pub fn save(&self, path: &Path) -> anyhow::Result<()> {
        let mut stored = match &self.credential {
            Credential::Cookie(cookie) => json!({"token_v2": cookie.expose_secret()}),
            Credential::AccessToken(token) => json!({"access_token": token.expose_secret()}),
        };
        if let Some(space_id) = &self.space_id {
            stored["space_id"] = json!(space_id);
        }
        let path = std::path::absolute(path)?;
        // A folder that exists may be anyone's choice, such as the home directory, so its mode is
        // left alone.
        if let Some(folder) = path.parent()
            && !folder.exists()
        {
            private_dir(folder)?;
        }
        write_private(&path, format!("{stored:#}\n"))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn shown(credential: &Credential) -> String {
        match credential {
            Credential::Cookie(cookie) => format!("cookie {}", cookie.expose_secret()),
            Credential::AccessToken(token) => format!("token {}", token.expose_secret()),
        }
    }

    #[test]
    fn tokens_are_taken_as_people_paste_them() {
        for pasted in [
            "v03%3Aa-b.c",
            "\u{feff} \"v03%3Aa-b.c\"\r\n",
            "token_v2=v03%3Aa-b.c;",
            "Cookie: device=1; token_v2=v03%3Aa-b.c; locale=en",
            "token_v2\tv03%3Aa-b.c\t.notion.com\t/",
            "token_v2:\"v03%3Aa-b.c\"",
            "{\"token_v2\": \"v03%3Aa-b.c\"}",
            "export NOTION_TOKEN_V2='v03%3Aa-b.c'",
        ] {
            assert_eq!(
                shown(&Credential::parse(pasted).unwrap()),
                "cookie v03%3Aa-b.c",
                "{pasted}"
            );
        }
        assert_eq!(
            shown(&Credential::parse("Authorization: Bearer ntn_12\n").unwrap()),
            "token ntn_12"
        );
        for pasted in ["", "token_v2=", "two words", "a\r\nx-header: 1", "a=1; b=2", "tökén"] {
            assert!(Credential::parse(pasted).is_err(), "{pasted}");
        }
    }

    #[test]
    fn the_account_file_is_private_and_settings_beat_it() {
        let folder = tempfile::tempdir().unwrap();
        let mut settings = NotionSettings {
            account_file: folder.path().join("new/account.json"),
            ..NotionSettings::default()
        };
        assert_eq!(Account::load(&settings).unwrap_err(), Failure::NotLoggedIn);
        let account = Account {
            credential: Credential::parse("stored").unwrap(),
            space_id: Some("space".into()),
        };
        account.save(&settings.account_file).unwrap();
        assert_eq!(settings.account_file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let loaded = Account::load(&settings).unwrap();
        assert_eq!(
            (shown(&loaded.credential).as_str(), loaded.space_id.as_deref()),
            ("cookie stored", Some("space"))
        );
        assert!(!format!("{loaded:?}").contains("stored"));
        settings.token = Some("ntn_other".into());
        assert_eq!(shown(&Account::load(&settings).unwrap().credential), "token ntn_other");
    }
}
