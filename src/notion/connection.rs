//! How our MCP server is named in Notion.

use sha2::{Digest, Sha256};
use url::Url;

pub const SHOW_TOKEN: &str = "run `notioncode connect notion --show-token` to see it";

/// One name for each public URL, so that a user's several machines get a connection each.
pub fn name(url: &Url) -> String {
    format!("notioncode_{}", hex::encode(&digest(&[url.as_str()])[..4]))
}

/// The steps with which a user adds our server by hand. `token` says where to find it.
pub fn manual_steps(url: &Url, token: &str) -> String {
    format!(
        "1. In Notion AI's settings, or a Custom Agent's Tools & Access, add a custom MCP \
         server:\n{}\n2. Leave all its tools on, and let its read and write tools run \
         automatically.\nThis needs a Business or Enterprise plan on which an admin allows custom \
         MCP servers.",
        connection_details(url, token)
    )
}

pub fn connection_details(url: &Url, token: &str) -> String {
    format!("     Name: {}\n     URL: {url}\n     Bearer token: {token}", name(url))
}

pub fn digest(parts: &[&str]) -> [u8; 32] {
    Sha256::digest(parts.join("\0")).into()
}
