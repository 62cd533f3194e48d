//! What a grant lets its client do.

use serde::{Deserialize, Serialize};

pub const SCOPES: [&str; 2] = ["tools:read", "tools:execute"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GrantScope {
    #[serde(rename = "tools:read")]
    Read,
    #[serde(rename = "tools:read tools:execute")]
    Execute,
}

impl GrantScope {
    /// Clients add scopes of their own, such as `mcp` or `offline_access`, which mean nothing here.
    pub fn parse(text: &str) -> Self {
        match SCOPES.map(|scope| text.split([' ', ',']).any(|word| word == scope)) {
            [true, false] => Self::Read,
            _ => Self::Execute,
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Read => "read and search your project's files",
            Self::Execute => "read and change your project's files, and run commands",
        }
    }
}
