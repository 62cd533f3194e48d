//! How our MCP server is named in Notion.

use sha2::{Digest, Sha256};

use crate::chat::McpServer;

/// One name for each public URL, so that a user's several machines get a connection each.
pub fn name(server: &McpServer) -> String {
    format!("notioncode_{}", hex::encode(&digest(&[server.public_url.as_str()])[..4]))
}

pub fn digest(parts: &[&str]) -> [u8; 32] {
    Sha256::digest(parts.join("\0")).into()
}
