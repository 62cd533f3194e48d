//! OAuth 2.1 with one resource owner, who answers in a terminal. `docs/clients.md` describes the flow.
//!
//! A [`Client`] makes a [`Request`], and the owner's approval turns it into a [`Grant`]. All of it is in the shared
//! database, so any process can answer and nothing is lost in a restart. Everything here blocks.

mod client;
mod grant;
mod request;
#[cfg(test)]
mod tests;

pub use client::{Client, Registration};
pub use grant::Tokens;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::store::Store;

pub use request::{Progress, Request, Terms};

pub const SCOPES: [&str; 2] = ["tools:read", "tools:execute"];

/// The OAuth tables at one moment.
#[derive(Clone, Debug)]
pub struct Authority {
    store: Store,
    now: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    #[serde(rename = "tools:read")]
    Read,
    #[serde(rename = "tools:read tools:execute")]
    Execute,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `code` is one of OAuth's. The message never repeats what the client sent.
    #[error("{message}")]
    Refused { code: &'static str, message: &'static str },
    #[error(transparent)]
    Internal(#[from] anyhow::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Authority {
    pub fn new(store: Store) -> Self {
        Self { store, now: Timestamp::now().as_second() }
    }
}

impl Scope {
    /// Clients add scopes of their own, such as `offline_access`, which mean nothing here.
    pub fn parse(text: &str) -> Result<Self> {
        let words: Vec<_> = text
            .split_whitespace()
            .filter(|word| !["offline_access", "openid"].contains(word))
            .collect();
        match SCOPES.map(|scope| words.contains(&scope)) {
            [true, false] => Ok(Self::Read),
            [false, false] if !words.is_empty() => {
                Err(Error::new("invalid_scope", "The scopes are tools:read and tools:execute."))
            }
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

impl Error {
    pub fn new(code: &'static str, message: &'static str) -> Self {
        Self::Refused { code, message }
    }

    pub fn unless(holds: bool, code: &'static str, message: &'static str) -> Result<()> {
        holds.then_some(()).ok_or(Self::new(code, message))
    }
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", &super::new_secret()[..12])
}

fn json_column<T: serde::de::DeserializeOwned>(
    row: &rusqlite::Row,
    name: &str,
) -> rusqlite::Result<T> {
    let parsed = serde_json::from_str(&row.get::<_, String>(name)?);
    parsed.map_err(|error| rusqlite::types::FromSqlError::Other(error.into()).into())
}
