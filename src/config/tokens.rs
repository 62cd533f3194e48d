//! The variables that hold a token, and what a token must look like.

use anyhow::{Result, ensure};
use secrecy::SecretString;

const MIN_TOKEN_CHARACTERS: usize = 24;

pub const SECRETS: [&str; 2] = ["OPENCODE_MCP_TOKEN", "NOTION_TOKEN_V2"];
/// They open an OpenCode server, which could do what our sandbox forbids.
const OPENCODE_SECRETS: [&str; 2] = ["OPENCODE_SERVER_PASSWORD", "OPENCODE_API_TOKEN"];

/// Whether this variable never reaches a worker or a command.
pub fn is_own_secret(name: &str) -> bool {
    SECRETS.contains(&name) || OPENCODE_SECRETS.contains(&name)
}

/// Takes OpenCode's out of the environment, so that no program that we start can inherit them.
///
/// # Safety
///
/// The process must have one OS thread.
pub unsafe fn forget_opencode_secrets() {
    for name in OPENCODE_SECRETS {
        // SAFETY: No other OS thread can be reading the environment.
        unsafe { std::env::remove_var(name) };
    }
}

pub fn token(text: &str) -> Result<SecretString> {
    ensure!(
        text.len() >= MIN_TOKEN_CHARACTERS && text.bytes().all(|byte| byte.is_ascii_graphic()),
        "must be at least {MIN_TOKEN_CHARACTERS} printable ASCII characters, with no spaces"
    );
    Ok(text.into())
}
