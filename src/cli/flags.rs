//! The flags that several commands share, and the settings that they give.

use anyhow::Result;

use crate::config::{Flags, Policy, Settings};
use crate::control::DaemonIdentity;

/// Where `/mcp` listens, and what its callers may do.
#[derive(Clone, clap::Args)]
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
    /// Whether edits and commands need approval, run at once, or are refused [default: ask, but
    /// auto for `share`]
    #[arg(long, value_name = "ask|auto|read-only")]
    policy: Option<String>,
}

impl Listen {
    pub fn with_auto_policy(self) -> Self {
        let (_, policy) = Policy::auto_unless(self.policy);
        Self { policy, ..self }
    }

    /// Takes the port and public URL that `asked` leaves open from a daemon that is running.
    pub fn or_as_running(mut self, asked: &Settings, running: DaemonIdentity) -> Self {
        if !asked.for_daemon().any(|(name, _)| name == "OPENCODE_MCP_PORT") {
            self.port = Some(running.port.to_string());
        }
        if asked.public_url.is_none() {
            self.public_url = running.public_url.map(String::from);
        }
        self
    }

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
