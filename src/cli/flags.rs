//! The flags that several commands share, and the settings that they give.

use anyhow::Result;

use crate::config::{Flags, Policy, Settings};

/// Where `/mcp` listens, and what its callers may do.
#[derive(clap::Args)]
pub struct Listen {
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, value_name = "ADDRESS")]
    host: Option<String>,
    /// The port to listen on; 0 picks a free one [default: 8787]
    #[arg(long)]
    port: Option<String>,
    /// The URL at which a tunnel or proxy offers /mcp
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// Whether edits and commands need approval, run at once, or are refused [default: ask]
    #[arg(long, value_name = "ask|auto|read-only")]
    policy: Option<String>,
}

impl Listen {
    pub fn settings(self) -> Result<Settings> {
        let Self { host, port, public_url, policy } = self;
        Settings::load(vec![
            ("OPENCODE_MCP_HOST", host),
            ("OPENCODE_MCP_PORT", port),
            ("OPENCODE_NOTION_MCP_URL", public_url),
            (Policy::VARIABLE, policy),
        ])
    }
}

pub fn settings() -> Result<Settings> {
    Settings::load(Flags::new())
}
