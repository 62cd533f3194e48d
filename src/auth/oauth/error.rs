//! How an OAuth request fails.

#[derive(Debug, thiserror::Error)]
pub enum OauthError {
    /// `code` is one of OAuth's. The message never repeats what the client sent.
    #[error("{message}")]
    Refused { code: &'static str, message: &'static str },
    #[error(transparent)]
    Internal(#[from] anyhow::Error),
}

pub type Result<T> = std::result::Result<T, OauthError>;

impl OauthError {
    pub fn new(code: &'static str, message: &'static str) -> Self {
        Self::Refused { code, message }
    }

    pub fn unless(holds: bool, code: &'static str, message: &'static str) -> Result<()> {
        if holds { Ok(()) } else { Err(Self::new(code, message)) }
    }
}
