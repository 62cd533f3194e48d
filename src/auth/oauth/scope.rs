//! What a grant lets its client do.

use serde::{Deserialize, Serialize};

use super::{OauthError, Result};

pub const SCOPES: [&str; 2] = ["tools:read", "tools:execute"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GrantScope {
    #[serde(rename = "tools:read")]
    Read,
    #[serde(rename = "tools:read tools:execute")]
    Execute,
}

impl GrantScope {
    /// Clients add scopes of their own, such as `offline_access`, which mean nothing here.
    pub fn parse(text: &str) -> Result<Self> {
        let words: Vec<_> = text
            .split_whitespace()
            .filter(|word| !["offline_access", "openid"].contains(word))
            .collect();
        match SCOPES.map(|scope| words.contains(&scope)) {
            [true, false] => Ok(Self::Read),
            [false, false] if !words.is_empty() => Err(OauthError::new(
                "invalid_scope",
                "The scopes are tools:read and tools:execute.",
            )),
            _ => Ok(Self::Execute),
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Read => "read and search your project's files",
            Self::Execute => "read and change your project's files, and run commands",
        }
    }
}
